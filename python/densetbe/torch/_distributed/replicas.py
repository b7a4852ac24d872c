"""Keeps the copies of sparse tables alike on the ranks of one DDP wrapper.

Each rank sends what its backwards kept, and all of them then hold the same history, in the order
of the ranks. A step on that has the same bits everywhere. A rank's fault travels the same way.
"""

import builtins
import logging
import os
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _compat
from .._passes.devices import runner_for
from .._passes.micro_batches import MicroBatch
from .._training import replicated
from .._training.gradient import SparseGradient
from .._training.history import History
from .._training.sparse import history_of, newest_optimizer
from .messages import Message, Term, gather

_BAD_INPUT = (FloatingPointError, IndexError, ValueError)


class Fault(NamedTuple):
    """Not the exception itself, whose traceback would keep a batch and the wrapper alive."""

    kind: str
    text: str

    @staticmethod
    def of(error: Exception) -> "Fault":
        kind = next((each for each in _BAD_INPUT if isinstance(error, each)), RuntimeError)
        return Fault(kind.__name__, f"on rank {torch.distributed.get_rank()}, {error}")

    def as_error(self, outcome: str = "every rank has dropped this step's gradients") -> Exception:
        kind: type[Exception] = getattr(builtins, self.kind)
        return kind(f"{self.text}; {outcome}")


class _Table:
    """One parameter, which several modules may share."""

    def __init__(self, module: Any) -> None:
        self.weights: Tensor = module.weights
        self.spec: str = module._spec_text
        self.waiting: History | None = None  # for in_backward=True, which leaves weights.grad None

    def settings(self) -> dict[str, Any]:
        """What the ranks must agree in, and could easily not."""
        optimizer, seed = newest_optimizer(self.weights), None
        if not self.weights.requires_grad or optimizer is None:
            return {"requires_grad": self.weights.requires_grad}
        group = next(each for each in optimizer.param_groups if each["params"][0] is self.weights)
        if group["stochastic_rounding"] and self.weights.dtype != torch.float32:
            seed = int(group["seed"])
        return {"requires_grad": True, "in_backward": optimizer._in_backward, "seed": seed}

    def steps_in_backward(self) -> bool:
        return bool(getattr(newest_optimizer(self.weights), "_in_backward", False))

    def history(self) -> History | None:
        if not self.weights.requires_grad:
            return None
        return self.waiting if self.steps_in_backward() else history_of(self.weights)

    def start_history(self) -> History:
        history = History(self.spec, self.weights.device)
        if self.steps_in_backward():
            self.waiting = history
        else:
            self.weights.grad = SparseGradient.of(history)
        return history

    @_compat.uncompiled
    def add_backward(self, batch: MicroBatch) -> None:
        (self.waiting or self.start_history()).add_backward(batch, owns_upstream=True)


