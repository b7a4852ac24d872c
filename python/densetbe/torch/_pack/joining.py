"""Checks the members' inputs as the plain modules would, and joins them into one batch.

native/join.c is the short cut for plain tensors on the CPU, and a test checks that the two agree.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._batch import check_batch_limits
from ..._limits import check_count
from ..._native import MAX_BAG_LENGTHS, MAX_IDS
from .. import _compat
from .._passes import kernels, shortcut
from .._training import replicated
from .members import Member

# Ids, offsets, FP32 per-sample weights, each member's number of bags, and each one's bag length.
# There are either offsets or lengths.
Batch = tuple[Tensor, Tensor | None, Tensor | None, list[int], list[int] | None]

# Ids, offsets and per-sample weights, as a plain module's forward takes them.
Arguments = tuple[Tensor, Tensor | None, Tensor | None]

_IS_BAG, _HAS_LAST_OFFSET, _TAKES_WEIGHTS = 1, 2, 4  # as in native/join.c


def kinds_of(members: Sequence[Member]) -> bytes:
    return bytes(
        _IS_BAG * (member.mode is not None)
        + _HAS_LAST_OFFSET * member.include_last_offset
        + _TAKES_WEIGHTS * (member.mode == "sum")
        for member in members
    )


def join(members: Sequence[Member], kinds: bytes, items: list[Any], part: Any) -> Batch:
    """Some items may be None. It leaves an nn.Embedding's item as the bare ids."""
    if not is_dynamo_compiling() and (joined := shortcut.join(kinds, items)) is not None:
        ids, offsets, has_scales, sizes, lengths = joined
        scales = (
            _join_scales([_padded(item) for item in items if item is not None])
            if has_scales
            else None
        )
        return ids, offsets, scales, sizes, lengths
    if _compat.is_tracing():
        raise NotImplementedError(
            "torch.jit.trace would fix a packed module's batch size; use torch.export, or unpack()"
        )
    device = part.weights.device
    checked = [
        None if item is None else _checked(member, item, device)
        for member, item in zip(members, items, strict=True)
    ]
    for index, arguments in enumerate(checked):
        if arguments is not None and members[index].mode is None:
            items[index] = arguments[0]
    return _join_checked(members, checked, part)


def _padded(item: Any) -> Any:
    return (*item, None, None)[:3] if isinstance(item, (tuple, list)) else (item, None, None)


def _checked(member: Member, item: Any, device: torch.device) -> Arguments:
    label = f"the input of {member.name!r}"
    if hasattr(item, "weights_or_none"):  # TorchRec's JaggedTensor
        bounds = item.offsets() if member.include_last_offset else item.offsets()[:-1]
        item = item.values(), None if member.mode is None else bounds, item.weights_or_none()
    if isinstance(item, (tuple, list)) and not 1 <= len(item) <= 3:
        raise TypeError(f"{label} has {len(item)} parts; give ids, offsets and optional weights")
    ids, offsets, scales = _padded(item)
    for part, tensor in (("ids", ids), ("offsets", offsets), ("per_sample_weights", scales)):
        if tensor is None and part != "ids":
            continue
        if not isinstance(tensor, Tensor) or tensor.is_nested:
            kind = "a nested tensor" if isinstance(tensor, Tensor) else type(tensor).__name__
            raise TypeError(f"{label} has {kind} for its {part}, and needs an ordinary tensor")
        is_index = tensor.dtype in (torch.int64, torch.int32)
        if not (tensor.is_floating_point() if part == "per_sample_weights" else is_index):
            wanted = "floats" if part == "per_sample_weights" else "torch.int64 or torch.int32"
            raise TypeError(f"{label} has {part} of {tensor.dtype}; use {wanted}")
        if tensor.device != device:
            raise ValueError(
                f"{label} has its {part} on {tensor.device}, and its table on {device}"
            )
    _check_shapes(member, label, ids, offsets, scales)
    return ids, offsets, scales


def _check_shapes(
    member: Member, label: str, ids: Tensor, offsets: Tensor | None, scales: Tensor | None
) -> None:
    if member.mode is None:
        if offsets is not None or scales is not None:
            raise TypeError(f"{label} has offsets or weights, and an nn.Embedding takes ids alone")
        return
    if (ids.ndim, None if offsets is None else offsets.ndim) not in ((2, None), (1, 1)):
        given = "no offsets" if offsets is None else f"{offsets.ndim}-D offsets"
        raise ValueError(
            f"{label} has {ids.ndim}-D ids and {given}; an nn.EmbeddingBag takes 2-D ids alone, "
            "or a tuple of 1-D ids and 1-D offsets"
        )
    if offsets is not None and member.include_last_offset and offsets.shape[0] == 0:
        raise ValueError(f"{label} has no offsets, and include_last_offset needs at least one")
    if scales is not None and member.mode != "sum":
        raise NotImplementedError(
            f"{label} has per_sample_weights, which need mode='sum', and not {member.mode!r}"
        )
    if scales is not None and scales.shape != ids.shape:
        raise ValueError(
            f"{label} has per_sample_weights of shape {tuple(scales.shape)}, "
            f"and ids of {tuple(ids.shape)}"
        )


