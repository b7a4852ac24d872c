"""The forward and the backward on real tensors, and the checks that fake tensors share."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from ... import _native as c
from ..._batch import check_batch_limits, count_bags, describe_batch, output_shape
from ..._layout import Layout
from ..._out_of_memory import retry_without_idle_memory
from ..._spec import Spec
from .. import _compat
from .devices import DTYPES, WEIGHTS_DTYPES, runner_for

_INDEX_DTYPES = (torch.int64, torch.int32)

# Ids, offsets, per-sample weights, batch sizes, and the bag lengths that may replace the offsets.
Inputs = tuple[Tensor, Tensor, Tensor | None, Sequence[int] | None, Sequence[int] | None]


def check_tensors(num_features: int, *inputs: Any) -> None:
    names = "indices", "offsets", "per_sample_weights", "feature_requires_grad"
    for position, value in enumerate(inputs):
        if not isinstance(value, (Tensor, torch.fx.Proxy)) and (value is not None or position < 2):
            raise TypeError(f"{names[position]} is {type(value).__name__}, and must be a tensor")
    if inputs[3] is not None and not _compat.is_tracing() and inputs[3].shape != (num_features,):
        raise ValueError(f"feature_requires_grad must have the shape ({num_features},)")
    if _compat.is_under_func_transform():
        raise NotImplementedError("densetbe's lookup does not run under torch.func's transforms")


def check_inputs(
    weights: Tensor, indices: Tensor, offsets: Tensor, sample_weights: Tensor | None
) -> None:
    if weights.dtype not in WEIGHTS_DTYPES:
        raise TypeError(f"the tables are {weights.dtype}; use FP32, FP16 or BF16")
    device = weights.device
    for name, tensor, dtypes in (
        ("indices", indices, _INDEX_DTYPES),
        ("offsets", offsets, _INDEX_DTYPES),
        ("per_sample_weights", sample_weights, (torch.float32,)),
    ):
        if tensor is not None and tensor.dtype not in dtypes:
            raise TypeError(f"{name} is {tensor.dtype}; use {' or '.join(map(str, dtypes))}")
        if tensor is not None and tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device}, and the tables are on {device}")


def to_fp32_scales(indices: Tensor, offsets: Tensor, sample_weights: Tensor) -> Tensor:
    # Comparing a tracer's sizes would tie its graph to them.
    is_traced = torch.compiler.is_compiling() or type(indices) is not Tensor
    if is_traced or _compat.is_tracing() or sample_weights.dtype == torch.float32:
        return sample_weights.float()
    check_batch_limits(indices, offsets, sample_weights)
    return retry_without_idle_memory(sample_weights.float)()


def _batch(spec: Spec, inputs: Inputs) -> dict[str, Any]:
    indices, offsets, scales, sizes, lengths = inputs
    check_batch_limits(indices, offsets, scales)
    scales = None if scales is None else scales.contiguous()
    return describe_batch(spec, indices.contiguous(), offsets.contiguous(), scales, sizes, lengths)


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
    _feature_requires_grad: Tensor | None = None,
    _grad_carrier: Tensor | None = None,
    _needs_fp32_gradient: bool = False,
    bag_lengths: Sequence[int] | None = None,
    _gradient_spec: str | None = None,
) -> Tensor:
    check_inputs(weights, indices, offsets, sample_weights)
    runner = runner_for(weights.device)
    layout = runner.layout(spec, weights.dtype)
    shape = output_shape(layout.spec, indices, offsets, batch_sizes, bag_lengths)
    batch = _batch(layout.spec, (indices, offsets, sample_weights, batch_sizes, bag_lengths))
    weights = _whole_tables(layout.spec, weights)
    output_dtype = _compat.dtype_as_meant(output_dtype)
    output = runner.empty(layout, output_dtype, shape)
    matrix = {"dtype": DTYPES[output_dtype], "data": output, "bytes": output.nbytes}
    context = {"on_bad_id": skip_bad_ids}
    runner.run(c.forward, layout, context, tables=weights, batch=batch, output=matrix)
    return output


def in_memory(tensor: Tensor) -> Tensor:
    """The tensor if its memory holds its values, and otherwise a copy that does.

    A negation can be pending, and zeros or a subclass can have no memory at all. The dispatcher
    resolves these for an operator, so this is for the calls that go round it.
    """
    if type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_neg() and tensor.data_ptr():
        return tensor
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    copy.copy_(tensor.detach())
    return copy


def as_rows(upstream: Tensor) -> Tensor:
    """The gradient of a concatenation is a range of columns, and needs no copy."""
    if upstream.ndim == 2:
        (rows, width), (row_stride, column_stride) = upstream.shape, upstream.stride()
        if rows > 1 and column_stride == 1 and row_stride >= width:
            return upstream
    return upstream.contiguous()


def describe_rows(upstream: Tensor) -> dict[str, Any]:
    """A tbe_const_matrix over a result of as_rows()."""
    stride, size = 0, upstream.nbytes
    if not upstream.is_contiguous():
        (rows, width), stride = upstream.shape, upstream.stride(0)
        size = ((rows - 1) * stride + width) * upstream.itemsize
    return {"dtype": DTYPES[upstream.dtype], "data": upstream, "bytes": size, "row_stride": stride}


def _run_backward(
    layout: Layout, inputs: Inputs, upstream: Tensor, skips: bool, **rest: Any
) -> None:
    batch, runner = _batch(layout.spec, inputs), runner_for(upstream.device)
    ids, bags = batch["num_ids"], count_bags(*inputs[:2], *inputs[3:])
    size = c.workspace_bytes(layout=layout.handle, num_ids=ids, num_bags=bags)
    context = {"on_bad_id": skips, "workspace": runner.empty(layout, torch.uint8, (size,))}
    matrix = describe_rows(as_rows(upstream))
    runner.run(c.backward, layout, context, batch=batch, input=matrix, **rest)


def _ids_of_frozen_features(spec: Spec, inputs: Inputs, feature_requires_grad: Tensor) -> Tensor:
    indices, offsets, _, batch_sizes, bag_lengths = inputs
    if bag_lengths is not None:
        raise ValueError("feature_requires_grad needs offsets, and not bag lengths")
    count = len(spec.features)
    sizes = batch_sizes or [(len(offsets) - 1) // count] * count
    starts = [0, *accumulate(sizes)][: -1 : len(sizes) // count]
    # Views of the offsets, as a list of numbers would have to be copied to the GPU.
    first_ids = torch.stack([offsets[bag] for bag in starts]).long()
    positions = torch.arange(len(indices), device=offsets.device)
    features = torch.bucketize(positions, first_ids[1:], right=True)
    wanted = feature_requires_grad.to(offsets.device, non_blocking=offsets.is_cuda)
    return (wanted == 0).view(count)[features]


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
    bag_lengths: Sequence[int] | None = None,
    max_weights: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The tables' gradient if `grad_dtype` is given, and the sample weights' if `weights` is.

    With max pooling, the first needs `max_weights`: the tables as the forward read them.

    One that is not asked for is empty. Both start as zeros, since a GPU that finds bad input
    writes nothing, and an optimizer may read them before the error is raised.
    """
    check_inputs(upstream if weights is None else weights, indices, offsets, sample_weights)
    runner = runner_for(upstream.device)
    layout = runner.layout(spec, weights_dtype)
    inputs = indices, offsets, sample_weights, batch_sizes, bag_lengths
    check_batch_limits(*inputs[:3])

    tables = max_weights if weights is None else weights
    tables = None if tables is None else _whole_tables(layout.spec, tables)

    wanted: dict[str, Any] = {"mode": c.ACCUMULATE}
    if grad_dtype is None:
        of_tables = upstream.new_empty(0, dtype=weights_dtype)
    else:
        of_tables, is_clear = runner.gradient(layout, grad_dtype, len(indices))
        wanted.update(dtype=DTYPES[grad_dtype], tables=of_tables)
        # A used one is cleared whole, as an all-reduce or an edit may have written to any row. An
        # empty batch does that up to twice as fast as zero_(). The real batch cannot overwrite
        # instead: it would keep a -0 that accumulating makes +0.
        if not is_clear:
            empty = indices[:0], offsets.new_zeros(1), None, None, None
            clearing = wanted | {"mode": c.OVERWRITE}
            nothing = upstream.new_empty(0)
            _run_backward(layout, empty, nothing, False, tables=tables, gradients=clearing)
    of_scales = upstream.new_zeros(0 if weights is None else len(indices), dtype=torch.float32)
    if weights is not None:
        wanted.update(sample_weights=of_scales, num_sample_weights=len(of_scales))

    _run_backward(layout, inputs, upstream, skip_bad_ids, tables=tables, gradients=wanted)
    if weights is not None and feature_requires_grad is not None:
        frozen = _ids_of_frozen_features(layout.spec, inputs, feature_requires_grad)
        of_scales.masked_fill_(frozen, 0)
    return of_tables, of_scales


@retry_without_idle_memory
def sparse_backward(
    upstream: Tensor,
    inputs: Inputs,
    spec: str,
    skip_bad_ids: bool,
    weights_dtype: torch.dtype,
    max_weights: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """A tbe_sparse_gradient's starts, rows and values. A GPU that finds bad input lists no row."""
    runner = runner_for(upstream.device)
    layout = runner.layout(spec, weights_dtype)
    rows, values = c.size_sparse_gradient(layout=layout.handle, num_ids=len(inputs[0]))
    sparse = {
        "starts": upstream.new_zeros((len(layout.spec.tables) + 1, 2), dtype=torch.int64),
        "rows": runner.empty(layout, torch.int64, (rows,)),
        "values": runner.empty(layout, torch.float32, (values,)),
    }
    _run_backward(layout, inputs, upstream, skip_bad_ids, tables=max_weights, sparse=sparse)
    return sparse["starts"], sparse["rows"], sparse["values"]
