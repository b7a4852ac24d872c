"""What a backward is given, kept for the calls that sum each row's gradient and never store it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _native as c
from ..._batch import count_bags, describe_batch
from ..._layout import Layout
from ..._out_of_memory import retry_without_idle_memory
from . import kernels
from .devices import Cpu, Gpu, cpu, runner_for
from .recycling import MIN_BYTES

_CACHE_LINE_BYTES = 64

# Shorter rows are not worth padding.
_LONG_ROW_BYTES = 4 * _CACHE_LINE_BYTES


class MicroBatch(NamedTuple):
    upstream: Tensor
    indices: Tensor
    offsets: Tensor
    sample_weights: Tensor | None
    batch_sizes: Sequence[int] | None
    spec: str
    skip_bad_ids: bool
    weights_dtype: torch.dtype
    bag_lengths: Sequence[int] | None = None
    max_weights: Tensor | None = None  # the tables, where max pooling's gradient has to read them

    @property
    def inputs(self) -> kernels.Inputs:
        return self.indices, self.offsets, self.sample_weights, self.batch_sizes, self.bag_lengths

    @property
    def num_bags(self) -> int:
        return count_bags(self.indices, self.offsets, self.batch_sizes, self.bag_lengths)

    @retry_without_idle_memory
    def copy_to(self, device: torch.device, owns_upstream: bool = False) -> "MicroBatch":
        """With tensors of its own, which the library can read.

        `owns_upstream` says that the upstream is new, contiguous, and known to nothing else.
        """
        runner = runner_for(device)
        layout = runner.layout(self.spec, self.weights_dtype)
        copies: list[Any] = [self.upstream]
        if not (owns_upstream and type(self.upstream) is Tensor and runner is cpu):
            copies[0] = _room_for_upstream(runner, layout, self.upstream.shape, self.upstream.dtype)
            copies[0].copy_(self.upstream)
        for tensor in self[1:4]:
            copies.append(None if tensor is None else _copy(runner, layout, tensor, device))
        return MicroBatch._make((*copies, *self[4:]))

    @retry_without_idle_memory
    def divided(self, divisor: int, device: torch.device) -> "MicroBatch":
        """A copy whose gradient is that much smaller. In 16 bits the quotient could underflow."""
        runner = runner_for(device)
        layout = runner.layout(self.spec, self.weights_dtype)
        upstream = _room_for_upstream(runner, layout, self.upstream.shape, torch.float32)
        upstream.copy_(self.upstream).div_(divisor)
        rest = [None if each is None else _copy(runner, layout, each, device) for each in self[1:4]]
        return MicroBatch._make((upstream, *rest, *self[4:]))

    @retry_without_idle_memory
    def readable(self) -> "MicroBatch":
        """With a copy of only those tensors that the library cannot read as they are."""
        tensors: list[Any] = [kernels.as_rows(kernels.in_memory(self.upstream))]
        for tensor in self[1:4]:
            tensors.append(None if tensor is None else kernels.in_memory(tensor).contiguous())
        return MicroBatch._make((*tensors, *self[4:]))

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self[:4] if tensor is not None)

    def bound(self) -> float:
        """No element of its gradient is larger, but for rounding. It is NaN if one may be."""
        bound = float(len(self.indices))
        for tensor in (self.upstream, self.sample_weights):
            if tensor is not None and tensor.numel():
                # Two passes, as aminmax() would first copy a padded matrix.
                largest = max(tensor.amax().item(), -tensor.amin().item())
                is_ignored = tensor is self.sample_weights and self.max_weights is not None
                bound *= max(largest, 1) if is_ignored else largest  # by the features of max
        return bound


def _copy(runner: Cpu | Gpu, layout: Layout, tensor: Tensor, device: torch.device) -> Tensor:
    if type(tensor) is Tensor and tensor.nbytes < MIN_BYTES and tensor.device == device:
        return tensor.clone()  # which is quicker, and contiguous for one dimension
    copy = runner.empty(layout, tensor.dtype, tensor.shape)
    copy.copy_(tensor)  # whose result a subclass may wrap
    return copy


def _room_for_upstream(
    runner: Cpu | Gpu, layout: Layout, shape: torch.Size, dtype: torch.dtype
) -> Tensor:
    """The CPU reads one table's columns of every row, and these collide in its cache if the rows
    are a power of two apart. So it gets rows that are an odd number of cache lines apart."""
    itemsize = dtype.itemsize
    has_columns = len(shape) == 2 and layout.spec.is_pooled
    if runner is not cpu or not has_columns or shape[1] * itemsize < _LONG_ROW_BYTES:
        return runner.empty(layout, dtype, shape)
    lines = -(-shape[1] * itemsize // _CACHE_LINE_BYTES) | 1
    stride = lines * _CACHE_LINE_BYTES // itemsize
    return runner.empty(layout, dtype, (shape[0], stride)).as_strided(shape, (stride, 1))


def fit_one_call(batches: Sequence[MicroBatch]) -> bool:
    return len(batches) == 1 or (
        len({(batch.spec, batch.skip_bad_ids) for batch in batches}) == 1
        and len(batches) <= c.MAX_MICRO_BATCHES
        and sum(batch.indices.shape[0] for batch in batches) <= c.MAX_IDS
        and sum(batch.num_bags for batch in batches) <= c.MAX_BAGS
    )


def run(
    function: Any, batches: Sequence[MicroBatch], weights_dtype: torch.dtype, **arguments: Any
) -> None:
    """Calls c.fused_step or c.gradient_norms, on readable micro-batches that fit one call."""
    first, count = batches[0], len(batches)
    runner = runner_for(first.upstream.device)
    layout = runner.layout(first.spec, weights_dtype)
    if count > 1 and len({batch.upstream.dtype for batch in batches}) > 1:
        batches = [batch._replace(upstream=batch.upstream.float()) for batch in batches]
    # These own arrays whose addresses are packed, so they have to outlast the call.
    described = [describe_batch(layout.spec, *batch.inputs) for batch in batches]
    packed, ids, bags = [], 0, 0
    for batch, fields in zip(batches, described, strict=True):
        packed.append(c.pack_micro_batch(batch=fields, input=kernels.describe_rows(batch.upstream)))
        ids += fields["num_ids"]
        bags += batch.num_bags
    size = c.fused_workspace_bytes(
        layout=layout.handle, num_micro_batches=count, num_ids=ids, num_bags=bags
    )
    workspace = runner.empty(layout, torch.uint8, (size,))
    context = {"on_bad_id": first.skip_bad_ids, "workspace": workspace}
    arguments.update(micro_batches=b"".join(packed), num_micro_batches=count)
    runner.run(function, layout, context, **arguments)


@retry_without_idle_memory
def measure(batches: Sequence[MicroBatch], scale: Tensor | None) -> Tensor:
    """The 2-norm of their gradient times `scale`, and its largest magnitude."""
    first = batches[0]
    norms = first.upstream.new_zeros(2, dtype=torch.float32)
    arguments = {"tables": first.max_weights, "scale": scale, "norms": norms}
    run(c.gradient_norms, batches, first.weights_dtype, **arguments)
    return norms
