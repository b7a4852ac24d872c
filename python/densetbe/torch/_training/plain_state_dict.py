"""Works out which entry of a torch.optim state dict belongs to which table, or refuses."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from ..._spec import _brief
from .._module import DenseTBE
from .._pack.part import Part
from .conversion import Held, all_or_none, split_by_table
from .finding import join

# A state dict does not name its class. These keys of a group tell it: the first that fit.
_KEYS_OF_CLASS = {
    "SGD": {"dampening", "nesterov"},
    "Adagrad": {"lr_decay", "eps"},
    "Adam": {"amsgrad", "betas"},  # or AdamW, which differs only in a setting
    "NAdam": {"momentum_decay"},
    "RAdam": {"betas", "decoupled_weight_decay"},
    "Adamax": {"betas", "weight_decay", "differentiable"},
    "RMSprop": {"centered"},
    "Adadelta": {"rho"},
    "Adafactor": {"beta2_decay"},
    "ASGD": {"lambd"},
    "LBFGS": {"max_iter"},
    "Muon": {"ns_steps"},
    "Rprop": {"etas"},
}

_ADVICE = (
    "load it into the torch.optim optimizer of the plain model before you pack that, and then "
    "call densetbe.torch.optim.carry_over(old, new)"
)

# A parameter of the old optimizer: a module's position, and one of its tables or None for them all.
Slot = tuple[int, int | None]


def class_of(group: Mapping[str, Any]) -> str:
    for name, keys in _KEYS_OF_CLASS.items():
        if keys <= group.keys():
            return "AdamW" if name == "Adam" and group.get("decoupled_weight_decay") else name
    is_sparse_adam = {"betas", "eps"} <= group.keys() and "weight_decay" not in group
    return "SparseAdam" if is_sparse_adam else "an unknown optimizer"


def sources_in(
    state_dict: Mapping[str, Any], modules: Sequence[DenseTBE], paths: Sequence[str]
) -> list[list[Held]]:
    """For each module, what is held for its tables. That may be nothing, if they are frozen."""
    groups = state_dict["param_groups"]
    entries = [
        Held(group, state_dict["state"].get(key, {})) for group in groups for key in group["params"]
    ]
    # A distributed checkpoint has names in place of the numbers.
    names = [str(name) for group in groups for name in group.get("param_names", group["params"])]
    # The slots of each packed module or DenseTBE, in the order of the plain model's parameters.
    owners = [
        (path, sorted(_slots_of(modules, indices), key=lambda slot: _position(modules, slot)))
        for path, indices in groupby(range(len(modules)), paths.__getitem__)
    ]
    if any(name.rpartition(".")[2] == "weight" for name in names):
        places = _by_name(names, modules, owners)
    else:
        plain = [slot for _, slots in owners for slot in slots]
        places = _by_position(entries, len(groups), modules, plain)

    held = {slot: entries[place] for slot, place in places.items()}
    return [
        split_by_table(module, held[index, None])
        if (index, None) in held
        else all_or_none(module, [held.get((index, t)) for t in range(len(module.table_names))])
        for index, module in enumerate(modules)
    ]


def _slots_of(modules: Sequence[DenseTBE], indices: Iterator[int]) -> Iterator[Slot]:
    for index in indices:
        if isinstance(modules[index], Part):
            yield from ((index, table) for table in range(len(modules[index].table_names)))
        else:
            yield index, None


def _position(modules: Sequence[Any], slot: Slot) -> int:
    index, table = slot
    return 0 if table is None else int(modules[index].plain_positions[table])


def _shape_of(modules: Sequence[DenseTBE], slot: Slot) -> tuple[int, ...]:
    spec, table = modules[slot[0]]._spec, slot[1]
    return (spec.table_starts[-1],) if table is None else spec.shapes[table]


def _saved_shape(held: Held) -> tuple[int, ...] | None:
    return next((tuple(getattr(each, "shape", ())) for each in held.tensors().values()), None)


def _fits(modules: Sequence[DenseTBE], slot: Slot, held: Held) -> bool:
    return _saved_shape(held) in (None, _shape_of(modules, slot))


def _trained(modules: Sequence[DenseTBE], slots: Sequence[Slot]) -> list[Slot]:
    return [slot for slot in slots if modules[slot[0]].weights.requires_grad]


def _by_position(
    entries: Sequence[Held], num_groups: int, modules: Sequence[DenseTBE], plain: list[Slot]
) -> dict[Slot, int]:
    """The entries are the plain or the flat parameters, perhaps without the frozen ones."""
    flat: list[Slot] = [(index, None) for index in range(len(modules))]
    orders = (plain, _trained(modules, plain), flat, _trained(modules, flat))
    if not (candidates := [slots for slots in orders if entries and len(slots) == len(entries)]):
        raise ValueError(
            f"the state dict has {len(entries)} parameters and no names for them, and the plain "
            f"tables are {len(plain)}, of which {len(orders[1])} train. If it has other layers "
            f"too, {_ADVICE}"
        )
    if num_groups == 1:
        fitting = (s for s in candidates if all(map(partial(_fits, modules), s, entries)))
        # Where none fits, a later check names the table.
        slots = next(fitting, candidates[0])
        _refuse_state_of_frozen(modules, slots, entries)
        return {slot: place for place, slot in enumerate(slots)}
    # Groups may list the tables in any order, and only shapes that all differ show it.
    place_of = {_saved_shape(held): place for place, held in enumerate(entries)}
    for slots in candidates:
        if len(place_of) == len(slots) and place_of.keys() == {
            _shape_of(modules, s) for s in slots
        }:
            return {slot: place_of[_shape_of(modules, slot)] for slot in slots}
    raise ValueError(
        f"the state dict has {num_groups} groups, and neither names nor shapes tell which table "
        f"is in which; {_ADVICE}"
    )


def _refuse_state_of_frozen(
    modules: Sequence[DenseTBE], slots: Sequence[Slot], entries: Sequence[Held]
) -> None:
    """Such entries may as well be the tables that train and another layer of the same shape."""
    for (index, table), held in zip(slots, entries, strict=True):
        is_frozen = table is not None and not modules[index].weights.requires_grad
        if is_frozen and held.tensors() and held.state.get("step", 1):
            raise ValueError(
                "the state dict has no names, and by its order the frozen table "
                f"{modules[index].table_names[table or 0]!r} would have been trained; {_ADVICE}"
            )


def _keys_of(modules: Sequence[Any], slot: Slot, is_alone: bool) -> list[str]:
    """Its parameter's names within the plain container."""
    index, table = slot
    if table is None:
        return ["weights"]
    members = modules[index].member_names[table]
    may_be_single = is_alone and members == ["0"]
    return [f"{name}.weight" for name in members] + ["weight"] * may_be_single


