"""densetbe.Tables. test_values.py holds its results to the module's, bit for bit."""

import copy
import itertools
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from problems import spare_address_space

from densetbe import Tables

ROWS = np.arange(1, 5, dtype=np.float32)[:, None].repeat(2, axis=1)


def run_python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_it_needs_no_torch():
    done = run_python("""
import sys
sys.modules["torch"] = None
import densetbe
print(densetbe.Tables([(2, 1)]).lookup([1], [0, 1]).tolist())
import densetbe.torch
""")
    assert done.stdout == "[[0.0]]\n"
    assert "densetbe.torch needs PyTorch" in done.stderr


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16", np.float16, np.dtype("float32")])
def test_tables_go_in_and_out(dtype):
    tables = Tables.from_arrays([ROWS, np.float64([[0.5, 3, -8]]).T, ROWS[::-1]], dtype)
    assert tables.shapes == [(4, 2), (3, 1), (4, 2)]
    assert tables.read_table(1, np.float16).tolist() == [[0.5], [3], [-8]]
    assert tables.lookup([0, 3, 2, 0], [0, 2, 3, 4], [1, 2, 3, 1]).tolist() == [[9, 9, -24, 4, 4]]


def test_the_weights_are_the_buffer_and_outlive_the_tables():
    tables = Tables.from_arrays([ROWS.astype(np.float16)])
    weights = tables.weights
    weights[0] = 9
    assert (tables.dtype, tables.lookup([0], [0, 1]).tolist()) == ("fp16", [[9, 1]])
    tables.write_table(0, weights.reshape(4, 2)[::-1])
    del tables
    assert weights.tolist() == [4, 4, 3, 3, 2, 2, 9, 1]


def test_initialisation_follows_the_seed():
    first, second = (Tables([(1000, 50)], num_threads=count) for count in (1, 3))
    first.init_normal(3, 2, seed=2**63)
    second.init_normal(3, 2, seed=2**63)
    assert np.array_equal(first.weights, second.weights)
    assert (first.weights.mean(), first.weights.std()) == pytest.approx((3, 2), abs=0.04)
    first.init_uniform(5, 6, seed=1)
    second.init_uniform(5, 6, seed=2)
    assert not np.array_equal(first.weights, second.weights)
    assert (first.weights.min(), first.weights.max()) == pytest.approx((5, 6), abs=0.001)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", ">i4", "u4", "i8", "u8"])
def test_any_integers_in_any_arrangement(dtype):
    ids = np.array([3, 9, 1, 9], dtype)[::2]
    offsets = np.frombuffer(b"\0" + np.array([0, 1, 2], dtype).tobytes(), dtype, offset=1)
    assert Tables.from_arrays([ROWS]).lookup(ids, offsets).tolist() == [[4, 4], [2, 2]]


def test_empty_input():
    assert Tables([(0, 2)]).lookup([], [0, 0]).tolist() == [[0, 0]]
    assert Tables([(3, 2)]).lookup([1], [0]).shape == (0, 2)


def test_output_into_some_columns():
    tables = Tables.from_arrays([ROWS])
    wide = np.full((2, 5), -1, np.float16)
    tables.lookup([0, 3], [0, 1, 2], out=wide[:, 1:3])
    assert wide.tolist() == [[-1, 1, 1, -1, -1], [-1, 4, 4, -1, -1]]
    assert tables.lookup([0], [0, 1], output_dtype="fp16").dtype == np.float16


def test_skipped_ids_are_counted():
    tables = Tables.from_arrays([ROWS], pooling="mean", on_bad_index="skip")
    for _ in range(2):
        assert tables.lookup([1, 4, -1], [0, 3]).tolist() == [[2, 2]]
    assert tables.skipped_ids == 4


def lookup_into(out, **options):
    return lambda tables: tables.lookup([0, 1], [0, 1, 2], out=out, **options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.lookup([4], [0, 1]), IndexError, "bad id 4 at position 0"),
        (lambda t: t.lookup([0], [0, 2]), ValueError, "bad offset 2"),
        (lambda t: t.lookup([0.5], [0, 1]), TypeError, "indices has dtype float64"),
        (lambda t: t.lookup([True], [0, 1]), TypeError, "indices has dtype bool"),
        (lambda t: t.lookup([2**63], [0, 1]), OverflowError, "too large for int64"),
        (lambda t: t.lookup([0], [0, 1], [1, 2]), ValueError, "per_sample_weights has shape"),
        (lambda t: t.lookup([0], [0, 1], output_dtype="bf16"), ValueError, "NumPy has no such"),
        (lambda t: lookup_into(t.weights[:4].reshape(2, 2))(t), ValueError, "out overlaps"),
        (lookup_into(np.zeros((2, 2))), TypeError, "float32 or float16"),
        (lookup_into(np.zeros((3, 2), "f4")), ValueError, r"out has shape \(3, 2\)"),
        (lookup_into(np.zeros((2, 2), "f4").T), ValueError, "a range of columns"),
        (lookup_into(np.zeros((2, 2), "f4")[::-1]), ValueError, "a range of columns"),
        (lookup_into(np.broadcast_to(np.float32(0), (2, 2))), ValueError, "read-only"),
        (lookup_into(np.zeros((2, 2), "f4"), output_dtype="fp16"), ValueError, "out is float32"),
        (lambda t: t.write_table(0, ROWS * 2e4), OverflowError, "table 0, row 3, column 0"),
        (lambda t: t.write_table(0, np.eye(4, 2) * 1e99), OverflowError, r"table 0\[0, 0\] is 1e"),
        (lambda t: t.write_table(0, ROWS.T), ValueError, r"has shape \(2, 4\), and table 0 is"),
        (lambda t: t.write_table(2**64, ROWS), ValueError, r"outside \[0, 1\)"),
        (lambda t: t.init_uniform(0, 1e5), OverflowError, "too wide for"),
        (lambda t: t.init_normal(seed=-1), ValueError, "seed is -1"),
        (lambda _: Tables([(1, 1)], np.float64), ValueError, "dtype is 'float64'"),
        (lambda _: Tables([(1, 1)], num_threads=-1), ValueError, "num_threads is -1"),
    ],
)
def test_bad_input_changes_nothing(call, error, message):
    tables = Tables.from_arrays([ROWS], "fp16")
    with pytest.raises(error, match=message):
        call(tables)
    assert np.array_equal(tables.read_table(0), ROWS)


