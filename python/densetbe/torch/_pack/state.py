"""A packed module's tables under the plain container's names: in state dicts, and in files."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._files import Path
from ..._formats import QUANTISED
from .._module import DenseTBE
from .._state import loading
from .members import Form, Member
from .part import Part


def in_plain_order(parts: Sequence[Part], by_part: Iterator[Sequence[Any]]) -> list[Any]:
    """One list by the container's tables, from a list for each part."""
    placed: dict[int, Any] = {}
    for part, values in zip(parts, by_part, strict=True):
        placed.update(zip(part.plain_positions, values, strict=True))
    return [placed[table] for table in range(len(placed))]


def formats_of(parts: Sequence[Part]) -> list[str]:
    return in_plain_order(parts, (part.formats() for part in parts))


def key_of(form: Form, name: str, table_format: str = "") -> str:
    """Bytes have a key of their own, as an int4 row of 8 values has the shape of 8 numbers."""
    key = "weight" if form == "single" else f"{name}.weight"
    return f"{key}_{table_format}" if table_format in QUANTISED else key


def load_tables(parts: Sequence[Part], sources: Mapping[int, Tensor], assigns: bool) -> None:
    """Into some of the tables, all or none. With `assigns`, a part moves to its sources' device."""
    copies = []
    for part in parts:
        own = [sources.get(table) for table in part.plain_positions]
        given = [source for source in own if source is not None]
        if not given:
            continue
        if assigns and given[0].device != part.weights.device:
            if part.weights.is_meta and len(given) < len(own):
                raise ValueError("tables on the meta device can only be loaded all together")
            move = part.to_empty if part.weights.is_meta else part.to
            move(device=given[0].device)
        tables = zip(own, part.split_embedding_weights(), strict=True)
        values = [table if source is None else source for source, table in tables]
        copies += part._plan_copies(dict(zip(part.table_names, values, strict=True)), "{}")
    loading.copy_into([part._whole_weights() for part in parts], copies)


def save(
    parts: Sequence[Part],
    members: Sequence[Member],
    path: Path,
    formats: list[str],
    base: Path | None,
) -> None:
    """With a feature for each member, which pools as that member's forward does."""
    first: dict[int, Member] = {}
    for member in members:
        other = first.setdefault(member.table, member)
        if other.skipped_id != member.skipped_id:
            raise ValueError(
                f"{other.name!r} and {member.name!r} share a table and ignore different ids, and "
                "a file has one padding id for each table; save the state dict instead"
            )
    whole = DenseTBE(
        in_plain_order(parts, (part.embedding_specs for part in parts)),
        [member.table for member in members],
        formats_of(parts),
        [member.mode or "sum" for member in members],
        padding_idx=[member.skipped_id for member in first.values()],
        table_names=[member.name for member in first.values()],
        device="meta",
    )
    if len(parts) == 1:
        whole.weights = loading.as_parameter(parts[0]._whole_weights())
    else:
        tables = in_plain_order(parts, (part.split_embedding_weights() for part in parts))
        whole._allocate(whole.weights.dtype, torch.device("cpu"))
        whole.load_table_dict(dict(zip(whole.table_names, tables, strict=True)))
    whole.save(path, formats, base=base)


def plain_tables(part: Part, output_dtype: torch.dtype) -> list[Tensor]:
    """Float copies, in a type that holds the values and is no narrower than the outputs."""
    if part._spec.formats:
        tables, dtype = part.quantized("fp32").split_embedding_weights(), output_dtype
    else:
        tables = part.split_embedding_weights()
        dtype = torch.promote_types(part.weights.dtype, output_dtype)
    loading.check_range(tables, dtype, part._spec)
    return [t.to(dtype, copy=True).requires_grad_(part.weights.requires_grad) for t in tables]
