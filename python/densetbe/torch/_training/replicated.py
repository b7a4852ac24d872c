"""Which DDP wrapper keeps a sparse module alike on its ranks. With none, the module is local."""

import weakref
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .. import _compat

if TYPE_CHECKING:
    from .._distributed.replicas import Replicas

# By the id of a module, and by that of its weights.
_owners: dict[int, "Replicas"] = {}


def claim(replicas: "Replicas", ddp: Any, modules: list[Any]) -> None:
    """Until the wrapper is gone. `replicas` holds the weights, so their ids are not used again."""
    keys = [id(each) for module in modules for each in (module, module.weights)]
    _owners.update(dict.fromkeys(keys, replicas))
    weakref.finalize(ddp, _release, replicas, keys)
    # Under replicate() a module holds its wrapper, so holding the module would keep both for ever.
    for module in modules:
        weakref.finalize(module, _owners.pop, id(module), None)


def _release(replicas: "Replicas", keys: list[int]) -> None:
    for key in keys:
        if _owners.get(key) is replicas:
            _owners.pop(key, None)


def owner(weights: Tensor) -> "Replicas | None":
    return _owners.get(id(weights))


def deferring_owner(module: Any) -> "Replicas | None":
    """The owner that takes a lookup's bad input, where a backward is to follow on every rank."""
    replicas = owner(module.weights) if _owners else None
    is_training = replicas and module.training and torch.is_grad_enabled() and replicas.trains()
    return replicas if is_training else None


def is_frozen_in_training(module: Any) -> bool:
    """Frozen tables defer bad input too, except in a compiled graph, which that would break."""
    return not torch.compiler.is_compiling() and deferring_owner(module) is not None


def checked_owner(module: Any, weights: Tensor) -> "Replicas | None":
    """Refuses tables that would train by themselves while they seem to be distributed."""
    if _compat.is_managed_by_fsdp(module):
        raise RuntimeError(
            "with sparse=True, the tables cannot be sharded by FSDP; use DDP, or shard FP32 tables "
            "with sparse=False"
        )
    replicas, running = owner(weights), _compat.running_ddp()
    is_replaced = replicas is None and id(module) in _owners
    is_unknown = (
        running is not None
        and (replicas is None or replicas.ddp() is not running)
        and _compat.is_reduced_by(running, weights)
        and running.process_group.size() > 1
    )
    if is_replaced or is_unknown:
        raise RuntimeError(
            "with sparse=True, this DDP wrapper cannot average the tables' gradient: it is a copy, "
            "a newer wrapper has taken the tables, or their weights were replaced; wrap the model "
            "again"
        )
    return replicas
