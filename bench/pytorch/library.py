"""As much of the C API as the comparison needs, through ctypes, on GPU 0."""

import ctypes
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint32, c_void_p, sizeof
from typing import Any

import torch

FP16 = 1
DEVICE_CUDA = 1
FAULT_RECORD_BYTES = 128


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t), ("owner", c_void_p))


def sized_struct(**fields: Any) -> Any:
    """A constructor for a struct that begins with its own size."""

    class Struct(ctypes.Structure):
        _fields_ = (("struct_size", c_uint32), *fields.items())

    return lambda **values: Struct(struct_size=sizeof(Struct), **values)


table = sized_struct(flags=c_uint32, rows=c_int64, width=c_int64, unused=c_int64 * 2)
spec = sized_struct(
    dtype=c_int32,
    tables=c_void_p,
    num_tables=c_int64,
    features=c_int64 * 2,
    device=c_int32,
    device_index=c_int32,
)
matrix = sized_struct(dtype=c_int32, data=c_void_p, bytes=c_size_t, row_stride=c_int64)
batch = sized_struct(
    reserved=c_uint32,
    ids64=c_void_p,
    ids32=c_void_p,
    num_ids=c_int64,
    offsets64=c_void_p,
    offsets32=c_void_p,
    num_offsets=c_int64,
    sample_weights=c_void_p,
    blocks=c_int64 * 3,
)
gradients = sized_struct(
    dtype=c_int32, tables=Buffer, mode=c_int32, reserved=c_uint32, sample_weights=c_int64 * 2
)
context = sized_struct(
    on_bad_id=c_int32,
    report=c_void_p,
    workspace=Buffer,
    threads=c_int64 * 4,
    stream=c_void_p,
    fault_record=Buffer,
)


class Tables:
    """FP16 tables with FP16 output and gradient. Like PyTorch, it uses the default stream."""

    def __init__(self, path: str, weights: list[torch.Tensor], upstream: torch.Tensor) -> None:
        self.library = ctypes.CDLL(path)
        self.library.tbe_last_error.restype = ctypes.c_char_p
        self.buffers: list[Buffer] = []
        shapes = [table(rows=w.shape[0], width=w.shape[1]) for w in weights]
        array = (type(shapes[0]) * len(shapes))(*shapes)
        described = spec(
            dtype=FP16, tables=ctypes.addressof(array), num_tables=len(shapes), device=DEVICE_CUDA
        )
        self.layout = c_void_p()
        self.require(self.library.tbe_layout_create(byref(described), byref(self.layout)))

        self.weights = self.allocate(sum(w.nbytes for w in weights))
        for index, w in enumerate(weights):
            source = matrix(dtype=FP16, data=w.data_ptr(), bytes=w.nbytes)
            self.call("import_table", self.weights, c_int64(index), byref(source), None)
        self.gradients = gradients(dtype=FP16, tables=self.allocate(self.weights.bytes))
        self.output_buffer = self.allocate(upstream.nbytes)
        self.output = matrix(dtype=FP16, data=self.output_buffer.data, bytes=upstream.nbytes)
        self.upstream = matrix(dtype=FP16, data=self.upload(upstream.cpu()), bytes=upstream.nbytes)
        self.context = context(fault_record=self.allocate(FAULT_RECORD_BYTES))

    def require(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.tbe_last_error().decode())

    def call(self, name: str, *arguments: object) -> None:
        self.require(getattr(self.library, "tbe_" + name)(self.layout, *arguments))

    def allocate(self, size: int) -> Buffer:
        self.buffers.append(Buffer())
        self.call("buffer_alloc", c_size_t(size), byref(self.buffers[-1]))
        return self.buffers[-1]

    def upload(self, host: torch.Tensor) -> int | None:
        buffer = self.allocate(host.nbytes)
        self.call(
            "buffer_write",
            buffer,
            c_size_t(0),
            c_void_p(host.data_ptr()),
            c_size_t(host.nbytes),
            None,
        )
        return int(buffer.data) if host.nbytes else None

    def download(self, buffer: Buffer) -> torch.Tensor:
        host = torch.empty(buffer.bytes // 2, dtype=torch.float16)
        self.call(
            "buffer_read",
            buffer,
            c_size_t(0),
            c_void_p(host.data_ptr()),
            c_size_t(host.nbytes),
            None,
        )
        return host

    def prepare(
        self, ids: torch.Tensor, offsets: torch.Tensor, weights: torch.Tensor | None
    ) -> Any:
        """Puts a batch on the device, and makes sure of a workspace for it."""
        needed = c_size_t()
        self.call("workspace_bytes", c_int64(len(ids)), c_int64(len(offsets) - 1), byref(needed))
        if needed.value > self.context.workspace.bytes:
            self.context.workspace = self.allocate(2 * needed.value)
        return batch(
            ids64=self.upload(ids),
            num_ids=len(ids),
            offsets64=self.upload(offsets),
            num_offsets=len(offsets),
            sample_weights=None if weights is None else self.upload(weights.float()),
        )

    def forward(self, prepared: Any) -> None:
        self.call("forward", self.weights, byref(prepared), byref(self.output), byref(self.context))

    def backward(self, prepared: Any) -> None:
        self.call(
            "backward",
            self.weights,
            byref(prepared),
            byref(self.upstream),
            byref(self.gradients),
            byref(self.context),
        )

    def wait(self) -> None:
        self.call("read_faults", byref(self.context))

    def close(self) -> None:
        for buffer in self.buffers:
            self.library.tbe_buffer_free(byref(buffer))
        self.library.tbe_layout_destroy(self.layout)
