"""Each table's own learning rate and weight decay.

The parameter group holds a rate as a factor of its "lr", so that a scheduler scales them all.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..._spec import Spec
from .._passes.devices import runner_for

PerTable = Mapping[str, Mapping[str, float]]

# The library's limit. It could check these only at a step, as they lie on the device.
_SETTING_LIMIT = 1e12


def _checked(per_table: Any, spec: Spec, rate_key: str) -> dict[str, dict[str, float]]:
    if not isinstance(per_table, Mapping):
        raise TypeError(f"per_table is {type(per_table).__name__}; give a dict by table name")
    checked: dict[str, dict[str, float]] = {}
    for name, settings in per_table.items():
        if not isinstance(name, str):
            raise TypeError(f"per_table has the key {name!r}; use the table's name, a string")
        try:
            spec.find_table(name)
        except ValueError as error:
            raise ValueError(f"per_table: {error}") from None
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


def to_factors(per_table: PerTable, lr: float, spec: Spec) -> tuple[float, PerTable]:
    """The parameter group's "lr" and "per_table", from a constructor's."""
    tables = _checked(per_table, spec, "lr")
    # No factor of 0 gives another rate. So the largest takes its place, and the rest are frozen.
    if lr == 0 and (largest := max((own.get("lr", 0) for own in tables.values()), default=0)):
        tables = {name: {"lr": 0.0} | tables.get(name, {}) for name in spec.table_names}
        lr = largest
    for own in tables.values():
        if "lr" in own:
            rate = own.pop("lr")
            own["lr_factor"] = rate / lr if rate else 0.0
    return lr, tables


def check_factors(group: Mapping[str, Any], spec: Spec) -> dict[str, dict[str, float]]:
    return _checked(group.get("per_table") or {}, spec, "lr_factor")


class TableSettings:
    """An array of tbe_table_settings. It is updated in place, where a captured graph reads it."""

    def __init__(self) -> None:
        self._array: Tensor | None = None
        self._source: object = None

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
        return self._array
