"""Tables that are quantised, or differ in format. Their `weights` is bytes, and is never trained.

The library converts them, as PyTorch's own copy would take codes for numbers.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _native as c
from ..._formats import FORMATS, QUANTISED
from ..._out_of_memory import retry_without_idle_memory
from ..._spec import Spec
from .._enums import Precision, SparseType, read_formats
from .._passes.devices import DTYPES, runner_for
from .._passes.kernels import in_memory
from .loading import Copy, allocate_weights, check_range, holds_values, split


def in_precision(
    spec: Spec, precisions: Precision | Iterable[Precision], argument: str
) -> tuple[Spec, torch.dtype]:
    """The spec of these tables in other formats, and the type of their weights."""
    formats = read_formats(precisions, len(spec.tables), argument)
    spec = spec.in_formats(formats)
    return spec, torch.uint8 if spec.formats else SparseType(formats[0]).as_dtype()


def views(spec: Spec, weights: Tensor) -> list[Tensor]:
    """Of any module's tables: float ones in their type, and quantised ones as bytes."""
    if not spec.formats:
        return split(spec.shapes, weights)
    tables = []
    for index, name in enumerate(spec.formats):
        rows, size = spec.matrix_shape(index, name)
        table = weights[spec.table_starts[index] :][: rows * size].view(rows, size)
        tables.append(table if name in QUANTISED else table.view(SparseType(name).as_dtype()))
    return tables


def _readable(spec: Spec, index: int, table: Tensor, device: torch.device) -> Tensor:
    """The table itself, unless the library cannot read it where and as it is."""
    if table.dtype != torch.uint8 and table.dtype not in DTYPES:
        check_range([table], torch.float32, spec, first_table=index)
        table = table.float()
    return in_memory(table if table.is_cpu else table.to(device)).contiguous()


@retry_without_idle_memory
def convert(
    spec: Spec,
    dtype: torch.dtype,
    device: torch.device,
    tables: Sequence[Tensor],
    formats: Sequence[str],
) -> Tensor:
    """New weights that hold the tables. One that is bytes has its format in `formats`."""
    weights = allocate_weights(spec, dtype, device)
    if holds_values(weights):
        runner = runner_for(device)
        layout = runner.layout(spec.text, dtype)
        for index, table in enumerate(tables):
            table = _readable(spec, index, table, device)
            code = FORMATS[formats[index]] if table.dtype == torch.uint8 else DTYPES[table.dtype]
            matrix = {"dtype": code, "data": table, "bytes": table.nbytes}
            runner.run(c.import_table, layout, {}, tables=weights, index=index, input=matrix)
    return weights


def plan_copies(spec: Spec, weights: Tensor, sources: dict[str, Tensor]) -> list[Copy]:
    """From floats, or from a quantised table's own rows. It converts them, and writes none."""
    for index, (key, source) in enumerate(sources.items()):
        if source.dtype == torch.uint8 and spec.formats[index] in QUANTISED:
            spec.check_table_shape(index, source.shape, repr(key), spec.formats[index])
        else:
            spec.check_table_shape(index, source.shape, repr(key))
            check_range([source], torch.float64, spec, first_table=index)  # for its type
    converted = convert(spec, weights.dtype, weights.device, [*sources.values()], spec.formats)
    return [(weights, converted)]


def quantise_state(spec: Spec, saved: Tensor, device: torch.device) -> Tensor:
    """Packed weights from the float ones of a state dict."""
    count = spec.in_formats(()).table_starts[-1]
    if saved.shape != (count,):
        raise ValueError(f"it has shape {tuple(saved.shape)}, and the tables have {count} values")
    if not saved.is_meta and not holds_values(saved):
        raise TypeError(f"it is a {type(saved).__name__}, and only a plain tensor can be quantised")
    tables = split(spec.shapes, saved.detach())
    return convert(spec, torch.uint8, saved.device if saved.is_meta else device, tables, ())


def initialise(function: Any, spec: Spec, weights: Tensor, first: float, second: float) -> None:
    """With c.init_normal or c.init_uniform, and a seed from PyTorch's generator."""
    if holds_values(weights):
        seed = int(torch.randint(2**63 - 1, (), device="cpu"))
        runner = runner_for(weights.device)
        layout = runner.layout(spec.text, weights.dtype)
        values = {"seed": seed, "first": float(first), "second": float(second)}
        runner.run(function, layout, {}, tables=weights, **values)
        torch.autograd.graph.increment_version(weights)
