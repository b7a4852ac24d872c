"""The C API in ctypes, as far as the package uses it. ctypes releases the GIL for each call."""

import ctypes
import sys
from ctypes import (
    POINTER,
    c_char_p,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
)
from ctypes import c_void_p as pointer
from pathlib import Path
from typing import Any

FP32, FP16, BF16 = range(3)
SUM, MEAN, NONE = range(3)
DEVICE_CPU, DEVICE_CUDA = range(2)
SGD, ADAGRAD, ROWWISE_ADAGRAD, ADAMW = range(4)
ROUND_STOCHASTIC, ROUND_NEAREST = range(2)
HAS_PADDING_ID = 1
HAS_BETAS = 1
OVERWRITE, ACCUMULATE = range(2)
ALL_TABLES = -1
MAX_TABLES = MAX_FEATURES = 2**20
MAX_IDS = MAX_BAGS = 2**31 - 1
MAX_BLOCKS = 2**24
MAX_THREADS = 1024
FAULT_RECORD_BYTES = 128
GRADIENT_LIMIT = 2.0**48  # from here up, a step that squares the gradient refuses it

_EXCEPTIONS: dict[int, type[Exception]] = {
    1: ValueError,  # TBE_INVALID_ARGUMENT
    2: IndexError,  # TBE_BAD_ID
    3: ValueError,  # TBE_BAD_OFFSETS
    4: OverflowError,  # TBE_VALUE_OVERFLOW
    5: ValueError,  # TBE_TOO_LARGE
    6: MemoryError,  # TBE_OUT_OF_MEMORY
    10: ValueError,  # TBE_BAD_FILE
    12: FloatingPointError,  # TBE_NOT_FINITE
    13: ValueError,  # TBE_AMBIGUOUS_FILE
}
_IO_ERROR = 9


class Buffer(ctypes.Structure):
    _fields_ = (("data", pointer), ("bytes", c_size_t), ("owner", pointer))


def _sized_struct(name: str, **fields: Any) -> Any:
    """The constructor of a struct that begins with its size. It takes the fields after that."""
    layout = {"_fields_": (("struct_size", c_uint32), *fields.items())}
    struct = type(name, (ctypes.Structure,), layout)
    size = ctypes.sizeof(struct)
    return lambda *values, **named: struct(size, *values, **named)


Table = _sized_struct(
    "tbe_table",
    flags=c_uint32,
    rows=c_int64,
    width=c_int64,
    padding_id=c_int64,
    byte_offset=c_int64,
)
Feature = _sized_struct("tbe_feature", pooling=c_int32, table=c_int64)
LayoutSpec = _sized_struct(
    "tbe_layout_spec",
    dtype=c_int32,
    tables=pointer,
    num_tables=c_int64,
    features=pointer,
    num_features=c_int64,
    device=c_int32,
    device_index=c_int32,
    table_names=pointer,
)
Matrix = _sized_struct(
    "tbe_matrix", dtype=c_int32, data=pointer, bytes=c_size_t, row_stride=c_int64
)
Report = _sized_struct(
    "tbe_report",
    status=c_int32,
    skipped_ids=c_int64,
    feature=c_int64,
    table=c_int64,
    sample=c_int64,
    position=c_int64,
    value=c_int64,
    valid_min=c_int64,
    valid_max=c_int64,
)
Context = _sized_struct(
    "tbe_context",
    on_bad_id=c_int32,
    report=pointer,
    workspace=Buffer,
    pool=pointer,
    parallel_for=pointer,
    parallel_for_user=pointer,
    num_threads=c_int64,
    stream=pointer,
    fault_record=Buffer,
)
Batch = _sized_struct(
    "tbe_batch",
    reserved=c_uint32,
    ids64=pointer,
    ids32=pointer,
    num_ids=c_int64,
    offsets64=pointer,
    offsets32=pointer,
    num_offsets=c_int64,
    sample_weights=pointer,
    num_blocks=c_int64,
    block_bag_starts=POINTER(c_int64),  # typed, so that the struct keeps the array alive
    block_output_starts=POINTER(c_int64),
)
Gradients = _sized_struct(
    "tbe_gradients",
    dtype=c_int32,
    tables=Buffer,
    mode=c_int32,
    reserved=c_uint32,
    sample_weights=pointer,
    num_sample_weights=c_int64,
    sparse=pointer,
)
SparseGradient = _sized_struct(
    "tbe_sparse_gradient", reserved=c_uint32, starts=Buffer, rows=Buffer, values=Buffer
)
Optimizer = _sized_struct(
    "tbe_optimizer",
    flags=c_uint32,
    algorithm=c_int32,
    rounding=c_int32,
    seed=c_uint64,
    learning_rate=c_double,
    epsilon=c_double,
    beta1=c_double,
    beta2=c_double,
    weight_decay=c_double,
    gradient_scale=pointer,
    steps=Buffer,
    momentum=Buffer,
    squares=Buffer,
)
OpenOptions = _sized_struct(
    "tbe_open_options", reserved=c_uint32, tables=POINTER(c_char_p), num_tables=c_int64
)
SaveOptions = _sized_struct(
    "tbe_save_options",
    reserved=c_uint32,
    names=POINTER(c_char_p),
    rounding_errors=pointer,
    num_tables=c_int64,
    progress=pointer,
    progress_user=pointer,
    non_finite_counts=pointer,
)

