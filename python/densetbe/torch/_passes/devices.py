"""How a call runs on each device: its layout, memory, threads or stream, and bad input."""

import functools
import math
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ... import _native as c
from ..._layout import Layout
from ..._locks import fork_safe_lock
from ..._out_of_memory import retry_without_idle_memory
from ..._spec import Spec
from .. import _compat
from . import recycling
from .threads import PARALLEL_FOR

DTYPES = {torch.float32: c.FP32, torch.float16: c.FP16, torch.bfloat16: c.BF16}
# Bytes hold tables whose formats are in their spec. The short cut knows them by this code.
WEIGHTS_DTYPES = DTYPES | {torch.uint8: c.INT8}
_CPU = torch.device("cpu")
_HUGE_PAGE_BYTES = 2**21
_ANY_SPEC = Spec.from_arguments([(0, 1)], None, "sum", None).text

read_spec = functools.lru_cache(maxsize=256)(Spec.from_text)


def _make_layout(spec_text: str, dtype: torch.dtype, gpu: int | None = None) -> Layout:
    spec = read_spec(spec_text)
    check_weights_dtype(spec, dtype)
    return Layout(spec, WEIGHTS_DTYPES[dtype], gpu)


def check_weights_dtype(spec: Spec, dtype: torch.dtype) -> None:
    if spec.formats and dtype != torch.uint8:
        raise TypeError(
            f"quantised or mixed tables are packed in torch.uint8, and cannot be {dtype}"
        )
    if not spec.formats and dtype not in DTYPES:
        raise TypeError(f"the tables are {dtype}; use FP32, FP16 or BF16")


