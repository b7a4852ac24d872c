"""Times what clipping, loss scaling and accumulation add to a training step with sparse=True.

The tables are FP16, and the optimizer is row-wise Adagrad. The loops take turns on new ids, and
each figure is the median milliseconds for one batch.
Other flags choose the shapes as they do for `make bench`.
"""

import argparse
import itertools
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from batches import Table, fresh_batches, join, read_shapes
from torch.nn.utils import clip_grad_norm_

from densetbe.torch import DenseTBE, optim

MICRO_BATCHES = 16
DRAWN_BATCHES = 47


def draw_batches(shape: list[Table]) -> Iterator[tuple[Any, ...]]:
    drawn = itertools.islice(fresh_batches(shape), DRAWN_BATCHES)
    joined = [join(parts, [0] * len(parts)) for parts in drawn]
    return itertools.cycle(
        (bags.ids, bags.offsets, None if bags.weights is None else bags.weights.float())
        for bags in joined
    )


def make_loops(shape: list[Table]) -> dict[str, tuple[Callable[[], None], int]]:
    """By title: one step, and the number of batches in it."""
    specs = [(table.rows, table.width) for table in shape]
    module, eager = (DenseTBE(specs, None, torch.half, use_cpu=True, sparse=True) for _ in range(2))
    optimizer = optim.RowWiseAdagrad(module)
    eager_optimizer = optim.RowWiseAdagrad(eager, in_backward=True)
    batches = draw_batches(shape)
    upstream = torch.randn(shape[0].batch, module.total_D)
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(torch.ones(()))  # which sets it up; `upstream` stands for a scaled one

    def step(count: int = 1, clips: bool = False, scales: bool = False) -> None:
        for batch in itertools.islice(batches, count):
            module(*batch).backward(upstream)
        if clips:
            clip_grad_norm_(module.parameters(), 1)
        if scales:
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step()
        optimizer.zero_grad()

    def step_in_backward() -> None:
        eager(*next(batches)).backward(upstream)
        eager_optimizer.step()

    return {
        "Plain": (step, 1),
        "`in_backward=True`": (step_in_backward, 1),
        "`GradScaler`": (lambda: step(scales=True), 1),
        "`clip_grad_norm_`": (lambda: step(clips=True), 1),
        f"{MICRO_BATCHES} backwards a step": (lambda: step(MICRO_BATCHES), MICRO_BATCHES),
    }


def time_loops(shape: list[Table], rounds: int) -> dict[str, float]:
    loops = make_loops(shape)
    times: dict[str, list[float]] = {title: [] for title in loops}
    for _, (title, (step, count)) in itertools.product(range(rounds), loops.items()):
        step()  # so that memory and caches are as a loop would leave them
        start = time.perf_counter()
        step()
        times[title].append(1e3 * (time.perf_counter() - start) / count)
    return {title: statistics.median(taken) for title, taken in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("speed", help="the C benchmark, which describes the shapes")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    chosen, shape_flags = parser.parse_known_args()
    torch.set_num_threads(chosen.threads)
    shapes = read_shapes(
        subprocess.check_output([chosen.speed, "--describe", *shape_flags], text=True)
    )
    results = {
        name: time_loops(shape, chosen.rounds)
        for name, shape in shapes.items()
        if not shape[0].forward_only
    }
    for index, (name, times) in enumerate(results.items()):
        if index == 0:
            print(f"| Shape | {' | '.join(times)} |\n{'|---' * (len(times) + 1)}|")
        print(f"| `{name}` | {' | '.join(f'{taken:.2f}' for taken in times.values())} |")


if __name__ == "__main__":
    main()
