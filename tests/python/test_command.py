"""The tbe command, and the whole way from PyTorch to a C server."""

import os
import pty
import signal
import subprocess
import termios
import time
from pathlib import Path

import pytest
import torch
from command import command_in
from problems import assert_same_bits
from torch import nn

from densetbe import Tables, __version__
from densetbe.torch import DenseTBE

official = pytest.importorskip("safetensors.torch")

ODD_NAME = 'é "q" \\ \x1b[2J\x9b\n'


@pytest.fixture
def tbe(build, tmp_path, monkeypatch):
    run = command_in(build, tmp_path, monkeypatch)
    tables = [[[1, 0.1], [2, 0.2], [4, 1000.3]], [[7], [torch.inf]]]
    options = {"pooling": ["sum", "mean"], "padding_idx": [None, 0], "table_names": ["a", ODD_NAME]}
    Tables.from_arrays(tables, **options).save("in")
    return run


def serve_from_c(build, path, ids, offsets, samples):
    numbers = [str(count) for count in (len(ids), len(offsets), samples)]
    batch = torch.cat([ids, offsets]).numpy().tobytes()
    output = subprocess.check_output([build / "tests/serve_batch", path, *numbers], input=batch)
    return torch.frombuffer(bytearray(output), dtype=torch.float32).view(samples, -1)


def test_c_serves_the_bits_of_the_trained_module_in_fp16(tbe, build):
    torch.manual_seed(0)
    shapes = [(50, 3 + 11 * k) for k in range(12)]
    options = {"pooling_mode": ["sum", "mean"] * 7, "padding_idx": 3, "device": "cpu"}
    module = DenseTBE(shapes, [*range(12), 0, 5], **options)
    offsets = torch.cat([torch.tensor([0]), torch.randint(9, (14 * 16,)).cumsum(0)])
    ids = torch.randint(50, (int(offsets[-1]),))
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(20):
        optimizer.zero_grad()
        (module(ids, offsets) - 1).square().mean().backward()
        optimizer.step()
    module.save("fp32")
    tbe("convert", "fp32", "fp16", "--dtype", "fp16")
    assert_same_bits([serve_from_c(build, "fp16", ids, offsets, 16)], [module.half()(ids, offsets)])

    bags = nn.ModuleList(nn.EmbeddingBag(*shape, mode="sum") for shape in shapes)
    model = nn.ModuleDict({"emb_l": bags, "top_l": nn.Sequential(nn.Linear(3, 3))})
    official.save_file(model.state_dict(), "dlrm")
    tbe("convert", "dlrm", "fp16", "--dtype", "fp16")
    offsets = offsets[: 12 * 16 + 1]
    expected = DenseTBE.from_embedding_bags(bags).half()(ids, offsets)
    assert_same_bits([serve_from_c(build, "fp16", ids, offsets, 16)], [expected])


def test_info_on_a_file(tbe):
    info = tbe("info", "in", "--json")
    assert info["tables"] == [
        {"name": "a", "rows": 3, "width": 2, "dtype": "fp32", "bytes": 24, "padding_id": None},
        {"name": ODD_NAME, "rows": 2, "width": 1, "dtype": "fp32", "bytes": 8, "padding_id": 0},
    ]
    assert info["features"] == [{"table": 0, "pooling": "sum"}, {"table": 1, "pooling": "mean"}]
    sizes = {dtype: list(memory.values()) for dtype, memory in info["memory"].items()}
    floats = {"fp32": [32, 64, 64], "fp16": [16, 32, 48], "bf16": [16, 32, 48]}
    assert sizes == floats | {"int8": [48, None, None], "int4": [25, None, None]}
    assert ' é "q" \\ \\u001b[2J\\u009b\\u000a\n' in tbe("info", "in")


def test_info_on_the_machine(tbe):
    info = tbe("--json", "info")
    available = {backend["name"]: backend["available"] for backend in info["backends"]}
    assert list(available) == ["portable", "avx2", "avx512", "cuda"]
    assert info["cpu_backend"] == Tables([(1, 1)]).backend
    assert available["portable"] and available[info["cpu_backend"]]
    assert "portable  yes" in tbe("info")
    assert tbe("--version") == f"tbe {__version__}\n"
    assert tbe("convert", "--help").startswith("Usage: tbe info")


def test_convert_reports_rounding_errors(tbe):
    report = tbe("convert", "in", "out", "--dtype=fp16", "--json")
    errors = [table["largest_rounding_error"] for table in report["tables"]]
    assert errors == [pytest.approx(1000.5 - torch.tensor(1000.3).item(), rel=1e-8), 0]
    assert (report["bytes"], Tables.load("out").table_names) == (16, ["a", ODD_NAME])
    assert "0.3  a\n" in tbe("convert", "in", "out", "--dtype", "bf16", "--tables", "[a-z]")
    assert Tables.load("out").table_names == ["a"]


