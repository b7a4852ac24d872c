"""Times a training step under TorchRec, on densetbe's kernels and on FBGEMM's, and weighs it.

The ranks run on this machine, with gloo and one thread each, and share the shape's batch.
Times are in milliseconds.
Other flags, such as --shape, choose the tables as they do for `make bench`. The default is dcn.
"""

import argparse
import dataclasses
import itertools
import logging
import os
import random
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fbgemm_kernels
import torch
import torch.distributed as dist
from batches import Bags, Table, draw, read_shapes
from memory import megabytes
from peers import ALLOCATORS, count, some_of
from sharded_model import PLANS, Entrant, Sharded, as_jagged
from torch import Tensor
from torch.multiprocessing.spawn import start_processes

# Only on FP32 tables is FBGEMM's update a vector kernel.
OURS, PEER, FP32_PEER = (
    Entrant("densetbe", "FP16"),
    Entrant("FBGEMM", "FP16"),
    Entrant("FBGEMM", "FP32"),
)
HALVED, HALVED_PEER = (dataclasses.replace(each, exchange="FP16") for each in (OURS, FP32_PEER))
ENTRANTS = (OURS, PEER, FP32_PEER, HALVED, HALVED_PEER)
SPEEDUPS = {
    "Over FBGEMM FP16": (OURS, [PEER]),
    "Over FBGEMM FP32": (OURS, [FP32_PEER]),
    "With FP16 exchange, over the fastest": (HALVED, [PEER, FP32_PEER, HALVED_PEER]),
}

BATCHES = 23  # after which the ids come round again, as in race.py
WEIGHED_STEPS = 8


def draw_batches(shape: list[Table], wanted: int) -> list[list[Bags]]:
    """Every rank has the same popular rows, and ids of its own."""
    torch.manual_seed(0)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    by_table = [
        list(itertools.islice(draw(each, "cpu"), rank, wanted * ranks, ranks)) for each in shape
    ]
    return [list(parts) for parts in zip(*by_table, strict=True)]


def draw_upstream(shape: list[Table]) -> Tensor:
    return torch.randn(shape[0].batch, sum(table.width for table in shape)) / shape[0].batch


def check(field: dict[Entrant, Sharded], batch: list[Bags], upstream: Tensor) -> None:
    """A step must change the next lookup as FBGEMM's does in FP32, but for FP16's rounding."""
    changes = {}
    for entrant, each in field.items():
        before, after = (each.step(as_jagged(batch), upstream) for _ in range(2))
        changes[entrant] = after - before
    for entrant, found in changes.items():
        if not (found - changes[FP32_PEER]).norm() < 0.05 * changes[FP32_PEER].norm():
            raise RuntimeError(f"the step of {entrant.title} disagrees with FBGEMM's")


def race(shape: list[Table], plan: str, rounds: int) -> list[float]:
    """For each entrant, the median milliseconds of the slowest rank."""
    fbgemm_kernels.require_vector_kernels()
    batches, upstream = itertools.cycle(draw_batches(shape, BATCHES)), draw_upstream(shape)
    field = {entrant: Sharded(entrant, shape, plan) for entrant in ENTRANTS}
    check(field, next(batches), upstream)
    times: dict[Entrant, list[float]] = {entrant: [] for entrant in field}
    for index in range(rounds):
        for entrant in random.Random(index).sample(list(field), len(field)):
            features = as_jagged(next(batches))
            dist.barrier()
            start = time.perf_counter()
            field[entrant].step(features, upstream)
            seconds = torch.tensor(time.perf_counter() - start)
            dist.all_reduce(seconds, dist.ReduceOp.MAX)
            times[entrant].append(1e3 * seconds.item())
    return list(map(statistics.median, times.values()))


