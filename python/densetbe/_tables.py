"""Tables and pooled lookups on NumPy arrays."""

import functools
import threading
from collections.abc import Iterable, Sequence
from ctypes import addressof, byref, c_void_p
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _library as c
from ._batch import describe_batch, flatten_batch_sizes, output_shape
from ._layout import Layout
from ._library import check, library
from ._spec import Spec, skips_bad_ids, whole_number

_DTYPES = {"fp32": c.FP32, "fp16": c.FP16, "bf16": c.BF16}
_DTYPE_NAMES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_STORAGE: dict[str, Any] = {"fp32": np.float32, "fp16": np.float16, "bf16": np.uint16}
_ARRAY_DTYPES = {np.dtype(np.float32): c.FP32, np.dtype(np.float16): c.FP16}

_count_lock = threading.Lock()


def _dtype_name(dtype: Any, argument: str) -> str:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if (name := _DTYPE_NAMES.get(name, name)) not in _DTYPES:
        raise ValueError(f"{argument} is {name!r}; use 'fp32', 'fp16' or 'bf16'")
    return name


def _result_dtype(dtype: Any, argument: str) -> Any:
    if (name := _dtype_name(dtype, argument)) == "bf16":
        raise ValueError(f"{argument} cannot be 'bf16', as NumPy has no such type")
    return _STORAGE[name]


@functools.cache
def _pool(num_threads: int) -> c_void_p:
    """Shared by all tables, and kept for the life of the process."""
    pool = c_void_p()
    check(library.tbe_pool_create(num_threads, byref(pool)))
    return pool


def _in_c_form(array: NDArray[Any], dtype: Any) -> NDArray[Any]:
    is_ready = array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
    return array if is_ready else np.array(array, dtype, order="C")


def _integers(values: ArrayLike, name: str) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype.kind not in "iu" and array.size:  # NumPy makes [] a float array
        raise TypeError(f"{name} has dtype {array.dtype}, and must hold integers")
    if array.dtype.kind == "u" and array.itemsize == 8 and (array >> 63).any():
        raise OverflowError(f"{name} holds {array.max()}, which is too large for int64")
    return _in_c_form(array, np.int32 if array.dtype == np.int32 else np.int64)


def _floats(values: ArrayLike, name: str) -> NDArray[Any]:
    """In FP32, which FP16 and smaller integers fit exactly."""
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} has dtype {array.dtype}, and must hold real numbers")
    if array.dtype == np.float32:
        return _in_c_form(array, np.float32)
    with np.errstate(over="ignore", under="ignore"):
        narrow = _in_c_form(array, np.float32)
    if len(lost := np.argwhere(np.isinf(narrow) & np.isfinite(array))):
        where = lost[0].tolist()
        raise OverflowError(f"{name}{where} is {array[tuple(where)]}, too large for FP32")
    return narrow


def _matrix(array: NDArray[Any], row_stride: int = 0) -> Any:
    span = (len(array) - 1) * row_stride + array.shape[-1] if row_stride else array.size
    return c.Matrix(
        _ARRAY_DTYPES[array.dtype], array.ctypes.data, span * array.itemsize, row_stride
    )