def test_convert_refuses_an_overflow_and_an_ambiguous_file(tbe):
    official.save_file({"x": torch.tensor([[1.0], [7e4]]), "y": torch.ones(1, 1)}, "big")
    message = tbe("convert", "big", "out", "--dtype", "fp16", status=1)
    assert "\n  x  (2 x 1)\n  y  (1 x 1)\nChoose with --tables" in message
    message = tbe("convert", "big", "out", "--dtype", "fp16", "--tables", "*", status=1)
    assert 'table "x", row 1, column 0: 70000 is too large for FP16' in message
    assert sorted(os.listdir()) == ["big", "in"]


@pytest.mark.parametrize("source", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("target", ["fp32", "fp16", "bf16"])
def test_convert_counts_values_that_are_not_finite(tbe, source, target):
    long = torch.ones(700_001, 1)
    long[::100_000], long[1], long[2] = torch.nan, -torch.inf, 6e4
    tables = {"a": torch.full((3, 1), torch.nan), "b": torch.ones(0, 2), "c": long, "d": long[3:9]}
    official.save_file({name: t.to(source, copy=True) for name, t in tables.items()}, "nan")
    words = "convert", "nan", "out", "--dtype", target, "--tables", "*"
    assert [table["non_finite_values"] for table in tbe(*words, "--json")["tables"]] == [3, 0, 9, 0]
    lines = tbe(*words).splitlines()
    assert lines[1].split()[-3:] == ["3", "-", "a"]
    assert lines[-1].startswith("12 values are NaN or infinite")


def test_convert_sets_poolings_and_padding_ids(tbe):
    def converted(*options):
        tbe("convert", "in", "out", "--dtype", "fp16", *options)
        info = tbe("info", "out", "--json")
        return [f["pooling"] for f in info["features"]], [t["padding_id"] for t in info["tables"]]

    assert converted() == (["sum", "mean"], [None, 0])
    assert converted("--padding-id", "none") == (["sum", "mean"], [None] * 2)
    assert converted("--pooling", "none", "--tables", "a") == (["none"], [None])
    assert converted("--pooling", "mean,sum") == (["mean", "sum"], [None, 0])
    assert converted("--padding-id", "None", "-1") == (["sum", "mean"], [None, -1])
    assert converted("--pooling=MEAN", "--padding-id=1") == (["mean"] * 2, [1, 1])
    assert tbe("lookup", "out", "--table", "a", "--ids", "0,1,2").startswith("2.5 ")


@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        ("fp32", "float32 float torch.float32 torch.float F32"),
        ("fp16", "float16 half torch.float16 torch.half FP16"),
        ("bf16", "bfloat16 torch.bfloat16 BF16"),
    ],
)
def test_convert_takes_pytorchs_names_for_types(tbe, dtype, names):
    for name in names.split():
        tbe("convert", "in", "out", "--dtype", name)
        assert Tables.load("out").dtype == dtype


def test_tied_tables(tbe):
    bags = nn.ModuleList(nn.EmbeddingBag.from_pretrained(torch.eye(2) * k) for k in (1, 2, 3))
    bags[1].weight = bags[0].weight
    official.save_model(nn.ModuleDict({"emb_l": bags}), "tied")
    tbe("convert", "tied", "out", "--dtype", "fp16")
    for file in "tied", "out":
        assert [f["table"] for f in tbe("info", file, "--json")["features"]] == [0, 0, 1]
    for name in "emb_l.0.weight", "emb_l.1.weight":
        assert tbe("lookup", "tied", "--table", name, "--ids", "1") == "0 1\n"


def test_info_lists_the_largest_candidates_first(tbe):
    parts = "attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"
    layers = {f"h.{k}.{part}.weight": torch.ones(4, 4) for k in range(48) for part in parts}
    tables = {"wpe.weight": torch.ones(10, 4), "wte.weight": torch.ones(500, 4)}
    official.save_file(layers | tables, "gpt2")
    message = tbe("info", "gpt2", status=1)
    assert "are:\n  wte.weight  (500 x 4)\n  wpe.weight  (10 x 4)\n  h.0." in message
    assert " more\nChoose with --tables" in message


@pytest.mark.parametrize(
    "words",
    [
        ["in", "--ids", "0 1 1"],
        ["in", "--ids", " 0\t1\r\n1\n"],
        ["in", "--ids", "0", "1", "1"],
        ["in", "--ids", "0,", "1", ",", "1"],
        ["--ids", "0", "1", "1", "in"],
        ["--ids", "0,1,1", "17"],
    ],
)
def test_ids_may_have_spaces_between_them(tbe, words):
    os.link("in", "17")
    assert tbe("lookup", *words, "--table", "a") == "5 0.5\n"


def test_lookup(tbe):
    assert tbe("lookup", "in", "--table", "a", "--ids", "0, 1,1") == "5 0.5\n"
    assert tbe("lookup", "in", "--table", "a", "--ids", "") == "0 0\n"
    mean = tbe("lookup", "in", "--table=a", "--ids=0,1", "--pooling=mean", "--json")
    assert mean == {"table": "a", "pooling": "mean", "vector": [1.5, pytest.approx(0.15)]}
    saved = tbe("lookup", "in", "--table", ODD_NAME, "--ids", "0,1", "--json")
    assert saved == {"table": ODD_NAME, "pooling": "mean", "vector": ["inf"]}


