"""DenseTBE.load(path, mmap=True)."""

import copy
import gc
import itertools
import pickle
from pathlib import Path

import pytest
import torch
from problems import assert_same_bits

from densetbe import Tables
from densetbe.torch import DenseTBE

BATCH = torch.tensor([1, 299, 1, 0, 4]), torch.tensor([0, 2, 3, 3, 5])


def saved(path, dtype="fp32"):
    torch.manual_seed(0)
    module = DenseTBE([(300, 16), (5, 6)], None, dtype, ["sum", "max"], device="cpu")
    module.save(path)
    return module


def is_mapped(path, tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        first, end = (int(address, 16) for address in line.split()[0].split("-"))
        if first <= tensor.data_ptr() < end:
            return line.endswith(str(path))
    return False


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "int8", ["int4", "int8"], ["fp16", "int4"]])
def test_it_serves_the_files_own_pages(path, dtype):
    module = saved(path, dtype).eval()
    mapped = DenseTBE.load(path, mmap=True).eval()
    assert is_mapped(path, mapped.weights)
    assert not is_mapped(path, DenseTBE.load(path, device="cpu").weights)
    assert not mapped.weights.requires_grad
    for same in (mapped, copy.deepcopy(mapped), pickle.loads(pickle.dumps(mapped))):
        assert_same_bits([same(*BATCH)], [module(*BATCH)])


@pytest.mark.parametrize("empty", [(), (0,), (1,), (2,), (1, 2), (0, 1)], ids=str)
def test_it_maps_every_mix_of_formats_and_a_delta_on_it(path, empty):
    shapes = [(0 if t in empty else 3 + 2 * t, 5) for t in range(3)]
    delta = path.with_name("delta")
    for formats in itertools.product(["fp32", "fp16", "int8", "int4"], repeat=3):
        module = DenseTBE(shapes, None, formats, device="cpu")
        for file, base in ((path, None), (delta, path)):
            module.reset_parameters()
            module.save(file, base=base)
            mapped = DenseTBE.load(file, mmap=True, verify=True)
            assert is_mapped(path, mapped.weights)
            assert torch.equal(mapped.weights, module.weights), formats
            assert Tables.load(file, mmap=True).weights.tobytes() == bytes(
                module.weights.detach().view(torch.uint8).tolist()
            )


def test_the_mapping_lasts_as_long_as_any_view(path):
    module = saved(path)
    table = DenseTBE.load(path, mmap=True).split_embedding_weights()[1]
    gc.collect()
    assert torch.equal(table, module.split_embedding_weights()[1])
    del table
    gc.collect()
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_it_may_be_written_and_trained_and_the_file_stays(path):
    module, before = saved(path), path.read_bytes()
    mapped = DenseTBE.load(path, mmap=True).requires_grad_()
    for each in (module, mapped):
        each(*BATCH).sum().backward()
        torch.optim.SGD(each.parameters(), 0.5).step()
    assert path.read_bytes() == before
    mapped.save(path.with_name("delta"), base=path)
    delta = DenseTBE.load(path.with_name("delta"), mmap=True)
    assert is_mapped(path, delta.weights)
    assert torch.equal(delta.weights, module.weights)


def test_what_would_need_a_copy_is_refused(path):
    module = saved(path)
    assert torch.equal(
        DenseTBE.load(path, mmap=True, tables="1").weights, module.table_dict()["1"].flatten()
    )
    with pytest.raises(ValueError, match="is FP32, and cannot be mapped as FP16"):
        DenseTBE.load(path, mmap=True, weights_precision="fp16")
    for device in ("cuda", "meta"):
        with pytest.raises(ValueError, match="mmap=True serves on the CPU"):
            DenseTBE.load(path, mmap=True, device=device)
    with pytest.raises(ValueError, match="back to back and in order"):
        DenseTBE.load(path, mmap=True, tables=["1", "0"])
    for dtype in ("fp32", ["fp32", "int8"]):
        saved(path, dtype)
        data = path.read_bytes()
        path.write_bytes((4087).to_bytes(8, "little") + data[8:4095] + data[4096:])
        with pytest.raises(ValueError, match="needs the tables aligned"):
            DenseTBE.load(path, mmap=True)
