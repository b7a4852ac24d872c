"""Puts the module in the place of FBGEMM's, inside TorchRec."""

import importlib
import inspect
from typing import Any

from .._module import DenseTBE

_NAME = "DenseTableBatchedEmbeddingBagsCodegen"


def use_in_torchrec(**options: Any) -> None:
    """From now on, TorchRec builds its data-parallel tables with this module.

    Call it on each rank before sharding the model. `options` are the module's keyword-only ones,
    such as on_bad_index. Tables that are already built keep working as they were.
    """
    if others := sorted(options.keys() - set(inspect.getfullargspec(DenseTBE).kwonlyargs)):
        raise TypeError(f"use_in_torchrec() takes the module's keyword-only options, not {others}")
    kernels = importlib.import_module("torchrec.distributed.batched_embedding_kernel")
    if not hasattr(kernels, _NAME):
        raise RuntimeError(f"this TorchRec is not supported: {kernels.__name__} has no {_NAME}")
    replaced = getattr(kernels, _NAME)

    class StandIn(type):
        def __call__(cls, *arguments: Any, **named: Any) -> DenseTBE:
            return DenseTBE(*arguments, **(named | options))

        # TorchRec passes variable batch sizes only to an instance of the class by this name.
        def __instancecheck__(cls, module: object) -> bool:
            return isinstance(module, (DenseTBE, replaced))

    setattr(kernels, _NAME, StandIn(_NAME, (), {}))