def test_max_pooling_is_saved_shown_and_looked_up(tbe):
    bag = ["--table", "a", "--ids", "0,1,0"]
    assert tbe("lookup", "in", *bag, "--pooling", "max") == tbe("lookup", "in", *bag[:3], "1")
    tbe("convert", "in", "out", "--dtype", "fp32", "--pooling", "max", "sum")
    assert [each["pooling"] for each in tbe("info", "out", "--json")["features"]] == ["max", "sum"]
    saved = tbe("lookup", "out", *bag, "--json")
    assert saved == {"table": "a", "pooling": "max", "vector": [2, pytest.approx(0.2)]}
    tbe("convert", "out", "summed", "--dtype", "fp32", "--pooling", "sum")
    for path, version in [("out", b"2"), ("summed", b"1")]:
        assert b'"densetbe.version":"' + version in Path(path).read_bytes()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "give a command"),
        ("infos", 2, 'no command "infos"'),
        ("info in out", 2, 'unexpected argument "out"'),
        ("info in --fast", 2, "unknown option --fast"),
        ("info in --js", 2, "unknown option --js;"),
        ("convert in --d fp16 out", 2, "unknown option --d;"),
        ("convert in out --d=fp16", 2, "unknown option --d=fp16;"),
        ("info in --dtype fp16", 2, "info takes no --dtype"),
        ("convert in --dtype fp16", 2, "needs an input and an output file"),
        ("convert in out", 2, "convert needs --dtype"),
        ("convert in out --dtype", 2, "--dtype needs a value"),
        ("convert in out --dtype int2", 2, 'not "int2"'),
        ("convert in out --dtype torch.float64", 2, 'not "torch.float64"'),
        ("convert in out --dtype fp16 --pooling min", 2, 'sum, mean, max or none, not "min"'),
        ("convert in out --dtype fp16 --pooling sum,sum,sum", 2, "3 values for 2 features"),
        ("convert in out --dtype fp16 --pooling sum,none", 1, "cannot be mixed"),
        ("convert in out --dtype fp16 --padding-id 0,0,0", 2, "3 values for 2 tables"),
        ("convert in out --dtype fp16 --padding-id 0.5", 2, 'or none, not "0.5"'),
        ("convert in out --dtype fp16 --padding-id=", 2, "--padding-id needs a value"),
        ("lookup in --table a --ids 1 --padding-id 0", 2, "lookup takes no --padding-id"),
        ("lookup in --table a --ids 1 --pooling sum,mean", 2, "one pooling"),
        ("lookup in --table a --ids 1 -2", 1, "bad id -2"),
        ("lookup in --table a --ids 1 x", 2, 'unexpected argument "x"'),
        ("lookup in --table a --ids 1,", 2, "--ids takes"),
        ("lookup in --ids 1", 2, "as in --table 'a'"),
        ("lookup in --table a --ids 1,,2", 2, "--ids takes"),
        ("lookup in --table a --ids 1.5", 2, "--ids takes"),
        ("lookup in --table a --ids 99999999999999999999", 2, "--ids takes"),
        ("lookup in --table a --ids 1 --pooling none", 2, "sum, mean or max"),
        ("lookup in --table a --ids 0,3", 1, 'bad id 3: table "a" has rows [0, 3)'),
        ("lookup in --table b --ids 0", 1, "The candidates are:\n  a"),
        ("info gone --json", 1, "tbe: gone: cannot open it: No such file"),
        ("convert in gone/out --dtype fp16", 1, "No such file"),
    ],
)
def test_errors(tbe, line, status, message):
    assert message in tbe(*line.split(), status=status)


def test_output_that_cannot_be_written_is_a_failure(tbe, build):
    with open("/dev/full", "w") as full:
        done = subprocess.run([build / "tbe", "info", "in"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, b"cannot write the output" in done.stderr) == (1, True)


def catches(process, number):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("SigCgt:")[1].split()[0], 16) >> (number - 1) & 1


def test_progress_shows_on_a_terminal_and_an_interruption_leaves_nothing(tbe, build):
    header = b'{"t":{"dtype":"F32","shape":[1000000,128],"data_offsets":[0,512000000]}}'
    with open("large", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + 512_000_000)
    screen, terminal = pty.openpty()
    # Output is suspended, so the command stays in its first report until the signal has come.
    termios.tcflow(terminal, termios.TCOOFF)
    words = build / "tbe", "convert", "large", "in", "--dtype", "fp16"
    with subprocess.Popen(words, stderr=terminal) as command:
        while command.poll() is None and not catches(command, signal.SIGTERM):
            time.sleep(0.01)
        command.terminate()
        termios.tcflow(terminal, termios.TCOON)
        assert command.wait() == -signal.SIGTERM
    os.close(terminal)
    assert b"converting:   1% of 256 MB" in os.read(screen, 1000)
    os.close(screen)
    assert (sorted(os.listdir()), Tables.load("in").table_names[0]) == (["in", "large"], "a")
