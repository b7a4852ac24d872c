"""Rewrites recorded/ from the headers and from the package on PYTHONPATH: make record-abi."""

import json
from pathlib import Path

import c_abi
import python_api

import densetbe

RECORDED = Path(__file__).parent / "recorded"
HEADERS = Path(__file__).parents[2] / "include/tbe"
LIBRARY = Path(densetbe.__file__).with_name("libtbe.so")

if __name__ == "__main__":
    c_abi.describe(HEADERS, c_abi.soname(LIBRARY), RECORDED)
    # One name a line, for the sake of diffs.
    lines = [f'"{name}": {json.dumps(entry)}' for name, entry in python_api.describe().items()]
    (RECORDED / "python.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
