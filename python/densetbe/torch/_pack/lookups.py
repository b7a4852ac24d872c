"""Which members of a packed module one call of the library serves, and that call."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._spec import Spec
from .._passes import shortcut
from .._passes.devices import runner_for
from .._state.loading import holds_values
from .._training.sparse import try_shortcut
from .joining import Batch, kinds_of
from .members import Member
from .part import Part


@dataclass(frozen=True)
class Lookup:
    """Members of one part that agree on each table's padding id. Usually they all do."""

    part: str  # its key in the list of parts
    members: list[Member]
    keys: list[Any]  # of the members, in the inputs and the outputs
    kinds: bytes
    widths: list[int]
    has_one_width: bool
    unpooled: list[int]  # which of the members are an nn.Embedding
    specs: tuple[str, str | None]  # of the forward, and of the backward if that differs


def _with_padding(spec: Spec, features: Sequence[int], ids: Sequence[int | None]) -> str:
    """With only these features, whose tables get these padding ids."""
    tables, chosen = list(spec.tables), tuple(spec.features[index] for index in features)
    for feature, padding_id in zip(chosen, ids, strict=True):
        tables[feature.table] = tables[feature.table]._replace(padding_id=padding_id)
    return replace(spec, tables=tuple(tables), features=chosen).text


def _group_by_padding(members: Sequence[Member]) -> list[list[int]]:
    """A table has one padding id in a call, so tied members that differ in theirs go apart."""
    groups: list[list[int]] = []
    paddings: dict[int, list[object]] = {}
    for index, member in enumerate(members):
        known, own = paddings.setdefault(member.table, []), (member.skipped_id, member.padding_idx)
        if own not in known:
            known.append(own)
        if known.index(own) == len(groups):
            groups.append([])
        groups[known.index(own)].append(index)
    return groups


def plan_lookups(parts: Sequence[Part], members: Sequence[Member], by_name: bool) -> list[Lookup]:
    lookups = []
    for number, part in enumerate(parts):
        spec, tables = part._spec, set(part.plain_positions)
        own = [member for member in members if member.table in tables]
        for features in _group_by_padding(own):
            chosen = [own[index] for index in features]
            forward = _with_padding(spec, features, [member.skipped_id for member in chosen])
            backward = _with_padding(spec, features, [member.padding_idx for member in chosen])
            widths = [spec.feature_widths[index] for index in features]
            lookups.append(
                Lookup(
                    str(number),
                    chosen,
                    [member.name if by_name else int(member.name) for member in chosen],
                    kinds_of(chosen),
                    widths,
                    len(set(widths)) == 1,
                    [index for index, member in enumerate(chosen) if member.mode is None],
                    (forward, None if backward == forward else backward),
                )
            )
            if part.weights.is_cuda and holds_values(part.weights):
                for text in (forward, backward):  # now, as the first call may be in a graph capture
                    runner_for(part.weights.device).layout(text, part.weights.dtype)
    return lookups


def run(lookup: Lookup, part: Part, batch: Batch, sizes: list[int] | None) -> Tensor:
    """With sizes, the members' outputs back to back in a flat tensor; without, side by side."""
    ids, offsets, scales, _, lengths = batch
    records, output = torch.is_grad_enabled(), None
    if is_dynamo_compiling():
        weights = part.weights
    else:
        own = part.__dict__  # nn.Module makes attributes slow, and parameters slower still
        weights = own["_parameters"].get("weights")
        weights = part.weights if weights is None else weights
        options = lookup.specs[0], own["output_dtype"], own["_skips_bad_ids"]
        forward = partial(try_shortcut, part) if records and own["_is_sparse"] else shortcut.forward
        output = forward(*options, weights, ids, offsets, scales, sizes, lengths)
    if records and not torch.compiler.is_compiling() and part.training:
        part._warn_of_frozen_floats()
    if output is None or (records and (weights.requires_grad or scales is not None)):
        offsets = ids.new_empty(0) if offsets is None else offsets
        inputs = ids, offsets, scales, None, sizes, lengths
        is_split = sizes is not None and output is not None  # a compiler may drop a split
        return part._look_up(output, weights, *inputs, lookup.specs, is_split=is_split)
    return output


def split(lookup: Lookup, flat: Tensor, sizes: list[int], items: list[Any]) -> list[Tensor]:
    """Each member's output, contiguous and in the plain module's shape.

    An ordinary split would forbid `output += ...`, and count an edit of one piece against all.
    This one is safe because nothing else has `flat`.
    """
    widths = lookup.widths
    if lookup.has_one_width:
        outputs = list(flat.view(sum(sizes), widths[0]).unsafe_split_with_sizes(sizes))
    else:
        pieces = flat.unsafe_split_with_sizes([sizes[i] * widths[i] for i in range(len(sizes))])
        outputs = [pieces[i].view(sizes[i], widths[i]) for i in range(len(sizes))]
    for index in lookup.unpooled:
        if items[index] is not None and items[index].ndim != 1:
            outputs[index] = outputs[index].view(*items[index].shape, widths[index])
    return outputs
