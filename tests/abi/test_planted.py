"""The comparisons fail on each kind of break, and pass each kind of addition."""

import c_abi
import pytest
import python_api

HEADER = """
#define TBE_API
#define TBE_VERSION_MINOR 1
#define TBE_LIMIT 8
enum { TBE_A = 0, TBE_B = 1 };
typedef void (*callback)(long index);
typedef struct by_value { void *data; long bytes; } by_value;
typedef struct unreached { long row; long value; } unreached;
typedef struct sized {
    unsigned struct_size; unsigned reserved; long rows; long width; callback call; by_value last;
} sized;
TBE_API int use(const sized *s, long count);
TBE_API void release(by_value v);
"""
APPEND = "by_value last;", "by_value last; long more;"

# Each is a list of replacements.
C_ADDITIONS = {
    "function": [("TBE_API void", "TBE_API int other(void);\nTBE_API void")],
    "constant": [("TBE_B = 1", "TBE_B = 1, TBE_C = 2")],
    "type": [("enum {", "typedef int kind;\nenum {")],
    "appended field": [APPEND],
    "use of reserved": [("unsigned reserved", "int mode")],
    "version": [("MINOR 1", "MINOR 2")],
    "parameter name": [("long count", "long number")],
}
C_BREAKS = {
    "removed function": [("TBE_API void release(by_value v);", "")],
    "parameter type": [("long count", "int count")],
    "added parameter": [("long count", "long count, int flags")],
    "dropped const": [("const sized", "sized")],
    "result type": [("int use", "long use")],
    "callback": [("long index", "int index")],
    "moved field": [("long rows; long width;", "long width; long rows;")],
    "retyped field": [("long rows", "double rows")],
    "renamed field": [("long rows", "long height")],
    "inserted field": [("long rows;", "long first; long rows;")],
    "field inserted before the last": [("by_value last;", "by_value other; by_value last;")],
    "removed field": [("by_value last;", "")],
    "retyped field beside an appended one": [APPEND, ("long rows", "double rows")],
    "grown struct passed by value": [("long bytes;", "long bytes; long more;")],
    "grown struct that no function names": [("long value;", "long value; long more;")],
    "changed constant": [("TBE_B = 1", "TBE_B = 2")],
    "removed constant": [(", TBE_B = 1", "")],
    "changed macro": [("LIMIT 8", "LIMIT 9")],
}


def describe(folder, replacements=(), soname="libsample.so.0"):
    text = HEADER
    for old, new in replacements:
        assert text.count(old) == 1
        text = text.replace(old, new)
    (folder / "sample.h").write_text(text)
    c_abi.describe(folder, soname, folder)
    return folder


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return describe(tmp_path_factory.mktemp("recorded"))


@pytest.mark.parametrize("name", C_ADDITIONS)
def test_a_c_addition_passes(recorded, tmp_path, name):
    assert c_abi.breaks(recorded, describe(tmp_path, C_ADDITIONS[name])) == ""


@pytest.mark.parametrize("name", C_BREAKS)
def test_a_c_break_fails(recorded, tmp_path, name):
    report = c_abi.breaks(recorded, describe(tmp_path, C_BREAKS[name]))
    assert "changes summary" in report or "constant changed or removed" in report


def test_another_soname_fails(recorded, tmp_path):
    assert "SONAME changed" in c_abi.breaks(recorded, describe(tmp_path, soname="libsample.so.1"))


def python_breaks(function):
    old = {"f": python_api.parameters(lambda a, b=1, *, c=2: None)}
    return python_api.breaks(old, {"f": python_api.parameters(function), "added": "attribute"})


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b=1, d=3, *, c=2: None,
        lambda a, b=1, *, d=3, c=2, **more: None,
        lambda a, b=1, c=2: None,
        lambda a=0, b=1, *, c=2: None,
    ],
)
def test_a_python_addition_passes(function):
    assert python_breaks(function) == []


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b=1: None,
        lambda z, b=1, *, c=2: None,
        lambda a, /, b=1, *, c=2: None,
        lambda a, b=5, *, c=2: None,
        lambda a, b, *, c=2: None,
        lambda a, d=3, b=1, *, c=2: None,
        lambda a, *, b=1, c=2: None,
        lambda a, b=1, *, c=2, d: None,
    ],
)
def test_a_python_break_fails(function):
    assert len(python_breaks(function)) == 1


def test_a_lost_name_a_changed_value_and_a_changed_schema_fail():
    old = {"name": "attribute", "MEMBER": "0", "operator": ["Tensor a"]}
    assert len(python_api.breaks(old, {"MEMBER": "1", "operator": ["Tensor? a"]})) == 3