_INITIALISER = (c_int32, pointer, Buffer, c_int64, c_uint64, c_float, c_float, pointer)
_TRANSFER = (c_int32, pointer, Buffer, c_int64, pointer, pointer)

# The result, then the arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "tbe_last_error": (c_char_p,),
    "tbe_version": (c_char_p,),
    "tbe_layout_create": (c_int32, pointer, pointer),
    "tbe_layout_destroy": (None, pointer),
    "tbe_backend_name": (c_char_p, pointer),
    "tbe_locate_table": (c_int32, pointer, c_int64, pointer, pointer),
    "tbe_workspace_bytes": (c_int32, pointer, c_int64, c_int64, pointer),
    "tbe_buffer_alloc": (c_int32, pointer, c_size_t, pointer),
    "tbe_buffer_free": (None, pointer),
    "tbe_pool_create": (c_int32, c_int64, pointer),
    "tbe_read_faults": (c_int32, pointer, pointer),
    "tbe_init_uniform": _INITIALISER,
    "tbe_init_normal": _INITIALISER,
    "tbe_import_table": _TRANSFER,
    "tbe_export_table": _TRANSFER,
    "tbe_forward": (c_int32, pointer, Buffer, pointer, pointer, pointer),
    "tbe_backward": (c_int32, pointer, Buffer, pointer, pointer, pointer, pointer),
    "tbe_size_sparse_gradient": (c_int32, pointer, c_int64, pointer),
    "tbe_size_optimizer": (c_int32, pointer, pointer),
    "tbe_step": (c_int32, pointer, Buffer, pointer, pointer, pointer),
    "tbe_file_open": (c_int32, c_char_p, pointer, pointer),
    "tbe_file_close": (None, pointer),
    "tbe_file_summary": (c_int32, pointer, pointer, pointer, pointer),
    "tbe_file_table": (c_int32, pointer, c_int64, pointer, pointer, pointer),
    "tbe_file_feature": (c_int32, pointer, c_int64, pointer),
    "tbe_file_map": (c_int32, pointer, pointer, pointer, pointer),
    "tbe_file_load": (c_int32, pointer, pointer, pointer, pointer, pointer),
    "tbe_file_save": (c_int32, c_char_p, pointer, Buffer, c_int32, pointer, pointer),
}


def load(name: str) -> ctypes.CDLL:
    """One of the package's own libraries. An editable install has them in a second folder."""
    folders = list(sys.modules["densetbe"].__path__)
    for folder in folders:
        if (path := Path(folder, name)).exists():
            return ctypes.CDLL(str(path), use_errno=True)
    raise ImportError(f"{name} is not in {folders[0]}; build densetbe with `pip install .`")


library = load("libtbe.so")
for _name, (_result, *_arguments) in _SIGNATURES.items():
    getattr(library, _name).restype = _result
    getattr(library, _name).argtypes = _arguments


def check(status: int) -> None:
    if not status:
        return
    number = ctypes.get_errno()
    message = library.tbe_last_error().decode(errors="replace")
    if status == _IO_ERROR:
        raise OSError(number, message)  # which becomes FileNotFoundError and the like
    raise _EXCEPTIONS.get(status, RuntimeError)(message)
