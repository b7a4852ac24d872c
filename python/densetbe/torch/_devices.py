"""How a call runs on each device: its layout, memory, threads or stream, and bad input."""

import contextlib
import ctypes
import functools
import math
import threading
from collections.abc import Sequence
from ctypes import addressof, byref
from typing import Any

import torch

from .. import _library as c
from .._layout import Layout
from .._library import check, library, load
from .._locks import fork_safe_lock
from .._out_of_memory import retry_without_idle_memory
from .._spec import Spec
from . import _recycling
from ._threads import libtorch

DTYPES = {torch.float32: c.FP32, torch.float16: c.FP16, torch.bfloat16: c.BF16}
_HUGE_PAGE_BYTES = 2**21

native = load("libtbe_torch.so")

read_spec = functools.lru_cache(maxsize=256)(Spec.from_text)


def buffer_of(tensor: torch.Tensor) -> c.Buffer:
    return c.Buffer(tensor.data_ptr(), tensor.nbytes)


def address_of(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


class Cpu:
    """Runs on torch's threads, and raises at once."""

    def __init__(self) -> None:
        self._threads = {
            "parallel_for": address_of(native.tbe_run_on_torch_threads),
            "parallel_for_user": address_of(libtorch.torch_parallel_for),
        }
        self._skipped_ids = 0
        self._lock = fork_safe_lock()

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def layout(spec: str, dtype: torch.dtype) -> Layout:
        return Layout(read_spec(spec), DTYPES[dtype])

    @retry_without_idle_memory
    def zeros(self, layout: Layout, dtype: torch.dtype, count: int) -> torch.Tensor:
        """The library's pages are huge, and clear on use."""
        if count * dtype.itemsize < _recycling.MIN_BYTES:
            return torch.zeros(count, dtype=dtype, device="cpu")
        return torch.frombuffer(layout.allocate(count * dtype.itemsize), dtype=dtype)

    def empty(self, layout: Layout, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
        if math.prod(shape) * dtype.itemsize < _recycling.MIN_BYTES:
            return torch.empty(shape, dtype=dtype, device="cpu")
        return _recycling.take(layout, shape, dtype)[0]

    def zero_gradient(self, layout: Layout, dtype: torch.dtype, num_ids: int) -> torch.Tensor:
        """A used one is cleared whole: an all-reduce or an edit may have written to any row."""
        count = layout.spec.table_starts[-1]
        size = count * dtype.itemsize
        # Where the batch leaves most pages untouched, fresh ones cost neither time nor memory.
        if size < _recycling.MIN_BYTES or 2 * num_ids * _HUGE_PAGE_BYTES < size:
            return self.zeros(layout, dtype, count)
        gradient, is_new = _recycling.take(layout, (count,), dtype)
        if not is_new:
            self._clear(layout, gradient)
        return gradient

    def _clear(self, layout: Layout, gradient: torch.Tensor) -> None:
        """By the backward of an empty batch, which is up to twice as fast as zero_().

        The real backward cannot overwrite instead: it would keep a -0 that accumulating makes +0.
        """
        offset = ctypes.c_int64(0)
        batch = c.Batch(offsets64=addressof(offset), num_offsets=1)
        wanted = c.Gradients(DTYPES[gradient.dtype], buffer_of(gradient), c.OVERWRITE)
        workspace = self.empty(layout, torch.uint8, (layout.workspace_bytes(0, 0),))
        arguments = layout.handle, c.Buffer(), byref(batch), byref(c.Matrix()), byref(wanted)
        self.run(library.tbe_backward, arguments, False, buffer_of(workspace))

    def context(self, skips: bool = False, report: int | None = None) -> Any:
        threads = min(torch.get_num_threads(), c.MAX_THREADS)
        return c.Context(skips, report, num_threads=threads, **self._threads)

    def run(
        self, function: Any, arguments: tuple[Any, ...], skips: bool, workspace: c.Buffer | None
    ) -> None:
        report = c.Report()
        context = self.context(skips, addressof(report))
        if workspace is not None:
            context.workspace = workspace
        check(function(*arguments, byref(context)))
        if report.skipped_ids and function is library.tbe_forward:
            with self._lock:
                self._skipped_ids += report.skipped_ids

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
        self._device = device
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
        self._forward_record, self._backward_record = map(buffer_of, self._records)
        self._copy_seen = self._read_copy()
        self._any_spec = Spec.from_arguments([(0, 1)], None, "sum", None).text

    def layout(self, spec: str, dtype: torch.dtype) -> Layout:
        if (spec, dtype) not in self._layouts:
            with self._lock, torch.cuda.device(self._device):
                if (spec, dtype) not in self._layouts:
                    created = Layout(read_spec(spec), DTYPES[dtype], self._device.index or 0)
                    self._layouts[spec, dtype] = created
        return self._layouts[spec, dtype]

    def zeros(self, layout: Layout, dtype: torch.dtype, count: int) -> torch.Tensor:
        return torch.zeros(count, dtype=dtype, device=self._device)

    def empty(self, layout: Layout, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self._device)

    def zero_gradient(self, layout: Layout, dtype: torch.dtype, num_ids: int) -> torch.Tensor:
        return self.zeros(layout, dtype, layout.spec.table_starts[-1])

    def run(
        self, function: Any, arguments: tuple[Any, ...], skips: bool, workspace: c.Buffer | None
    ) -> None:
        is_forward = function is library.tbe_forward
        record = self._forward_record if is_forward else self._backward_record
        # With the device current, the library starts no context on another.
        with torch.cuda.device(self._device):
            may_wait = not torch.cuda.is_current_stream_capturing()
            if may_wait and self._copy_shows_fault():
                self._raise_earlier_fault()
            stream = torch.cuda.current_stream().cuda_stream
            context = c.Context(skips, stream=stream, fault_record=record)
            if workspace is not None:
                context.workspace = workspace
            check(function(*arguments, byref(context)))
            if may_wait and is_forward:
                self._copy.copy_(self._records, non_blocking=True)

    def check_faults(self) -> int:
        layout = self.layout(self._any_spec, torch.float32)
        with self._lock, torch.cuda.device(self._device), contextlib.ExitStack() as afterwards:
            torch.cuda.synchronize(self._device)
            self._copy.zero_()
            # Even if the forward's raises: a backward on the same batch holds the same fault.
            afterwards.callback(self._read_record, layout, self._backward_record, raises=False)
            skipped_ids = self._read_record(layout, self._forward_record, raises=True)
            self._read_record(layout, self._backward_record, raises=True)
        return skipped_ids

    def _read_copy(self) -> bytes:
        return ctypes.string_at(self._copy.data_ptr(), self._copy.nbytes)

    def _copy_shows_fault(self) -> bool:
        if (copy := self._read_copy()) == self._copy_seen:
            return False
        # It may only count skipped ids. A CPU layout reads it without a wait.
        records = (ctypes.c_int64 * (len(copy) // 8)).from_buffer_copy(copy)
        layout = Cpu.layout(self._any_spec, torch.float32)
        for start in (0, c.FAULT_RECORD_BYTES):
            record = c.Buffer(addressof(records) + start, c.FAULT_RECORD_BYTES)
            if library.tbe_read_faults(layout.handle, byref(c.Context(fault_record=record))):
                return True
        self._copy_seen = copy
        return False

    def _raise_earlier_fault(self) -> None:
        try:
            self.check_faults()
        except (FloatingPointError, IndexError, ValueError) as error:
            raise type(error)(f"an earlier call on {self._device} had a {error}") from None

    def _read_record(self, layout: Layout, record: c.Buffer, raises: bool) -> int:
        report = c.Report()
        context = c.Context(report=addressof(report), fault_record=record)
        status = library.tbe_read_faults(layout.handle, byref(context))
        try:
            if raises:
                check(status)
        except (FloatingPointError, IndexError) as error:
            # The record does not say which module's fault it holds, but often only one fits.
            specs = (known.spec for known in self._layouts.values() if known is not layout)
            labels = {spec.label(report.table) for spec in specs if _could_cause(spec, report)}
            if len(labels) == 1:
                error.args = (str(error).replace(f"table {report.table}", labels.pop(), 1),)
            raise
        return int(report.skipped_ids)


def _could_cause(spec: Spec, fault: Any) -> bool:
    if not 0 <= fault.table < len(spec.tables):
        return False
    return fault.feature < 0 or bool(
        fault.feature < len(spec.features)
        and spec.features[fault.feature].table == fault.table
        and spec.tables[fault.table].rows == fault.valid_max + 1
    )


cpu = Cpu()
_runners: dict[torch.device, Cpu | Gpu] = {torch.device("cpu"): cpu}
_runners_lock = threading.Lock()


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