def weigh(shape: list[Table], plan: str, entrant: Entrant) -> tuple[float, float]:
    """The MB of this rank's shard, and of its peak from before the model is built."""
    batches, upstream = draw_batches(shape, WEIGHED_STEPS), draw_upstream(shape)
    small = [dataclasses.replace(shape[0], rows=dist.get_world_size(), batch=1)]
    Sharded(entrant, small, plan).step(as_jagged(draw_batches(small, 1)[0]), draw_upstream(small))
    baseline = megabytes("/proc/self/status", "VmRSS")  # with the imports of a first step
    Path("/proc/self/clear_refs").write_text("5")
    sharded = Sharded(entrant, shape, plan)
    for batch in batches:
        sharded.step(as_jagged(batch), upstream)
    return sharded.shard_bytes / 1e6, megabytes("/proc/self/status", "VmHWM") - baseline


def _as_rank(rank: int, ranks: int, folder: Path, work: Callable[..., Any], *given: Any) -> None:
    warnings.simplefilter("ignore")  # TorchRec's, of what it has deprecated
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "store").as_uri(), world_size=ranks, rank=rank)
    torch.save(work(*given), folder / str(rank))
    dist.barrier()
    dist.destroy_process_group()


def on_ranks(ranks: int, allocator: str, work: Callable[..., Any], *given: Any) -> list[Any]:
    os.environ.update(fbgemm_kernels.ENVIRONMENT | ALLOCATORS[allocator], GLOO_SOCKET_IFNAME="lo")
    with tempfile.TemporaryDirectory() as folder:
        start_processes(_as_rank, (ranks, Path(folder), work, *given), ranks)
        return [torch.load(Path(folder, str(rank))) for rank in range(ranks)]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_times(shape: list[Table], chosen: argparse.Namespace) -> None:
    print_head("Plan", "Allocator", *(entrant.title for entrant in ENTRANTS), *SPEEDUPS)
    for plan, allocator in itertools.product(chosen.plans, chosen.allocators):
        medians = on_ranks(chosen.ranks, allocator, race, shape, plan, chosen.rounds)[0]
        times = dict(zip(ENTRANTS, medians, strict=True))
        ratios = (
            min(times[peer] for peer in peers) / times[ours] for ours, peers in SPEEDUPS.values()
        )
        print_row(plan, allocator, *(f"{ms:.1f}" for ms in medians), *(f"{x:.2f}" for x in ratios))


def print_memory(shape: list[Table], chosen: argparse.Namespace) -> None:
    print_head("Plan", "Kernels", "Shards, MB", "Peaks, MB", "Most above a shard")
    for plan, entrant in itertools.product(chosen.plans, (OURS, PEER)):
        by_rank = on_ranks(chosen.ranks, "default", weigh, shape, plan, entrant)
        sizes = [", ".join(f"{size:.0f}" for size in each) for each in zip(*by_rank, strict=True)]
        above = max(peak / shard - 1 for shard, peak in by_rank if shard)
        print_row(plan, entrant.title, *sizes, f"{above:.0%}")


MEASURES = {"time": print_times, "memory": print_memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("speed", type=Path, help="the C benchmark, which knows the shapes")
    parser.add_argument("--ranks", type=count, default=2)
    parser.add_argument("--rounds", type=count, default=41)
    parser.add_argument("--plans", type=some_of(PLANS), default=list(PLANS))
    parser.add_argument("--allocators", type=some_of(ALLOCATORS), default=list(ALLOCATORS))
    parser.add_argument("--measure", type=some_of(MEASURES), default=list(MEASURES))
    chosen, flags = parser.parse_known_args()
    command = [chosen.speed, "--describe", *(flags or ["--shape", "dcn"])]
    described = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if described.returncode:
        raise SystemExit(described.returncode)
    for name, whole in read_shapes(described.stdout).items():
        shape = [dataclasses.replace(each, batch=-(-each.batch // chosen.ranks)) for each in whole]
        for measure in chosen.measure:
            print(f"\n{name}, with {shape[0].batch} samples on each of {chosen.ranks} ranks\n")
            MEASURES[measure](shape, chosen)


if __name__ == "__main__":
    main()
