"""The forward and the backward on real tensors, and the checks that fake tensors share."""

from collections.abc import Sequence
from ctypes import addressof, byref
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _library as c
from .._batch import check_batch_limits, describe_batch, output_shape
from .._layout import Layout
from .._library import check, library
from .._limits import check_count
from .._out_of_memory import retry_without_idle_memory
from .._spec import Spec
from ._devices import DTYPES, buffer_of, runner_for

_INDEX_DTYPES = (torch.int64, torch.int32)


def check_inputs(
    weights: Tensor, indices: Tensor, offsets: Tensor, sample_weights: Tensor | None
) -> None:
    if weights.dtype not in DTYPES:
        raise TypeError(f"the tables are {weights.dtype}; use FP32, FP16 or BF16")
    device = weights.device
    for name, tensor, dtypes in (
        ("indices", indices, _INDEX_DTYPES),
        ("offsets", offsets, _INDEX_DTYPES),
        ("per_sample_weights", sample_weights, (torch.float32,)),
    ):
        if tensor is None:
            continue
        if tensor.dtype not in dtypes:
            raise TypeError(f"{name} is {tensor.dtype}; use {' or '.join(map(str, dtypes))}")
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device}, and the tables are on {device}")


def check_limits(indices: Tensor, offsets: Tensor, sample_weights: Tensor | None) -> None:
    """Before any copy: an expanded tensor holds one element, and its copy gigabytes."""
    check_batch_limits(indices.numel(), offsets.numel())
    if sample_weights is not None:
        check_count(sample_weights.numel(), c.MAX_IDS, "per_sample_weights")


def to_fp32_scales(indices: Tensor, offsets: Tensor, sample_weights: Tensor) -> Tensor:
    # Comparing a tracer's sizes would tie its graph to them.
    is_traced = torch.compiler.is_compiling() or type(indices) is not Tensor
    if is_traced or torch.jit.is_tracing() or sample_weights.dtype == torch.float32:  # type: ignore[attr-defined,no-untyped-call]
        return sample_weights.float()
    check_limits(indices, offsets, sample_weights)
    return retry_without_idle_memory(sample_weights.float)()


def _batch(
    spec: Spec,
    indices: Tensor,
    offsets: Tensor,
    sample_weights: Tensor | None,
    batch_sizes: Sequence[int] | None,
) -> Any:
    check_limits(indices, offsets, sample_weights)
    ids, starts = indices.contiguous(), offsets.contiguous()
    scales = None if sample_weights is None else sample_weights.contiguous()
    addresses = ids.data_ptr(), starts.data_ptr(), None if scales is None else scales.data_ptr()
    batch = describe_batch(spec, (ids, starts, scales), addresses, batch_sizes)
    batch.tensors = ids, starts, scales  # keeps any copies alive
    return batch


def _whole_tables(spec: Spec, weights: Tensor) -> Tensor:
    if weights.numel() != spec.table_starts[-1]:
        raise ValueError(
            f"weights has {weights.numel()} elements, and the tables have {spec.table_starts[-1]}"
        )
    return weights.contiguous()


@retry_without_idle_memory
def forward(
    weights: Tensor,
    indices: Tensor,
    offsets: Tensor,
    sample_weights: Tensor | None,
    batch_sizes: Sequence[int] | None,
    spec: str,
    skip_bad_ids: bool,
    output_dtype: torch.dtype,
) -> Tensor:
    check_inputs(weights, indices, offsets, sample_weights)
    runner = runner_for(weights.device)
    layout = runner.layout(spec, weights.dtype)
    shape = output_shape(layout.spec, indices, offsets, batch_sizes)
    batch = _batch(layout.spec, indices, offsets, sample_weights, batch_sizes)
    weights = _whole_tables(layout.spec, weights)
    output = runner.empty(layout, output_dtype, shape)
    matrix = c.Matrix(DTYPES[output_dtype], output.data_ptr(), output.nbytes)
    arguments = layout.handle, buffer_of(weights), byref(batch), byref(matrix)
    runner.run(library.tbe_forward, arguments, skip_bad_ids, None)
    return output


def _rows_in_place(upstream: Tensor) -> tuple[Tensor, int]:
    """With its row stride. The gradient of a concatenation is a range of columns: no copy."""
    is_strided = upstream.ndim == 2 and len(upstream) > 1 and upstream.stride(1) == 1
    if is_strided and upstream.stride(0) >= upstream.shape[1]:
        return upstream, upstream.stride(0)
    return upstream.contiguous(), 0


def _run_backward(
    layout: Layout, tables: c.Buffer, batch: Any, upstream: Tensor, wanted: Any, skip_bad_ids: bool
) -> None:
    upstream, row_stride = _rows_in_place(upstream)
    span = (len(upstream) - 1) * row_stride + upstream.shape[-1] if row_stride else upstream.numel()
    matrix = c.Matrix(
        DTYPES[upstream.dtype], upstream.data_ptr(), span * upstream.itemsize, row_stride
    )
    size = layout.workspace_bytes(batch.num_ids, batch.num_offsets - 1)
    runner = runner_for(upstream.device)
    workspace = runner.empty(layout, torch.uint8, (size,))
    arguments = layout.handle, tables, byref(batch), byref(matrix), byref(wanted)
    runner.run(library.tbe_backward, arguments, skip_bad_ids, buffer_of(workspace))


