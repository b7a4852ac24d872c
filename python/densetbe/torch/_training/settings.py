"""From a parameter group to the settings of a tbe_optimizer."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ... import _native as c
from ..._spec import whole_number
from .._module import DenseTBE
from .._passes.devices import Cpu

ADAMS = (c.ADAMW, c.ROWWISE_ADAM)
_LARGEST_FP32 = torch.finfo(torch.float32).max


def refuse_missing_options(group: Mapping[str, Any]) -> None:
    for option in ("momentum", "lr_decay", "amsgrad", "maximize"):
        if group.get(option):
            raise ValueError(f"the parameter group sets {option}, which this optimizer lacks")


def refuse_coupled_adam(algorithm: int, group: Mapping[str, Any]) -> None:
    is_coupled = group.get("weight_decay") and not group.get("decoupled_weight_decay", True)
    if algorithm in ADAMS and is_coupled:
        raise ValueError("the parameter group has Adam's weight_decay, which is not AdamW's")


def read_settings(algorithm: int, group: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a tbe_optimizer, but for state and rate. The library checks the limits."""
    refuse_missing_options(group)
    settings: dict[str, Any] = {
        "algorithm": algorithm,
        "rounding": c.ROUND_STOCHASTIC if group["stochastic_rounding"] else c.ROUND_NEAREST,
        "seed": whole_number(group["seed"], "seed", 0, 2**64),
        "weight_decay": float(group.get("weight_decay", 0)),
    }
    if algorithm != c.SGD:
        settings["epsilon"] = float(group["eps"])
        if settings["epsilon"] == 0:  # which the library would take for its default
            raise ValueError("eps is 0, and must be positive")
    if algorithm in ADAMS:
        settings["beta1"], settings["beta2"] = map(float, group["betas"])
        settings["flags"] = c.HAS_BETAS
    elif group.get("decoupled_weight_decay"):
        settings["flags"] = c.DECOUPLED_DECAY
    return settings


def check_and_size(algorithm: int, group: Mapping[str, Any], module: DenseTBE) -> Any:
    """Checks the settings, and has the library size the state, which no device changes."""
    if isinstance(lr := group["lr"], Tensor) and lr.numel() != 1:
        raise ValueError(f"lr has {lr.numel()} elements, and must have one")
    if not 0 <= (initial := group.get("initial_accumulator_value", 0)) <= _LARGEST_FP32:
        raise ValueError(f"initial_accumulator_value is {initial}; use a finite value >= 0")
    layout = Cpu.layout(module._spec_text, module.weights.dtype)
    settings = read_settings(algorithm, group) | {"learning_rate": float(lr)}
    return c.size_optimizer(layout=layout.handle, optimizer=settings)
