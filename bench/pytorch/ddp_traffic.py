"""Measures the bytes that a rank sends in one training step under DDP, sparse beside dense.

The ranks are processes on this machine, with gloo over loopback. Each reads Linux's count of the
bytes that it has written, which during a step all go to gloo's sockets. So a figure includes
gloo's framing and DDP's own collectives, and leaves out the headers of TCP and IP.
"""

import argparse
import os
import resource
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

from densetbe.torch import DenseTBE, optim

WARM_UP_STEPS, STEPS = 2, 5  # DDP rebuilds its buckets in the second step

# By title: whether the gradient is sparse, and the output's type.
ROUTES = {
    "Sparse": (True, torch.float32),
    "Sparse, FP16 output": (True, torch.float16),
    "Dense, FP16 gradient": (False, torch.float32),
}


def bytes_written() -> int:
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["wchar"])


def bytes_per_step(chosen: argparse.Namespace, rows: int, route: str) -> float:
    """The mean over the steps and the ranks."""
    is_sparse, output_dtype = ROUTES[route]
    shapes = [(rows, chosen.width)] * chosen.tables
    module = DenseTBE(
        shapes, None, torch.half, use_cpu=True, output_dtype=output_dtype, sparse=is_sparse
    )
    wrapped = DistributedDataParallel(module, gradient_as_bucket_view=True)
    optimizer = optim.RowWiseAdagrad(module)
    offsets = torch.arange(chosen.tables * chosen.batch + 1) * chosen.ids_per_bag

    def train(steps: int) -> int:
        for _ in range(steps):
            ids = torch.randint(rows, (int(offsets[-1]),))
            wrapped(ids, offsets).float().square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        dist.barrier()  # by which time all has been sent
        return bytes_written()

    before = train(WARM_UP_STEPS)
    total = torch.tensor(train(STEPS) - before)
    dist.all_reduce(total)
    return int(total) / STEPS / dist.get_world_size()


def run_rank(rank: int, world: int, store: str, chosen: argparse.Namespace) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    dist.init_process_group("gloo", store, world_size=world, rank=rank)
    for route in ROUTES:
        sent = [bytes_per_step(chosen, times * chosen.rows, route) for times in (1, 10)]
        if rank == 0:
            print(f"| {route} | {world} | {sent[0]:,.0f} | {sent[1]:,.0f} |", flush=True)
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 3])
    parser.add_argument("--tables", type=int, default=26)
    parser.add_argument("--rows", type=int, default=20_000, help="of a table; also run at 10 times")
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--batch", type=int, default=512, help="samples on each rank")
    parser.add_argument("--ids-per-bag", type=int, default=4)
    chosen = parser.parse_args()
    print("Bytes that a rank sends in a step\n")
    print(f"| Gradient | Ranks | {chosen.rows:,} rows | {10 * chosen.rows:,} rows |")
    print("|---|---|---|---|", flush=True)
    for world in chosen.ranks:
        with tempfile.TemporaryDirectory() as folder:
            store = Path(folder, "store").as_uri()
            spawn(run_rank, (world, store, chosen), world)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"\nPyTorch {torch.__version__}. The largest rank peaked at {peak / 1e9:.1f} GB.")


if __name__ == "__main__":
    main()
