"""Finds densetbe's tables in a model that TorchRec has sharded, where modules() does not reach."""

import sys
from collections.abc import Iterator
from typing import Any

from torch import nn

from .._module import DenseTBE
from .torchrec_compat import private

# Where DistributedModelParallel keeps the user's model.
WRAPPED_MODEL = "_dmp_wrapped_module"


class FusedTables(DenseTBE):
    """Tables that a kernel of densetbe.torchrec updates with an optimizer of its own."""

    has_default_optimizer = False


def is_collection(module: nn.Module) -> bool:
    """Whether it is a sharded collection of tables. TorchRec is not imported for the answer."""
    types = sys.modules.get("torchrec.distributed.embedding_types")
    is_sharded = types is not None and isinstance(module, types.ShardedEmbeddingModule)
    return is_sharded and hasattr(module, "module_sharding_plan")


def collections_in(model: nn.Module) -> list[nn.Module]:
    return list(filter(is_collection, model.modules()))


def has_our_sharder(collection: nn.Module) -> bool:
    ours = sys.modules.get("densetbe.torchrec._collections")
    return ours is not None and isinstance(collection, ours.OnOurKernels)


def modules_in(collection: nn.Module) -> Iterator[DenseTBE]:
    """Those of this rank."""
    for lookup in private(collection, "_lookups"):
        yield from (each for each in lookup.modules() if isinstance(each, DenseTBE))


def unfused_tables(collection: Any) -> list[str]:
    """The names of the tables, on any rank, for which the plan has chosen the dense kernel."""
    plan = collection.module_sharding_plan
    return [name for name, sharding in plan.items() if sharding.compute_kernel == "dense"]


def name_shards(module: DenseTBE, config: Any) -> None:
    """After the tables of a GroupedEmbeddingConfig. A shard is named as a slice of its table."""
    names = [table.name + _as_slice(table) for table in config.embedding_tables]
    module._set_spec(module._spec.named(names))
    module.table_names = names
    vars(module)["_sharded_from"] = [table.name for table in config.embedding_tables]


def _as_slice(table: Any) -> str:
    row, column = table.local_metadata.shard_offsets if table.local_metadata else (0, 0)
    is_every_row = table.local_rows == table.num_embeddings
    rows = ":" if is_every_row else f"{row}:{row + table.local_rows}"
    if table.local_cols != table.embedding_dim:
        return f"[{rows}, {column}:{column + table.local_cols}]"
    return "" if is_every_row else f"[{rows}]"


def whole_table_names(module: DenseTBE) -> list[str]:
    """For each of its tables, that of which it may be a shard."""
    return vars(module).get("_sharded_from", module.table_names)  # type: ignore[no-any-return]


def whole_parameter(parameter: nn.Parameter) -> nn.Parameter:
    """TorchRec shows each table as a parameter, which is a slice of its kernel's `weights`."""
    slices = sys.modules.get("torchrec.distributed.composable.table_batched_embedding_slice")
    is_slice = slices is not None and isinstance(parameter, slices.TableBatchedEmbeddingSlice)
    return private(parameter, "_original_tensor") if is_slice else parameter


def fused_parameters(collection: nn.Module) -> Iterator[nn.Parameter]:
    """Those that the backward updates, on any kernel. TorchRec marks them so."""
    return (each for each in collection.parameters() if hasattr(each, "_in_backward_optimizers"))
