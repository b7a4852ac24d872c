"""Sends CPU tensors down the CUDA path, into emulated kernels. Only PyTorch's side is a mock."""

import contextlib
import ctypes
import types
from pathlib import Path

import torch

import densetbe
from densetbe.torch import _compat
from densetbe.torch._passes import devices


def emulate_a_gpu():
    """Needs the emulated package. Returns its library, which has the emulator's controls."""
    library = ctypes.CDLL(str(Path(densetbe.__file__).with_name("libtbe.so")))
    library.tbe_emulator_share_host_memory()
    cuda = types.SimpleNamespace(
        device=lambda _: contextlib.nullcontext(),
        current_device=lambda: 0,
        synchronize=lambda _: None,
        is_current_stream_capturing=lambda: False,
        current_stream=lambda: types.SimpleNamespace(cuda_stream=0),
    )
    devices.torch = types.SimpleNamespace(**vars(torch) | {"cuda": cuda})
    _compat.cuda_shortcut = types.SimpleNamespace(
        empty_on_cuda=_compat.shortcut.empty_on_cpu, raw_stream=lambda _: 0
    )
    torch.Tensor.pin_memory = torch.Tensor.clone
    devices._runners[torch.device("cpu")] = devices.Gpu(torch.device("cpu"))
    return library
