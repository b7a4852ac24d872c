"""The module and its peers on the CPU, behind one interface.

Ids come ready split or shifted, and outputs are not joined, so that peers pay for neither.
"""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from batches import Bags, Table, join
from standings import OURS
from torch import Tensor
from torch.nn.functional import embedding_bag

# FBGEMM's CPU backward warns of its own operators.
warnings.filterwarnings("ignore", ".*an autograd kernel was not registered")


class Batched:
    """densetbe's module, or FBGEMM's. The output is FP32."""

    def __init__(self, kind: Any, precisions: Any, shape: list[Table], dtype: torch.dtype) -> None:
        specs = [(table.rows, table.width) for table in shape]
        self.module = kind(specs, weights_precision=precisions.from_dtype(dtype), use_cpu=True)
        self.weights = [self.module.weights]

    def prepare(self, parts: list[Bags]) -> Any:
        bags = join(parts, [0] * len(parts))
        return bags.ids, bags.offsets, None if bags.weights is None else bags.weights.float()

    def forward(self, batch: Any) -> Sequence[Tensor]:
        return (self.module(*batch),)

    def arrange(self, by_table: Sequence[Tensor]) -> list[Tensor]:
        """A matrix for each table, in the form of the outputs."""
        return [torch.cat(list(by_table), dim=1).float()]


class PerTable:
    """One embedding_bag call for each table. The outputs have the tables' type."""

    def __init__(self, tables: Sequence[Tensor]) -> None:
        self.frozen = [table.detach() for table in tables]
        self.weights = [table.detach().requires_grad_() for table in tables]

    def prepare(self, parts: list[Bags]) -> Any:
        """Copies, so that they are as warm in the cache as the others' joined batches."""
        dtype = self.weights[0].dtype
        return [
            (
                bags.ids.clone(),
                bags.offsets.clone(),
                None if bags.weights is None else bags.weights.to(dtype, copy=True),
            )
            for bags in parts
        ]

    def forward(self, batch: Any) -> Sequence[Tensor]:
        # PyTorch has a faster kernel for weights that need no gradient.
        tables = self.weights if torch.is_grad_enabled() else self.frozen
        return [
            embedding_bag(
                ids, table, offsets, mode="sum", per_sample_weights=scales, include_last_offset=True
            )
            for table, (ids, offsets, scales) in zip(tables, batch, strict=True)
        ]

    def arrange(self, by_table: Sequence[Tensor]) -> list[Tensor]:
        return [matrix.to(self.weights[0].dtype) for matrix in by_table]


class Stacked(PerTable):
    """One embedding_bag call on all tables, which must have one width."""

    def __init__(self, weights: Tensor, shape: list[Table]) -> None:
        super().__init__([weights.view(-1, shape[0].width)])
        self.first_rows = [0, *itertools.accumulate(table.rows for table in shape[:-1])]

    def prepare(self, parts: list[Bags]) -> Any:
        return super().prepare([join(parts, self.first_rows)])

    def arrange(self, by_table: Sequence[Tensor]) -> list[Tensor]:
        return super().arrange([torch.cat(list(by_table))])


Contender = Batched | PerTable


def names_for(shape: list[Table]) -> list[str]:
    has_one_width = len({table.width for table in shape}) == 1
    return [OURS, "fbgemm", "per_table", *(["stacked"] if has_one_width else [])]


def split(weights: Tensor, shape: list[Table]) -> list[Tensor]:
    parts = weights.split([table.rows * table.width for table in shape])
    return [part.view(table.rows, table.width) for part, table in zip(parts, shape, strict=True)]


def create(name: str, shape: list[Table], dtype: torch.dtype, shared: Tensor | None) -> Contender:
    """PyTorch's contenders view the `shared` flat weights, if given, so that all fit in memory."""
    if name == OURS:
        from densetbe.torch import DenseTBE, SparseType

        return Batched(DenseTBE, SparseType, shape, dtype)
    if name == "fbgemm":
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

        return Batched(
            fbgemm.DenseTableBatchedEmbeddingBagsCodegen, fbgemm.SparseType, shape, dtype
        )
    if shared is None:
        shared = torch.randn(sum(table.rows * table.width for table in shape), dtype=dtype)
    return Stacked(shared, shape) if name == "stacked" else PerTable(split(shared, shape))
