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


def _versions_of(batch: MicroBatch) -> list[int]:
    """They count the writes to each tensor, such as that of another layer's hook."""
    version = _compat.in_backward.version
    return [version(each) for each in batch[:4] if each is not None and not each.is_inference()]


class _Update:
    def __init__(self, optimizer: Any, weights: Tensor) -> None:
        self._optimizer, self._weights = optimizer, weights
        self._batches: list[MicroBatch] = []
        self._versions: list[list[int]] = []

    def add(self, batch: MicroBatch) -> None:
        self._batches.append(batch)
        self._versions.append(_versions_of(batch))

    @_compat.uncompiled
    def __call__(self) -> None:
        batches, device = self._batches, self._weights.device
        if list(map(_versions_of, batches)) != self._versions:
            raise RuntimeError(
                "a lookup's ids, per-sample weights or upstream gradient were changed in place "
                "during the backward, so the tables were not updated; use in_backward=False"
            )
        for batch in batches:
            check_same_tables(batch.spec, batches[0].spec)
            if batch.upstream.device != device:
                raise RuntimeError(f"the tables have moved to {device} since the forward")
        apart = self._optimizer._steps_for_each_lookup
        with _update_lock:
            for step in [[batch] for batch in batches] if apart else [batches]:
                self._optimizer._step_in_backward(
                    self._weights, History(step[0].spec, device, step)
                )


# By backward pass and weights. Only the pass holds its update, so one that fails leaves nothing.
_updates: "weakref.WeakValueDictionary[tuple[int, int], _Update]" = weakref.WeakValueDictionary()


def update_at_end(optimizer: Any, weights: Tensor, batch: MicroBatch) -> None:
    private = _compat.in_backward
    key = private.current_backward(), id(weights)
    if (update := _updates.get(key)) is None:
        update = _updates[key] = _Update(optimizer, weights)
        private.queue_callback(update)
    batch = batch.readable()
    # The step reads the upstream gradient while it writes the weights.
    if batch.upstream.untyped_storage().data_ptr() == weights.untyped_storage().data_ptr():
        batch = batch._replace(upstream=batch.upstream.clone())
    update.add(batch)
