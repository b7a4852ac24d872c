"""Moves the state of a plain model's optimizer to the optimizer of its packed model."""

import copy
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..._spec import _brief
from .._module import DenseTBE
from .._pack.part import Part, _plain_parameters
from . import conversion
from .conversion import NOT_SETTINGS, Held
from .finding import join
from .optimizer import TableOptimizer

# By the id of each parameter.
Holdings = Mapping[int, Held]


def carry_over(old: Optimizer, new: Optimizer) -> None:
    """Copies the state and the settings of `old` into `new`. After an error, nothing has changed.

    Args:
        old: An optimizer of torch.optim, built on the model before pack() replaced its tables.
            It may have other layers and several groups, and is left as it is.
        new: One of densetbe's optimizers, which takes the tables' part. Or one of the class of
            `old`, on parameters of the packed model, which takes that of its other layers too.
    """
    for name, given in (("old", old), ("new", new)):
        if not isinstance(given, Optimizer):
            raise TypeError(
                f"{name} is {type(given).__name__}, and must be an optimizer; for a state dict, "
                "use new.load_state_dict()"
            )
    holdings = {
        id(parameter): Held(group, old.state.get(parameter, {}))
        for group in old.param_groups
        for parameter in group["params"]
    }
    if isinstance(new, TableOptimizer):
        new.load_state_dict(_for_ours(old, holdings, new))
    else:
        new.load_state_dict(_for_torch(old, holdings, new))


def _class_of(optimizer: Optimizer) -> str:
    """A subclass may have another rule, so it does not pass for its namesake."""
    kind = type(optimizer)
    is_torch = getattr(torch.optim, kind.__name__, None) is kind
    return kind.__name__ if is_torch else f"{kind.__module__}.{kind.__name__}"


def _tables_in(holdings: Holdings, module: DenseTBE) -> list[Held]:
    if id(module.weights) in holdings:
        return conversion.split_by_table(module, holdings[id(module.weights)])
    if not isinstance(module, Part):
        return []
    return conversion.all_or_none(module, [holdings.get(id(p)) for p in module.plain_parameters()])


def _report(found_any: bool, left_out: list[str]) -> None:
    if not found_any:
        raise ValueError(
            "the old optimizer has none of the new one's parameters. Build it before pack(), and "
            "build the new one on what pack() returned, and not on a copy or a pickle of that"
        )
    if left_out:
        warnings.warn(
            f"the old optimizer does not have {_brief.repr(left_out)}, so no state was carried "
            "over for those",
            stacklevel=4,
        )


def _for_ours(old: Optimizer, holdings: Holdings, new: TableOptimizer) -> Any:
    conversion.check_kind(new, _class_of(old))
    sources = [_tables_in(holdings, module) for module in new._tables]
    left_out = [
        join(path, name)
        for module, path, tables in zip(new._tables, new._paths, sources, strict=True)
        if module.weights.requires_grad and not tables
        for name in module.table_names
    ]
    _report(any(sources), left_out)
    state_dict: Any = OrderedDict(conversion.to_own_state_dict(new, sources))
    state_dict._metadata = new._describe_tables()
    return state_dict


def _for_torch(old: Optimizer, holdings: Holdings, new: Optimizer) -> dict[str, Any]:
    if type(old) is not type(new):
        raise ValueError(
            f"the state of {_class_of(old)} does not convert to {_class_of(new)}; give the new "
            "optimizer the old one's class"
        )
    parts = {id(part.weights): part for part in list(_plain_parameters)}
    keys = [key for key in old.defaults if key not in NOT_SETTINGS]
    groups, states, left_out, found_any = [], dict[int, Any](), [], False
    for number, group in enumerate(new.param_groups):
        sources: list[Held] = []
        first = len(states)
        for place, parameter in enumerate(group["params"]):
            state = new.state.get(parameter, {})
            if held := holdings.get(id(parameter)):
                state = copy.deepcopy(held.state)
                sources.append(held)
            elif (part := parts.get(id(parameter))) and (tables := _tables_in(holdings, part)):
                advice = "only densetbe's optimizers give the tables of a module their own settings"
                conversion.require_same(tables, keys, advice)
                state = _flat_state(_class_of(old), part, tables)
                sources += tables
            elif parameter.requires_grad:
                names = group.get("param_names")
                left_out.append(names[place] if names else f"parameter {place} of group {number}")
            states[first + place] = state
        settings: dict[str, Any] = {}
        if sources:
            conversion.require_same(sources, keys, "give the new optimizer the same groups")
            settings = {k: v for k, v in sources[0].group.items() if k not in NOT_SETTINGS}
            found_any = True
        groups.append(group | settings | {"params": list(range(first, len(states)))})
    _report(found_any, left_out)
    return {"state": {key: own for key, own in states.items() if own}, "param_groups": groups}


def _flat_state(kind: str, part: Part, tables: list[Held]) -> dict[str, Tensor]:
    if kind not in conversion.CONTINUED_BY or kind == "SparseAdam" or part.sparse:
        raise ValueError(
            f"{kind} cannot go on with {'sparse' if part.sparse else 'dense'} packed tables. "
            "torch.optim's SGD, Adagrad, Adam and AdamW can with dense ones, and densetbe's "
            "optimizers with both"
        )
    dtypes = {key: tensor.dtype for held in tables for key, tensor in held.tensors().items()}
    if not dtypes or not conversion.needs_state(part, tables):
        return {}
    if {*dtypes.values()} != {dtype := part.weights.dtype} and dtype != torch.float32:
        raise ValueError(
            f"torch.optim would round the state to {dtype}, as the tables now are; use one of "
            "densetbe's optimizers, which keep it in FP32"
        )
    state = {key: conversion.join_state(part, tables, key).to(dtype) for key in dtypes}
    if any("step" in held.state for held in tables):
        state["step"] = torch.tensor(float(conversion.count_steps(part, tables)))
    return state