def _output_matrix(out: NDArray[Any], shape: tuple[int, ...], inputs: Iterable[Any]) -> Any:
    if not isinstance(out, np.ndarray) or out.dtype not in _ARRAY_DTYPES:
        raise TypeError("out must be a NumPy array of float32 or float16")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, and the result has {shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    if any(array is not None and np.may_share_memory(out, array) for array in inputs):
        raise ValueError("out overlaps the weights or an input")
    if out.flags.c_contiguous:
        return _matrix(out)
    row_stride, rest = divmod(out.strides[0], out.itemsize)
    if out.ndim != 2 or not out[0].flags.c_contiguous or rest or row_stride < shape[1]:
        raise ValueError("out must be contiguous, or a range of columns of a contiguous array")
    return _matrix(out, row_stride)


class Tables:
    """Embedding tables in one packed buffer on the CPU, zero at first.

    Args:
        shapes: (rows, width) of each table.
        dtype: "fp32", "fp16" or "bf16", or NumPy's type.
        feature_table_map: The table that each feature reads. By default, a feature per table.
        pooling: "sum", "mean" or "none", for all features or for each.
        padding_idx: An id to ignore or None, for all tables or for each. A negative one counts
            from the end.
        on_bad_index: Whether an id outside its table raises IndexError, or is ignored and
            counted in `skipped_ids`.
        num_threads: 0 is one for each processor that the process may use.

    Any number of threads may look up at once.
    """

    def __init__(
        self,
        shapes: Iterable[Sequence[int]],
        dtype: DTypeLike = "fp32",
        *,
        feature_table_map: Iterable[int] | None = None,
        pooling: str | Iterable[str] = "sum",
        padding_idx: int | Iterable[int | None] | None = None,
        on_bad_index: Literal["error", "skip"] = "error",
        num_threads: int = 0,
    ) -> None:
        spec = Spec.from_arguments(shapes, feature_table_map, pooling, padding_idx)
        num_threads = whole_number(num_threads, "num_threads", 0, c.MAX_THREADS + 1)
        self._build(spec, _dtype_name(dtype, "dtype"), skips_bad_ids(on_bad_index), num_threads)

    def _build(self, spec: Spec, dtype: str, skips: bool, num_threads: int) -> None:
        self._spec, self._dtype, self._skips, self._num_threads = spec, dtype, skips, num_threads
        self._layout = Layout(spec, _DTYPES[dtype])
        storage = np.dtype(_STORAGE[dtype])
        memory = self._layout.allocate(spec.table_starts[-1] * storage.itemsize)
        self._weights: NDArray[Any] = np.frombuffer(memoryview(memory), storage)
        self._buffer = c.Buffer(addressof(memory), len(memory))
        self.skipped_ids = 0

    @classmethod
    def from_arrays(
        cls, arrays: Iterable[ArrayLike], dtype: DTypeLike | None = None, **options: Any
    ) -> "Tables":
        """Copies a matrix for each table. By default FP16 stays FP16, and all else is FP32."""
        matrices = [np.asarray(array) for array in arrays]
        if dtype is None:
            dtype = "fp16" if all(m.dtype == np.float16 for m in matrices) else "fp32"
        tables = cls([matrix.shape for matrix in matrices], dtype, **options)
        for index, matrix in enumerate(matrices):
            tables.write_table(index, matrix)
        return tables

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [(table.rows, table.width) for table in self._spec.tables]

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def weights(self) -> NDArray[Any]:
        """The packed buffer itself, flat and writable. BF16 appears as uint16."""
        return self._weights.view()

    @property
    def backend(self) -> str:
        """ "avx2" or "portable"."""
        return str(library.tbe_backend_name(self._layout.handle).decode())

    def init_uniform(self, low: float, high: float, *, seed: int = 0) -> None:
        self._initialise(library.tbe_init_uniform, seed, low, high)

    def init_normal(self, mean: float = 0.0, std: float = 1.0, *, seed: int = 0) -> None:
        self._initialise(library.tbe_init_normal, seed, mean, std)

    def write_table(self, table: int, values: ArrayLike) -> None:
        """Converts to the tables' type. A value too large for it changes nothing, and raises."""
        table = self._table_index(table)
        array = np.asarray(values)
        self._spec.check_table_shape(table, array.shape, "the array")
        if np.may_share_memory(array, self._weights):
            array = array.copy()
        is_half = array.dtype == np.float16
        array = _in_c_form(array, np.float16) if is_half else _floats(array, f"table {table}")
        self._call(library.tbe_import_table, table, byref(_matrix(array)))

    def read_table(self, table: int, dtype: DTypeLike = "fp32") -> NDArray[Any]:
        """A copy of the table."""
        table = self._table_index(table)
        values = np.empty(self._spec.tables[table][:2], _result_dtype(dtype, "dtype"))
        self._call(library.tbe_export_table, table, byref(_matrix(values)))
        return values

    def lookup(
        self,
        indices: ArrayLike,
        offsets: ArrayLike,
        per_sample_weights: ArrayLike | None = None,
        *,
        batch_size_per_feature_per_rank: Sequence[Sequence[int]] | None = None,
        output_dtype: DTypeLike | None = None,
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        """Pools a batch of B samples into [B, total width], in FP32 by default.

        Feature f of sample b is indices[offsets[f * B + b] : offsets[f * B + b + 1]]. Without
        pooling, the result has a row per id. With batch sizes by [feature][rank], it is flat, in
        the order rank, feature, sample. `out` may be some columns of a wider array.
        """
        ids, starts = _integers(indices, "indices"), _integers(offsets, "offsets")
        scales = None
        if per_sample_weights is not None:
            scales = _floats(per_sample_weights, "per_sample_weights")
        sizes = None
        if batch_size_per_feature_per_rank is not None:
            flat = flatten_batch_sizes(batch_size_per_feature_per_rank, len(self._spec.features))
            sizes = _integers(flat, "batch_size_per_feature_per_rank").tolist()
        shape = output_shape(self._spec, ids, starts, sizes)
        addresses = (
            ids.ctypes.data,
            starts.ctypes.data,
            None if scales is None else scales.ctypes.data,
        )
        batch = describe_batch(self._spec, (ids, starts, scales), addresses, sizes)
        dtype = np.float32 if output_dtype is None else _result_dtype(output_dtype, "output_dtype")
        if out is None:
            out = np.empty(shape, dtype)
            output = _matrix(out)
        else:
            output = _output_matrix(out, shape, (self._weights, ids, starts, scales))
            if output_dtype is not None and out.dtype != dtype:
                raise ValueError(f"out is {out.dtype}, and output_dtype is {np.dtype(dtype)}")
        self._call(library.tbe_forward, byref(batch), byref(output))
        return out

    def _table_index(self, table: int) -> int:
        return whole_number(table, "table", 0, len(self._spec.tables))

    def _initialise(self, function: Any, seed: int, first: float, second: float) -> None:
        seed = whole_number(seed, "seed", 0, 2**64)
        self._call(function, c.ALL_TABLES, seed, float(first), float(second))

    def _call(self, function: Any, *arguments: object) -> None:
        report = c.Report()
        context = c.Context(self._skips, addressof(report), pool=_pool(self._num_threads))
        check(function(self._layout.handle, self._buffer, *arguments, byref(context)))
        if report.skipped_ids:
            with _count_lock:
                self.skipped_ids += report.skipped_ids

    def __getstate__(self) -> dict[str, Any]:
        return {
            "spec": self._spec.text,
            "dtype": self._dtype,
            "skips_bad_ids": self._skips,
            "num_threads": self._num_threads,
            "weights": self._weights,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        spec = Spec.from_text(state["spec"])
        self._build(spec, state["dtype"], state["skips_bad_ids"], state["num_threads"])
        self._weights[:] = state["weights"]

    def __repr__(self) -> str:
        counts = f"tables={len(self._spec.tables)}, features={len(self._spec.features)}"
        return f"Tables({counts}, dtype={self._dtype!r}, bytes={self._weights.nbytes})"


# Pickles name the class by its public path, so that its file may move.
Tables.__module__ = "densetbe"
