"""TorchRec's sharded collections, with densetbe's lookups. The exchanges stay TorchRec's own."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torchrec.distributed.embedding import ShardedEmbeddingCollection
from torchrec.distributed.embeddingbag import ShardedEmbeddingBagCollection
from torchrec.distributed.types import ShardingEnv2D, ShardingType
from torchrec.sparse.tensor_dict import maybe_td_to_kjt

from ..torch._distributed.torchrec_compat import private
from ..torch._enums import read_float
from . import _means
from ._fused_params import Settings
from ._kernels import is_fused
from ._lookups import BagLookup, SequenceLookup

_LACKING = ("use_virtual_table", "enable_embedding_update", "stash_weights")


def _check(config: Any) -> None:
    """Of a group of tables, which have the same type and settings."""
    settings = Settings.of(config)
    for table in config.embedding_tables:
        if table.compute_kernel.value not in ("fused", "dense"):
            raise ValueError(
                f'the plan gives table "{table.name}" the kernel {table.compute_kernel.value}, and '
                "densetbe has only fused and dense; plan with densetbe's sharders"
            )
        if options := [name for name in _LACKING if getattr(table, name, False)]:
            raise ValueError(f'table "{table.name}" sets {options[0]}, which densetbe lacks')
    try:
        read_float(config.data_type.name, "data_type")
        settings.check_optimizer() if is_fused(config) else settings.check_module()
    except (TypeError, ValueError) as error:
        raise type(error)(f'table "{config.embedding_tables[0].name}": {error}') from None


def _output_dtype(configs: Iterable[Any]) -> torch.dtype:
    """TorchRec exchanges the outputs of one kind of sharding as one tensor."""
    names = {
        read_float(Settings.of(config)["output_dtype"], "output_dtype"): table.name
        for config in configs
        for table in config.embedding_tables
    }
    if len(names) > 1:
        raise ValueError(
            f"the tables {list(names.values())} are sharded alike, and differ in output_dtype"
        )
    return next(iter(names)).as_dtype()


class OnOurKernels:
    def _shardings(self) -> Iterable[tuple[str, Any]]:
        raise NotImplementedError

    def _make_lookup(self, kind: str, configs: list[Any], **place: Any) -> Any:
        raise NotImplementedError

    def _create_lookups(self) -> None:
        env, device = private(self, "_env"), private(self, "_device") or torch.device("cpu")
        if isinstance(env, ShardingEnv2D):
            raise ValueError(
                "2-D parallelism (DMPCollection) is not supported: it would never synchronise "
                "the replicas of densetbe's tables; use DistributedModelParallel"
            )
        by_kind = {
            kind: private(sharding, "_grouped_embedding_configs_per_rank")
            for kind, sharding in self._shardings()
        }
        if "grid_shard" in by_kind:
            raise ValueError(
                "the sharding grid_shard is not supported; plan with densetbe's sharders"
            )
        # Every rank checks all ranks' tables. If one alone refused, the others would wait for it.
        groups = [each for by_rank in by_kind.values() for configs in by_rank for each in configs]
        for config in groups:
            _check(config)
        self._has_two_moments = any(is_fused(each) and Settings.of(each).is_adam for each in groups)
        for kind, by_rank in by_kind.items():
            dtype = _output_dtype(config for configs in by_rank for config in configs)
            place = {"pg": env.process_group, "device": device, "env": env}
            lookup = self._make_lookup(kind, by_rank[env.rank], **place)
            # The output of a rank without tables, whose type sizes what that rank receives.
            empty = private(lookup, "_dummy_embs_tensor")
            lookup._dummy_embs_tensor = empty.detach().to(dtype).requires_grad_()
            private(self, "_lookups").append(lookup)


class ShardedBags(OnOurKernels, ShardedEmbeddingBagCollection):
    def __init__(self, module: Any, plan: dict[str, Any], *arguments: Any) -> None:
        super().__init__(module, plan, *arguments)
        self._feature_of_mean = _means.features_by_output(module.embedding_bag_configs(), plan)
        private(self, "_has_mean_pooling_callback")

    def input_dist(self, ctx: Any, features: Any) -> Any:
        # _means takes its place. Managed collisions never call this, and so they keep TorchRec's.
        self._has_mean_pooling_callback = False
        if feature_of := self._feature_of_mean:
            outputs = private(self, "_embedding_names"), private(self, "_embedding_dims")
            columns = [(feature_of.get(name), width) for name, width in zip(*outputs, strict=True)]
            ctx.divisor = _means.divisor(maybe_td_to_kjt(features), columns)
        return super().input_dist(ctx, features)

    def output_dist(self, ctx: Any, output: Any) -> Any:
        return self._with_means(super().output_dist(ctx, output), ctx)

    def compute_and_output_dist(self, ctx: Any, input: Any) -> Any:
        return self._with_means(super().compute_and_output_dist(ctx, input), ctx)

    def update_shards(self, *arguments: Any, **options: Any) -> None:
        if self._has_two_moments:
            raise NotImplementedError(
                "TorchRec's reshard() would lose the second moment of a fused Adam; save a "
                "checkpoint, and load it into a model with the new plan"
            )
        super().update_shards(*arguments, **options)

    def _with_means(self, output: Any, ctx: Any) -> Any:
        if ctx.divisor is not None and not self._has_mean_pooling_callback:
            output.callbacks.append(partial(_means.divide, by=ctx.divisor))
        return output

    def _shardings(self) -> Iterable[tuple[str, Any]]:
        kinds, shardings = private(self, "_sharding_types"), private(self, "_embedding_shardings")
        return zip(kinds, shardings, strict=True)

    def _make_lookup(self, kind: str, configs: list[Any], **place: Any) -> Any:
        return BagLookup(
            configs,
            sharding_type=ShardingType(kind),
            scale_weight_gradients=kind != "data_parallel",
            **place,
        )


class ShardedSequences(OnOurKernels, ShardedEmbeddingCollection):
    def _shardings(self) -> Iterable[tuple[str, Any]]:
        return list(private(self, "_sharding_type_to_sharding").items())

    def _make_lookup(self, kind: str, configs: list[Any], **place: Any) -> Any:
        return SequenceLookup(configs, **place)
