"""Training on touched rows alone. The gradient goes round autograd, straight to the optimizer."""

from typing import Any

import torch
from torch import Tensor, nn

from ._devices import read_spec
from ._passes import SparseGradient, sparse_backward


def _add(spec_text: str, *gradients: SparseGradient) -> SparseGradient:
    """In order, as a dense FP32 gradient would accumulate. On a GPU this waits for the counts."""
    bounds = [gradient.starts.tolist() for gradient in gradients]
    starts, all_rows, all_values = [(0, 0)], [], []
    for index, table in enumerate(read_spec(spec_text).tables):
        parts = [
            (g.rows[b[index][0] : b[index + 1][0]], g.values[b[index][1] : b[index + 1][1]])
            for g, b in zip(gradients, bounds, strict=True)
        ]
        rows = torch.cat([part_rows for part_rows, _ in parts]).unique()
        values = gradients[0].values.new_zeros(len(rows), table.width)
        for part_rows, part_values in parts:
            values[torch.searchsorted(rows, part_rows)] += part_values.view(-1, table.width)
        starts.append((starts[-1][0] + len(rows), starts[-1][1] + values.numel()))
        all_rows.append(rows)
        all_values.append(values.flatten())
    like = gradients[0].starts
    return SparseGradient(like.new_tensor(starts), torch.cat(all_rows), torch.cat(all_values))


class Collector:
    """Holds a module's sparse gradient from its backward to its optimizer's step."""

    def __init__(self) -> None:
        self.gradient: SparseGradient | None = None
        self._memory: SparseGradient | None = None  # reused, as fresh pages cost more than a step
        # GradScaler sees only parameters. This one's gradient is 1, or NaN where the upstream one
        # is not finite; whatever unscale_() then does to it, the step does to the real gradient.
        self.stand_in = nn.Parameter(torch.zeros((), dtype=torch.float32, device="cpu"))

    def collect(self, upstream: Tensor, *batch: Any, spec_text: str, **options: Any) -> None:
        witness = upstream.sum(dtype=torch.float32) * 0 + 1
        if self.gradient is None:
            self.gradient = self._memory = sparse_backward(
                upstream, *batch, spec_text, memory=self._memory, **options
            )
        else:
            more = sparse_backward(upstream, *batch, spec_text, memory=None, **options)
            self.gradient = _add(spec_text, self.gradient, more)
            witness = witness if self.stand_in.grad is None else witness * self.stand_in.grad
        if self.stand_in.device != witness.device:
            self.stand_in.grad = None
            self.stand_in.data = torch.zeros_like(witness)
        self.stand_in.grad = witness

    def clear(self) -> None:
        self.gradient = self.stand_in.grad = None


class _Collect(torch.autograd.Function):
    """A branch of its own, so that it runs only in a backward that wants the tables' gradient."""

    @staticmethod
    def forward(ctx: Any, _weights: Tensor, module: Any, output: Tensor, *batch: Any) -> Tensor:
        *tensors, ctx.sizes = batch
        ctx.module = module
        ctx.save_for_backward(*tensors)
        return output.new_zeros(()).expand(output.shape)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, ...]:
        module = ctx.module
        if module._collector is None:
            raise RuntimeError(
                "with sparse=True, only an optimizer of densetbe.torch.optim gets the gradient; "
                "build one for this module before the backward"
            )
        module._collector.collect(
            gradients[0].detach(),
            *ctx.saved_tensors,
            ctx.sizes,
            spec_text=module._spec_text,
            skip_bad_ids=module._skips_bad_ids,
            weights_dtype=module.weights.dtype,
        )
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
