"""What TorchRec calls a lookup: one rank's kernels for one kind of sharding."""

from typing import Any

import torch
from torch import Tensor
from torchrec.distributed.embedding_lookup import (
    GroupedEmbeddingsLookup,
    GroupedPooledEmbeddingsLookup,
)

from . import _kernels


class _Lookup:
    def register_optim_state_tracker_fn(self, _record: Any) -> None:
        raise NotImplementedError(
            "TorchRec's delta tracker can follow an optimizer's state on FBGEMM's kernels only; "
            "with densetbe's sharders, use the tracking mode ID_ONLY or EMBEDDING"
        )


class BagLookup(_Lookup, GroupedPooledEmbeddingsLookup):
    def _create_embedding_kernel(
        self, config: Any, device: torch.device, group: Any, sharding_type: Any, _env: Any
    ) -> Any:
        kind = _kernels.FusedBags if _kernels.is_fused(config) else _kernels.DenseBags
        return kind(config, group, device, sharding_type)

    def _forward_with_vbe_merging(self, features_by_group: list[Any], **_: Any) -> Tensor:
        """A variable batch on several kernels. The result is flat, and ordered first by rank."""
        by_kernel = []
        outputs = self._forward(features_by_group)
        for config, features, output in zip(
            self.grouped_configs, features_by_group, outputs, strict=True
        ):
            bags = torch.tensor(features.stride_per_key_per_rank(), device="cpu")
            widths = torch.tensor(config.embedding_dims(), device="cpu")
            by_kernel.append(output.split((widths @ bags).tolist()))
        return torch.cat([part for parts in zip(*by_kernel, strict=True) for part in parts])


class SequenceLookup(_Lookup, GroupedEmbeddingsLookup):
    def _create_embedding_kernel(
        self, config: Any, group: Any, device: torch.device, _env: Any = None
    ) -> Any:
        kind = _kernels.FusedSequences if _kernels.is_fused(config) else _kernels.DenseSequences
        return kind(config, group, device)
