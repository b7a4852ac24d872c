"""PyTorch's threads, on which the CPU kernels run."""

import ctypes
import os
import threading

import torch

# The copy that is already loaded. A search through its dependencies finds its OpenMP too.
libtorch = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD)
PARALLEL_FOR = ctypes.cast(libtorch.torch_parallel_for, ctypes.c_void_p).value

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
