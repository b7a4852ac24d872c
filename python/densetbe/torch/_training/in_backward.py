"""The update of in_backward=True, which is the last thing that a backward pass does.

By then every lookup of the pass has given its part, so the weights take one step, and every other
gradient has been computed from the weights as they were.
"""

import weakref
from typing import Any

from torch import Tensor

from ..._locks import fork_safe_lock
from .. import _compat
from .._passes.micro_batches import MicroBatch
from .history import History, check_same_tables

# Two threads' updates would lose parts of each other.
_update_lock = fork_safe_lock()


class _Update:
    def __init__(self, optimizer: Any, weights: Tensor) -> None:
        self._optimizer, self._weights = optimizer, weights
        self.batches: list[MicroBatch] = []

    @_compat.uncompiled
    def __call__(self) -> None:
        batches, self.batches = self.batches, []
        device = self._weights.device
        for batch in batches:
            check_same_tables(batch.spec, batches[0].spec)
            if batch.upstream.device != device:
                raise RuntimeError(f"the tables have moved to {device} since the forward")
        with _update_lock:
            self._optimizer._step_in_backward(History(batches[0].spec, device, batches))


# By backward pass and weights. Only the pass holds its update, so one that fails leaves nothing.
_updates: "weakref.WeakValueDictionary[tuple[int, int], _Update]" = weakref.WeakValueDictionary()


def update_at_end(optimizer: Any, weights: Tensor, batch: MicroBatch) -> None:
    private = _compat.in_backward
    key = private.current_backward(), id(weights)
    if (update := _updates.get(key)) is None:
        update = _updates[key] = _Update(optimizer, weights)
        private.queue_callback(update)
    update.batches.append(batch.readable())
