"""The tbe command on quantised tables: --dtype, --budget and --from."""

import os

import numpy as np
import pytest
from command import command_in

official = pytest.importorskip("safetensors.numpy")

ROW_BYTES = {
    "fp32": lambda width: 4 * width,
    "fp16": lambda width: 2 * width,
    "bf16": lambda width: 2 * width,
    "int8": lambda width: width + 8,
    "int4": lambda width: (width + 1) // 2 + 4,
}
HEADER = 4096


def gaussian(rows, width, scale=1.0):
    return (np.random.default_rng(rows).normal(size=(rows, width)) * scale).astype(np.float32)


@pytest.fixture
def tbe(build, tmp_path, monkeypatch):
    return command_in(build, tmp_path, monkeypatch)


@pytest.fixture
def save(tbe):
    """Writes tables as the file "in", with this library's metadata."""

    def write(**tables):
        official.save_file(tables, "in")
        tbe("convert", "in", "in", "--tables", "*", "--dtype", "fp32")
        return tables

    return write


def convert(tbe, *options):
    report = tbe("convert", "in", "out", "--json", *options)
    return [table["output_dtype"] for table in report["tables"]]


def decode(rows, dtype, width):
    """By the formats' definitions, in FP64."""
    if dtype == "int8":
        codes, scaling = rows[:, :width], rows[:, width:].copy().view("<f4")
    elif dtype == "int4":
        codes = np.stack([rows[:, :-4] & 15, rows[:, :-4] >> 4], 2).reshape(len(rows), -1)
        codes, scaling = codes[:, :width], rows[:, -4:].copy().view("<f2")
    else:
        return rows.astype(float)
    return codes * scaling[:, :1].astype(float) + scaling[:, 1:]


def test_a_mixed_file_is_ordinary_safetensors_and_the_report_is_true(tbe, save):
    tables = save(a=gaussian(9001, 33), b=gaussian(71, 5), c=gaussian(30, 7), d=gaussian(5, 3))
    options = "--dtype", "[ab]=int4", "--dtype", "fp16", "--dtype", "b=int8", "--dtype", "d=fp32"
    report = tbe("convert", "in", "out", *options, "--json")
    info = tbe("info", "out", "--json")
    stored = official.load_file("out")
    assert [table["dtype"] for table in info["tables"]] == ["int4", "int8", "fp16", "fp32"]
    for said, listed in zip(report["tables"], info["tables"], strict=True):
        name, table = said["name"], tables[said["name"]]
        values = decode(stored[name], said["output_dtype"], table.shape[1]).astype(np.float32)
        error = np.linalg.norm(values.astype(float) - table) / np.linalg.norm(table.astype(float))
        assert said["relative_error"] == pytest.approx(error, rel=1e-6)
        assert said["bytes"] == listed["bytes"] == stored[name].nbytes
        vector = tbe("lookup", "out", "--table", name, "--ids", "2,4", "--json")["vector"]
        assert np.array_equal(np.float32(vector), values[2] + values[4])
    assert report["dtype"] == "mixed"
    fillers = {name: stored[name].tolist() for name in stored.keys() - tables.keys()}
    assert fillers == {"c.filler": [0] * 8, "d.filler": [0] * 28}
    assert report["bytes"] == info["bytes"] == os.path.getsize("out") - HEADER - 8 - 28
    for dtype, row_bytes in ROW_BYTES.items():
        size = sum(len(table) * row_bytes(table.shape[1]) for table in tables.values())
        assert info["memory"][dtype]["serve_bytes"] == size
    lines = tbe("convert", "in", "out", *options).splitlines()
    assert lines[1].split()[3:7] == ["fp32", "int4", "189", "kB"]
    assert lines[-1] == "Wrote 4 tables in mixed types, 190 kB, to out"


def test_patterns_and_names_of_types(tbe, save):
    save(**{name: gaussian(2, 2) for name in ("t[1]", "t1", "x=y")})
    assert convert(tbe, "--dtype", "t[1]=int8") == ["fp32", "int8", "fp32"]
    assert convert(tbe, "--dtype=x=y=INT4", "--dtype", "t? = half") == ["fp16", "fp32", "int4"]
    assert convert(tbe, "--dtype", "int8", "--dtype", "torch.quint4x2") == ["int4"] * 3
    assert convert(tbe, "--dtype", "torch.qint8") == ["int8"] * 3


