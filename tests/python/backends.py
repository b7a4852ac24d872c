"""The ranks of the tests that the GPU check runs on NCCL. Anywhere else, they are two of gloo."""

import os
from functools import partial

import torch
import torch.distributed as dist
from ranks import on_ranks

BACKEND = os.environ.get("TBE_TEST_BACKEND", "gloo")
RANKS = int(os.environ.get("TBE_TEST_RANKS", 2))


def _on_own_device(work, rank):
    assert (dist.get_backend(), dist.get_world_size()) == (BACKEND, RANKS)
    return work(torch.device("cuda", rank) if BACKEND == "nccl" else torch.device("cpu"))


def on_backend(work, folder):
    """What work(device) returned on each rank."""
    return on_ranks(partial(_on_own_device, work), folder, RANKS, BACKEND)
