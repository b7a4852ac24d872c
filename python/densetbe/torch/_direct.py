"""The usual CPU forward with the least Python, which is otherwise most of a small batch's time.

It declines all else, bad arguments included, and the operator then runs it or names the fault.
native/direct.c checks the tensors.
"""

import ctypes
import functools
from ctypes import addressof, c_int64, c_void_p, py_object, pythonapi
from typing import Any

import torch
from torch import _C, Tensor, is_grad_enabled
from torch.autograd import forward_ad, profiler

from .._library import MAX_BAGS, MAX_IDS, check, library
from ._devices import DTYPES, address_of, cpu, native
from ._recycling import MIN_BYTES

_PLAIN = (Tensor, torch.nn.Parameter)
_CPU = torch.device("cpu")


class _ExchangeApi(ctypes.Structure):
    """The start of DLPack's DLPackExchangeAPI."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("unused", c_void_p * 4),
        ("describe", c_void_p),
    )


def _find_describe() -> int | None:
    """DLPack's function from a tensor object to its shape and address, if PyTorch has it."""
    open_capsule = ctypes.PYFUNCTYPE(ctypes.POINTER(_ExchangeApi), py_object, ctypes.c_char_p)
    capsule = getattr(Tensor, "__dlpack_c_exchange_api__", None)
    try:
        api = open_capsule(("PyCapsule_GetPointer", pythonapi))(capsule, b"dlpack_exchange_api")[0]
    except ValueError:
        return None
    return api.describe if api.major == 1 else None


_describe = _find_describe()
_context = cpu.context()
# Of this type, a call keeps the GIL.
_run = ctypes.PYFUNCTYPE(ctypes.c_int32, c_void_p, *[py_object] * 5, ctypes.c_int)(
    ("tbe_forward_tensors", native)
)


class _Plan(ctypes.Structure):
    """A tbe_direct_plan."""

    _fields_ = (("addresses", c_void_p * 8), ("num_weights", c_int64), ("output_dtype", c_int64))


@functools.lru_cache(maxsize=256)
def _plan(spec: str, dtype: torch.dtype, output_dtype: torch.dtype) -> Any:
    if _describe is None or dtype not in DTYPES:
        return None
    layout = cpu.layout(spec, dtype)
    if not layout.spec.is_pooled:
        return None
    functions = (
        pythonapi.PyErr_Clear,
        pythonapi.PyEval_SaveThread,
        pythonapi.PyEval_RestoreThread,
        library.tbe_forward,
    )
    plan = _Plan(
        (_describe, *map(address_of, functions), id(None), addressof(_context), layout.handle),
        layout.spec.table_starts[-1],
        DTYPES[output_dtype],
    )
    width = layout.spec.total_width
    few_samples = MIN_BYTES // (width * output_dtype.itemsize)
    return plan, addressof(plan), layout, len(layout.spec.features), width, few_samples


def _is_watched() -> bool:
    """Whether a mode, tracer, transform or profiler has to see the operator."""
    try:
        return bool(
            _C._is_torch_function_mode_enabled()
            or _C._len_torch_dispatch_stack()
            or _C._is_tracing()
            or _C._are_functorch_transforms_active()
            or forward_ad._current_level >= 0
            or profiler._is_profiler_enabled
        )
    except AttributeError:  # these names are private, and a later PyTorch may lack one
        return True


def forward(
    weights: Tensor | None,
    indices: Tensor,
    offsets: Tensor,
    scales: Tensor | None,
    spec: str,
    output_dtype: torch.dtype,
) -> Tensor | None:
    """A pooled, fixed batch in which a bad id is an error, with no gradient to record."""
    if (
        weights is None
        or type(indices) is not Tensor
        or type(offsets) is not Tensor
        or type(weights) not in _PLAIN
        or (scales is not None and (type(scales) is not Tensor or scales.is_neg()))
        or (
            is_grad_enabled()
            and (weights.requires_grad or (scales is not None and scales.requires_grad))
        )
        or _is_watched()
        # DLPack does not show a pending negation.
        or weights.is_neg()
        or indices.is_neg()
        or offsets.is_neg()
        or not weights.is_cpu
        or (plan := _plan(spec, weights.dtype, output_dtype)) is None
    ):
        return None
    _, plan_at, layout, num_features, width, few_samples = plan
    samples, rest = divmod(offsets.numel() - 1, num_features)
    if rest or samples <= 0:
        return None
    if samples < few_samples:
        try:
            output = torch.empty(samples, width, dtype=output_dtype, device=_CPU)
        except RuntimeError:  # out of memory, for which the operator makes room
            return None
    elif samples * num_features > MAX_BAGS or indices.numel() > MAX_IDS:
        return None
    else:
        output = cpu.empty(layout, output_dtype, (samples, width))
    status = _run(plan_at, weights, indices, offsets, scales, output, torch.get_num_threads())
    if status < 0:
        return None
    if status:
        check(status)
    return output
