"""What a state dict says of the tables that it came from, and whether they are a module's own.

The weights are flat, so other tables of the same total size would load without complaint, and give
wrong rows. FBGEMM's buffers tell the shapes. The names go in the state dict's `_metadata`, as
FBGEMM would refuse another key.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, zip_longest
from typing import Any

import torch
from torch import Tensor

from .._spec import Spec
from ._loading import holds_values

# In FP32, a moving average with a decay of 0.9999 lowers a constant by up to one part in this many.
_DRIFT_PARTS = 1000


def describe_tables(spec: Spec, names: Sequence[str]) -> dict[str, Any]:
    """For the metadata. Plain values, which torch.load takes with weights_only."""
    return {"table_names": list(names), "table_shapes": [table[:2] for table in spec.tables]}


def _are_default(names: Sequence[str]) -> bool:
    return all(name == str(position) for position, name in enumerate(names))


def check_table_order(names: Sequence[str], metadata: Mapping[str, Any]) -> None:
    """Tables may be renamed, but a name that both sides have must be in the same place."""
    saved_names = metadata.get("table_names", names)
    # Default names only count the tables, so it means nothing that other names include a few.
    if set(saved_names) != set(names) and (_are_default(names) or _are_default(saved_names)):
        return
    position_of = {name: position for position, name in enumerate(names)}
    for saved_position, name in enumerate(saved_names):
        if position_of.get(name, saved_position) != saved_position:
            raise ValueError(
                f"it was saved with the tables in another order: {name!r} is table "
                f"{saved_position} there, and table {position_of[name]} here. Build the module in "
                "the saved order; load_table_dict() can then copy its tables to another by name"
            )


def check_table_shapes(spec: Spec, metadata: Mapping[str, Any]) -> None:
    shapes = [table[:2] for table in spec.tables]
    saved_shapes = map(tuple, metadata.get("table_shapes", shapes))
    for position, (saved, own) in enumerate(zip_longest(saved_shapes, shapes, fillvalue="absent")):
        if saved != own:
            raise ValueError(
                f"it was saved from other tables: table {position} is {saved} there, and {own} here"
            )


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


def _allowed_drift(spec: Spec, name: str, own: Tensor) -> Tensor:
    """How far averaging may have lowered a buffer, while it still fits no other tables.

    Other tables of the same total size have a larger entry somewhere, or move a start by a row.
    That holds only if the buffers tell of every table, which is if a feature reads each.
    """
    if len({feature.table for feature in spec.features}) < len(spec.tables):
        return torch.zeros_like(own)
    drift = own // _DRIFT_PARTS + (own > 0)
    if name == "weights_offsets":
        return drift.clamp(max=min(spec.feature_widths) - 1)
    return drift


def check_layout_buffers(spec: Spec, state_dict: Mapping[str, object], prefix: str) -> None:
    """Even beside metadata: a loader that fills a state dict in place leaves that as it was."""
    for name, own in layout_buffers(spec, torch.device("cpu")).items():
        saved = state_dict.get(prefix + name)
        if not (isinstance(saved, Tensor) and holds_values(saved)):
            continue
        if saved.shape == own.shape:
            drift = own - saved.cpu().double().round()
            if ((drift >= 0) & (drift <= _allowed_drift(spec, name, own))).all():
                continue
        raise ValueError(
            f"it was saved from other tables or features: its {name} is {saved}, "
            f"and this module's is {own}. If only averaging has changed it, delete that entry "
            "and load with strict=False"
        )
