"""Each table's own learning rate and weight decay.

The parameter group holds a rate as a factor of its "lr", so that a scheduler scales them all.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ..._spec import Spec, _brief
from .._passes.devices import runner_for
from .finding import Found, join, names_by_table

PerTable = Mapping[str, Mapping[str, float]]

# The library's limit. It could check these only at a step, as they lie on the device.
_SETTING_LIMIT = 1e12


def _checked(per_table: Any, rate_key: str) -> dict[str, dict[str, float]]:
    if not isinstance(per_table, Mapping):
        raise TypeError(f"per_table is {type(per_table).__name__}; give a dict by table name")
    checked: dict[str, dict[str, float]] = {}
    for name, settings in per_table.items():
        if not isinstance(name, str):
            raise TypeError(f"per_table has the key {name!r}; use the table's name, a string")
        if not isinstance(settings, Mapping):
            raise TypeError(f"per_table[{name!r}] is {settings!r}, and must be a dict")
        checked[name] = {}
        for key, value in settings.items():
            where = f"per_table[{name!r}][{key!r}]"
            if key not in (rate_key, "weight_decay"):
                raise ValueError(f"{where} is unknown; use {rate_key!r} or 'weight_decay'")
            if not hasattr(value, "__float__"):
                raise TypeError(f"{where} is {value!r}, and must be a number")
            limit = torch.inf if key == "lr_factor" else _SETTING_LIMIT
            if not 0 <= float(value) < limit:
                raise ValueError(f"{where} is {float(value)}, outside [0, {limit:g})")
            checked[name][key] = float(value)
    return checked


def _tables_by_name(holders: list[list[Found]]) -> dict[str, dict[tuple[int, str], str]]:
    """For each name, its tables as a group and a key in that group, each with a qualified name."""
    tables: dict[str, dict[tuple[int, str], str]] = {}
    for group, sharing in enumerate(holders):
        first = sharing[0].module
        for module, full_path, path in sharing:
            if module._spec.shapes != first._spec.shapes:  # its tables are not the group's
                continue
            for key, names in zip(first._spec.table_names, names_by_table(module), strict=True):
                for name, prefix in product(names, ("", path, full_path)):
                    tables.setdefault(join(prefix, name), {})[group, key] = join(path, name)
    return tables


def _share_out(per_table: PerTable, holders: list[list[Found]]) -> list[dict[str, Any]]:
    tables = _tables_by_name(holders)
    shares: list[dict[str, Any]] = [{} for _ in holders]
    for name, settings in _checked(per_table, "lr").items():
        if name not in tables:
            known = [each[0] for found, *_ in holders for each in names_by_table(found.module)]
            raise ValueError(
                f"per_table: no table is named {name!r}; they are {_brief.repr(known)}"
            )
        # The shards of one table share a group and a name.
        if len({(group, qualified) for (group, _), qualified in tables[name].items()}) > 1:
            raise ValueError(
                f"per_table: several tables are named {name!r}; choose one with its module's "
                f"path, as in {_brief.repr(list(tables[name].values()))}"
            )
        for group, key in tables[name]:
            own = shares[group].setdefault(key, {})
            for setting, value in settings.items():
                if own.setdefault(setting, value) != value:
                    raise ValueError(
                        f"per_table gives the table {key!r} another {setting} under the name "
                        f"{name!r}"
                    )
    return shares


def to_factors(
    per_table: PerTable, lr: float, holders: list[list[Found]]
) -> tuple[float, list[dict[str, Any]]]:
    """The "lr" of all parameter groups and the "per_table" of each, from a constructor's."""
    shares = _share_out(per_table, holders)
    rates = [own.get("lr", 0) for share in shares for own in share.values()]
    # No factor of 0 gives another rate. So the largest takes its place, and the rest are frozen.
    if lr == 0 and any(rates):
        lr = max(rates)
        for share, (found, *_) in zip(shares, holders, strict=True):
            for name in found.module._spec.table_names:
                share[name] = {"lr": 0.0} | share.pop(name, {})
    for share in shares:
        for own in share.values():
            if "lr" in own:
                rate = own.pop("lr")
                own["lr_factor"] = rate / lr if rate else 0.0
    return lr, shares


def check_factors(group: Mapping[str, Any], spec: Spec) -> dict[str, dict[str, float]]:
    tables = _checked(group.get("per_table") or {}, "lr_factor")
    try:
        for name in tables:
            spec.find_table(name)
    except ValueError as error:
        raise ValueError(f"per_table: {error}") from None
    return tables


class TableSettings:
    """An array of tbe_table_settings. It is updated in place, where a captured graph reads it."""

    def __init__(self) -> None:
        self._array: Tensor | None = None
        self._source: object = None
        self.largest_factor = 1.0  # or 1, if that is larger

    def follow(self, group: Mapping[str, Any], spec: Spec, device: torch.device) -> Tensor | None:
        per_table, decay = group.get("per_table") or {}, float(group.get("weight_decay", 0))
        if not per_table and self._array is None:
            return None
        if self._source == (per_table, decay, device):
            return self._array
        if runner_for(device).is_capturing():
            raise RuntimeError(
                "per_table, weight_decay or the device has changed since the last step; "
                "take one step before capturing a graph"
            )
        tables = check_factors(group, spec)
        each = (tables.get(name, {}) for name in spec.table_names)
        rows = [(own.get("lr_factor", 1), own.get("weight_decay", decay)) for own in each]
        with torch.inference_mode(False):
            array = torch.tensor(rows, dtype=torch.float64, device=device)
        if self._array is None or self._array.device != device:
            self._array = array
        else:
            self._array.copy_(array)
        self._source = tables, decay, device
        self.largest_factor = max(1, *(factor for factor, _ in rows))
        return self._array
