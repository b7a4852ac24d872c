"""From a distributed checkpoint to a file of tables."""

import os
import pathlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ... import _native as c
from ..._files import File, Outline, Path, save_arguments
from ..._layout import Layout
from .._enums import PoolingMode, Precision, SparseType, read_formats
from .._passes.devices import DTYPES, cpu

# These have their own names in an outline. All other types go as F16, so that no pattern passes
# over such a table, and are refused once they are chosen.
_TYPE_NAMES = {
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.bool: "BOOL",
}
# An optimizer's state lies under its parameter's key, and may have the table's shape.
_OPTIMIZER_STATE = re.compile(r"(^|\.)state\.(.*\.)?weight\..*(?<!\.weight)$")
# What a packed module adds to the key of a quantised table.
_QUANTISED_SUFFIX = re.compile(r"(?<=weight)_int[48]$")


def _outline(entry: Any) -> Outline:
    dtype = entry.properties.dtype if entry.properties.dtype in _TYPE_NAMES else torch.float16
    return _TYPE_NAMES[dtype], dtype.itemsize, entry.size


def _check_type(key: str, dtype: torch.dtype, folder: pathlib.Path) -> None:
    if dtype not in DTYPES:
        advice = (
            ". If it is quantised, convert a checkpoint of the float model, or load this one into "
            "its packed module and call that one's save()"
        )
        raise ValueError(
            f'{folder}: table "{key}" is {dtype}, and must be FP32, FP16 or BF16'
            + (advice if dtype == torch.uint8 else "")
        )


def _count_up(names: Sequence[str]) -> bool:
    """As t_0, t_1 and t_2 do."""
    if not (parts := re.fullmatch(r"(.*?)(\d+)(\D*)", names[0])):
        return False
    head, first, tail = parts.groups()
    numbers = (str(int(first) + k).zfill(len(first)) for k in range(len(names)))
    return list(names) == [head + number + tail for number in numbers]


def _check_order_is_known(names: Sequence[str], folder: pathlib.Path) -> None:
    """The new file would record a guess as a fact, which no later reader could question."""
    if len(names) > 1 and not _count_up(names):
        pattern = names[0].rsplit(".", 2)[0] + ".*.weight"
        raise ValueError(
            f"{folder}: a checkpoint does not record which table is which feature, and these "
            f"names do not count them. List them in `tables` in the order of your features, or "
            f"pass tables={pattern!r} to take them in this order: {list(names)}"
        )


def convert_checkpoint(
    checkpoint: Path,
    path: Path,
    dtype: Precision | Iterable[Precision] | None = None,
    *,
    tables: str | Iterable[str] | None = None,
    table_names: Iterable[str] | None = None,
    feature_table_map: Iterable[int] | None = None,
    pooling_mode: PoolingMode | str | int | Iterable[PoolingMode | str | int] = PoolingMode.SUM,
    padding_idx: int | Iterable[int | None] | None = None,
    base: Path | None = None,
) -> None:
    """Writes a distributed checkpoint's tables as DenseTBE.save() would, holding one at a time.

    It needs no process group, and one rank of a job may call it alone. After an error, `path` is
    as it was. A checkpoint's metadata is a pickle, so convert only checkpoints that you trust.

    Args:
        checkpoint: The folder that torch.distributed.checkpoint.save wrote.
        dtype: One format, or one for each table. By default the tables' own, or FP32 for a mix.
        tables: A key or a shell pattern, or several in order. By default, the tables that are
            named as in TorchRec or DLRM, if there is only one or their names count them.
        table_names: New names, for tables that `tables` lists one by one.
        feature_table_map: As for DenseTBE, like `pooling_mode` and `padding_idx`. A checkpoint
            records none of the three. By default each table has one feature, which sums.
        base: Writes a delta: only the rows that differ from this file's.
    """
    from .shards import Checkpoint, Rows  # PyTorch's checkpoints take long to import

    folder = pathlib.Path(os.fsdecode(checkpoint))
    source = Checkpoint(folder)
    if source.owns(os.fsdecode(path)):
        raise ValueError(f"{os.fsdecode(path)}: it is part of the checkpoint; write a new file")
    key_of = {
        _QUANTISED_SUFFIX.sub("", key) if entry.properties.dtype == torch.uint8 else key: key
        for key, entry in source.tensors.items()
        if not _OPTIMIZER_STATE.search(key)
    }
    outlines = {name: _outline(source.tensors[key]) for name, key in key_of.items()}
    options = {"pooling_mode": pooling_mode, "padding_idx": padding_idx, "table_names": table_names}
    if feature_table_map is not None:
        options["feature_table_map"] = feature_table_map
    with File.outlining(outlines, tables, str(folder)) as file:
        keys = [key_of[name] for name in file.names]
        own_types = [source.tensors[key].properties.dtype for key in keys]
        for key, own_type in zip(keys, own_types, strict=True):
            _check_type(key, own_type, folder)
        if tables is None:
            _check_order_is_known(keys, folder)
        spec = file.take_spec(options, "pooling_mode").named(file.take_names(options))
        formats = read_formats(file.dtype if dtype is None else dtype, len(keys), "dtype")
    spec = spec.in_formats([SparseType.from_dtype(own_type).value for own_type in own_types])
    rows = [Rows(source, key) for key in keys]
    cpu.run(
        c.save,
        Layout(spec, DTYPES[own_types[0]]),
        {},
        read_rows=lambda table, first, count: rows[table].read(first, count),
        **save_arguments(path, formats, spec.table_names, base),
    )