def _join_scales(given: Sequence[Arguments]) -> Tensor:
    """Through PyTorch, so that they get their gradient."""
    parts = [
        ids.new_ones(ids.numel(), dtype=torch.float32) if scales is None else scales.flatten()
        for ids, _, scales in given
    ]
    return torch.cat(parts).float()


def _count_bags(member: Member, ids: Tensor, offsets: Tensor | None) -> tuple[int, int]:
    """And their one length, which counts only where there are no offsets."""
    if member.mode is None:
        return ids.numel(), 1
    if offsets is None:
        return ids.shape[0], ids.shape[1]
    return offsets.shape[0] - int(member.include_last_offset), 0


def _join_checked(
    members: Sequence[Member], checked: Sequence[Arguments | None], part: Any
) -> Batch:
    sizes, lengths, given, readers = [], [], [], []
    for member, arguments in zip(members, checked, strict=True):
        size, length = (0, 0) if arguments is None else _count_bags(member, *arguments[:2])
        sizes.append(size)
        lengths.append(length)
        if arguments is not None:
            ids, offsets, scales = arguments
            if offsets is not None and offsets.shape[0] == 0:  # no bag has these ids
                ids, scales = ids[:0], None if scales is None else scales[:0]
            given.append((ids, offsets, scales))
            readers.append((member, size, length))
    is_real = not torch.compiler.is_compiling() and type(given[0][0]) is Tensor
    if is_real:
        check_count(sum(each[0].numel() for each in given), MAX_IDS, "the inputs' ids")
        for arguments in given:
            check_batch_limits(*arguments)
    ids = torch.cat([each[0].flatten() for each in given])
    scales = _join_scales(given) if any(each[2] is not None for each in given) else None
    if all(each[1] is None for each in given) and len(members) <= MAX_BAG_LENGTHS:
        kernels.check_tensors(0, ids, ids, scales, None)
        return ids, None, scales, sizes, lengths
    if is_real and ids.is_cpu:
        try:
            for (member, _, _), (own_ids, offsets, _) in zip(readers, given, strict=True):
                _check_offsets(member, own_ids.numel(), offsets)
        except ValueError as error:
            if (replicas := replicated.deferring_owner(part)) is None:
                raise
            replicas.defer(error)  # the lookup fails too, but could not name the member
    offsets = _join_offsets(readers, given)
    kernels.check_tensors(0, ids, offsets, scales, None)
    return ids, offsets, scales, sizes, None


def _check_offsets(member: Member, num_ids: int, offsets: Tensor | None) -> None:
    if offsets is None or offsets.shape[0] == 0:
        return
    first, last = int(offsets[0]), int(offsets[-1])
    if first != 0:
        problem = f"start at {first}, and must start at 0"
    elif member.include_last_offset and last != num_ids:
        problem = f"end at {last}, and with include_last_offset must end at its {num_ids} ids"
    elif last > num_ids:
        problem = f"end at {last}, past its {num_ids} ids"
    elif (falls := offsets[1:] < offsets[:-1]).any():
        problem = f"decrease at position {int(falls.nonzero()[0]) + 1}"
    else:
        return
    raise ValueError(f"the offsets of {member.name!r} {problem}")


def _join_offsets(readers: Sequence[tuple[Member, int, int]], given: Sequence[Arguments]) -> Tensor:
    """It reads no value on the host, so that a GPU is not waited for, and a graph is not broken.

    The library finds offsets that decrease or pass a member's ids. Only a wrong first or last one
    would move ids to the neighbour's bag unseen, so either makes the joined offsets start at -1.
    """
    device, pieces, zeros = given[0][0].device, [], []
    first_id = 0
    for (member, size, length), (ids, offsets, _) in zip(readers, given, strict=True):
        if offsets is None:
            pieces.append(torch.arange(size, device=device) * length + first_id)
        else:
            pieces.append(offsets[:size].long() + first_id)
            zeros.append(offsets[:1])
            if member.include_last_offset:
                zeros.append(offsets[-1:].long() - ids.shape[0])
        first_id = first_id + ids.numel()
    joined = torch.cat([*pieces, torch.full((1,), first_id, device=device)])
    return joined.masked_fill(torch.cat(zeros).any(), -1) if zeros else joined