class Cpu:
    """Runs on torch's threads, and raises at once."""

    def __init__(self) -> None:
        self.forward_context = {"parallel_for_user": PARALLEL_FOR}
        self._skipped_ids = 0
        self._lock = fork_safe_lock()

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def layout(spec: str, dtype: torch.dtype) -> Layout:
        return _make_layout(spec, dtype)

    @retry_without_idle_memory
    def zeros(self, layout: Layout, dtype: torch.dtype, count: int) -> torch.Tensor:
        """The library's pages are huge, and clear on use."""
        if count * dtype.itemsize < recycling.MIN_BYTES:
            return torch.zeros(count, dtype=dtype, device="cpu")
        return torch.frombuffer(layout.allocate(count * dtype.itemsize), dtype=dtype)

    def empty(self, layout: Layout, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
        if math.prod(shape) * dtype.itemsize < recycling.MIN_BYTES:
            return torch.empty(size=shape, dtype=dtype, device=_CPU)  # the quickest spelling
        return recycling.take(layout, shape, dtype)[0]

    def gradient(self, layout: Layout, dtype: torch.dtype, ids: int) -> tuple[torch.Tensor, bool]:
        """Memory for a dense gradient, and whether it holds zeros."""
        count = layout.spec.table_starts[-1]
        size = count * dtype.itemsize
        # Where the batch leaves most pages untouched, fresh ones cost neither time nor memory.
        if size < recycling.MIN_BYTES or 2 * ids * _HUGE_PAGE_BYTES < size:
            return self.zeros(layout, dtype, count), True
        return recycling.take(layout, (count,), dtype)

    def threads(self) -> dict[str, Any]:
        return self.forward_context | {"num_threads": min(torch.get_num_threads(), c.MAX_THREADS)}

    def run(self, function: Any, layout: Layout, context: dict[str, Any], **arguments: Any) -> None:
        context |= self.threads()
        if skipped_ids := function(layout=layout.handle, context=context, **arguments):
            self._count(skipped_ids)

    def is_capturing(self) -> bool:
        return False

    def shortcut_steps(self) -> tuple[Any, Any, Any]:
        """The allocator, and what to call before and after: see native/shortcut.c."""
        return _compat.shortcut.empty_on_cpu, torch.get_num_threads, self._count

    def _count(self, skipped_ids: int) -> None:
        with self._lock:
            self._skipped_ids += skipped_ids

    def hold_faults(self, holder: object) -> None:
        """Here a call raises only its own error, so there is nothing to hold."""

    def raise_held_faults(self, holder: object) -> None:
        pass

    def check_faults(self) -> int:
        with self._lock:
            count, self._skipped_ids = self._skipped_ids, 0
        return count


class Gpu:
    """Queues work on the current stream. Bad input goes to a fault record on the GPU.

    Each forward also queues a copy of the record to pinned memory. A later call looks at that
    copy, and waits for the GPU only once it shows a fault.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._index = device, device.index or 0
        # Never destroyed: a captured graph may still read one, and freeing it can break a capture.
        self._layouts: dict[tuple[str, torch.dtype], Layout] = {}
        self._lock = threading.RLock()
        # Backward has a record of its own, or it would count the forward's skipped ids again.
        # Steps share that one, and so hold back after a backward on a bad batch.
        shape = (2, c.FAULT_RECORD_BYTES)
        with torch.inference_mode(False):
            self._records = torch.zeros(shape, dtype=torch.uint8, device=device)
            self._copy = torch.zeros(shape, dtype=torch.uint8, device="cpu").pin_memory()
        torch.cuda.synchronize(device)  # other streams must find the zeros too
        self._contexts = [{"fault_record": record} for record in self._records]
        self.forward_context, self._backward_context = self._contexts
        self._copy_bytes = self._copy.numpy()
        self._copy_seen = self._copy_bytes.tobytes()
        self._holders: weakref.WeakSet[Any] = weakref.WeakSet()
        self._skipped_ids = 0  # that were read from the record, and not yet reported

    def layout(self, spec: str, dtype: torch.dtype) -> Layout:
        if (spec, dtype) not in self._layouts:
            with self._lock, torch.cuda.device(self._device):
                if (spec, dtype) not in self._layouts:
                    self._layouts[spec, dtype] = _make_layout(spec, dtype, self._index)
        return self._layouts[spec, dtype]

    def zeros(self, layout: Layout, dtype: torch.dtype, count: int) -> torch.Tensor:
        return torch.zeros(count, dtype=dtype, device=self._device)

    def empty(self, layout: Layout, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self._device)

    def gradient(self, layout: Layout, dtype: torch.dtype, ids: int) -> tuple[torch.Tensor, bool]:
        return self.zeros(layout, dtype, layout.spec.table_starts[-1]), True

    def run(self, function: Any, layout: Layout, context: dict[str, Any], **arguments: Any) -> None:
        is_forward = function is c.forward
        context |= self.forward_context if is_forward else self._backward_context
        # With the device current, the library starts no context on another.
        with torch.cuda.device(self._device):
            may_wait = not torch.cuda.is_current_stream_capturing()
            if may_wait and self._copy_shows_fault() and not self._holders:
                try:
                    self.check_faults()
                except (FloatingPointError, IndexError, ValueError) as error:
                    raise type(error)(f"an earlier call on {self._device} had a {error}") from None
            context["stream"] = torch.cuda.current_stream().cuda_stream
            function(layout=layout.handle, context=context, **arguments)
            if may_wait and is_forward:
                self._queue_copy()

    def is_capturing(self) -> bool:
        with torch.cuda.device(self._device):
            return torch.cuda.is_current_stream_capturing()

    def shortcut_steps(self) -> tuple[Any, Any, Any]:
        return _compat.cuda_shortcut.empty_on_cuda, self._usual_stream, self._queue_copy

    def _usual_stream(self) -> int | None:
        """None where run() has more to do than to queue the work."""
        cuda = torch.cuda
        if cuda.current_device() != self._index or cuda.is_current_stream_capturing():
            return None
        return None if self._copy_shows_fault() else _compat.cuda_shortcut.raw_stream(self._index)

    def _queue_copy(self, _skipped_ids: int = -1) -> None:
        self._copy.copy_(self._records, non_blocking=True)

    def hold_faults(self, holder: object) -> None:
        """No later call raises a fault, as the ranks of DDP have to raise it together."""
        self._holders.add(holder)

    def raise_held_faults(self, holder: object) -> None:
        self._holders.discard(holder)
        with self._lock:
            self._skipped_ids = self.check_faults()

    def check_faults(self) -> int:
        layout = self.layout(_ANY_SPEC, torch.float32)
        with self._lock, torch.cuda.device(self._device):
            torch.cuda.synchronize(self._device)
            self._copy.zero_()
            skipped_earlier, self._skipped_ids = self._skipped_ids, 0
            # Both are emptied first: a backward on the same batch holds the same fault.
            reports = [c.read_faults(layout=layout.handle, context=each) for each in self._contexts]
            specs = [known.spec for known in self._layouts.values() if known is not layout]
        for error, _, table, *where in reports:
            if isinstance(error, FloatingPointError | IndexError):
                # The record does not say which module's fault it holds, but often only one fits.
                labels = {spec.label(table) for spec in specs if _could_cause(spec, table, *where)}
                if len(labels) == 1:
                    error.args = (str(error).replace(f"table {table}", labels.pop(), 1),)
            if error:
                raise error
        return skipped_earlier + int(reports[0][1])

    def _copy_shows_fault(self) -> bool:
        if (copy := self._copy_bytes.tobytes()) == self._copy_seen:
            return False
        # It may only count skipped ids. A CPU layout reads it without a wait.
        layout = Cpu.layout(_ANY_SPEC, torch.float32)
        for record in np.frombuffer(copy, np.uint8).reshape(2, -1).copy():
            if c.read_faults(layout=layout.handle, context={"fault_record": record})[0]:
                return True
        self._copy_seen = copy
        return False


def _could_cause(spec: Spec, table: int, feature: int, last_row: int) -> bool:
    """A step's fault has no feature."""
    if feature < 0 or feature >= len(spec.features):
        return feature < 0 and 0 <= table < len(spec.tables)
    return spec.features[feature].table == table and spec.tables[table].rows == last_row + 1


cpu = Cpu()
_runners: dict[torch.device, Cpu | Gpu] = {_CPU: cpu}
_runners_lock = threading.Lock()


def choose_device(device: torch.device | str | int | None, use_cpu: bool) -> torch.device:
    if device is None:
        device = "cpu" if use_cpu else torch.get_default_device()
        if not use_cpu and device == torch.device("cpu") and torch.cuda.is_available():
            device = "cuda"
    device = torch.device(device)
    if use_cpu and device.type == "cuda":
        raise ValueError(f"use_cpu is True, and device is {device}")
    return torch.empty(0, device=device).device  # with the current GPU's index


def runner_for(device: torch.device) -> Cpu | Gpu:
    if device not in _runners:
        if device.type != "cuda":
            raise ValueError(f"device {device} is not supported; use the CPU or CUDA")
        with _runners_lock:
            if device not in _runners:
                _runners[device] = Gpu(device)
    return _runners[device]


def check_faults() -> int:
    """Waits for the GPUs, and raises the first bad id, offset or gradient that one has met.

    Returns the number of ids that on_bad_index="skip" has skipped since the last check, in all
    modules of this process and on all devices.
    """
    # The CPU comes last, so that an error does not lose its count.
    return sum(runner.check_faults() for runner in reversed(list(_runners.values())))
