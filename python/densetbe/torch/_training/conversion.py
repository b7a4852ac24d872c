"""Turns what torch.optim holds for each table into the settings and state of flat weights."""

import copy
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from ... import _native as c
from ..._out_of_memory import retry_without_idle_memory
from ..._spec import _brief
from .._module import DenseTBE
from .settings import ADAMS, refuse_coupled_adam, refuse_missing_options

if TYPE_CHECKING:
    from .optimizer import TableOptimizer

# Which of our algorithms continue each class of torch.optim.
CONTINUED_BY = {
    "SGD": (c.SGD,),
    "Adagrad": (c.ADAGRAD, c.ROWWISE_ADAGRAD),
    **dict.fromkeys(("Adam", "AdamW", "SparseAdam"), ADAMS),
}

# A group's keys that belong to its own optimizer, and do not change the arithmetic.
NOT_SETTINGS = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")

# torch.optim's options that ours lack, and that have no effect once the refusals are past.
_UNUSED = ("momentum", "dampening", "nesterov", "lr_decay", "amsgrad", "maximize")


class Held(NamedTuple):
    """What an optimizer holds for one parameter."""

    group: Mapping[str, Any]
    state: Mapping[str, Any]

    def tensors(self) -> dict[str, Tensor]:
        """The state that has the parameter's shape."""
        return {k: value for k, value in self.state.items() if k != "step" and value is not None}

    @property
    def steps(self) -> int:
        return int(self.state.get("step", 0))


def split_by_table(module: DenseTBE, flat: Held) -> list[Held]:
    """From what is held for the module's own weights."""
    starts, tensors = module._spec.table_starts, flat.tensors()
    check_shape(flat, (starts[-1],), "the flat weights")
    return [
        Held(flat.group, {**flat.state, **{k: t[a:b].view(shape) for k, t in tensors.items()}})
        for a, b, shape in zip(starts, starts[1:], module._spec.shapes, strict=False)
    ]


def check_shape(held: Held, shape: tuple[int, ...], label: str) -> None:
    for key, tensor in held.tensors().items():
        if (found := tuple(getattr(tensor, "shape", ()))) != shape:
            raise ValueError(f"the old {key!r} of {label} is {found}, and must be {shape}")


def all_or_none(module: DenseTBE, tables: Sequence[Held | None]) -> list[Held]:
    """A module's tables are one parameter, so an optimizer cannot have trained only some."""
    found = [held for held in tables if held is not None]
    lacking = [name for name, held in zip(module.table_names, tables, strict=True) if not held]
    if found and lacking:
        raise ValueError(
            f"the old optimizer lacks the tables {_brief.repr(lacking)}, which now share a "
            "parameter with tables that it has; pack the tables of each optimizer apart"
        )
    for name, shape, held in zip(module.table_names, module._spec.shapes, found, strict=False):
        check_shape(held, shape, f"table {name!r}")
    return found


def _plain(setting: Any) -> Any:
    if isinstance(setting, tuple | list):
        return tuple(map(_plain, setting))
    return setting.item() if isinstance(setting, Tensor) else setting


def require_same(sources: Sequence[Held], keys: Iterable[str], advice: str) -> None:
    for key in keys:
        first, *others = (_plain(held.group.get(key)) for held in sources)
        for other in others:
            if other != first:
                raise ValueError(f"the old groups differ in {key}, {first} and {other}; {advice}")


def needs_state(module: DenseTBE, tables: Sequence[Held]) -> bool:
    """Adagrad gives a state even to a frozen table that has never stepped."""
    if module.weights.requires_grad:
        return any(held.state for held in tables)
    return any(held.steps or (held.tensors() and "step" not in held.state) for held in tables)


def count_steps(module: DenseTBE, tables: Sequence[Held]) -> int:
    counts = {name: held.steps for name, held in zip(module.table_names, tables, strict=True)}
    most, group = max(counts.values()), tables[0].group
    behind = [f"{name}: {count}" for name, count in counts.items() if count != most]
    if behind and ("betas" in group or group.get("lr_decay")):
        warnings.warn(
            f"these tables now share one step count, {most}, though some had taken fewer steps: "
            f"{_brief.repr(behind)}. So their next steps differ in size from the old optimizer's",
            stacklevel=2,
        )
    return most


@retry_without_idle_memory
def join_state(module: DenseTBE, tables: Sequence[Held], key: str, by_row: bool = False) -> Tensor:
    """In FP32. A table that has no state yet gets what it would start from."""
    pieces = []
    device = next(held.state[key].device for held in tables if key in held.tensors())
    for shape, held in zip(module._spec.shapes, tables, strict=True):
        if (piece := held.tensors().get(key)) is None:
            start = held.group.get("initial_accumulator_value", 0)
            piece = torch.full((), start, dtype=torch.float32, device=device).expand(shape)
        piece = piece.detach().to_dense().to(device, torch.float32)
        pieces.append(piece.mean(1) if by_row else piece.flatten())
    return torch.cat(pieces)


