"""Times the contenders of one shape in turns, after checking that their results agree."""

import itertools
import random
import statistics
import time
from collections.abc import Iterator
from typing import Any

import agreement
import modules
import quantised
import torch
from batches import Bags, Table, fresh_batches
from contenders import create_field
from standings import PACKED, QUANTISED, Times

# A turn is a call that warms up, and then timed ones that look up about this many ids.
IDS_PER_TURN = 200_000
MAX_CALLS_PER_TURN = 64
# A first call this long gains little from warm caches and waking threads, so it is the whole turn.
LONG_CALL_SECONDS = 0.1
# Drawing ids takes longer than looking them up, so they come round again after this many turns. By
# then, rows that are rarely named have left the cache.
TURNS_PER_CYCLE = 23

Turn = list[list[Bags]]


def draw_turns(shape: list[Table]) -> Iterator[Turn]:
    ids = max(1, sum(table.batch * table.length for table in shape))
    calls = 1 + min(-(-IDS_PER_TURN // ids), MAX_CALLS_PER_TURN)
    batches = fresh_batches(shape)
    return itertools.cycle([list(itertools.islice(batches, calls)) for _ in range(TURNS_PER_CYCLE)])


class Race:
    def __init__(self, shape: list[Table], dtype: str, measure: str, turns: Iterator[Turn]) -> None:
        self.measure = PACKED.get(measure, measure)
        self.turns = turns
        if measure in PACKED:
            self.field = modules.create_field(shape, dtype, trains=self.measure != "forward")
        elif dtype in QUANTISED:
            self.field = quantised.create_field(shape, dtype)
        else:
            self.field = create_field(shape, dtype, measure)
        self.by_table = [torch.randn(table.batch, table.width).half() for table in shape]
        self.upstream = {title: each.arrange(self.by_table) for title, each in self.field.items()}

    def check(self, threads: int = 1) -> None:
        agreement.check(self.field, self.measure, next(self.turns)[0], self.by_table, threads)

    def _time_call(self, title: str, batch: Any) -> float:
        contender = self.field[title]
        start = time.perf_counter()
        outputs = contender.forward(batch)
        if self.measure == "backward":
            start = time.perf_counter()
        if self.measure != "forward":
            contender.learn(outputs, self.upstream[title])
        del outputs
        return time.perf_counter() - start

    def _time_turn(self, title: str) -> float:
        first, *rest = map(self.field[title].prepare, next(self.turns))
        with torch.set_grad_enabled(self.measure != "forward"):
            if (seconds := self._time_call(title, first)) >= LONG_CALL_SECONDS:
                return seconds
            return statistics.median(self._time_call(title, batch) for batch in rest)

    def run(self, thread_counts: list[int], rounds: int) -> Times:
        """Each contender takes a turn at each thread count in each round."""
        for threads in thread_counts:
            self.check(threads)
        order = list(itertools.product(self.field, thread_counts))
        times: dict[tuple[str, int], list[float]] = {entry: [] for entry in order}
        for index in range(rounds):
            random.Random(index).shuffle(order)
            for title, threads in order:
                self.field[title].use_threads(threads)
                times[title, threads].append(1e6 * self._time_turn(title))
        return {
            title: {threads: quartiles(times[title, threads]) for threads in thread_counts}
            for title in self.field
        }


def quartiles(values: list[float]) -> list[float]:
    ordered = sorted(values)
    return [round(ordered[len(ordered) * quarter // 4], 1) for quarter in (1, 2, 3)]
