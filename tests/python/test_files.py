"""Files from Python, against the official safetensors package."""

import gc
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from damage import without_checksums
from problems import DTYPES, assert_same_bits, counting, draw, ints

from densetbe import Tables
from densetbe.torch import DenseTBE

safetensors = pytest.importorskip("safetensors")
official = pytest.importorskip("safetensors.torch")

VERSION_1 = Path(__file__).parents[1] / "saved/tables_v1.safetensors"
NAMES = ['say "é" \\ 表 🙂', "line\nbreak\x1b[31m", "", "emb.10", "emb.2", "*"]


def any_bits(dtype, *shape):
    """NaNs with payloads, infinities and subnormals are among them."""
    count = int(np.prod(shape)) * dtype.itemsize
    return torch.randint(256, (count + 4,), dtype=torch.uint8)[:count].view(dtype).reshape(shape)


def raw(tensors):
    return {
        name: (t.dtype, t.shape, t.cpu().flatten().view(torch.uint8).tolist())
        for name, t in tensors.items()
    }


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_official_library_reads_our_bits(path, device, dtype):
    shapes = [(300, 7), (1, 1), (0, 3), (5, 129), (2, 2), (3, 1)]
    tables = {name: any_bits(dtype, *shape) for name, shape in zip(NAMES, shapes, strict=True)}
    module = DenseTBE(shapes, weights_precision=dtype, table_names=NAMES, device=device)
    module.load_table_dict(tables)
    module.save(path)
    assert raw(official.load_file(path)) == raw(tables)
    assert raw(DenseTBE.load(path, device=device).table_dict()) == raw(tables)

    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    assert start % 4096 == 0
    assert list(header) == ["__metadata__", *NAMES]
    assert data[start:] == bytes(module.weights.detach().cpu().view(torch.uint8).tolist())


@pytest.mark.parametrize("dtype", DTYPES)
def test_we_read_the_official_librarys_bits(path, device, dtype):
    tables = {f"emb_l.{k}.weight": any_bits(dtype, 3 * k, k + 1) for k in range(12)}
    kinds = torch.float64, torch.int64, torch.int16, torch.uint8, torch.float8_e5m2, torch.complex64
    others = {f"other.{kind}": any_bits(kind, 3, 1) for kind in kinds}
    others |= {"step": torch.tensor(3), "mask": torch.ones(3, dtype=torch.bool)}
    official.save_file(tables | others, path, metadata={"format": "pt"})
    module = DenseTBE.load(path, device=device)
    assert module.table_names == list(tables)
    assert raw(module.table_dict()) == raw(tables)

    mapped = Tables.load(path, mmap=True)
    with pytest.raises(ValueError, match="lie apart"):
        _ = mapped.weights
    packed = pickle.loads(pickle.dumps(mapped)).weights.tobytes()
    assert packed == bytes(module.weights.detach().cpu().view(torch.uint8).tolist())


@pytest.mark.parametrize("seed", range(16))
def test_a_loaded_module_is_the_saved_one(path, device, seed):
    problem = draw(seed)
    module = problem.module(device)
    module.save(path)
    options = {"output_dtype": problem.output_dtype, "grad_dtype": problem.grad_dtype}
    state = torch.get_rng_state()
    loaded = DenseTBE.load(path, device=device, **options)
    assert torch.equal(state, torch.get_rng_state())
    assert_same_bits(problem.run(loaded, device), problem.run(module, device))
    module.load_state_dict(loaded.state_dict())

    first = path.read_bytes()
    for same in (loaded, Tables.load(path), Tables.load(path, mmap=True)):
        same.save(path)
        assert path.read_bytes() == first


def test_a_file_from_c_passes_through_python_unchanged(path):
    for tables in (Tables.load(VERSION_1), DenseTBE.load(VERSION_1, device="cpu")):
        pickle.loads(pickle.dumps(tables)).save(path)
        assert without_checksums(path) == VERSION_1.read_bytes()
    padded_with_minus_one = Tables.load(VERSION_1, tables="a.10")
    assert padded_with_minus_one.lookup([-1, 0], [0, 2]).tolist() == [[1, 1.25, 1.5]]


def test_the_official_library_may_reorder_and_shard_our_file(path):
    with safetensors.safe_open(VERSION_1, "pt") as file:
        metadata = file.metadata()
    tensors = official.load_file(VERSION_1)
    homes = {name: f"part-{k % 2}.safetensors" for k, name in enumerate(tensors)}
    for shard in set(homes.values()):
        part = {name: tensors[name] for name in homes if homes[name] == shard}
        official.save_file(part, path.with_name(shard), metadata)
    index = path.with_name("model.safetensors.index.json")
    index.write_text(json.dumps({"weight_map": homes}, indent=2))
    Tables.load(index, mmap=True).save(path)
    assert without_checksums(path) == VERSION_1.read_bytes()