def _rates(tables: Sequence[Held]) -> list[float]:
    """A warm-up may have set them all to 0 for now, and then the first ones tell their ratios."""
    rates = [float(held.group["lr"]) for held in tables]
    return rates if any(rates) else [float(held.group.get("initial_lr", 0)) for held in tables]


def _decays(tables: Sequence[Held]) -> list[float]:
    return [float(held.group.get("weight_decay", 0)) for held in tables]


def _own_group(
    optimizer: "TableOptimizer", index: int, tables: Sequence[Held], everything: Sequence[Held]
) -> dict[str, Any]:
    """It has the settings of the first table that trains, and per_table for the others."""
    require_same(tables, ("eps", "betas"), "only lr and weight_decay can differ by table")
    rates, decays = _rates(tables), _decays(tables)
    first = next((table for table, rate in enumerate(rates) if rate), 0)
    constructed = optimizer.defaults | optimizer._own_defaults[index]

    # The constructor's stay, unless the old optimizer had its own idea of them.
    per_table = copy.deepcopy(constructed.get("per_table", {}))
    for key, read in (("lr_factor", _rates), ("weight_decay", _decays)):
        if len(set(read(everything))) > 1:
            for own in per_table.values():
                own.pop(key, None)
    for name, rate, decay in zip(optimizer._tables[index].table_names, rates, decays, strict=False):
        if rate != rates[first]:
            per_table.setdefault(name, {})["lr_factor"] = rate / rates[first]
        if decay != decays[first]:
            per_table.setdefault(name, {})["weight_decay"] = decay

    dropped = (*NOT_SETTINGS, *_UNUSED, "decoupled_weight_decay")
    group = optimizer.param_groups[index] | {
        key: _plain(value) for key, value in tables[first].group.items() if key not in dropped
    }
    group["per_table"] = {name: own for name, own in per_table.items() if own}
    group["weight_decay"] = decays[first]  # SparseAdam has none
    if optimizer._algorithm not in ADAMS:  # torch.optim's decay is then an L2 penalty
        is_decoupled = constructed.get("decoupled_weight_decay") and not any(decays)
        group["decoupled_weight_decay"] = is_decoupled
    return {k: value for k, value in group.items() if value or k not in optimizer._optional_keys}


def _own_state(optimizer: "TableOptimizer", index: int, tables: Sequence[Held]) -> dict[str, Any]:
    module, keys = optimizer._tables[index], optimizer._state_keys
    for name, held in zip(module.table_names, tables, strict=True):
        if (found := held.tensors().keys()) and found != set(keys.values()):
            raise ValueError(
                f"the old state of table {name!r} has {list(found)}, and this optimizer's has "
                f"{list(keys.values())}"
            )
    if not needs_state(module, tables) or not any(held.tensors() for held in tables):
        return {}
    is_row_wise = optimizer._algorithm in (c.ROWWISE_ADAGRAD, c.ROWWISE_ADAM)
    state = {"step": torch.tensor(count_steps(module, tables))}
    for field, key in keys.items():
        state[key] = join_state(module, tables, key, by_row=is_row_wise and field == "squares")
    return state


def check_kind(optimizer: "TableOptimizer", kind: str) -> None:
    if optimizer._algorithm not in CONTINUED_BY.get(kind, ()):
        fitting = [name for name, own in CONTINUED_BY.items() if optimizer._algorithm in own]
        raise ValueError(
            f"the state of {kind} does not convert to {type(optimizer).__name__}, which continues "
            f"torch.optim's {', '.join(fitting)}"
        )


def to_own_state_dict(optimizer: "TableOptimizer", sources: list[list[Held]]) -> dict[str, Any]:
    """From the tables of each module. One that has none stays as it is, unless it is frozen."""
    everything = [held for tables in sources for held in tables]
    for held in everything:
        refuse_missing_options(held.group)
        refuse_coupled_adam(optimizer._algorithm, held.group)
    groups, states = [], {}
    for index, (module, tables) in enumerate(zip(optimizer._tables, sources, strict=True)):
        group, states[index] = (
            optimizer.param_groups[index],
            optimizer.state.get(module.weights, {}),
        )
        if tables:
            group = _own_group(optimizer, index, tables, everything)
            states[index] = _own_state(optimizer, index, tables)
        elif not module.weights.requires_grad:  # a scheduler wants its keys in every group
            group = _own_group(optimizer, index, everything[:1], everything)
        groups.append(group | {"params": [index]})
    return {"state": states, "param_groups": groups}
