"""What TorchRec calls a kernel: one rank's shards of a group of tables, in one module."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torchrec.distributed.batched_embedding_kernel import (
    BaseBatchedEmbedding,
    BaseBatchedEmbeddingBag,
)
from torchrec.distributed.composable.table_batched_embedding_slice import TableBatchedEmbeddingSlice
from torchrec.distributed.embedding_kernel import BaseEmbedding
from torchrec.optim.fused import FusedOptimizerModule

from ..torch import DenseTBE, PoolingMode
from ..torch._distributed.torchrec_compat import private
from ..torch._distributed.torchrec_models import FusedTables, name_shards
from ..torch._passes.devices import choose_device
from . import _fused_optimizers
from ._fused_params import FUSES_REPLICAS, Settings
from ._fused_update import FusedUpdate


def _is_replicated(config: Any) -> bool:
    return config.embedding_tables[0].global_metadata is None


def is_fused(config: Any) -> bool:
    if _is_replicated(config):
        return FUSES_REPLICAS in Settings.of(config).given
    return bool(config.compute_kernel.value == "fused")


def _integers(values: Tensor) -> Tensor:
    """An empty list may have any type."""
    return values if values.dtype == torch.int32 else values.long()


class _Kernel(BaseEmbedding):
    """Tables with a dense gradient, which the user's optimizer trains."""

    _is_pooled = False

    def __init__(self, config: Any, group: Any, device: torch.device, *sharding: Any) -> None:
        super().__init__(config, group, device, *sharding)
        self._settings = Settings.of(config)
        tables = config.embedding_tables
        self._emb_module = self._make_module(
            [(table.local_rows, table.local_cols) for table in tables],
            [index for index, table in enumerate(tables) for _ in range(table.num_features())],
            config.data_type.name,
            private(self, "_pooling") if self._is_pooled else PoolingMode.NONE,
            device=device,
            **self._settings.module_options,
        )
        name_shards(self._emb_module, config)
        self._slices = dict(self._make_slices(group))
        self.init_parameters()

    def _make_module(self, *arguments: Any, device: torch.device, **options: Any) -> DenseTBE:
        return DenseTBE(*arguments, **options, device=device)

    def _make_slices(self, _group: Any) -> Iterator[tuple[str, Tensor]]:
        return self._slices_of(self._emb_module.weights)

    def _slices_of(self, weights: Tensor) -> Iterator[tuple[str, Tensor]]:
        """A parameter for each table. Column shards of one table lie one below the other in it."""
        end = 0
        for name, group in groupby(self.config.embedding_tables, lambda table: table.name):
            shards = list(group)
            rows, width = sum(shard.local_rows for shard in shards), shards[0].local_cols
            start, end = end, end + rows * width
            yield name, TableBatchedEmbeddingSlice(weights, start, end, rows, width)

    @property
    def emb_module(self) -> DenseTBE:
        return self._emb_module

    def forward(self, features: Any) -> Tensor:
        weights, sizes = features.weights_or_none(), None
        if not self._is_pooled or (weights is not None and not weights.is_floating_point()):
            weights = None  # TorchRec carries other things there too
        if self._is_pooled and features.variable_stride_per_key():
            sizes = features.stride_per_key_per_rank()
        ids, offsets = _integers(features.values()), _integers(features.offsets())
        output: Tensor = self._emb_module(ids, offsets, weights, None, sizes)
        return output

    def named_parameters_by_table(self) -> Iterator[tuple[str, Tensor]]:
        return iter(self._slices.items())

    def named_parameters(self, prefix: str = "", *_: Any, **__: Any) -> Iterator[Any]:
        name = "/".join(self._slices) + ".weight"
        yield f"{prefix}.{name}" if prefix else name, self._emb_module.weights

    def named_buffers(self, *_: Any, **__: Any) -> Iterator[Any]:
        """The module's own describe the layout, and DDP would broadcast them in every forward."""
        return iter(())


class _EvictingTables(FusedTables):
    optimizer_state: list[dict[str, Tensor]]  # views, for each table

    def reset_embedding_weight_momentum(
        self,
        pruned_indices: Tensor,
        pruned_indices_offsets: Tensor,
        logical_table_ids: Tensor,
        buffer_ids: Tensor,
    ) -> None:
        """FBGEMM's method, which managed collisions call for the rows that they give to new ids."""
        tables, starts = self.split_embedding_weights(), pruned_indices_offsets.tolist()
        for table, part in zip(logical_table_ids.tolist(), buffer_ids.tolist(), strict=True):
            rows = pruned_indices[starts[part] : starts[part + 1]]
            for values in tables[table], *self.optimizer_state[table].values():
                values.data[rows] = 0  # so that an earlier forward can still have its backward


class _FusedKernel(_Kernel, FusedOptimizerModule):
    """Tables that each backward updates."""

    def _make_module(self, *arguments: Any, device: torch.device, **options: Any) -> DenseTBE:
        # FBGEMM's draws no random numbers either, so one seed starts both from the same weights.
        tables = _EvictingTables(*arguments, **options, sparse=True, device="meta")
        tables._allocate(tables.weights.dtype, choose_device(device, use_cpu=False))
        tables.has_default_optimizer = "optimizer" not in self._settings.given
        return tables

    def _make_slices(self, group: Any) -> Iterator[tuple[str, Tensor]]:
        update = FusedUpdate(self._emb_module, self._settings)
        vars(self._emb_module)["optimizer_state"] = update.get_optimizer_state()
        tables = dict(self._slices_of(self._emb_module.weights.detach()))
        if _is_replicated(self.config):
            self._optimizer, by_table = _fused_optimizers.for_replicas(update, tables)
        else:
            self._optimizer, by_table = _fused_optimizers.for_shards(
                update, tables, self.config, group
            )
        for name, table in tables.items():
            vars(table)["_in_backward_optimizers"] = [by_table[name]]
        return iter(tables.items())

    @property
    def fused_optimizer(self) -> Any:
        return self._optimizer

    def forward(self, features: Any) -> Tensor:
        output = super().forward(features)
        if output.requires_grad and (largest := self._settings.largest_gradient) is not None:
            output.register_hook(partial(torch.clamp, min=-largest, max=largest))
        return output


class DenseBags(_Kernel, BaseBatchedEmbeddingBag):
    _is_pooled = True


class DenseSequences(_Kernel, BaseBatchedEmbedding):
    pass


class FusedBags(_FusedKernel, BaseBatchedEmbeddingBag):
    _is_pooled = True


class FusedSequences(_FusedKernel, BaseBatchedEmbedding):
    pass
