"""PyTorch's threads, on which the CPU kernels run."""

import ctypes
import os
import threading

import torch

# A search through the extension's dependencies finds the libtorch and the OpenMP that are in use.
libtorch = ctypes.CDLL(torch._C.__file__)

_OMP_PAUSE_SOFT = 1

_forking = threading.local()


def _end_threads() -> None:
    """A child would wait for ever for GNU OpenMP's threads, which a fork does not copy.

    Once they are ended, the parent and the child each start their own when they need them.
    """
    pause = getattr(libtorch, "omp_pause_resource_all", None)
    _forking.has_ended_threads = pause is not None and pause(_OMP_PAUSE_SOFT) == 0


def _avoid_lost_threads() -> None:
    if not getattr(_forking, "has_ended_threads", False):
        torch.set_num_threads(1)


os.register_at_fork(before=_end_threads, after_in_child=_avoid_lost_threads)
