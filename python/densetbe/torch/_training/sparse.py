"""Training on touched rows alone.

The gradient goes round autograd to a collector, as a sparse tensor of the flat weights would need
an index for every element. weights.grad holds a token for it.
"""

import weakref
from typing import Any

import torch
from torch import Tensor

from ..._out_of_memory import retry_without_idle_memory
from .. import _compat
from .._passes.devices import read_spec
from .._passes.kernels import Inputs, SparseGradient, sparse_backward
from .token import make_token, read_factor


@retry_without_idle_memory
def _add(spec_text: str, old: SparseGradient, scale: Tensor, new: SparseGradient) -> SparseGradient:
    """scale * old + new, as a dense FP32 gradient would have it. On a GPU this waits for counts."""
    gradients = old, new
    bounds = [gradient.starts.tolist() for gradient in gradients]
    starts, all_rows, all_values = [(0, 0)], [], []
    for index, table in enumerate(read_spec(spec_text).tables):
        parts = [
            (g.rows[b[index][0] : b[index + 1][0]], g.values[b[index][1] : b[index + 1][1]])
            for g, b in zip(gradients, bounds, strict=True)
        ]
        rows = torch.cat([part_rows for part_rows, _ in parts]).unique()
        values = new.values.new_zeros(len(rows), table.width)
        (old_rows, old_values), (new_rows, new_values) = parts
        values[torch.searchsorted(rows, old_rows)] = old_values.view(-1, table.width) * scale
        values[torch.searchsorted(rows, new_rows)] += new_values.view(-1, table.width)
        starts.append((starts[-1][0] + len(rows), starts[-1][1] + values.numel()))
        all_rows.append(rows)
        all_values.append(values.flatten())
    return SparseGradient(new.starts.new_tensor(starts), torch.cat(all_rows), torch.cat(all_values))


class Collector:
    """Holds a module's sparse gradient for its optimizers."""

    def __init__(self) -> None:
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._gradient: SparseGradient | None = None
        self._is_unusable = torch.tensor(False, device="cpu")

    def read(self, weights: Tensor) -> tuple[SparseGradient, Tensor] | None:
        """The gradient, if it has not been cleared, and what it has been multiplied by."""
        token = weights.grad
        if token is not None and not token.is_sparse and token.any():
            raise RuntimeError(
                "with sparse=True, the weights may be used through lookups only, and those of a "
                "traced, scripted or exported module give a dense gradient"
            )
        is_token = token is not None and token.is_sparse and len(_compat.sparse.values(token))
        if self._gradient is None or token is None or not is_token:
            return None
        gradient = SparseGradient._make(part.to(weights.device) for part in self._gradient)
        # A gradient that is unusable itself goes as it is, so that the library names the row.
        return gradient, read_factor(token).masked_fill(self._is_unusable.to(token.device), 1)

    def collect(self, module: Any, upstream: Tensor, batch: Inputs) -> None:
        weights, spec = module.weights, module._spec_text
        earlier = self.read(weights)
        # Fresh pages cost more than a step. PyTorch reuses a GPU's itself, and safely for graphs.
        memory = self._gradient if earlier is None and upstream.is_cpu else None
        gradient = sparse_backward(
            upstream, batch, spec, module._skips_bad_ids, weights.dtype, memory
        )
        if earlier is not None:
            old, scale = earlier
            gradient = _add(spec, old, scale, gradient)
        values = gradient.values
        if values.is_cpu:  # a GPU's count stays there, and the rest of its values are zeros
            values = values[: int(gradient.starts[-1, 1])]
        self._gradient = gradient
        weights.grad, self._is_unusable = make_token(values, weights)


class _Collect(torch.autograd.Function):
    """A branch of its own, so that it runs only in a backward that wants the tables' gradient."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, module: Any, output: Tensor, *batch: Any) -> Tensor:
        *tensors, ctx.sizes = batch
        ctx.module, ctx.weights = module, weights
        ctx.save_for_backward(*tensors)
        return output.new_zeros(()).expand(output.shape)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, ...]:
        module = ctx.module
        if ctx.weights is not module.weights:
            raise RuntimeError("with sparse=True, only the module's own weights get a gradient")
        if not ctx.weights.requires_grad:  # frozen since the forward
            return (None,) * 7
        will_execute = _compat.sparse.will_execute
        try:  # which PyTorch refuses for a parameter whose gradient is to be returned
            will_execute(ctx.next_functions[0][0])
        except RuntimeError:
            raise RuntimeError(
                "with sparse=True, torch.autograd.grad cannot return the gradient; use backward()"
            ) from None
        if module._collector is None or not module._collector.optimizers:
            raise RuntimeError(
                "with sparse=True, only an optimizer of densetbe.torch.optim gets the gradient; "
                "build one for this module before the backward"
            )
        module._collector.collect(module, gradients[0].detach(), (*ctx.saved_tensors, ctx.sizes))
        return (None,) * 7


class _Join(torch.autograd.Function):
    """The output itself, whose gradient also goes down the branch."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, _branch: Tensor) -> Tensor:
        ctx.mark_dirty(output)
        return output

    @staticmethod
    def backward(_ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        return gradients[0], gradients[0]


def collect_gradient(module: Any, output: Tensor, *batch: Any) -> Any:
    """`output` comes from detached weights. `batch` is ids, offsets, sample weights and sizes."""
    distributed = torch.distributed
    if (
        distributed.is_available()
        and distributed.is_initialized()
        and distributed.get_world_size() > 1
    ):
        raise RuntimeError("sparse=True trains in one process; with several, use a dense gradient")
    indices, offsets, scales, sizes = batch
    scales = None if scales is None else scales.detach()
    branch = _Collect.apply(
        module.weights, module, output.detach(), indices, offsets, scales, sizes
    )
    return _Join.apply(output, branch)
