"""The mean of a bag whose rows lie on several ranks. Those sum, and its own rank divides.

TorchRec does that too, but it also divides the features that are sharded in other ways, and takes
the wrong bags of a variable batch whose features it has reordered.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchrec.sparse.jagged_tensor import KeyedTensor

SPLITS_BAGS = ("row_wise", "table_row_wise")


def divisor(features: Any, columns: list[tuple[str | None, int]]) -> Tensor:
    """For the whole output. `columns` has each part's width, and its feature if it is a mean."""
    sizes, eps = features.lengths(), 0.0
    if (weights := features.weights_or_none()) is not None:  # as TorchRec has it
        sizes = torch.ops.fbgemm.segment_sum_csr(1, features.offsets().int(), weights.detach())
        eps = 1e-6  # which TorchRec adds, and which shows where the weights are small
    sizes = torch.where(sizes == 0, 1, sizes.float() + eps)
    by_key = dict(zip(features.keys(), sizes.split(features.stride_per_key()), strict=True))
    if features.variable_stride_per_key():
        keys, repeats = features.inverse_indices()
        by_key = {
            key: by_key[key][each] for key, each in zip(keys, repeats, strict=True) if key in by_key
        }
    ones = torch.ones_like(next(iter(by_key.values())))
    parts = [(by_key[key] if key else ones)[:, None].expand(-1, width) for key, width in columns]
    return torch.cat(parts, dim=1)


def _divide(sums: Any, by: Tensor) -> Any:
    means = (sums.values() / by).to(sums.values().dtype)
    return KeyedTensor(sums.keys(), sums.length_per_key(), means)


def after(awaitable: Any, by: Tensor | None) -> Any:
    if by is not None:
        awaitable.callbacks.append(partial(_divide, by=by))
    return awaitable
