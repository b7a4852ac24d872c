"""Times small requests on one thread and on a pool of two, on two cores that others keep busy.

It fails if the pool's 90th percentile is over 1.5 times that of one thread.
"""

import argparse
import contextlib
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator

import numpy as np

from densetbe import Tables

TABLES, ROWS, WIDTH = 26, 20_000, 128
SAMPLES, IDS_PER_BAG = 10, 8
REQUESTS_PER_TURN = 200
# Long enough for the workers to fall asleep, as between a server's requests.
PAUSE_SECONDS = 0.001
BUSY_PROCESSES = (0, 1, 2, 4)
PERCENTILES = (50, 90, 99)
TARGET = 1.5


def spin(parent: int) -> None:
    while os.getppid() == parent:
        pass


@contextlib.contextmanager
def busy(count: int) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    processes = [context.Process(target=spin, args=(os.getpid(),)) for _ in range(count)]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.terminate()
            process.join()


def time_turn(tables: Tables, generator: np.random.Generator) -> Iterator[float]:
    offsets = np.arange(TABLES * SAMPLES + 1) * IDS_PER_BAG
    for _ in range(REQUESTS_PER_TURN):
        ids = generator.integers(0, ROWS, offsets[-1])
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        tables.lookup(ids, offsets)
        yield 1e6 * (time.perf_counter() - start)


def race(contenders: list[Tables], rounds: int) -> list[dict[int, float]]:
    """Each contender's times in microseconds, by percentile."""
    generator = np.random.default_rng(0)
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for tables, own in zip(contenders, times, strict=True):
            own.extend(time_turn(tables, generator))
    return [{rank: float(np.percentile(own, rank)) for rank in PERCENTILES} for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, choices=range(1, 1001), metavar="1..1000")
    rounds = parser.parse_args().rounds
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    contenders = [Tables([(ROWS, WIDTH)] * TABLES, "fp16", num_threads=count) for count in (1, 2)]
    for tables in contenders:
        tables.init_uniform(0, 1)
    print("| Busy processes | One thread: p50, p90, p99 | Pool of two | Ratio of p90 |")
    print("|---|---|---|---|")
    ratios = []
    for count in BUSY_PROCESSES:
        with busy(count):
            alone, pooled = race(contenders, rounds)
        ratios.append(pooled[90] / alone[90])
        cells = [", ".join(f"{value:.0f}" for value in each.values()) for each in (alone, pooled)]
        print(f"| {count} | {' | '.join(cells)} | {ratios[-1]:.2f} |", flush=True)
    if max(ratios) > TARGET:
        sys.exit(f"The pool's p90 is {max(ratios):.2f} times one thread's; the target is {TARGET}")


if __name__ == "__main__":
    main()
