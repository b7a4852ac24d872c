"""Sharders that put TorchRec's tables on densetbe's kernels."""

from collections.abc import Mapping as _Mapping
from typing import Any as _Any

from ..torch._distributed import torchrec_compat as _compat

__all__ = ["sharders"]

# What the subclasses override or call, beyond TorchRec's public interface.
_NEEDED = {
    "distributed.batched_embedding_kernel": [
        "BaseBatchedEmbedding.init_parameters",
        "BaseBatchedEmbeddingBag.init_parameters",
        "EmbeddingFusedOptimizer",
    ],
    "distributed.composable.table_batched_embedding_slice": ["TableBatchedEmbeddingSlice"],
    "distributed.embedding": ["ShardedEmbeddingCollection._create_lookups"],
    "distributed.embeddingbag": ["ShardedEmbeddingBagCollection._create_lookups"],
    "distributed.embedding_kernel": ["BaseEmbedding"],
    "distributed.embedding_lookup": [
        "GroupedEmbeddingsLookup._create_embedding_kernel",
        "GroupedPooledEmbeddingsLookup._create_embedding_kernel",
        "GroupedPooledEmbeddingsLookup._forward",
        "GroupedPooledEmbeddingsLookup._forward_with_vbe_merging",
    ],
    "distributed.types": ["ShardingEnv2D"],
    "sparse.tensor_dict": ["maybe_td_to_kjt"],
}


def sharders(
    fused_params: _Mapping[str, _Any] | None = None,
    *,
    fuse_data_parallel: bool = False,
    qcomm_codecs_registry: dict[str, _Any] | None = None,
    use_index_dedup: bool = False,
) -> list[_Any]:
    """A sharder for EmbeddingBagCollection, and one for EmbeddingCollection, in that order.

    Give the list to TorchRec's planner and to DistributedModelParallel.

    Args:
        fused_params: As for FBGEMM's kernels: the optimizer and its settings, and output_dtype.
            on_bad_index="skip" may be added. Any that densetbe cannot honour is refused.
        fuse_data_parallel: Gives data-parallel tables the fused update too. By default they have
            a dense gradient and need an optimizer of yours, as they do with FBGEMM.
        qcomm_codecs_registry, use_index_dedup: As in TorchRec's own sharders.
    """
    _compat.require("densetbe.torchrec.sharders()", _NEEDED)
    from . import _fused_params, _sharders

    given = _fused_params.check_names({} if fused_params is None else fused_params)
    if fuse_data_parallel:  # which TorchRec then hands to each table
        given[_fused_params.FUSES_REPLICAS] = True
    return [
        _sharders.BagSharder(given, qcomm_codecs_registry),
        _sharders.SequenceSharder(given, qcomm_codecs_registry, use_index_dedup),
    ]
