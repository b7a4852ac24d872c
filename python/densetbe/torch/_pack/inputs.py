"""A packed module's forward: from a dict, a list or a KeyedJaggedTensor to the same of outputs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._passes import kernels
from . import lookups
from .joining import Batch, join
from .lookups import Lookup

Packed = Any  # the PackedEmbeddings, whose file imports this one


def look_up(packed: Packed, given: Any) -> Any:
    form, only = packed._form, packed._lookups[0] if len(packed._lookups) == 1 else None
    batch = None
    items: Mapping[Any, Any]
    if type(given) is dict and form == "dict":
        items = given
    elif isinstance(given, torch.fx.Proxy):
        raise NotImplementedError(
            "torch.fx cannot trace into a packed module; make it a leaf, or use torch.export"
        )
    elif hasattr(given, "stride_per_key"):  # TorchRec's KeyedJaggedTensor
        items, batch = _read_jagged(packed, given, only)
    else:
        items = _by_key(form, len(packed._members), given)

    if only is not None and list(items) == only.keys:  # the usual call, which needs no sorting
        values = list(items.values())
        outputs = _run(packed, only, values, batch, packed._concat)
        if isinstance(outputs, Tensor):
            return outputs
        if form != "dict" and not packed._concat:
            return outputs if form == "list" else outputs[0]
        by_key = dict(zip(only.keys, outputs, strict=True))
    elif only is not None and packed._concat and set(items) == set(only.keys):
        return look_up(packed, {key: items[key] for key in only.keys})
    else:
        by_key = look_up_each(packed, items)

    if form == "dict" and not packed._concat:
        return by_key
    keys = [m.name if form == "dict" else int(m.name) for m in packed._members]
    if packed._concat:
        return _side_by_side({key: by_key[key] for key in keys if by_key.get(key) is not None})
    return [by_key.get(key) for key in keys] if form == "list" else by_key[0]


def look_up_each(packed: Packed, items: Mapping[Any, Any]) -> dict[Any, Any]:
    """The outputs of these members, in this order."""
    for key in items:
        if packed._form == "dict" and key not in packed._member_named:
            raise KeyError(f"no member is named {key!r}; they are {list(packed._member_named)}")
    outputs: dict[Any, Any] = {}
    for lookup in packed._lookups:
        values = [items.get(key) for key in lookup.keys]
        outputs.update(zip(lookup.keys, _run(packed, lookup, values, None, False), strict=True))
    return {key: outputs[key] for key in items}


def _by_key(form: str, count: int, given: Any) -> Mapping[Any, Any]:
    if form == "single" and given is not None:
        return {0: given}
    if form == "dict" and isinstance(given, Mapping):
        return given
    if form == "list" and isinstance(given, (list, tuple)):
        if len(given) != count:
            raise ValueError(
                f"there are {len(given)} inputs for {count} members; give None for one to leave out"
            )
        return dict(enumerate(given))
    wanted = "ids" if form == "single" else f"a {form} with an input for each member"
    raise TypeError(f"this packed module takes {wanted}, and got {type(given).__name__}")


def _run(
    packed: Packed, lookup: Lookup, items: list[Any], batch: Batch | None, concat: bool
) -> Any:
    """A list of the members' outputs or, if asked and the batch allows, all side by side."""
    absent = [index for index, item in enumerate(items) if item is None]
    if len(absent) == len(items):
        return items
    part = packed._modules["_parts"]._modules[lookup.part]
    batch = batch or join(lookup.members, lookup.kinds, items, part)
    sizes = batch[3]
    if concat and not absent and _has_one_batch_size(lookup, items, batch):
        return lookups.run(lookup, part, batch, None)
    outputs: list[Any] = lookups.split(
        lookup, lookups.run(lookup, part, batch, sizes), sizes, items
    )
    for index in absent:
        outputs[index] = None
    return outputs


def _has_one_batch_size(lookup: Lookup, items: list[Any], batch: Batch) -> bool:
    _, _, _, sizes, lengths = batch
    return (
        all(size == sizes[0] for size in sizes)
        and all(_has_one_id_a_sample(items[index]) for index in lookup.unpooled)
        and (lengths is None or sum(lengths) > 0)  # or the ids could not tell that size
    )


def _has_one_id_a_sample(ids: Tensor) -> bool:
    return ids.ndim > 0 and all(size == 1 for size in ids.shape[1:])


def _side_by_side(outputs: dict[Any, Tensor]) -> Tensor:
    """Where one call could not write them so."""
    if not outputs:
        raise ValueError("concat=True needs an input for at least one member")
    first_key, first = next(iter(outputs.items()))
    for key, output in outputs.items():
        if output.ndim < 2 or output.shape[0] != first.shape[0]:
            raise ValueError(
                f"concat=True needs one batch size, and the output of {first_key!r} has shape "
                f"{tuple(first.shape)} where that of {key!r} has {tuple(output.shape)}"
            )
    return torch.cat([output.flatten(1) for output in outputs.values()], dim=1)


def _read_jagged(packed: Packed, jagged: Any, only: Lookup | None) -> tuple[Any, Batch | None]:
    """Its items by key, and itself as the joined batch if it already is that.

    Keys that no member has are ignored, as one such tensor often feeds several modules.
    """
    if jagged.inverse_indices_or_none() is not None:
        raise NotImplementedError("a KeyedJaggedTensor with inverse_indices is not supported")
    names, scales = list(jagged.keys()), jagged.weights_or_none()
    if (
        only is not None
        and names == [member.name for member in only.members]
        and all(m.mode == "sum" or (m.mode and scales is None) for m in only.members)
    ):
        ids, offsets = jagged.values(), jagged.offsets()
        kernels.check_tensors(0, ids, offsets, scales, None)
        scales = None if scales is None else scales.float()
        sizes = list(jagged.stride_per_key())
        return dict.fromkeys(only.keys, jagged), (ids, offsets, scales, sizes, None)
    by_name = jagged.to_dict()
    known = [name for name in names if name in packed._member_named]
    if packed._form == "single" and len(names) == 1:
        return {0: by_name[names[0]]}, None
    if not known:
        raise KeyError(f"no key of {names} is a member; they are {list(packed._member_named)}")
    return {name if packed._form == "dict" else int(name): by_name[name] for name in known}, None