class Replicas:
    def __init__(
        self, ddp: Any, modules: list[Any], schedule: Callable[[], None], stand_in: Tensor | None
    ) -> None:
        self.ddp, self._schedule, self._stand_in = weakref.ref(ddp), schedule, stand_in
        self._tables = {id(module.weights): _Table(module) for module in modules}
        self._fault: Fault | None = None
        replicated.claim(self, ddp, modules)
        self._has_trained = self.trains()

    def _own_tables(self) -> list[_Table]:
        """A newer wrapper takes tables over, so it does not matter when this one is collected."""
        return [each for each in self._tables.values() if replicated.owner(each.weights) is self]

    def trains(self) -> bool:
        return any(table.weights.requires_grad for table in self._own_tables())

    def exchanges(self) -> bool:
        """Also once the tables are frozen, as the other ranks may still train theirs, and wait."""
        return self.trains() or (self._has_trained and bool(self._own_tables()))

    # ---- What a lookup calls

    def begin_lookup(self, weights: Tensor, defers: bool) -> list[Tensor]:
        """The parameter in DDP's buckets that the lookup's graph has to reach, if any."""
        runner = runner_for(weights.device)
        if runner.is_capturing():
            raise RuntimeError("with sparse=True, a CUDA graph cannot capture training under DDP")
        if defers:
            runner.hold_faults(self)
        is_trained_inside = weights.requires_grad and _compat.running_ddp() is self.ddp()
        return [self._stand_in] if is_trained_inside and self._stand_in is not None else []

    def defer(self, error: Exception) -> None:
        """Raised at once, it would leave the other ranks waiting for this one's gradients."""
        if self._fault is None:
            self._fault = Fault.of(error)
            # In case no backward follows, or the lookup's zeros break something before it.
            logging.getLogger("densetbe").warning(
                "%s; the lookup gave zeros, and backward() will raise this on every rank",
                self._fault.text,
            )

    def note_backward(self) -> None:
        if self.ddp() is None and self._fault is not None:
            raise self._fault.as_error("the DDP wrapper is gone, so no other rank knows of it")
        self._schedule()

    def keep_for_update(self, weights: Tensor, batch: MicroBatch, owns_upstream: bool) -> None:
        """Only once the backward has succeeded, as zero_grad() cannot clear what waits."""
        copy = batch.copy_to(weights.device, owns_upstream)
        _compat.ddp.queue_callback(partial(self._tables[id(weights)].add_backward, copy))

    # ---- The end of a backward

    def average(self, group: Any) -> Fault | None:
        tables, self._has_trained = self._own_tables(), True
        device = tables[0].weights.device
        messages = gather(self._message(tables, whole=False), group, device)
        if (fault := _first_fault(messages) or _disagreement(messages, group)) is not None:
            return fault
        # Each has left out what an earlier exchange gave it. That holds only if all still have it.
        if any(each.about["marks"] != messages[0].about["marks"] for each in messages):
            messages = gather(self._message(tables, whole=True), group, device)
            if (fault := _first_fault(messages)) is not None:
                return fault
        first = messages[0].about
        for index, table in enumerate(tables):
            if any(each.about["has_gradient"][index] for each in messages):
                terms = [term for each in messages for term in each.terms[index]]
                shares = [term.divided(group.size(), table.weights.device) for term in terms]
                history = table.history() or table.start_history()
                history.take_average(shares, first["marks"][index], f"{first['name']}.{index}")
        return None

    def _message(self, tables: list[_Table], whole: bool) -> Message:
        fault, self._fault = self._fault, None
        try:
            about, terms = self._describe(tables, whole)
        except Exception as error:  # whatever it is, the other ranks are waiting
            fault = fault or Fault.of(error)
        return Message({"fault": fault}, []) if fault else Message(about, terms)

    def _describe(self, tables: list[_Table], whole: bool) -> tuple[Any, list[list[Term]]]:
        for device in dict.fromkeys(table.weights.device for table in tables):
            runner_for(device).raise_held_faults(self)
        histories = [table.history() for table in tables]
        parts = [each.part_to_send(whole) if each else (None, []) for each in histories]
        about = {
            "name": os.urandom(8).hex(),  # of this exchange, if this is the first rank
            "settings": [table.settings() for table in tables],
            "has_gradient": [each is not None for each in histories],
            "marks": [mark for mark, _ in parts],
        }
        return about, [terms for _, terms in parts]

    def drop_gradients(self) -> None:
        for table in self._own_tables():
            table.weights.grad = table.waiting = None

    def take_updates(self) -> list[Callable[[], None]]:
        """The steps of in_backward=True. If one fails, those after it are forgotten."""
        updates: list[Callable[[], None]] = []
        for table in self._own_tables():
            history, table.waiting = table.waiting, None
            if history is not None and table.weights.requires_grad and table.steps_in_backward():
                step = newest_optimizer(table.weights)._step_in_backward
                updates.append(partial(step, table.weights, history))
        return updates


def _first_fault(messages: list[Message]) -> Fault | None:
    return next((Fault(*each.about["fault"]) for each in messages if "fault" in each.about), None)


def _disagreement(messages: list[Message], group: Any) -> Fault | None:
    first, *others = (each.about["settings"] for each in messages)
    for position, settings in enumerate(others, 1):
        if settings != first:
            ranks = torch.distributed.get_process_group_ranks(group)
            return Fault(
                "RuntimeError",
                "with sparse=True, the ranks' tables would drift apart: their settings are "
                f"{first} on rank {ranks[0]}, and {settings} on rank {ranks[position]}. Freeze the "
                "same tables on every rank, and build the same optimizer, with the same seed",
            )
    return None