def test_a_value_that_cannot_be_quantised_is_refused_with_advice(tbe, save):
    save(a=np.float32([[1, 2], [-1e6, 0]]), b=np.float32([[1, np.nan]]))
    message = tbe("convert", "in", "out", "--dtype", "int4", status=1)
    assert 'table "a", row 1, column 0' in message and "a type with more range" in message
    message = tbe("convert", "in", "out", "--dtype", "int8", status=1)
    assert 'table "b", row 0, column 1' in message and "only a float type keeps NaNs" in message
    assert os.listdir() == ["in"]


def least_errors(options):
    """For each size, the least error of any choice of exactly that size."""
    best = np.zeros(1)
    for table in options:
        extended = np.full(len(best) + max(size for size, _ in table.values()), np.inf)
        for size, error in table.values():
            part = extended[size : size + len(best)]
            np.minimum(part, best + error, out=part)
        best = extended
    return best


# With equal widths and scales, the tables trade alike, and only a close fit wins.
@pytest.mark.parametrize(("count", "are_alike"), [(4, False), (16, False), (16, True)])
def test_a_budget_gets_the_least_error_of_any_choice(tbe, save, count, are_alike):
    random = np.random.default_rng(count)
    tables = {}
    for k in range(count):
        width, scale = (32, 1) if are_alike else (random.integers(8, 70), random.uniform(0.2, 3))
        tables[f"t{k}"] = gaussian(random.integers(9000, 25000) // width + 1, width, scale)
    save(**tables)
    options = [{} for _ in tables]
    for dtype in ROW_BYTES:
        report = tbe("convert", "in", "out", "--dtype", dtype, "--json")["tables"]
        for option, said, table in zip(options, report, tables.values(), strict=True):
            norm = np.linalg.norm(table.astype(float))
            option[dtype] = said["bytes"], (said["relative_error"] * norm) ** 2
    best = least_errors(options)
    smallest = int(np.isfinite(best).argmax())
    for room in np.geomspace(smallest + 0.5, len(best), 9).astype(int):
        chosen = convert(tbe, "--budget", str(HEADER + room))
        assert os.path.getsize("out") <= HEADER + room
        error = sum(option[dtype][1] for option, dtype in zip(options, chosen, strict=True))
        assert error == pytest.approx(best[: room + 1].min(), rel=1e-6, abs=0)
    message = tbe("convert", "in", "out", "--budget", str(HEADER + smallest - 1), status=1)
    assert f"the smallest possible file has {HEADER + smallest} bytes" in message


def test_a_budget_holds_where_the_choice_changes_the_headers_size(tbe, save):
    for padding in range(3500, 3720, 20):
        save(**{"a" * (padding // 2): gaussian(600, 16), "b": gaussian(600, 16, 2)})
        for budget in HEADER + 600 * (24 + 12), 2 * HEADER + 600 * (24 + 12):
            convert(tbe, "--budget", str(budget))
            assert os.path.getsize("out") <= budget


def test_a_budget_counts_the_fillers(tbe, save):
    save(a=gaussian(601, 17), b=gaussian(3, 3), c=gaussian(603, 17), d=gaussian(5, 3))
    assert convert(tbe, "--dtype", "fp16", "--dtype", "[ac]=int8") == ["int8", "fp16"] * 2
    size = os.path.getsize("out")
    assert size > HEADER + 1204 * 25 + 8 * 6
    assert convert(tbe, "--budget", str(size)) == ["int8", "fp16"] * 2
    assert "int4" in convert(tbe, "--budget", str(size - 1))
    assert os.path.getsize("out") < size


def test_a_file_with_fillers_converts_in_place_unless_one_is_somebodys_tensor(tbe, save):
    save(a=gaussian(3, 3), b=gaussian(2, 2))
    for dtype in ("int8", "int4"):
        tbe("convert", "in", "in", "--dtype", f"a={dtype}")
        assert "b.filler" in official.load_file("in")
    official.save_file({"b": gaussian(2, 2), "b.filler": np.ones(3, np.uint8)}, "in")
    words = "convert", "in", "in", "--table", "b", "--dtype", "fp16"
    assert "holds more than these tables" in tbe(*words, status=1)
    save(**{"a": gaussian(3, 3), "b": gaussian(2, 2), "b.filler": gaussian(2, 2)})
    for names, words in ((["a", "b"], "is taken"), (["b.filler", "b"], 'a tensor "b.filler"')):
        chosen = [f"--table={name}" for name in (*names, "*")]
        assert words in tbe("convert", "in", "out", *chosen, f"--dtype={names[0]}=int8", status=1)


def test_a_budget_keeps_small_and_narrow_tables_in_16_bits(tbe, save):
    small, huge = gaussian(255, 32), gaussian(4, 32, 1e6)
    save(a=gaussian(256, 32), b=small, c=gaussian(9000, 7), d=huge, e=gaussian(4, 32, 1e-9))
    size = HEADER + 256 * 20 + (255 * 32 + 9000 * 7 + 8 * 32) * 2 + 16  # a filler after c
    assert convert(tbe, "--budget", str(size)) == ["int4", "fp16", "fp16", "bf16", "bf16"]
    assert convert(tbe, "--budget", "300kB") == ["fp32", "fp16", "fp16", "fp32", "bf16"]
    assert convert(tbe, "--budget", "1MB") == ["fp32"] * 5
    pinned = convert(tbe, "--budget", "130kB", "--dtype", "c=int4")
    assert pinned == ["fp32", "fp16", "int4", "fp32", "bf16"]
    save(a=gaussian(70_000, 32), b=gaussian(300, 32))
    assert convert(tbe, "--budget", "1.5MB") == ["int4", "fp16"]


def test_an_impossible_budget_counts_the_tables_that_a_pin_would_shrink(tbe, save):
    save(a=gaussian(200, 32), b=gaussian(201, 32), c=gaussian(9, 1), d=gaussian(300, 32))
    budget = "--budget", str(HEADER + 701 * 20 + 9 * 2 + 44)  # a filler before c
    message = tbe("convert", "in", "out", *budget, status=1)
    assert "keeps 2 small or narrow tables in FP16" in message and "PATTERN=int4" in message
    assert "keeps 1 small" in tbe("convert", "in", "out", *budget, "--dtype", "a=int4", status=1)
    pins = "--dtype", "[ab]=int4"
    assert "keeps" not in tbe("convert", "in", "out", "--budget", "1", *pins, status=1)
    assert convert(tbe, *budget, *pins) == ["int4", "int4", "fp16", "int4"]


def test_a_budget_passes_over_formats_that_a_table_does_not_fit(tbe, save):
    far, broken = gaussian(1000, 32) - 1e5, gaussian(1000, 32)
    broken[999, 31] = np.inf
    save(a=far, b=broken, c=gaussian(1000, 32))
    size = HEADER + 1000 * (40 + 64 + 20)
    assert convert(tbe, "--budget", str(size)) == ["int8", "fp16", "int4"]
    message = tbe("convert", "in", "out", "--budget", str(size - 1), status=1)
    assert f"has {size} bytes, since some tables have values" in message


def test_a_budget_never_widens_a_quantised_table(tbe, save):
    save(a=gaussian(1000, 32), b=gaussian(1000, 32), c=gaussian(2, 32))
    tbe("convert", "in", "in", "--dtype", "[ac]=int4")
    assert convert(tbe, "--budget", "150k") == ["int4", "fp16", "int4"]


def test_sizes_as_people_type_them(tbe):
    with open("in", "wb") as file:
        header = b'{"t":{"dtype":"F16","shape":[2000000000,1],"data_offsets":[0,4000000000]}}'
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + 4_000_000_000)
    sizes = {"500MB": 5e8, "1.5 GiB": 1.5 * 2**30, "2g": 2e9, "4.35 mb": 4.35e6, "123": 123}
    sizes |= {"64Ki": 65536, ".001TB": 1e9, "2e9": 2e9, "77 bytes": 77, " 9B ": 9, "0": 0}
    for text, size in sizes.items():
        for words in [text], text.split():
            message = tbe("convert", "--budget", *words, "in", "out", status=1)
            assert f"cannot fit in {round(size)} bytes" in message
    for text in "", "MB", "1,5GB", "1.5", "-1", "50%", "1GBs", "inf", "0x10", "1 G B", "2 3":
        assert "--budget takes a size" in tbe("convert", "in", "out", "--budget", text, status=2)


def test_from_takes_a_form_and_a_width_for_each_table(tbe):
    """The rows take several pieces. tests/cases/packed_rows.c has the peers' own bytes."""
    random = np.random.default_rng(0)
    codes = random.integers(256, size=(30_000, 20), dtype=np.uint8)
    scaling = random.normal(size=(30_000, 2)).astype("<f2")
    fused = np.hstack([scaling.view(np.uint8), codes, np.full((30_000, 8), 7, np.uint8)])
    int4 = np.hstack([codes, scaling.view(np.uint8)])
    int8 = np.hstack([codes, scaling.astype("<f4").view(np.uint8)])
    tensors = {"0.weight": fused, "1.weight": fused, "2.weight": codes, "3.weight": int4}
    tensors |= {"2.weight_qscale": scaling[:, :1].copy(), "2.weight_qbias": scaling[:, 1:].copy()}
    tensors |= {"4.weight": gaussian(3, 3)}
    official.save_file({f"emb_l.{name}": tensor for name, tensor in tensors.items()}, "in")

    assert "--from torch-int8" in tbe("info", "in", status=1)
    forms = "--from", "*1*=torchrec-int4", "--from", "TorchRec_int8", "--from", "*3*=torch-int4"
    message = tbe("convert", "in", "out", *forms, status=1)
    assert "width of 13 to 28, and the file does not record which" in message
    options = *forms, "--width", "*[13]*=40", "--width", "20"
    assert convert(tbe, *options) == ["int8", "int4", "int8", "int4", "fp32"]
    stored = official.load_file("out")
    for k, expected in enumerate([int8, int4, int8, int4, tensors["4.weight"]]):
        assert np.array_equal(stored[f"emb_l.{k}.weight"], expected)
    lookup = "--table", "emb_l.2.weight", "--ids", "29999"
    assert tbe("lookup", "in", *lookup, "--from", "torchrec-int8") == tbe("lookup", "out", *lookup)
    assert convert(tbe, *options, "--dtype", "fp32") == ["fp32"] * 5
    values = official.load_file("out")["emb_l.1.weight"]
    assert np.array_equal(values, decode(int4, "int4", 40).astype(np.float32))


def test_a_wrong_form_is_refused_at_the_first_row_that_shows_it(tbe):
    scaling = np.tile(np.float32([1, 0]), (30_000, 1))
    scaling[29_000:, 1] = np.uint32(0x3F807C00).view(np.float32)  # its low half is FP16's infinity
    rows = np.hstack([np.zeros((30_000, 8), np.uint8), scaling.view(np.uint8)])
    official.save_file({"t": rows}, "in")
    message = tbe("convert", "in", "out", "--from", "torch-int4", status=1)
    assert 'table "t", row 29000: read as torch-int4 of width 24' in message
    assert "check --from and --width" in message and os.listdir() == ["in"]
    assert convert(tbe, "--from", "torch-int8") == ["int8"]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--dtype c=int8", 2, 'no table matches "c". The first is called "a"'),
        ("--dtype a=int8,b=int4", 2, "Repeat the option for each pattern"),
        ("--dtype a=int8 --dtype *=int4", 2, 'later patterns override "a"'),
        ("--dtype a=", 2, "--dtype takes"),
        ("--dtype int8=a", 2, 'not "a"'),
        ("--budget 1MB --dtype int8", 2, "takes only PATTERN=TYPE"),
        ("--dtype int8 --width 8", 2, "--width goes with --from"),
        ("--from fbgemm", 2, "--from takes torch-int8"),
        ("--from torch-int8 --width 0", 2, "--width takes 1 to"),
        ("--from torch-int8 --width a=wide", 2, 'not "wide"'),
        ("--from torch-int8", 1, "records the format and the width of every chosen table"),
    ],
)
def test_errors(tbe, save, options, status, message):
    save(a=gaussian(2, 2), b=gaussian(2, 2))
    assert message in tbe("convert", "in", "out", *options.split(), status=status)
    assert os.listdir() == ["in"]
