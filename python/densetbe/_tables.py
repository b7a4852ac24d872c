"""Tables and pooled lookups on NumPy arrays."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native as c
from ._arrays import (
    bytes_matrix,
    floats,
    in_c_form,
    integers,
    matrix_of,
    output_matrix,
    table_values,
)
from ._batch import check_batch_limits, describe_batch, flatten_batch_sizes, output_shape
from ._files import File, Path, save_arguments
from ._formats import FORMATS, QUANTISED, one_or_list, row_bytes
from ._layout import Layout
from ._limits import list_within
from ._locks import fork_safe_lock
from ._out_of_memory import retry_without_idle_memory
from ._spec import Spec, format_of_each, skips_bad_ids, whole_number

# One for all tables, or one for each.
DTypes = DTypeLike | Iterable[DTypeLike]

_DTYPE_NAMES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "uint8": "int8"}
_STORAGE: dict[str, Any] = {"fp32": np.float32, "fp16": np.float16, "bf16": np.uint16}

_count_lock = fork_safe_lock()


def _dtype_name(dtype: Any, argument: str) -> str:
    # NumPy would take None for float64.
    given = dtype if dtype is None or isinstance(dtype, str) else np.dtype(dtype).name
    name = str(given).lower()
    if (name := _DTYPE_NAMES.get(name, name)) not in FORMATS:
        raise ValueError(f"{argument} is {given!r}; use 'fp32', 'fp16', 'bf16', 'int8' or 'int4'")
    return name


def _read_formats(dtypes: Any, count: int) -> list[str]:
    return format_of_each(dtypes, count, "dtype", _dtype_name)


def _result_dtype(dtype: Any, argument: str) -> Any:
    if (name := _dtype_name(dtype, argument)) == "bf16":
        raise ValueError(f"{argument} cannot be 'bf16', as NumPy has no such type")
    if name in QUANTISED:
        raise ValueError(f"{argument} cannot be {name!r}; use 'fp32' or 'fp16'")
    return _STORAGE[name]


def _choose_rows(rows: ArrayLike | None) -> tuple[int | None, dict[str, Any]]:
    """Their number, and the library's arguments for them. None is a whole table."""
    if rows is None:
        return None, {}
    ids = integers(rows, "rows").astype(np.int64)  # a copy, which nothing changes once checked
    if ids.ndim != 1:
        raise ValueError(f"rows has shape {ids.shape}, and must be flat")
    return len(ids), {"rows": ids, "num_rows": len(ids)}


# Shared by all tables, and kept for the life of the process.
_pool = functools.cache(c.create_pool)


