"""A module's step, made ready before it is taken, so that those of a model are all or nothing."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _native as c
from ..._out_of_memory import retry_without_idle_memory
from .._module import DenseTBE
from .._passes import micro_batches
from .._passes.devices import DTYPES, cpu, runner_for
from .._passes.kernels import in_memory
from .history import History, check_same_tables

# The magnitude from which the library refuses a gradient that it has to square.
_TOO_LARGE_TO_SQUARE = 2.0**48

# A bound that is this far below a limit leaves ample room for the rounding of the sums.
_MARGIN = 256


class Stored(NamedTuple):
    """A dense or a sparse gradient in memory."""

    values: Tensor
    arguments: dict[str, Any]
    scale: None = None

    def apply(self, spec: str, weights: Tensor, optimizer: dict[str, Any]) -> None:
        runner = runner_for(weights.device)
        layout = runner.layout(spec, weights.dtype)
        size = c.workspace_bytes(layout=layout.handle)
        context = {"workspace": runner.empty(layout, torch.uint8, (size,))}
        runner.run(c.step, layout, context, tables=weights, optimizer=optimizer, **self.arguments)

    def is_below(self, limit: float, scale: Tensor | None) -> bool | Tensor:
        if not self.values.numel():
            return True
        extremes = torch.stack(torch.aminmax(self.values.detach())).float()
        return ((extremes if scale is None else extremes * scale).abs() < limit).all()


class Unsummed(NamedTuple):
    """What a fused step takes."""

    history: History
    batches: Sequence[micro_batches.MicroBatch]
    scale: Tensor | None

    def apply(self, _spec: str, weights: Tensor, optimizer: dict[str, Any]) -> None:
        micro_batches.run(
            c.fused_step, self.batches, weights.dtype, tables=weights, optimizer=optimizer
        )
        self.history.note_step()

    def is_below(self, limit: float, scale: Tensor | None) -> bool | Tensor:
        if not any(batch.indices.numel() for batch in self.batches):  # whatever the scale is
            return True
        if runner_for(self.history.device) is cpu:  # where a bound nearly always saves the sums
            growth = 1 if scale is None else 1 + abs(scale.item())
            bound = growth * sum(batch.bound() for batch in self.batches)
            if bound * _MARGIN < _TOO_LARGE_TO_SQUARE:
                return True
        return micro_batches.measure(self.batches, scale)[1] < limit


Gradient = Stored | Unsummed


@retry_without_idle_memory
def all_rows(gradient: Tensor) -> Stored:
    dense = in_memory(gradient).contiguous()
    return Stored(dense, {"gradients": {"dtype": DTYPES[dense.dtype], "tables": dense}})


@retry_without_idle_memory
def touched_rows(module: DenseTBE, history: History, may_be_skipped: Any) -> Gradient:
    check_same_tables(history.spec, module._spec_text)
    if history.device != (device := module.weights.device):
        raise RuntimeError(
            f"the gradient is on {history.device}, and the tables are on {device}; "
            "move them with module.to()"
        )
    if (fused := history.fused()) is not None:
        return Unsummed(history, fused.batches, fused.scale)
    sums = history.sums()
    # Where a row is listed, it is not finite either, and the library names it.
    if sums.untouched != 0 and not len(sums.rows) and not may_be_skipped:
        raise FloatingPointError("the gradient is NaN in every row; the step changed nothing")
    sparse = {"starts": sums.rows.new_tensor(sums.starts), "rows": sums.rows, "values": sums.values}
    return Stored(sums.values, {"sparse": sparse})


class Step(NamedTuple):
    spec: str
    weights: Tensor
    gradient: Gradient
    optimizer: dict[str, Any]  # the whole tbe_optimizer

    @retry_without_idle_memory
    def take(self) -> None:
        self.gradient.apply(self.spec, self.weights, self.optimizer)
        torch.autograd.graph.increment_version(self.weights)

    def is_usable(self) -> bool | Tensor:
        """The library's own verdict on the gradient, ahead of the step. A GPU keeps it."""
        limit = math.inf if self.optimizer["algorithm"] == c.SGD else _TOO_LARGE_TO_SQUARE
        verdict = self.gradient.is_below(limit, self.optimizer["gradient_scale"])
        return bool(verdict) if runner_for(self.weights.device) is cpu else verdict


def take_all_or_none(steps: Sequence[Step]) -> None:
    """Where a gradient is bad the good ones are skipped, and its own step raises the error."""
    if len(steps) > 1:
        verdicts = [step.is_usable() for step in steps]
        if not all(verdict is True for verdict in verdicts):
            _skip_the_good_beside_a_bad(steps, verdicts)
    for step in steps:
        step.take()


def _skip_the_good_beside_a_bad(steps: Sequence[Step], verdicts: list[bool | Tensor]) -> None:
    skips: dict[torch.device, Tensor] = {}
    for position, step in enumerate(steps):
        if (device := step.weights.device) not in skips:
            are_good = torch.stack([_on(device, verdict) for verdict in verdicts])
            skips[device] = (are_good & ~are_good.all()).float()
        skip = skips[device][position]
        step.optimizer["skip"] = skip + step.optimizer["skip"] if "skip" in step.optimizer else skip


def _on(device: torch.device, verdict: bool | Tensor) -> Tensor:
    if isinstance(verdict, Tensor):
        return verdict.to(device)
    return torch.full((), verdict, device=device)  # which, unlike a copy, waits for nothing
