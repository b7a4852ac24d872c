"""Checks and copies values and state that replace a module's own."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from .._spec import Spec

_PIECE = 2**22  # elements searched at a time, which bounds the memory of a search


def holds_values(tensor: Tensor) -> bool:
    """False on the meta device, and for a subclass such as one rank's shard."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_meta


def split(spec: Spec, weights: Tensor) -> list[Tensor]:
    return [
        weights[start : start + table.rows * table.width].view(table.rows, table.width)
        for table, start in zip(spec.tables, spec.table_starts, strict=False)
    ]


def check_range(tables: Sequence[Tensor], dtype: torch.dtype, names: Sequence[str]) -> None:
    """Refuses a finite value that `dtype` would make infinite, as the C library's import does."""
    largest = torch.finfo(dtype).max
    for name, table in zip(names, tables, strict=True):
        if not table.is_floating_point():
            raise TypeError(f"table {name} is given as {table.dtype}, which is not floating-point")
        if torch.finfo(table.dtype).max <= largest or not holds_values(table):
            continue
        step = max(1, _PIECE // table.shape[1])
        for first in range(0, len(table), step):
            piece = table.detach()[first : first + step]
            if all(abs(extreme.item()) <= largest for extreme in piece.aminmax()):
                continue
            for row, column in (piece.to(dtype).isinf() & piece.isfinite()).nonzero()[:1].tolist():
                raise OverflowError(
                    f"table {name}, row {first + row}, column {column}: "
                    f"{piece[row, column].item():.9g} is too large for {dtype}"
                )


def table_keys(names: Sequence[str], key: str) -> list[str]:
    if key.count("{}") != 1:
        raise ValueError(f"key is {key!r}, and needs one {{}} for the table's name")
    return [key.replace("{}", name) for name in names]


def copy_tables(
    spec: Spec, names: Sequence[str], weights: Tensor, tensors: Mapping[str, Tensor], key: str
) -> None:
    """Checks every table before it writes one."""
    targets = dict(zip(table_keys(names, key), split(spec, weights), strict=True))
    before, after = key.split("{}")
    missing = [name for name in targets if name not in tensors]
    offered = (name for name in tensors if name.startswith(before) and name.endswith(after))
    unexpected = [name for name in offered if name not in targets]
    if missing or unexpected:
        raise ValueError(f"missing tables: {missing}; unexpected tables: {unexpected}")
    sources = [torch.as_tensor(tensors[name]).detach() for name in targets]
    for index, (name, source) in enumerate(zip(targets, sources, strict=True)):
        spec.check_table_shape(index, source.shape, repr(name))
        if source.is_meta != weights.is_meta:
            raise ValueError(
                f"{name!r} is on {source.device} and the tables are on {weights.device}; "
                "the meta device holds no values"
            )
    check_range(sources, weights.dtype, names)
    # A source may be a view of another of these tables, which would be overwritten first.
    own = weights.untyped_storage().data_ptr()
    sources = [s.clone() if s.untyped_storage().data_ptr() == own else s for s in sources]
    for target, source in zip(targets.values(), sources, strict=True):
        target.copy_(source)


def layout_buffers(spec: Spec, device: torch.device) -> dict[str, Tensor]:
    """FBGEMM's offset tables. The lookup reads none of them: they are there for state dicts."""
    first_rows = [0, *accumulate(table.rows for table in spec.tables)]
    tables = [feature.table for feature in spec.features]
    values = {
        "D_offsets": [0, *accumulate(spec.feature_widths)],
        "feature_dims": spec.feature_widths,
        "hash_size_cumsum": [first_rows[table] for table in (*tables, -1)],
        "weights_offsets": [spec.table_starts[table] for table in tables],
    }
    return {
        name: torch.tensor(
            numbers, dtype=torch.int32 if name == "D_offsets" else torch.int64, device=device
        )
        for name, numbers in values.items()
    }


def check_same_layout(spec: Spec, state_dict: Mapping[str, object], prefix: str) -> None:
    """Other tables of the same total size would load without complaint, and give wrong rows."""
    for name, own in layout_buffers(spec, torch.device("cpu")).items():
        saved = state_dict.get(prefix + name)
        if isinstance(saved, Tensor) and holds_values(saved) and saved.tolist() != own.tolist():
            raise ValueError(
                f"it was saved from other tables or features: its {name} is {saved}, "
                f"and this module's is {own}"
            )
