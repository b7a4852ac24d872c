"""Runs a function on several ranks over loopback: with gloo, or with NCCL and a GPU for each."""

import datetime
import os

import torch
import torch.distributed as dist

WORLD = 2


def _main(rank, work, folder, world, backend):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    if backend == "nccl":
        torch.cuda.set_device(rank)
    torch.set_num_threads(1)
    timeout = datetime.timedelta(minutes=2)
    store = (folder / "store").as_uri()
    dist.init_process_group(backend, store, timeout, world_size=world, rank=rank)
    torch.save(work(rank), folder / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


def on_ranks(work, folder, world, backend="gloo"):
    """What work(rank) returned on each."""
    torch.multiprocessing.spawn(_main, (work, folder, world, backend), world)
    return [torch.load(folder / f"{rank}.pt") for rank in range(world)]


def on_two_ranks(work, folder):
    return on_ranks(work, folder, WORLD)
