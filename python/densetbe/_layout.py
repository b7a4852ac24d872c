"""The library's layouts and memory, owned by Python objects."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _native as c
from ._formats import FORMATS
from ._out_of_memory import retry_without_idle_memory
from ._spec import Spec

_LOADERS = {None: c.load_file, "read-only": c.map_file, "writable": c.map_file_writable}


class Memory:
    """Bytes that the library owns on the CPU. np.asarray() views them, and keeps them alive."""

    # NumPy shows BF16 as uint16, so only an array's owner can tell its bits from numbers.
    holds_bf16 = False

    def __init__(self, handle: object, address: int, size: int, read_only: bool = False) -> None:
        self.handle = handle
        data = address or id(self), read_only  # NumPy wants an address even for no bytes
        self.__array_interface__ = {"version": 3, "data": data, "shape": (size,), "typestr": "u1"}


def _pack_table(spec: Spec, index: int) -> Any:
    table = spec.tables[index]._asdict()
    flags = 0 if table["padding_id"] is None else c.HAS_PADDING_ID
    if spec.formats:
        flags |= c.HAS_DTYPE | c.HAS_BYTE_OFFSET
        table.update(dtype=FORMATS[spec.formats[index]], byte_offset=spec.table_starts[index])
    return c.pack_table(table={"flags": flags, **table})


class Layout:
    """A tbe_layout on the CPU, or on the GPU with the given index.

    `dtype` counts only if the spec has no formats. Given an open file, it also loads or maps that
    file's tables, as `loaded`, and converts them on the context's threads.
    """

    @retry_without_idle_memory
    def __init__(
        self,
        spec: Spec,
        dtype: int,
        gpu: int | None = None,
        file: Any = None,
        mapping: Literal["read-only", "writable"] | None = None,
        context: dict[str, Any] | None = None,
    ) -> None:
        described = {
            "dtype": dtype,
            "tables": b"".join(_pack_table(spec, index) for index in range(len(spec.tables))),
            "num_tables": len(spec.tables),
            "features": b"".join(c.pack_feature(feature=f._asdict()) for f in spec.features),
            "num_features": len(spec.features),
            "table_names": [name.encode(errors="replace") for name in spec.names] or None,
            "device": None if gpu is None else c.DEVICE_CUDA,
            "device_index": gpu,
        }
        create = c.create_layout if file is None else _LOADERS[mapping]
        self.handle, (handle, address, size) = create(
            spec=described, file=file, context=context or {}
        )
        self.spec, self.loaded = (
            spec,
            Memory(handle, address, size, read_only=mapping == "read-only"),
        )

    def first_bytes(self) -> list[int]:
        """Where each table starts. In a mapping they lie as in the file, whatever the spec says."""
        tables = range(len(self.spec.tables))
        return [c.locate_table(layout=self.handle, index=table) for table in tables]

    def is_packed(self, element_bytes: int) -> bool:
        """Whether the tables lie where the spec puts them, in a buffer of such elements."""
        return self.first_bytes() == [
            start * element_bytes for start in self.spec.table_starts[:-1]
        ]

    @retry_without_idle_memory
    def allocate(self, size: int) -> NDArray[Any]:
        """Zeros on huge pages, for a CPU layout."""
        return np.asarray(Memory(*c.allocate(layout=self.handle, bytes=size)))
