"""A sparse gradient, as the list of all that was done to it: backwards, sums and factors.

Backwards followed by factors go to the fused calls as they are. Any other history is worked out.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._locks import fork_safe_lock
from .._passes import micro_batches
from .._passes.devices import cpu, read_spec, runner_for
from .._passes.micro_batches import MicroBatch
from .row_sums import Entry, Factor, RowSums, work_out

_FP32 = torch.finfo(torch.float32)

# A bound below this leaves ample room for the rounding of the sums.
_SURELY_FINITE = _FP32.max / 256

# On the CPU, micro-batches are summed once they take more than this, and more than a dense
# gradient. Otherwise a gradient that is never cleared would grow for ever.
_MOST_KEPT_BYTES = 2**30

_lock = fork_safe_lock()


class Fused(NamedTuple):
    batches: list[MicroBatch]
    scale: Tensor | None


class _Shared(NamedTuple):
    """The first entries of a history, which an exchange gave to every rank of DDP."""

    mark: str  # which names that exchange
    length: int


def check_same_tables(spec: str, other: str) -> None:
    if spec != other and read_spec(spec).shapes != read_spec(other).shapes:
        raise RuntimeError(
            "with sparse=True, modules that share weights or a gradient need tables of the same "
            "shapes; use sparse=False for these"
        )


class History:
    """Shared by a gradient and its aliases, as a dense one's memory is."""

    # A replay of a CUDA graph overwrites the micro-batches that were captured, and runs no Python.
    # So their factors are gathered in this one tensor, which each replay sets back to 1.
    _replayed_scale: Tensor | None = None
    _is_scaled = False
    _has_captured_step = False

    _shared: _Shared | None = None

    def __init__(self, spec: str, device: torch.device, entries: Iterable[Entry] = ()) -> None:
        self.spec, self.device = spec, device
        self._runner = runner_for(device)
        self._entries = list(entries)
        self._kept_bytes = 0

    # ---- Changing it

    def add_backward(self, batch: MicroBatch, owns_upstream: bool) -> None:
        """It keeps a copy, as the caller may overwrite its tensors before the step.

        Several threads may call this at once.
        """
        check_same_tables(self.spec, batch.spec)
        if batch.max_weights is not None:
            self._add_sums_now(batch)
            return
        batch = batch.copy_to(self.device, owns_upstream)
        if self._runner is not cpu:
            self._follow_capture()
        with _lock:
            self._entries.append(batch)
            is_first = len(self._entries) == 1
        if self._runner is cpu and not is_first:
            self._kept_bytes += batch.nbytes
            if self._keeps_too_much():
                self._sum_own_entries()

    def _dense_bytes(self) -> int:
        return 4 * read_spec(self.spec).table_starts[-1]

    def _keeps_too_much(self) -> bool:
        return self._kept_bytes > max(_MOST_KEPT_BYTES, self._dense_bytes())

    def _add_sums_now(self, batch: MicroBatch) -> None:
        """Max pooling's gradient depends on the tables, which may change before the step."""
        if self._runner.is_capturing():
            raise RuntimeError(
                "with sparse=True, a CUDA graph can capture the backward of max pooling only "
                "with in_backward=True"
            )
        self._refuse_if_replayed()
        sums = RowSums.of(batch.readable())
        with _lock:
            self._entries.append(sums)
            is_first = len(self._entries) == 1
        if not is_first:
            self._sum_own_entries()

    def add(self, other: "History") -> None:
        check_same_tables(self.spec, other.spec)
        self._refuse_if_replayed()
        self._entries.append(other.sums())

    def scale(self, number: float | Tensor, divides: bool = False) -> None:
        if isinstance(number, Tensor):
            if self._runner is cpu or number.device != self.device:
                number = number.item()
            else:
                number = number.to(torch.float32, copy=True).reshape(())
        if self._replayed_scale is not None:
            Factor(number, divides).apply_(self._replayed_scale)
            self._is_scaled = True
        elif isinstance(number, Tensor) or number != 1:
            self._entries.append(Factor(number, divides))

    def clear(self) -> None:
        if not (self._has_captured_step or self._runner.is_capturing()):
            self._refuse_if_replayed()
        with _lock:
            self._entries, self._kept_bytes, self._shared = [], 0, None
        self._replayed_scale, self._is_scaled, self._has_captured_step = None, False, False

    def assign(self, other: "History") -> None:
        check_same_tables(self.spec, other.spec)
        self._refuse_if_replayed()
        self._entries, self._shared = other.copy_to(self.device)._entries, other._shared

    # ---- The ranks of DDP

    def _own_entries(self) -> tuple[_Shared | None, list[Entry]]:
        """Those after the shared ones. A factor may differ by rank, and so makes all its own."""
        own = self._entries[self._shared.length :] if self._shared else self._entries
        if any(isinstance(entry, Factor) for entry in own):
            return None, self._entries
        return self._shared, own

    def _sum_own_entries(self) -> None:
        self._shared, own = self._own_entries()
        if self._shared is None:
            self.sums()
        else:
            self._entries[self._shared.length :] = [self._work_out(own)]
            self._kept_bytes = 0

    def part_to_send(self, whole: bool) -> tuple[str | None, list[MicroBatch | RowSums]]:
        """The mark of what it leaves out, and terms that add up to the rest."""
        shared, own = (None, self._entries) if whole else self._own_entries()
        mark = shared.mark if shared else None
        batches = [entry for entry in own if isinstance(entry, MicroBatch)]
        # Micro-batches keep the step fused, but for small tables the sums are the less to send.
        if len(batches) == len(own) and sum(b.nbytes for b in batches) <= self._dense_bytes():
            return mark, [*batches]
        return mark, [self._work_out(own)]

    def take_average(
        self, shares: Sequence[MicroBatch | RowSums], kept_mark: str | None, mark: str
    ) -> None:
        """Every rank's terms, each divided by the number of ranks, replace those that it sent."""
        kept = self._entries[: self._shared.length] if self._shared and kept_mark else []
        self._entries, self._shared = [*kept, *shares], None
        batches = [entry for entry in self._entries if isinstance(entry, MicroBatch)]
        for batch in batches:
            check_same_tables(self.spec, batch.spec)
        self._kept_bytes = sum(batch.nbytes for batch in batches) if kept else 0
        if self._entries and (self.fused() is None or self._keeps_too_much()):
            self.sums()
        self._shared = _Shared(mark, len(self._entries))

    # ---- CUDA graphs

    def note_step(self) -> None:
        if self._replayed_scale is not None and self._runner.is_capturing():
            self._has_captured_step = True

    def _follow_capture(self) -> None:
        if not self._runner.is_capturing() or self._is_scaled:
            self._refuse_if_replayed()
        elif self._replayed_scale is None:
            if self._entries:
                raise RuntimeError(
                    "with sparse=True, a captured backward cannot add to an earlier gradient; "
                    "call zero_grad() before the capture"
                )
            self._replayed_scale = torch.ones((), dtype=torch.float32, device=self.device)

    def _refuse_if_replayed(self) -> None:
        if self._replayed_scale is not None:
            raise RuntimeError(
                "with sparse=True, a gradient that a CUDA graph writes can only be read or scaled. "
                "Each replay overwrites it; to start another, call zero_grad(set_to_none=True)"
            )

    # ---- Reading it

    def _snapshot(self) -> list[Entry]:
        if self._replayed_scale is None:
            return self._entries.copy()
        return [*self._entries, Factor(self._replayed_scale)]

    def copy_to(self, device: torch.device) -> "History":
        entries = self._snapshot()
        if device != self.device or self._replayed_scale is not None:
            entries = [_copy_entry(entry, device) for entry in entries]
        copy = History(self.spec, device, entries)
        copy._shared = self._shared
        return copy

    def _work_out(self, entries: Sequence[Entry]) -> RowSums:
        return work_out(entries, read_spec(self.spec), self.device)

    def sums(self) -> RowSums:
        """They then stand in for the entries, so that nothing is worked out twice.

        Not for shared ones: a rank that read its gradient would then round a norm or a product of
        factors otherwise than the ranks that did not.
        """
        entries = self._snapshot()
        sums = self._work_out(entries)
        with _lock:
            count = len(entries)
            is_current = len(self._entries) >= count and all(
                map(operator.is_, entries, self._entries)
            )
            if is_current and self._replayed_scale is None and self._shared is None:
                self._entries[:count], self._kept_bytes = [sums], 0
        return sums

    def fused(self) -> Fused | None:
        """What the fused calls take, if they can take this history."""
        batches: list[MicroBatch] = []
        factors: list[Factor] = []
        for entry in self._snapshot():
            if isinstance(entry, Factor):
                factors.append(entry)
            elif factors or isinstance(entry, RowSums):
                return None
            else:
                batches.append(entry)
        if not batches or not micro_batches.fit_one_call(batches):
            return None
        if not factors:
            return Fused(batches, None)
        scale = _as_one_scale(factors, self.device)
        return None if scale is None else Fused(batches, scale)

    def norms(self) -> Tensor | None:
        """The 2-norm and the largest magnitude, if they can be had without the sums."""
        return None if (fused := self.fused()) is None else micro_batches.measure(*fused)

    def is_finite(self) -> bool | Tensor:
        if self._runner is cpu and (fused := self.fused()) is not None:
            growth = 1 if fused.scale is None else max(1, abs(fused.scale.item()))
            if growth * sum(batch.bound() for batch in fused.batches) < _SURELY_FINITE:
                return True
        if (norms := self.norms()) is not None:
            return norms[1].isfinite()
        sums = self.sums()
        return sums.untouched == 0 and sums.values.isfinite().all()


def _copy_entry(entry: Entry, device: torch.device) -> Entry:
    if isinstance(entry, MicroBatch):
        return entry.copy_to(device)
    if isinstance(entry, RowSums):
        return entry._replace(rows=entry.rows.to(device), values=entry.values.to(device))
    value = entry.value
    return entry._replace(value=value.to(device, copy=True)) if isinstance(value, Tensor) else entry


def _as_one_scale(factors: list[Factor], device: torch.device) -> Tensor | None:
    """None where that could overflow or underflow otherwise than one factor after another.

    Only the factors on the host are checked, as a GPU is not to be waited for.
    """
    numbers = [
        (1 / value if value else math.inf) if divides else value
        for value, divides in factors
        if not isinstance(value, Tensor)
    ]
    largest = _FP32.max if len(numbers) == 1 else 1
    if not all(abs(number) <= largest for number in numbers):
        return None
    product = math.prod(numbers)
    if abs(product) < _FP32.tiny and all(numbers):
        return None
    scale = torch.full((), product, dtype=torch.float32, device=device)
    for factor in factors:
        if isinstance(factor.value, Tensor):
            factor.apply_(scale)
    return scale
