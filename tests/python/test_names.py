"""A table that has a name is called by it, in messages and in arguments."""

import copy
import pickle

import numpy as np
import pytest
import torch
from problems import ints

from densetbe import Tables
from densetbe.torch import DenseTBE, check_faults, optim

SHAPES = [(4, 2), (31, 2)]
NAMES = ["user", "item"]
BAD_ID = r'table "item" has rows \[0, 31\)'


def named_module(device, **options):
    return DenseTBE(SHAPES, None, torch.float16, table_names=NAMES, device=device, **options)


def look_up_bad_id(module, device):
    module(*ints(device, [0, 31], range(3)))
    check_faults()


def test_tables_are_read_and_written_by_name():
    tables = Tables([(1, 1)] * 2, table_names=["1", "0"])
    tables.write_table("0", [[7]])
    assert [tables.read_table(key).item() for key in ("0", "1", 0, 1)] == [7, 0, 0, 7]
    assert Tables.from_arrays([[[3]], [[4]]]).read_table("1").item() == 4
    with pytest.raises(ValueError, match=r"no table is named 'shop'; they are \['1', '0'\]"):
        tables.read_table("shop")


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda t: t.lookup([0, 31], range(3)), IndexError),
        (lambda t: pickle.loads(pickle.dumps(t)).lookup([0, 31], range(3)), IndexError),
        (lambda t: t.write_table(1, np.zeros((2, 2))), ValueError),
        (lambda t: t.write_table(1, np.full((31, 2), 1e6)), OverflowError),
        (lambda t: t.write_table(1, np.full((31, 2), 1e99)), OverflowError),
        (lambda _: Tables([(1, 1), (1, 0)], table_names=NAMES), ValueError),
        (lambda _: Tables(SHAPES, padding_idx=[0, 31], table_names=NAMES), ValueError),
    ],
)
def test_numpy_errors_name_the_table(call, error):
    with pytest.raises(error, match='table "item"'):
        call(Tables(SHAPES, "fp16", table_names=NAMES))


@pytest.mark.parametrize("trains", [False, True])
def test_a_bad_id_names_its_table(device, trains):
    module = named_module(device).requires_grad_(trains)
    for twin in (module, copy.deepcopy(module)):
        with pytest.raises(IndexError, match=BAD_ID):
            look_up_bad_id(twin, device)


def test_a_gpu_gives_the_number_where_two_modules_could_be_meant(device, defers_errors):
    modules = [
        DenseTBE([(4, 2), (29, 2)], table_names=["user", name], device=device) for name in "ab"
    ]
    label = "table 1" if defers_errors else 'table "b"'
    with pytest.raises(IndexError, match=f"{label} has rows"):
        look_up_bad_id(modules[1], device)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_step_names_its_table(sparse):
    module = named_module("cpu", sparse=sparse)
    optimizer = optim.SGD(module, lr=0.1)
    module(*ints("cpu", [0, 3], range(3))).backward(torch.tensor([[0, 0, 0, torch.nan]]))
    with pytest.raises(FloatingPointError, match='table "item", row 3'):
        optimizer.step()


def test_loading_names_the_table():
    tensors = {"user": torch.zeros(4, 2), "item": torch.full((31, 2), 1e6)}
    with pytest.raises(OverflowError, match='table "item", row 0'):
        named_module("cpu").load_table_dict(tensors)


@pytest.mark.parametrize("name", ["a\0b", "\ud800"])
def test_a_name_that_no_file_could_hold_still_serves(name):
    assert Tables([(1, 1)], table_names=[name]).lookup([0], [0, 1]).tolist() == [[0]]
