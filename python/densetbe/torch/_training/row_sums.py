"""A gradient that has been worked out: the touched rows, and their sums."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._out_of_memory import retry_without_idle_memory
from ..._spec import Spec
from .._passes import kernels
from .._passes.micro_batches import MicroBatch


class Factor(NamedTuple):
    """A number that a gradient was multiplied or divided by. A tensor is one on a GPU."""

    value: float | Tensor
    divides: bool = False

    def apply_(self, values: Tensor) -> None:
        values.div_(self.value) if self.divides else values.mul_(self.value)


class RowSums(NamedTuple):
    """As a tbe_sparse_gradient. Its tensors are shared, so nothing may write to them."""

    starts: list[list[int]]
    rows: Tensor
    values: Tensor
    untouched: float = 0.0  # every other element, which a factor that is not finite makes NaN

    @staticmethod
    def of(batch: MicroBatch) -> "RowSums":
        """This waits for a GPU, to learn the number of rows."""
        starts, rows, values = kernels.sparse_backward(
            batch.upstream, batch.inputs, *batch[5:8], batch.max_weights
        )
        bounds = starts.tolist()
        return RowSums(bounds, rows[: bounds[-1][0]], values[: bounds[-1][1]])

    @retry_without_idle_memory
    def divided(self, divisor: int, device: torch.device) -> "RowSums":
        rows, values = self.rows.to(device, copy=True), self.values.to(device) / divisor
        return RowSums(self.starts, rows, values, self.untouched / divisor)

    def split(self, spec: Spec) -> list[tuple[Tensor, Tensor]]:
        """Views of each table's rows, and of their values as a matrix."""
        return [
            (self.rows[begin[0] : end[0]], self.values[begin[1] : end[1]].view(-1, table.width))
            for table, begin, end in zip(spec.tables, self.starts, self.starts[1:], strict=False)
        ]

    @retry_without_idle_memory
    def to_dense(self, spec: Spec) -> Tensor:
        dense = self.values.new_full((spec.table_starts[-1],), self.untouched)
        tables = dense.split([rows * width for rows, width in spec.shapes])
        for table, (rows, values) in zip(tables, self.split(spec), strict=True):
            table.view(-1, values.shape[1]).index_copy_(0, rows, values)
        return dense


Entry = MicroBatch | RowSums | Factor


@retry_without_idle_memory
def work_out(entries: Sequence[Entry], spec: Spec, device: torch.device) -> RowSums:
    """Adds and scales in the entries' order, and so gives the bits of a dense FP32 gradient."""
    steps = [RowSums.of(entry) if isinstance(entry, MicroBatch) else entry for entry in entries]
    if len(steps) == 1 and isinstance(steps[0], RowSums):
        return steps[0]
    total = _zeros_for([step for step in steps if isinstance(step, RowSums)], spec, device)
    tables, untouched = total.split(spec), total.values.new_zeros(())
    for step in steps:
        if isinstance(step, Factor):
            step.apply_(total.values)
            step.apply_(untouched)
            continue
        untouched += step.untouched
        for (all_rows, sums), (rows, values) in zip(tables, step.split(spec), strict=True):
            places = torch.searchsorted(all_rows, rows)
            added = sums.index_select(0, places).add_(values)
            if step.untouched != 0:
                sums.fill_(step.untouched)
            sums.index_copy_(0, places, added)
    return total._replace(untouched=untouched.item())


def _zeros_for(terms: list[RowSums], spec: Spec, device: torch.device) -> RowSums:
    """Lists every row that one of the terms has."""
    no_rows = torch.empty(0, dtype=torch.int64, device=device)
    starts, all_rows = [[0, 0]], []
    for index, table in enumerate(spec.tables):
        parts = [term.rows[term.starts[index][0] : term.starts[index + 1][0]] for term in terms]
        rows = parts[0] if len(parts) == 1 else torch.cat([no_rows, *parts]).unique()
        starts.append([starts[-1][0] + len(rows), starts[-1][1] + len(rows) * table.width])
        all_rows.append(rows)
    values = no_rows.new_zeros(starts[-1][1], dtype=torch.float32)
    return RowSums(starts, torch.cat(all_rows), values)
