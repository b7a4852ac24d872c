"""Safetensors files, through the library. NumPy and PyTorch both come through here."""

import ctypes
import dataclasses
import os
from collections.abc import Iterable, Sequence
from ctypes import byref, c_char_p
from typing import Any

from . import _library as c
from ._layout import Layout, Memory, own
from ._library import check, library
from ._spec import Feature, Spec, Table

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def _whole(text: bytes, name: str) -> bytes:
    """C would take a NUL for the end."""
    if b"\0" in text:
        raise ValueError(f"{name} {text!r} holds a NUL character")
    return text


def _strings(names: Iterable[str]) -> Any:
    encoded = [_whole(str.encode(name), "the name") for name in names]
    return (c_char_p * len(encoded))(*encoded)


def _structs(example: Any, address: int, count: int) -> Any:
    return (type(example) * count).from_address(address)


def save_arguments(
    path: Path, layout: Layout, weights: c.Buffer, dtype: int, names: Sequence[str]
) -> tuple[Any, ...]:
    """For tbe_file_save, up to its context."""
    options = c.SaveOptions(names=_strings(names), num_tables=len(names))
    return _whole(os.fsencode(path), "the path"), layout.handle, weights, dtype, byref(options)


class File:
    """The chosen tables of an open file. Use it in a `with` statement."""

    def __init__(self, path: Path, tables: str | Iterable[str] | None) -> None:
        options = c.OpenOptions()
        if tables is not None:
            options.tables = wanted = _strings([tables] if isinstance(tables, str) else tables)
            options.num_tables = len(wanted)
            if not options.num_tables:
                raise ValueError("tables is empty; give names or patterns, or None for the default")
        self._handle = ctypes.c_void_p()
        encoded = _whole(os.fsencode(path), "the path")
        check(library.tbe_file_open(encoded, byref(options), byref(self._handle)))

        (saved,) = _structs(c.LayoutSpec(), library.tbe_file_spec(self._handle), 1)
        self.dtype: int = saved.dtype
        self.names = [self._name(table) for table in range(saved.num_tables)]
        self._spec = Spec(
            tuple(
                Table(t.rows, t.width, t.padding_id if t.flags & c.HAS_PADDING_ID else None)
                for t in _structs(c.Table(), saved.tables, saved.num_tables)
            ),
            tuple(
                Feature(f.table, f.pooling)
                for f in _structs(c.Feature(), saved.features, saved.num_features)
            ),
        )

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *_: object) -> None:
        library.tbe_file_close(self._handle)

    def _name(self, table: int) -> str:
        name = c_char_p()
        check(library.tbe_file_table(self._handle, table, byref(name), None))
        return (name.value or b"").decode()

    def take_spec(self, options: dict[str, Any], pooling_key: str) -> Spec:
        """The file's spec, changed by the constructor's options for it, which it removes."""
        tables, features = self._spec.tables, self._spec.features
        poolings = [feature.pooling for feature in features]
        keeps_padding = "padding_idx" not in options
        spec = Spec.from_arguments(
            [table[:2] for table in tables],
            options.pop("feature_table_map", [feature.table for feature in features]),
            options.pop(pooling_key, poolings[0] if len(set(poolings)) == 1 else poolings),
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
