"""The library's layouts and memory, owned by Python objects."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native as c
from ._out_of_memory import retry_without_idle_memory
from ._spec import Spec, Table


class Memory:
    """Bytes that the library owns on the CPU. np.asarray() views them, and keeps them alive."""

    # NumPy shows BF16 as uint16, so only an array's owner can tell its bits from numbers.
    holds_bf16 = False

    def __init__(self, handle: object, address: int, size: int, read_only: bool = False) -> None:
        self.handle = handle
        data = address or id(self), read_only  # NumPy wants an address even for no bytes
        self.__array_interface__ = {"version": 3, "data": data, "shape": (size,), "typestr": "u1"}


def _pack_table(table: Table) -> Any:
    flags = 0 if table.padding_id is None else c.HAS_PADDING_ID
    return c.pack_table(table={"flags": flags, **table._asdict()})


class Layout:
    """A tbe_layout on the CPU, or on the GPU with the given index.

    Given an open file, it also loads or maps that file's tables, as `loaded`.
    """

    @retry_without_idle_memory
    def __init__(
        self, spec: Spec, dtype: int, gpu: int | None = None, file: Any = None, mmap: bool = False
    ) -> None:
        described = {
            "dtype": dtype,
            "tables": b"".join(map(_pack_table, spec.tables)),
            "num_tables": len(spec.tables),
            "features": b"".join(c.pack_feature(feature=f._asdict()) for f in spec.features),
            "num_features": len(spec.features),
            "table_names": [name.encode(errors="replace") for name in spec.names] or None,
            "device": None if gpu is None else c.DEVICE_CUDA,
            "device_index": gpu,
        }
        create = c.create_layout if file is None else c.map_file if mmap else c.load_file
        self.handle, (handle, address, size) = create(spec=described, file=file)
        self.spec, self.loaded = spec, Memory(handle, address, size, read_only=mmap)

    @retry_without_idle_memory
    def allocate(self, size: int) -> NDArray[Any]:
        """Zeros on huge pages, for a CPU layout."""
        return np.asarray(Memory(*c.allocate(layout=self.handle, bytes=size)))
