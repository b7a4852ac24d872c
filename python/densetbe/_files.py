"""Safetensors files, through the library. NumPy and PyTorch both come through here."""

import contextlib
import ctypes
import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from ctypes import byref, c_char_p
from typing import Any

from . import _library as c
from ._interrupts import cancel_on_signal
from ._layout import Layout, Memory, own
from ._library import check, library
from ._spec import Feature, Spec, Table, read_names

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def _whole(text: bytes, name: str) -> bytes:
    """C would take a NUL for the end."""
    if b"\0" in text:
        raise ValueError(f"{name} {text!r} holds a NUL character")
    return text


def _strings(names: Iterable[str]) -> Any:
    encoded = [_whole(name.encode(), "the name") for name in names]
    return (c_char_p * len(encoded))(*encoded)


@contextlib.contextmanager
def save_arguments(
    path: Path, layout: Layout, weights: c.Buffer, dtype: int, names: Sequence[str]
) -> Iterator[tuple[Any, ...]]:
    """For tbe_file_save, up to its context. Ctrl-C cancels a save made inside the `with`."""
    encoded = _whole(os.fsencode(path), "the path")
    options = c.SaveOptions(names=_strings(names), num_tables=len(names))
    with cancel_on_signal() as options.progress:
        yield encoded, layout.handle, weights, dtype, byref(options)


class File:
    """The chosen tables of an open file. Use it in a `with` statement."""

    def __init__(self, path: Path, tables: str | Iterable[str] | None) -> None:
        options = c.OpenOptions()
        if tables is not None:
            wanted = read_names([tables] if isinstance(tables, str) else tables, "tables")
            if not wanted:
                raise ValueError("tables is empty; give names or patterns, or None for the default")
            options.tables, options.num_tables = _strings(wanted), len(wanted)
        self._handle = ctypes.c_void_p()
        encoded = _whole(os.fsencode(path), "the path")
        check(library.tbe_file_open(encoded, byref(options), byref(self._handle)))

        num_tables, num_features, dtype = ctypes.c_int64(), ctypes.c_int64(), ctypes.c_int32()
        check(
            library.tbe_file_summary(self._handle, *map(byref, (num_tables, num_features, dtype)))
        )
        self.dtype = dtype.value
        # Tied names are a feature each, and together one table.
        self._lists_ties = num_tables.value < options.num_tables == num_features.value
        self._is_listed = self._lists_ties or options.num_tables == num_tables.value
        self._tables = dict(map(self._table, range(num_tables.value)))
        self._features = list(map(self._feature, range(num_features.value)))

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *_: object) -> None:
        library.tbe_file_close(self._handle)

    def _table(self, index: int) -> tuple[str, Table]:
        table, name = c.Table(), c_char_p()
        check(library.tbe_file_table(self._handle, index, byref(table), byref(name), None))
        padding_id = table.padding_id if table.flags & c.HAS_PADDING_ID else None
        return (name.value or b"").decode(), Table(table.rows, table.width, padding_id)

    def _feature(self, index: int) -> Feature:
        feature = c.Feature()
        check(library.tbe_file_feature(self._handle, index, byref(feature)))
        return Feature(feature.table, feature.pooling)

    def take_names(self, options: dict[str, Any]) -> Iterable[str]:
        """The tables' names, or the option for them, which it removes."""
        names: Iterable[str] | None = options.pop("table_names", None)
        if names is not None and not self._is_listed:
            raise ValueError(
                "table_names renames by position, so list them in that order in `tables`. "
                f"The file has {list(self._tables)}"
            )
        return list(self._tables) if names is None else names

    def take_spec(self, options: dict[str, Any], pooling_key: str) -> Spec:
        """The file's spec, changed by the constructor's options for it, which it removes."""
        tables = tuple(self._tables.values())
        poolings = [feature.pooling for feature in self._features]
        is_mixed = len(set(poolings)) > 1
        if is_mixed and "feature_table_map" in options and pooling_key not in options:
            raise ValueError(f"the file mixes poolings, so feature_table_map needs {pooling_key}")
        if self._lists_ties and "feature_table_map" in options:
            raise ValueError(
                "`tables` lists tied names, which are one table, so feature_table_map would not "
                f"count as the list does. List each table once: {list(self._tables)}"
            )
        keeps_padding = "padding_idx" not in options
        spec = Spec.from_arguments(
            [table[:2] for table in tables],
            options.pop("feature_table_map", [feature.table for feature in self._features]),
            options.pop(pooling_key, poolings if is_mixed else poolings[0]),
            options.pop("padding_idx", None),
        )
        # A padding id from C may lie outside its table, which no argument can say.
        return dataclasses.replace(spec, tables=tables) if keeps_padding else spec

    def load(self, spec: Spec, dtype: int, mmap: bool) -> tuple[Layout, c.Buffer, Memory]:
        """On the CPU. The buffer lasts as long as the memory."""
        weights = c.Buffer()

        def create(described: Any, layout: Any) -> Any:
            if mmap:
                return library.tbe_file_map(self._handle, described, layout, byref(weights))
            return library.tbe_file_load(self._handle, described, layout, byref(weights), None)

        return Layout(spec, dtype, create=create), weights, own(weights)
