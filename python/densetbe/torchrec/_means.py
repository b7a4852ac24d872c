"""The mean of a bag whose rows lie on several ranks. Those sum, and its own rank divides.

TorchRec does that too, but it also divides the features that are sharded in other ways, and takes
the wrong bags of a variable batch whose features it has reordered.
"""

from typing import Any

import torch
from torch import Tensor
from torchrec.sparse.jagged_tensor import KeyedTensor

_SPLITS_BAGS = ("row_wise", "table_row_wise")


def features_by_output(tables: list[Any], plan: dict[str, Any]) -> dict[str, str]:
    """Those that take such a mean. An output's name has the table's if tables share the feature."""
    return {
        name: key
        for table in tables
        if table.pooling.name == "MEAN" and plan[table.name].sharding_type in _SPLITS_BAGS
        for key in table.feature_names
        for name in (key, f"{key}@{table.name}")
    }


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


def divide(sums: Any, by: Tensor) -> Any:
    means = (sums.values() / by).to(sums.values().dtype)
    return KeyedTensor(sums.keys(), sums.length_per_key(), means)
