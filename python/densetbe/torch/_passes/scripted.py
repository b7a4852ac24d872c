"""What the module's forward needs, in the part of Python that torch.jit.script compiles."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    BatchSizes = Sequence[Sequence[int]]
else:  # TorchScript knows no Sequence
    BatchSizes = list[list[int]]


def flatten_batch_sizes(sizes: BatchSizes | None, num_features: int) -> list[int] | None:
    if sizes is None:
        return None
    flat: list[int] = []
    for ranks in sizes:
        flat += ranks
    if len(flat) == 0 or [len(ranks) for ranks in sizes] != [len(sizes[0])] * num_features:
        raise ValueError("batch_size_per_feature_per_rank needs a size for each feature and rank")
    return flat


def dtype_of(number: int) -> torch.dtype:
    """By SparseType.as_int()."""
    return torch.float32 if number == 0 else torch.float16 if number == 1 else torch.bfloat16
