"""Today's headers, library and package keep all that recorded/ holds."""

import json
from xml.etree import ElementTree

import c_abi
import python_api
from record import HEADERS, LIBRARY, RECORDED


def test_the_headers_keep_the_abi(tmp_path):
    c_abi.describe(HEADERS, c_abi.soname(LIBRARY), tmp_path)
    report = c_abi.breaks(RECORDED, tmp_path)
    assert not report, report


def test_the_library_exports_the_recorded_functions():
    recorded = ElementTree.parse(RECORDED / c_abi.TYPES).find("elf-function-symbols")
    exported = c_abi.run("nm", "-D", "--defined-only", "-j", LIBRARY).split()
    assert len(recorded) > 0
    assert {symbol.get("name") for symbol in recorded} <= set(exported)


def test_the_package_keeps_its_names_signatures_and_schemas():
    recorded = json.loads((RECORDED / "python.json").read_text())
    report = python_api.breaks(recorded, python_api.describe())
    assert not report, "\n".join(report)
