"""Puts the module in the place of FBGEMM's dense one, inside TorchRec."""

import functools
import importlib
import inspect
import warnings
from typing import Any

from torch import nn

from .._module import DenseTBE
from . import torchrec_compat, torchrec_models

_KERNELS = "distributed.batched_embedding_kernel"
_NAME = "DenseTableBatchedEmbeddingBagsCodegen"


def use_in_torchrec(**options: Any) -> None:
    """From now on, TorchRec builds the tables that have its dense kernel with this module.

    Its planner chooses that kernel for data-parallel tables alone. To have densetbe serve every
    table, use densetbe.torchrec.sharders() instead.

    Call it on each rank before sharding the model. `options` are the module's keyword-only ones,
    such as on_bad_index. Tables that are already built keep working as they were.
    """
    if others := sorted(options.keys() - set(inspect.getfullargspec(DenseTBE).kwonlyargs)):
        raise TypeError(f"use_in_torchrec() takes the module's keyword-only options, not {others}")
    torchrec_compat.require("use_in_torchrec()", {_KERNELS: [_NAME]})
    kernels = importlib.import_module(f"torchrec.{_KERNELS}")
    replaced = getattr(kernels, _NAME)

    class StandIn(type):
        def __call__(cls, *arguments: Any, **named: Any) -> DenseTBE:
            return DenseTBE(*arguments, **(named | options))

        # TorchRec passes variable batch sizes only to an instance of the class by this name.
        def __instancecheck__(cls, module: object) -> bool:
            return isinstance(module, (DenseTBE, replaced))

    setattr(kernels, _NAME, StandIn(_NAME, (), {}))
    _watch_the_sharding()


@functools.cache
def _watch_the_sharding() -> None:
    nn.modules.module.register_module_module_registration_hook(_follow)


def is_in_use() -> bool:
    return _watch_the_sharding.cache_info().currsize > 0


def _follow(owner: Any, name: str, module: nn.Module) -> None:
    """Called whenever a module is stored in another."""
    if name == "_emb_module" and isinstance(module, DenseTBE) and hasattr(owner, "config"):
        if not module._spec.names:
            torchrec_models.name_shards(module, owner.config)
    elif name == torchrec_models.WRAPPED_MODEL and not hasattr(owner, name):
        _warn_if_none_is_served(module)


def _warn_if_none_is_served(model: nn.Module) -> None:
    for collection in torchrec_models.collections_in(model):
        if torchrec_models.has_our_sharder(collection) or torchrec_models.unfused_tables(
            collection
        ):
            return
    warnings.warn(
        "use_in_torchrec() serves no table of this model: it takes those with the dense kernel, "
        "and the plan has given every table to another of FBGEMM's. To run them on densetbe, pass "
        "densetbe.torchrec.sharders() to the planner and to DistributedModelParallel",
        stacklevel=5,
    )
