"""Safetensors files, through the library. NumPy and PyTorch both come through here."""

import dataclasses
import json
import math
import os
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _native as c
from ._formats import FORMAT_OF_CODE, FORMATS
from ._spec import Feature, Spec, Table, read_names

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]

# A tensor's type as safetensors spells it, the bytes of an element, and its shape.
Outline = tuple[str, int, Sequence[int]]


def _whole(text: bytes, name: str) -> bytes:
    """C would take a NUL for the end."""
    if b"\0" in text:
        raise ValueError(f"{name} {text!r} holds a NUL character")
    return text


def _strings(names: Iterable[str]) -> list[bytes]:
    return [_whole(name.encode(), "the name") for name in names]


def save_arguments(
    path: Path, formats: Sequence[str], names: Sequence[str], base: Path | None
) -> dict[str, Any]:
    dtypes = np.array([FORMATS[name] for name in formats], np.int32)
    return {
        "path": _whole(os.fsencode(path), "the path"),
        "save": {
            "names": _strings(names),
            "dtypes": dtypes,
            "num_tables": len(names),
            "base": None if base is None else _whole(os.fsencode(base), "the base"),
        },
        "is_main_thread": threading.current_thread() is threading.main_thread(),
    }


class File:
    """The chosen tables of an open file. Use it in a `with` statement."""

    def __init__(self, path: Path, tables: str | Iterable[str] | None) -> None:
        wanted = []
        if tables is not None:
            wanted = read_names([tables] if isinstance(tables, str) else tables, "tables")
            if not wanted:
                raise ValueError("tables is empty; give names or patterns, or None for the default")
        options = {"tables": _strings(wanted) or None, "num_tables": len(wanted)}
        self.handle = file = c.open_file(path=_whole(os.fsencode(path), "the path"), open=options)
        num_tables, num_features, common = c.file_summary(file=file)
        # Tied names are a feature each, and together one table.
        self._lists_ties = num_tables < len(wanted) == num_features
        self._is_listed = self._lists_ties or len(wanted) == num_tables
        self._features = [Feature(*c.file_feature(file=file, index=f)) for f in range(num_features)]
        self._tables, formats = {}, []
        for index in range(num_tables):
            name, rows, width, flags, padding, code = c.file_table(file=file, index=index)
            self._tables[name] = Table(rows, width, padding if flags & c.HAS_PADDING_ID else None)
            formats.append(FORMAT_OF_CODE[code])
        # The file's type is no format where each table keeps its own.
        self.dtype = FORMAT_OF_CODE.get(common, formats)

    @classmethod
    def outlining(
        cls, tensors: Mapping[str, Outline], tables: str | Iterable[str] | None, source: str
    ) -> "File":
        """Chooses among tensors that lie elsewhere, by the rules for a file that holds them.

        The library opens a header that is followed by a hole, so this file has no values to read.
        """
        header, end = {}, 0
        for name, (dtype, element_bytes, shape) in tensors.items():
            start, end = end, end + element_bytes * math.prod(shape)
            header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [start, end]}
        text = json.dumps(header).encode()
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "outline")
            with open(path, "wb") as stream:
                stream.write(len(text).to_bytes(8, "little") + text)
                stream.truncate(stream.tell() + end)
            try:
                return cls(path, tables)
            except (ValueError, RuntimeError) as error:
                raise type(error)(str(error).replace(path, source, 1)) from None

    @property
    def names(self) -> list[str]:
        return list(self._tables)

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *_: object) -> None:
        c.close_file(file=self.handle)

    def verify(self) -> None:
        """Table by table, so that Ctrl-C need not wait for the whole file."""
        for index in range(len(self._tables)):
            c.verify_table(file=self.handle, index=index)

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