def test_options_replace_what_the_file_says(path, device):
    counting(device, [(4, 1), (4, 2)], pooling_mode="mean", padding_idx=1).save(path)
    batch = [0, 1, 0, 1, 2, 3], [0, 2, 4, 6]
    tables = Tables.load(path, "bf16", tables=["1", "0"], feature_table_map=[0, 1, 1])
    assert (tables.dtype, tables.lookup(*batch).tolist()) == ("bf16", [[1, 1, 1, 3.5]])
    options = {"feature_table_map": [1, 0, 0], "pooling_mode": "sum", "padding_idx": None}
    module = DenseTBE.load(path, weights_precision=torch.float16, device=device, **options)
    assert module.weights.dtype == torch.float16
    assert module(*ints(device, *batch)).tolist() == [[3, 3, 3, 7]]
    assert DenseTBE.load(path, device="meta").embedding_specs == [(4, 1), (4, 2)]


@pytest.mark.parametrize("load", [Tables.load, DenseTBE.load])
def test_options_that_could_mix_tables_up_are_refused(path, load):
    Tables([(1, 1), (2, 1)], pooling=["sum", "mean"], table_names=["item", "user"]).save(path)
    with pytest.raises(ValueError, match="renames by position"):
        load(path, table_names=["user", "item"])
    assert load(path, tables=["u*", "i*"], table_names=["u", "i"]).table_names == ["u", "i"]
    with pytest.raises(TypeError, match="tables is a set"):
        load(path, tables={"user", "item"})
    with pytest.raises(TypeError, match="tables must hold strings"):
        load(path, tables=[0])
    with pytest.raises(ValueError, match="the file mixes poolings"):
        load(path, feature_table_map=[1, 0])
    with pytest.raises(TypeError, match="embedding_specs"):
        load(path, embedding_specs=[(9, 9)] * 2)


def test_conversion_rounds_as_torch_does(path, device):
    module = DenseTBE([(3000, 100)], device=device)
    module.weights.data *= torch.logspace(-9, 4, 300_000, device=device)
    module.weights.data[:2] = torch.tensor([-0.0, torch.inf])
    for dtype in (torch.float16, torch.bfloat16):
        module.save(path, dtype)
        assert raw(official.load_file(path)) == raw({"0": module.table_dict()["0"].to(dtype)})


def test_mapped_tables_are_read_only_and_outlive_their_file(path):
    Tables.from_arrays([[[1, 2]], [[3]]], "fp16").save(path)
    tables = Tables.load(path, mmap=True)
    weights = tables.weights
    with pytest.raises(ValueError, match="read-only"):
        weights.fill(0)
    with pytest.raises(ValueError, match="read-only"):
        tables.write_table(1, [[0]])
    with pytest.raises(ValueError, match="WRITEABLE"):
        weights.flags.writeable = True
    with pytest.raises(ValueError, match="cannot be mapped as FP32"):
        Tables.load(path, "fp32", mmap=True)
    path.unlink()
    del tables
    gc.collect()
    assert weights.tolist() == [1, 2, 3]


def test_errors_have_pythons_types(path):
    with pytest.raises(FileNotFoundError, match="modèle"):
        Tables.load(path)
    tables = Tables.from_arrays([[[1e5]], [[1]]], table_names=["big", "small"])
    with pytest.raises(FileNotFoundError):
        tables.save(path / "file")
    with pytest.raises(ValueError, match="NUL"):
        tables.save(f"{path}\0more")
    with pytest.raises(ValueError, match="NUL"):
        Tables([(1, 1)], table_names=["a\0b"]).save(path)
    with pytest.raises(OverflowError, match='table "big", row 0, column 0'):
        tables.save(path, "fp16")
    with pytest.raises(ValueError, match="meta device"):
        DenseTBE([(1, 1)], device="meta").save(path)
    assert not list(path.parent.iterdir())
    tables.save(path)
    with pytest.raises(ValueError, match=r"candidates are:\n  big"):
        Tables.load(path, tables="emb.*")
    with pytest.raises(ValueError, match="tables is empty"):
        Tables.load(path, tables=[])
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="truncated"):
        DenseTBE.load(path)


@pytest.mark.parametrize("is_zipped", [True, False])
def test_the_line_for_a_pickle_converts_it(path, is_zipped):
    table = torch.arange(6.0).view(2, 3).T
    state = {"emb_l.0.weight": table, "emb_l.1.weight": table}
    pickled = path.with_name("my model.pt")
    saved = {"state_dict": state, "epoch": 3} if is_zipped else state
    torch.save(saved, pickled, _use_new_zipfile_serialization=is_zipped)
    with pytest.raises(ValueError, match="pickled PyTorch file") as raised:
        Tables.load(pickled)
    assert f"weights_only={is_zipped})" in str(raised.value)
    line = str(raised.value).splitlines()[-1]
    subprocess.run(line.replace("python3", f"'{sys.executable}'", 1), shell=True, check=True)
    assert Tables.load(f"{pickled}.safetensors").read_table(1).tolist() == table.tolist()


def test_a_failed_load_closes_the_file_though_its_error_is_kept(path):
    Tables([(2, 2)]).save(path)
    before = len(list(Path("/proc/self/fd").iterdir()))
    with pytest.raises(ValueError) as kept:
        Tables.load(path, "fp16", mmap=True)
    assert len(list(Path("/proc/self/fd").iterdir())) == before, kept
