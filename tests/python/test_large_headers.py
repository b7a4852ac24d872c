"""A header or an index of 10 MB takes at most 200 MB to refuse, whatever it holds."""

import itertools
import json
import subprocess
import sys

import pytest

SIZE = 10_000_000
EMPTY = '{"dtype":"F16","shape":[0,1],"data_offsets":[0,0]}'

# A child's peak starts from its parent's size, so a small process starts the command.
MEASURE = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def listed(item, size=SIZE):
    """Copies of `item` up to that size, with each one's number in place of #."""
    if "#" not in item:
        return ",".join([item] * (size // (len(item) + 1)))
    items = (item.replace("#", str(k)) for k in itertools.count())
    return ",".join(itertools.islice(items, size // (len(item) + 6)))


def with_metadata(entries):
    return f'{{"__metadata__":{json.dumps(entries)},"t":{EMPTY}}}'


def saved(tables, features):
    lists = {"densetbe.tables": f"[{tables}]", "densetbe.features": f"[{features}]"}
    return with_metadata({"densetbe.version": "1"} | lists)


TABLE = '{"name":"t","padding_id":0}'
HEADERS = {
    "a list of objects": lambda: "[" + listed("{}") + "]",
    "a tensor of objects": lambda: '{"t":[' + listed("{}") + "]}",
    "a tensor of lists": lambda: '{"t":[' + listed("[[]]") + "]}",
    "nested objects": lambda: '{"t":[' + listed('{"":' * 1000 + "0" + "}" * 1000) + "]}",
    "empty tensors": lambda: "{" + listed('"#":{}') + "}",
    "a long shape": lambda: '{"t":{"dtype":"F16","shape":[' + listed("1") + "]}}",
    "many candidates": lambda: "{" + listed(f'"#":{EMPTY}') + "}",
    "many collections": lambda: "{" + listed(f'"#.emb_l.0.weight":{EMPTY}') + "}",
    "a gap at the end": lambda: (
        "{" + listed(f'"emb_l.#.weight":{EMPTY}') + f',"emb_l.999999.weight":{EMPTY}}}'
    ),
    "many notes": lambda: '{"__metadata__":{' + listed('"#":""') + "}}",
    "many ties": lambda: (
        '{"__metadata__":{' + listed('"a.long.tied.name.#":"t"') + f'}},"t":{EMPTY}}}'
    ),
    "notes and objects": lambda: (
        '{"__metadata__":{' + listed('"a.long.tied.name.#":"t"', 9_000_000) + "},"
        f'"t":{EMPTY[:-1]},"more":[' + listed('{"":{}}', 750_000) + "]}}"
    ),
    "saved tables of objects": lambda: saved(listed("{}"), ""),
    "a saved table many times": lambda: saved(listed(TABLE, 8_000_000), ""),
    "saved features of objects": lambda: saved(TABLE, "[" + listed("{}") + "]"),
    "slices of objects": lambda: with_metadata({"DCP_SHARDING_INFO": "[" + listed("{}") + "]"}),
}
INDEXES = {
    "an index of objects": lambda: '{"weight_map":[' + listed("{}") + "]}",
    "an index of many tensors": lambda: '{"weight_map":{' + listed('"#":"a"') + "}}",
}


@pytest.mark.parametrize("kind", HEADERS | INDEXES)
def test_a_refusal_takes_little_memory(build, tmp_path, kind):
    if not (build / "tests/serve_batch").exists():
        pytest.skip("this build has no jansson")
    text = (HEADERS | INDEXES)[kind]().encode()
    assert 0.9 * SIZE < len(text) < 1.1 * SIZE
    path = tmp_path / "file"
    path.write_bytes(text if kind in INDEXES else len(text).to_bytes(8, "little") + text)
    command = [sys.executable, "-c", MEASURE, build / "tbe", "info", path]
    status, kilobytes = map(int, subprocess.check_output(command).split())
    assert status == 1
    assert kilobytes * 1024 <= 200_000_000