class Tables:
    """Embedding tables in one packed buffer on the CPU, zero at first.

    Args:
        shapes: (rows, width) of each table.
        dtype: "fp32", "fp16", "bf16", "int8" or "int4", or NumPy's type; for all tables or for
            each. The last two are quantised, with a scale and a bias in each row.
        feature_table_map: The table that each feature reads. By default, a feature per table.
        pooling: "sum", "mean", "max" or "none", for all features or for each.
        padding_idx: An id to ignore or None, for all tables or for each. A negative one counts
            from the end.
        on_bad_index: Whether an id outside its table raises IndexError, or is ignored and
            counted in `skipped_ids`.
        num_threads: 0 is one for each processor that the process may use, within its CPU quota.
        table_names: For files, messages, read_table() and write_table(). By default "0", "1"
            and so on.

    Any number of threads may look up at once.
    """

    def __init__(
        self,
        shapes: Iterable[Sequence[int]],
        dtype: DTypes = "fp32",
        *,
        feature_table_map: Iterable[int] | None = None,
        pooling: str | Iterable[str] = "sum",
        padding_idx: int | Iterable[int | None] | None = None,
        on_bad_index: Literal["error", "skip"] = "error",
        num_threads: int = 0,
        table_names: Iterable[str] | None = None,
    ) -> None:
        spec = Spec.from_arguments(shapes, feature_table_map, pooling, padding_idx, table_names)
        self._configure(spec, dtype, on_bad_index, num_threads)
        self._allocate()

    def _configure(self, spec: Spec, dtype: DTypes, on_bad_index: str, num_threads: int) -> None:
        self._formats = _read_formats(dtype, len(spec.tables))
        self._spec = spec.in_formats(self._formats)
        self._skips = skips_bad_ids(on_bad_index)
        self._num_threads = whole_number(num_threads, "num_threads", 0, c.MAX_THREADS + 1)
        self.skipped_ids = 0

    def _allocate(self) -> None:
        layout = Layout(self._spec, FORMATS[self._formats[0]])
        self._hold(layout, layout.allocate(self._size))

    def _hold(self, layout: Layout, memory: NDArray[Any]) -> None:
        owner: Any = memory.base
        owner.holds_bf16 = self.dtype == "bf16"
        self._layout, self._bytes, self._buffer = layout, memory, owner.handle

    @classmethod
    def from_arrays(
        cls, arrays: Iterable[ArrayLike], dtype: DTypes | None = None, **options: Any
    ) -> "Tables":
        """Copies a matrix for each table. By default FP16 stays FP16, and all else is FP32."""
        matrices = [np.asarray(array) for array in list_within(arrays, c.MAX_TABLES, "arrays")]
        if dtype is None:
            dtype = "fp16" if all(m.dtype == np.float16 for m in matrices) else "fp32"
        tables = cls([matrix.shape for matrix in matrices], dtype, **options)
        for index, matrix in enumerate(matrices):
            tables.write_table(index, matrix)
        return tables

    @classmethod
    def load(
        cls,
        path: Path,
        dtype: DTypes | None = None,
        *,
        tables: str | Iterable[str] | None = None,
        mmap: bool = False,
        verify: bool = False,
        on_bad_index: Literal["error", "skip"] = "error",
        num_threads: int = 0,
        **options: Any,
    ) -> "Tables":
        """From a safetensors file, a delta, or the .index.json of a sharded checkpoint.

        Args:
            dtype: By default each table's own, or FP32 for another program's mix of float types.
            tables: A name or a shell pattern, or several in order. By default, the tables that
                densetbe saved, or those named as in TorchRec or DLRM.
            mmap: Maps the file read-only, with no copy and no conversion.
            verify: First checks the tables against their checksums, and refuses a file that has
                none. A load that copies checks those that there are in any case.
            options: The constructor's others, which replace what the file says.
        """
        loaded = cls.__new__(cls)
        with File(path, tables) as file:
            spec = file.take_spec(options, "pooling").named(file.take_names(options))
            if options:
                raise TypeError(f"load() got an unexpected option {next(iter(options))!r}")
            dtype = file.dtype if dtype is None else dtype
            loaded._configure(spec, dtype, on_bad_index, num_threads)
            spec, code = loaded._spec, FORMATS[loaded._formats[0]]
            context = loaded._context() if spec.formats and not mmap else None  # for quantising
            if verify:
                file.verify()
            layout = Layout(
                spec, code, file=file.handle, mapping="read-only" if mmap else None, context=context
            )
        loaded._hold(layout, np.asarray(layout.loaded))
        return loaded

    def save(self, path: Path, dtype: DTypes | None = None, *, base: Path | None = None) -> None:
        """As safetensors, by default in their own formats. After an error, `path` is as it was.

        With `base`, it writes a delta: only the rows that differ from that file's.
        """
        formats = self._formats if dtype is None else _read_formats(dtype, len(self._formats))
        arguments = save_arguments(path, formats, self.table_names, base)
        if formats != self._formats:  # converting is worth the threads
            arguments["context"] = self._context()
        c.save(layout=self._layout.handle, tables=self._buffer, **arguments)

    def quantized(self, dtype: DTypes) -> "Tables":
        """A copy in one format such as "int8" or "int4", or in one for each table."""
        copy = type(self).__new__(type(self))
        copy._configure(self._spec, dtype, "skip" if self._skips else "error", self._num_threads)
        copy._allocate()
        for index, name in enumerate(self._formats):
            copy._call(c.import_table, index=index, input=bytes_matrix(self._bytes_of(index), name))
        return copy

    @property
    def table_names(self) -> list[str]:
        return self._spec.table_names

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return self._spec.shapes

    @property
    def dtype(self) -> str | list[str]:
        """A list only where the tables differ."""
        return one_or_list(self._formats)

    @property
    def weights(self) -> NDArray[Any]:
        """The packed buffer itself, flat, and writable unless mapped.

        BF16 appears as uint16, and quantised or mixed tables as bytes.
        """
        if not self._is_packed:
            raise ValueError("these tables lie apart in their mapped file; use read_table()")
        return self._bytes.view(self._storage)

    @property
    def backend(self) -> str:
        """The instruction set in use: "avx512", "avx2", "neon" or "portable"."""
        return str(c.backend_name(layout=self._layout.handle))

    def init_uniform(self, low: float, high: float, *, seed: int = 0) -> None:
        self._initialise(c.init_uniform, seed, low, high)

    def init_normal(self, mean: float = 0.0, std: float = 1.0, *, seed: int = 0) -> None:
        self._initialise(c.init_normal, seed, mean, std)

    @retry_without_idle_memory
    def write_table(
        self,
        table: int | str,
        values: ArrayLike,
        dtype: DTypeLike | None = None,
        *,
        rows: ArrayLike | None = None,
    ) -> None:
        """Converts to the table's format. A value that it cannot hold changes nothing, and raises.

        `table` is a position or a name. A view of BF16 tables' `weights` counts as BF16. With a
        `dtype` of "int8" or "int4", the values are the bytes of rows in that format, as uint8.
        With `rows`, they replace only those rows.
        """
        table, array = self._spec.find_table(table), np.asarray(values)
        count, chosen = _choose_rows(rows)
        packed_as = None if dtype is None else _dtype_name(dtype, "dtype")
        self._check_meaning(table, array, packed_as)
        self._spec.check_table_shape(table, array.shape, "the array", packed_as, count)
        if packed_as:
            array = in_c_form(array, np.uint8)
        else:
            array = table_values(array, self._spec.label(table), self._formats[table] == "bf16")
        if np.may_share_memory(array, self._bytes):
            array = array.copy()
        matrix = bytes_matrix(array, packed_as) if packed_as else matrix_of(array)
        self._call(c.import_rows if chosen else c.import_table, index=table, input=matrix, **chosen)

    def _check_meaning(self, table: int, array: NDArray[Any], packed_as: str | None) -> None:
        """The shape cannot tell bytes from numbers: an int4 row of 8 values has 8 bytes."""
        if packed_as not in (None, *QUANTISED):
            raise ValueError(f"dtype is {packed_as!r}; use 'int8' or 'int4', or None for numbers")
        if packed_as and array.dtype != np.uint8:
            raise TypeError(f"the array is {array.dtype}, and {packed_as} rows are given as uint8")
        own = self._formats[table]
        if not packed_as and own in QUANTISED and array.dtype == np.uint8:
            raise TypeError(
                f"{self._spec.label(table)} is {own}, and uint8 could be numbers or its rows' "
                "bytes. For numbers, pass values.astype(np.float32); for bytes, call "
                f"write_table() with dtype={own!r}"
            )

    @retry_without_idle_memory
    def read_table(
        self, table: int | str, dtype: DTypeLike = "fp32", *, rows: ArrayLike | None = None
    ) -> NDArray[Any]:
        """A copy of the table with this position or name, or of these rows of it.

        "int8" and "int4" give the bytes of rows in that format, as uint8.
        """
        table, name = self._spec.find_table(table), _dtype_name(dtype, "dtype")
        count, chosen = _choose_rows(rows)
        packed_as = name if name in QUANTISED else None
        shape = self._spec.matrix_shape(table, packed_as, count)
        values = np.empty(shape, np.uint8 if packed_as else _result_dtype(name, "dtype"))
        matrix = bytes_matrix(values, name)
        self._call(
            c.export_rows if chosen else c.export_table, index=table, output=matrix, **chosen
        )
        return values

    @retry_without_idle_memory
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
        check_batch_limits(indices, offsets, per_sample_weights)
        ids, starts = integers(indices, "indices"), integers(offsets, "offsets")
        scales = per_sample_weights
        scales = None if scales is None else floats(scales, "per_sample_weights")
        sizes = None
        if batch_size_per_feature_per_rank is not None:
            flat = flatten_batch_sizes(batch_size_per_feature_per_rank, len(self._spec.features))
            sizes = integers(flat, "batch_size_per_feature_per_rank").tolist()
        shape = output_shape(self._spec, ids, starts, sizes)
        batch = describe_batch(self._spec, ids, starts, scales, sizes)
        dtype = np.float32 if output_dtype is None else _result_dtype(output_dtype, "output_dtype")
        if out is None:
            out = np.empty(shape, dtype)
            output = matrix_of(out)
        else:
            output = output_matrix(out, shape, (self._bytes, ids, starts, scales))
            if output_dtype is not None and out.dtype != dtype:
                raise ValueError(f"out is {out.dtype}, and output_dtype is {np.dtype(dtype)}")
        self._call(c.forward, batch=batch, output=output)
        return out

    @property
    def _storage(self) -> np.dtype[Any]:
        storage: np.dtype[Any] = np.dtype(
            np.uint8 if self._spec.formats else _STORAGE[self._formats[0]]
        )
        return storage

    @property
    def _size(self) -> int:
        return self._spec.table_starts[-1] * self._storage.itemsize

    @functools.cached_property
    def _first_bytes(self) -> list[int]:
        return self._layout.first_bytes()

    @functools.cached_property
    def _is_packed(self) -> bool:
        return self._layout.is_packed(self._storage.itemsize)

    def _packed_weights(self) -> NDArray[Any]:
        if self._is_packed:
            return self.weights
        weights = np.zeros(self._spec.table_starts[-1], self._storage)
        for index, start in enumerate(self._spec.table_starts[:-1]):
            table = self._bytes_of(index)
            weights[start:].view(np.uint8)[: len(table)] = table
        return weights

    def _bytes_of(self, table: int) -> NDArray[Any]:
        rows, width, _ = self._spec.tables[table]
        return self._bytes[self._first_bytes[table] :][
            : rows * row_bytes(self._formats[table], width)
        ]

    def _initialise(self, function: Any, seed: int, first: float, second: float) -> None:
        seed = whole_number(seed, "seed", 0, 2**64)
        self._call(function, seed=seed, first=float(first), second=float(second))

    def _context(self) -> dict[str, Any]:
        return {"on_bad_id": self._skips, "pool": _pool(num_threads=self._num_threads)}

    def _call(self, function: Any, **arguments: object) -> None:
        arguments["context"] = self._context()
        if skipped_ids := function(layout=self._layout.handle, tables=self._buffer, **arguments):
            with _count_lock:
                self.skipped_ids += skipped_ids

    def __getstate__(self) -> dict[str, Any]:
        return {
            "spec": self._spec.text,
            "dtype": self.dtype,
            "on_bad_index": "skip" if self._skips else "error",
            "num_threads": self._num_threads,
            "table_names": self.table_names,
            "weights": self._packed_weights(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = (state[key] for key in ("dtype", "on_bad_index", "num_threads"))
        self._configure(Spec.from_text(state["spec"]).named(state["table_names"]), *options)
        self._allocate()
        self.weights[:] = state["weights"]

    def __repr__(self) -> str:
        counts = f"tables={len(self._spec.tables)}, features={len(self._spec.features)}"
        dtype = "+".join(dict.fromkeys(self._formats))
        return f"Tables({counts}, dtype={dtype!r}, bytes={self._size})"


# Pickles name the class by its public path, so that its file may move.
Tables.__module__ = "densetbe"
