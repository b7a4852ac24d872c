"""Deltas and checksums, from both Python classes and from the command."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from command import command_in
from damage import flip_bit, without_checksums

from densetbe import Tables
from densetbe.torch import DenseTBE, pack

safetensors = pytest.importorskip("safetensors")
official = pytest.importorskip("safetensors.numpy")

SHAPES, NAMES = [(500, 8), (0, 3), (40, 5)], ["user", "", "é"]
FORMATS = ["fp32", "fp16", "bf16", "int8", "int4", ["int4", "fp32", "fp16"]]


def trained(dtype="fp32", changed=()):
    tables = Tables(SHAPES, dtype, table_names=NAMES, pooling=["sum", "max", "mean"])
    tables.init_normal(seed=1)
    tables.write_table("user", np.full((len(changed), 8), 9.0), rows=np.array(changed, np.int64))
    return tables


def saved_bytes(tables, path):
    tables.save(path.with_name("again"))
    return path.with_name("again").read_bytes()


@pytest.fixture
def tbe(build, tmp_path, monkeypatch):
    run = command_in(build, tmp_path, monkeypatch)
    trained().save("old")
    trained(changed=[3, 400]).save("new")
    return run


@pytest.mark.parametrize("dtype", FORMATS, ids=str)
def test_both_classes_write_the_same_delta_and_open_it(path, device, dtype):
    base, whole = path.with_name("base"), path.with_name("whole")
    trained(dtype).save(base)
    tables = trained(dtype, changed=[0, 129, 499])
    tables.save(whole)
    tables.save(path, base=base)
    delta = path.read_bytes()
    DenseTBE.load(whole, device=device).save(path, base=str(base))
    assert path.read_bytes() == delta
    loaded = Tables.load(path), Tables.load(path, mmap=True, verify=True)
    for each in (*loaded, DenseTBE.load(path, device=device)):
        assert saved_bytes(each, path) == whole.read_bytes()


def test_a_module_in_training_publishes_to_a_smaller_base(path, device):
    module = DenseTBE([(1000, 16)], device=device)
    base = path.with_name("base")
    module.save(base, "int8")
    ids = torch.tensor([5, 900], device=device)
    module(ids, torch.arange(3, device=device)).square().sum().backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    with pytest.raises(ValueError, match="give the base's dtype or save a whole file"):
        module.save(path, base=base)
    module.save(path, "int8", base=base)
    assert official.load_file(path)["0.changed_values"].shape == (2, 16 + 8)
    assert torch.equal(DenseTBE.load(path, device=device).weights, module.quantized("int8").weights)


def test_packed_embeddings_publish_a_delta(path):
    bags = torch.nn.ModuleDict({"a": torch.nn.EmbeddingBag(50, 8), "b": torch.nn.Embedding(9, 4)})
    packed, base, whole = pack(bags), path.with_name("base"), path.with_name("whole")
    packed.save(base, "int8")
    packed.table_dict()["a"][7] += 1
    packed.save(path, "int8", base=base)
    packed.save(whole, "int8")
    assert official.load_file(path)["a.changed_gaps"].tolist() == [7]
    assert saved_bytes(Tables.load(path), path) == whole.read_bytes()


def test_another_reader_can_apply_a_delta_as_the_docs_describe_it(path):
    rows = np.flatnonzero(np.random.default_rng(0).random(500) < 0.01)
    trained().save(path.with_name("base"))
    tables = trained(changed=rows)
    tables.save(path, base=path.with_name("base"))
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    assert (metadata["densetbe.version"], metadata["densetbe.base"]) == ("2", "base")
    assert json.loads(metadata["densetbe.tables"])[0]["rows"] == 500
    delta, table = official.load_file(path), official.load_file(path.with_name("base"))["user"]
    gaps, gap, shift = [], 0, 0
    for byte in delta["user.changed_gaps"].tolist():
        gap, shift = gap | (byte & 127) << shift, shift + 7
        if byte < 128:
            gaps.append(gap)
            gap = shift = 0
    assert max(gaps) > 127
    table[np.cumsum(np.add(gaps, 1)) - 1] = delta["user.changed_values"]
    assert np.array_equal(table, tables.read_table("user"))


@pytest.mark.parametrize("load", [Tables.load, DenseTBE.load])
def test_damage_and_a_lost_base_raise(path, load):
    base = path.with_name("base")
    trained().save(base)
    trained(changed=[1]).save(path, base=base)
    flip_bit(base, -1)
    for file in (base, path):
        for options in ({}, {"mmap": True, "verify": True}):
            with pytest.raises(ValueError, match='table "é" is damaged'):
                load(file, **options)
        assert load(file, mmap=True).table_names == NAMES
    trained(changed=[2]).save(base)
    with pytest.raises(ValueError, match="has been replaced"):
        load(path)
    base.write_bytes(without_checksums(base))
    with pytest.raises(RuntimeError, match='table "user" has no checksum'):
        load(base, verify=True)
    base.unlink()
    with pytest.raises(ValueError, match="its base is missing"):
        load(path)
    with pytest.raises(ValueError, match="holds a NUL"):
        trained().save(path, base="a\0b")


def test_a_base_that_was_edited_under_its_old_checksums_shows_only_when_it_is_read(path):
    base = path.with_name("base")
    trained().save(base)
    trained(changed=[1]).save(path, base=base)
    with safetensors.safe_open(base, "np") as file:
        metadata = file.metadata()
    edited = {name: 2 * table for name, table in official.load_file(base).items()}
    official.save_file(edited, base, metadata)
    Tables.load(path, mmap=True)
    for options in ({}, {"mmap": True, "verify": True}):
        with pytest.raises(ValueError, match='table "user" is damaged in the base'):
            Tables.load(path, **options)


def test_the_command_writes_describes_and_folds_a_delta(tbe):
    text = tbe("convert", "new", "delta", "--base", "old")
    assert "It holds 2 of 540 rows, and the rest come from old\n" in text
    assert "Wrote 3 tables in fp32, 64 B, to delta" in text
    for words in (("convert", "new", "delta", "--base=old"), ("info", "delta")):
        report = tbe(*words, "--json")
        assert (report["base"], report["changed_rows"]) == ("old", 2)
    assert "come from old\n" in tbe("convert", "new", "delta", "--base", "delta")
    assert tbe("convert", "new", "next", "--base", "delta", "--json")["base"] == "old"
    assert "base" not in tbe("info", "new", "--json")
    assert "It holds 2 of 540 rows" in tbe("info", "delta")
    assert tbe("lookup", "delta", "--table", "user", "--ids", "3,400").split() == ["18"] * 8
    tbe("convert", "delta", "folded")
    assert Path("folded").read_bytes() == Path("new").read_bytes()

    tbe("convert", "old", "small", "--dtype", "int4")
    tbe("convert", "delta", "small delta", "--dtype", "int4", "--base", "small")
    assert tbe("info", "small delta", "--json")["changed_rows"] == 2


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("convert new delta --base", 2, "--base needs a value"),
        ("convert new delta --base=", 2, "--base needs a value"),
        ("convert new delta --base old --base new", 2, "--base is given twice"),
        ("convert new delta --base old --budget 1MB", 2, "they have to be the base's"),
        ("convert new delta --base old --dtype fp16", 1, 'its base "old" has F32 [500, 8]'),
        ("convert new delta --base gone", 1, "its base is missing: gone"),
        ("convert new old --base old", 1, "a delta cannot replace its own base"),
        ("info new --base old", 2, "info takes no --base"),
        ("verify", 2, "verify needs a file"),
    ],
)
def test_the_command_refuses(tbe, line, status, message):
    assert message in tbe(*line.split(), status=status)
    assert sorted(file.name for file in Path().iterdir()) == ["new", "old"]


def test_verify_names_every_damaged_table(tbe):
    assert tbe("verify", "new") == "All 3 tables match their checksums.\n"
    assert tbe("verify", "new", "--json") == {"verified_tables": 3}
    Path("bare").write_bytes(without_checksums(Path("new")))
    assert "has no checksum" in tbe("verify", "bare", status=1)
    for place, names in ((-1, ["é"]), (0, ["user", "é"])):
        flip_bit(Path("new"), place)
        lines = tbe("verify", "new", status=1).splitlines()
        assert [line.split('"')[1] for line in lines] == names
    assert tbe("verify", "new", "--table", "") == "The table matches its checksum.\n"