def _ids_of_frozen_features(
    spec: Spec,
    offsets: Tensor,
    batch_sizes: Sequence[int] | None,
    feature_requires_grad: Tensor,
    num_ids: int,
) -> Tensor:
    count = len(spec.features)
    if batch_sizes is None:
        size = (len(offsets) - 1) // count
        starts = [feature * size for feature in range(count)]
    else:
        starts = [0, *accumulate(batch_sizes)][: -1 : len(batch_sizes) // count]
    # Views of the offsets, as a list of numbers would have to be copied to the GPU.
    first_ids = torch.stack([offsets[bag] for bag in starts]).long()
    positions = torch.arange(num_ids, device=offsets.device)
    features = torch.bucketize(positions, first_ids[1:], right=True)
    return (feature_requires_grad.to(offsets.device, non_blocking=offsets.is_cuda) == 0)[features]


@retry_without_idle_memory
def backward(
    upstream: Tensor,
    weights: Tensor | None,
    indices: Tensor,
    offsets: Tensor,
    sample_weights: Tensor | None,
    feature_requires_grad: Tensor | None,
    batch_sizes: Sequence[int] | None,
    spec: str,
    skip_bad_ids: bool,
    weights_dtype: torch.dtype,
    grad_dtype: torch.dtype | None,
) -> tuple[Tensor, Tensor]:
    """The tables' gradient if `grad_dtype` is given, and the sample weights' if `weights` is.

    One that is not asked for is empty. Both start as zeros, since a GPU that finds bad input
    writes nothing, and an optimizer may read them before the error is raised.
    """
    check_inputs(upstream if weights is None else weights, indices, offsets, sample_weights)
    runner = runner_for(upstream.device)
    layout = runner.layout(spec, weights_dtype)
    batch = _batch(layout.spec, indices, offsets, sample_weights, batch_sizes)

    wanted = c.Gradients(mode=c.ACCUMULATE)
    if grad_dtype is None:
        of_tables = upstream.new_empty(0, dtype=weights_dtype)
    else:
        of_tables = runner.zero_gradient(layout, grad_dtype, len(indices))
        wanted.dtype, wanted.tables = DTYPES[grad_dtype], buffer_of(of_tables)
    of_scales = upstream.new_zeros(0 if weights is None else len(indices), dtype=torch.float32)
    tables = c.Buffer()
    if weights is not None:
        weights = _whole_tables(layout.spec, weights)
        tables = buffer_of(weights)
        wanted.sample_weights, wanted.num_sample_weights = of_scales.data_ptr(), len(of_scales)

    _run_backward(layout, tables, batch, upstream, wanted, skip_bad_ids)
    if weights is not None and feature_requires_grad is not None:
        frozen = _ids_of_frozen_features(
            layout.spec, offsets, batch_sizes, feature_requires_grad, len(indices)
        )
        of_scales.masked_fill_(frozen, 0)
    return of_tables, of_scales


class SparseGradient(NamedTuple):
    """A tbe_sparse_gradient's buffers. `starts` says how much of the other two is in use."""

    starts: Tensor
    rows: Tensor
    values: Tensor

    def describe(self) -> Any:
        return c.SparseGradient(0, *map(buffer_of, self))


def _sparse_lengths(layout: Layout, num_ids: int) -> tuple[int, int]:
    sizes = c.SparseGradient()
    check(library.tbe_size_sparse_gradient(layout.handle, min(num_ids, c.MAX_IDS), byref(sizes)))
    return sizes.rows.bytes // torch.int64.itemsize, sizes.values.bytes // torch.float32.itemsize


@retry_without_idle_memory
def sparse_backward(
    upstream: Tensor,
    indices: Tensor,
    offsets: Tensor,
    sample_weights: Tensor | None,
    batch_sizes: Sequence[int] | None,
    spec: str,
    skip_bad_ids: bool,
    weights_dtype: torch.dtype,
    memory: SparseGradient | None,
) -> SparseGradient:
    """Writes over `memory` if that has the room. It stays empty where a GPU finds bad input."""
    runner = runner_for(upstream.device)
    layout = runner.layout(spec, weights_dtype)
    batch = _batch(layout.spec, indices, offsets, sample_weights, batch_sizes)
    rows, values = _sparse_lengths(layout, len(indices))
    if (
        memory is None
        or memory.starts.device != upstream.device
        or len(memory.rows) < rows
        or len(memory.values) < values
    ):
        if upstream.is_cpu:  # room for later batches, which costs nothing until it is used
            rows, values = _sparse_lengths(layout, 2 * len(indices))
        memory = SparseGradient(
            indices.new_empty((len(layout.spec.tables) + 1, 2), dtype=torch.int64),
            runner.zeros(layout, torch.int64, rows),
            runner.zeros(layout, torch.float32, values),
        )
    memory.starts.zero_()
    described = memory.describe()
    wanted = c.Gradients(sparse=addressof(described))
    _run_backward(layout, c.Buffer(), batch, upstream, wanted, skip_bad_ids)
    return memory
