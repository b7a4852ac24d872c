"""What the planner may choose for a collection, and the sharded module that it then becomes."""

from typing import Any

import torch
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder

from ..torch._distributed.torchrec_compat import private
from ._collections import ShardedBags, ShardedSequences


class _Sharder:
    def compute_kernels(self, sharding_type: str, compute_device_type: str) -> list[str]:
        """The names are FBGEMM's, as the planner and the state dicts know no others."""
        return ["dense" if sharding_type == "data_parallel" else "fused"]


class BagSharder(_Sharder, EmbeddingBagCollectionSharder):
    def sharding_types(self, compute_device_type: str) -> list[str]:
        """TorchRec leaves row-wise shards out on the CPU, though its exchange works there."""
        kinds = [*super().sharding_types(compute_device_type), "row_wise"]
        return [kind for kind in dict.fromkeys(kinds) if kind != "grid_shard"]

    def shard(
        self,
        module: Any,
        params: dict[str, Any],
        env: Any,
        device: torch.device | None = None,
        module_fqn: str | None = None,
    ) -> Any:
        codecs = self.qcomm_codecs_registry
        return ShardedBags(module, params, env, self.fused_params, device, codecs, module_fqn)

    @property
    def sharded_module_type(self) -> type:
        return ShardedBags


class SequenceSharder(_Sharder, EmbeddingCollectionSharder):
    def shard(
        self,
        module: Any,
        params: dict[str, Any],
        env: Any,
        device: torch.device | None = None,
        module_fqn: str | None = None,
    ) -> Any:
        options = self.qcomm_codecs_registry, private(self, "_use_index_dedup"), module_fqn
        return ShardedSequences(module, params, env, self.fused_params, device, *options)

    @property
    def sharded_module_type(self) -> type:
        return ShardedSequences
