"""The library's handles, owned by Python objects."""

import ctypes
import weakref
from ctypes import addressof, byref
from typing import Any, TypeAlias

from . import _library as c
from ._library import check, library
from ._out_of_memory import retry_without_idle_memory
from ._spec import Spec

Memory: TypeAlias = "ctypes.Array[ctypes.c_char]"


def _array(structs: list[Any]) -> Any:
    return (type(structs[0]) * len(structs))(*structs)


def _release_with(owner: object, release: Any, handle: object) -> None:
    # Not at exit, when daemon threads may still be in a call.
    weakref.finalize(owner, release, handle).atexit = False


def own(buffer: c.Buffer) -> Memory:
    """The library's memory on the CPU, which then lasts as long as anything refers to it."""
    if not buffer.data:
        return (ctypes.c_char * 0)()
    memory: Memory = (ctypes.c_char * buffer.bytes).from_address(buffer.data)
    _release_with(memory, library.tbe_buffer_free, byref(buffer))
    return memory


class Layout:
    """A tbe_layout on the CPU, or on the GPU with the given index."""

    @retry_without_idle_memory  # `create` may load a file's tables
    def __init__(
        self,
        spec: Spec,
        dtype: int,
        gpu: int | None = None,
        create: Any = library.tbe_layout_create,
    ) -> None:
        tables = _array(
            [
                c.Table(0, rows, width)
                if padding_id is None
                else c.Table(c.HAS_PADDING_ID, rows, width, padding_id)
                for rows, width, padding_id in spec.tables
            ]
        )
        features = _array([c.Feature(pooling, table) for table, pooling in spec.features])
        described = c.LayoutSpec(
            dtype, addressof(tables), len(tables), addressof(features), len(features)
        )
        if spec.names:
            encoded = [name.encode(errors="replace") for name in spec.names]
            names = (ctypes.c_char_p * len(encoded))(*encoded)
            described.table_names = addressof(names)
        if gpu is not None:
            described.device, described.device_index = c.DEVICE_CUDA, gpu
        self.spec = spec
        self.handle = ctypes.c_void_p()
        check(create(byref(described), byref(self.handle)))
        _release_with(self, library.tbe_layout_destroy, self.handle)

    @retry_without_idle_memory
    def allocate(self, size: int) -> Memory:
        """Zeros on huge pages, for a CPU layout."""
        buffer = c.Buffer()
        check(library.tbe_buffer_alloc(self.handle, size, byref(buffer)))
        return own(buffer)

    def first_byte(self, table: int) -> int:
        byte = ctypes.c_int64()
        check(library.tbe_locate_table(self.handle, table, byref(byte), None))
        return byte.value

    def workspace_bytes(self, num_ids: int, num_bags: int) -> int:
        size = ctypes.c_size_t()
        check(library.tbe_workspace_bytes(self.handle, num_ids, num_bags, byref(size)))
        return size.value
