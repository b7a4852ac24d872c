"""PyTorch modules that take the place of nn.EmbeddingBag, and of FBGEMM's dense embedding."""

import sys as _sys

try:
    import torch as _torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "densetbe.torch needs PyTorch: pip install torch", name="torch"
    ) from None

# The first with torch_parallel_for and Tensor.grad_dtype.
if tuple(map(int, _torch.__version__.split(".")[:2])) < (2, 10):
    raise ImportError(f"densetbe.torch needs PyTorch 2.10 or later; this is {_torch.__version__}")

from . import optim
from ._distributed.torchrec import use_in_torchrec
from ._enums import PoolingMode, SparseType
from ._module import DenseTableBatchedEmbeddingBagsCodegen, DenseTBE
from ._pack.module import PackedEmbeddings, pack
from ._pack.part import Part as _Part
from ._passes.devices import check_faults
from ._passes.operators import operator_library
from ._passes.recycling import release_memory
from ._state.converting import convert_checkpoint

__all__ = [
    "DenseTBE",
    "DenseTableBatchedEmbeddingBagsCodegen",
    "PackedEmbeddings",
    "PoolingMode",
    "SparseType",
    "check_faults",
    "convert_checkpoint",
    "operator_library",
    "optim",
    "pack",
    "release_memory",
    "use_in_torchrec",
]

# Pickles name these by their public path, so that their files may move.
for _each in (
    *(DenseTBE, PackedEmbeddings, PoolingMode, SparseType, _Part),
    *(check_faults, convert_checkpoint, operator_library, pack, release_memory, use_in_torchrec),
):
    _each.__module__ = __name__
_Part.__qualname__ = "_Part"
for _old_file in "_devices", "_recycling", "_torchrec":  # as pickles of release 0.1 have them
    _sys.modules[f"{__name__}.{_old_file}"] = _sys.modules[__name__]