def test_a_view_of_bf16_tables_keeps_its_values():
    source = Tables([(256, 256)], "bf16")
    source.weights[:] = np.arange(2**16)
    bits = source.weights.reshape(256, 256)
    for view in (bits, bits.view(np.int16), bits.T):
        target = Tables.from_arrays([view], "bf16")
        expected = view.view(np.uint16).flatten()
        is_number = expected & 0x7FFF <= 0x7F80
        assert np.array_equal(target.weights[is_number], expected[is_number])
        assert np.isnan(target.read_table(0).flatten()[~is_number]).all()
    widened = Tables.from_arrays([bits]).read_table(0)
    assert np.array_equal(widened, source.read_table(0), equal_nan=True)
    assert Tables.from_arrays([bits[63:64, 128:129]], "fp16").read_table(0).item() == 1


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
@pytest.mark.parametrize("bits", [0x3D0F, 0xBD0F])
def test_integers_that_could_be_bf16_bits_are_refused(dtype, bits):
    tables = Tables([(1, 1)], "bf16")
    tables.write_table(0, np.array([[256]], dtype))
    values = np.array([[bits]], np.uint16).view(dtype)
    with pytest.raises(TypeError, match="could be numbers or BF16's bits"):
        tables.write_table(0, values)
    assert tables.read_table(0).item() == 256
    tables.write_table(0, (values.astype(np.uint32) << 16).view(np.float32))  # as it advises
    assert tables.weights.item() == bits
    assert Tables.from_arrays([values]).read_table(0).item() == values.item()


def repeated(count, dtype):
    return np.broadcast_to(np.zeros(1, dtype), count)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda t: t.lookup(repeated(2**31, np.int8), [0, 1]), "indices"),
        (lambda t: t.lookup(repeated((2**16, 2**16), np.uint64), [0, 1]), "indices"),
        (lambda t: t.lookup(range(2**31), [0, 1]), "indices"),
        (lambda t: t.lookup([0], repeated(2**31 + 1, np.int16)), "offsets"),
        (lambda t: t.lookup([0], [0, 1], repeated(2**31, np.float16)), "per_sample_weights"),
        (
            lambda t: t.lookup([0], [0, 1], batch_size_per_feature_per_rank=[range(2**31)]),
            "batch_size_per_feature_per_rank",
        ),
        (lambda _: Tables([None] * (2**20 + 1)), "the list of tables"),
        (lambda _: Tables(itertools.repeat(None)), "the list of tables"),
        (lambda _: Tables([(1, 1)], feature_table_map=range(2**40)), "feature_table_map"),
        (lambda _: Tables([(1, 1)], table_names=itertools.repeat("a")), "table_names"),
        (lambda _: Tables.from_arrays(itertools.repeat(ROWS)), "arrays"),
    ],
)
def test_input_past_a_limit_is_refused_before_it_is_converted(call, name):
    tables = Tables([(1, 1)], num_threads=1)
    with spare_address_space(2**28), pytest.raises(ValueError, match=f"{name} .* past the limit"):
        call(tables)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_copies(duplicate):
    tables = Tables.from_arrays([ROWS], "bf16", pooling="mean", padding_idx=-1, on_bad_index="skip")
    twin = duplicate(tables)
    tables.weights[:] = 0
    assert twin.lookup([0, 1, 3, 7], [0, 4]).tolist() == [[1.5, 1.5]]


def test_a_forked_child_looks_up():
    tables = Tables([(1000, 64)], num_threads=2)
    tables.init_normal()
    batch = np.arange(100_000) % 1000, np.arange(0, 100_001, 10)
    expected = tables.lookup(*batch)
    if (child := os.fork()) == 0:
        os._exit(0 if np.array_equal(tables.lookup(*batch), expected) else 1)
    assert os.waitpid(child, 0)[1] == 0