def _by_prefix(names: Sequence[str], slot_of: Mapping[str, Slot]) -> dict[str, dict[Slot, int]]:
    """Each path that may have been the container's, with the places of the parameters under it."""
    by_prefix: dict[str, dict[Slot, int]] = {}
    for place, name in enumerate(names):
        steps = name.split(".")
        for length in (1, 2):
            if slot := slot_of.get(".".join(steps[-length:])):
                by_prefix.setdefault(".".join(steps[:-length]), {})[slot] = place
    return by_prefix


def _by_name(
    names: Sequence[str], modules: Sequence[DenseTBE], owners: Sequence[tuple[str, list[Slot]]]
) -> dict[Slot, int]:
    """The names may start at the container or anywhere above it, and other layers are ignored."""
    places: dict[Slot, int] = {}
    for path, slots in owners:
        slot_of = {key: slot for slot in slots for key in _keys_of(modules, slot, len(slots) == 1)}
        needed, found = set(_trained(modules, slots)), _by_prefix(names, slot_of)
        # The path itself, or else the only one that agrees with it as far as both go.
        agreeing = [prefix for prefix in found if _is_tail(prefix, path) or _is_tail(path, prefix)]
        prefixes = [path] if path in found else agreeing
        choices = {tuple(found[each].items()) for each in prefixes if needed <= found[each].keys()}
        if len(choices) > 1 or (needed and not choices):
            wanted = [join(path, key) for key in slot_of]
            raise ValueError(
                f"the state dict has {'several sets' if choices else 'no set'} of parameters with "
                f"names like {_brief.repr(wanted)}: it has {_brief.repr(list(names))}; {_ADVICE}"
            )
        places.update(*choices)
    if not places or len(set(places.values())) < len(places):
        count = "several" if places else "none"
        raise ValueError(f"the state dict's names fit {count} of these modules; {_ADVICE}")
    return places


def _is_tail(tail: str, path: str) -> bool:
    return not tail or path.endswith(f".{tail}")
