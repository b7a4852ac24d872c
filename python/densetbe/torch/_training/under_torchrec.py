"""What an optimizer trains in a model that TorchRec has sharded: tables with no fused update."""

import warnings

from torch import nn

from .._distributed import torchrec, torchrec_models
from .._distributed.torchrec_models import FusedTables
from .._module import DenseTBE


def _is_served(collection: nn.Module) -> bool:
    return torchrec_models.has_our_sharder(collection) or torchrec.is_in_use()


def _without_rows(names: list[str]) -> DenseTBE:
    return DenseTBE([(0, 1)] * len(names), use_cpu=True, table_names=names, sparse=True)


def unfused_modules(collection: nn.Module) -> list[DenseTBE]:
    """Every rank runs the same program, so the tables that it lacks are there with no rows."""
    modules = list(torchrec_models.modules_in(collection))
    held = [each for each in modules if not isinstance(each, FusedTables)]
    here = {name for each in modules for name in torchrec_models.whole_table_names(each)}
    elsewhere = [name for name in torchrec_models.unfused_tables(collection) if name not in here]
    return [*held, _without_rows(elsewhere)] if elsewhere and _is_served(collection) else held


def warn_of_default_updates(collections: list[nn.Module]) -> None:
    modules = (each for one in collections for each in torchrec_models.modules_in(one))
    if any(isinstance(each, FusedTables) and each.has_default_optimizer for each in modules):
        warnings.warn(
            "this optimizer leaves out the tables that have a fused update, and those train with "
            'SGD, as their fused_params name no "optimizer"',
            stacklevel=5,
        )


def in_place_of_none(collections: list[nn.Module]) -> DenseTBE:
    """Whether a table is left to train is the planner's choice, so a program has to go on."""
    if not any(map(_is_served, collections)):
        raise TypeError(
            "FBGEMM holds every table of this sharded model; shard it with "
            "densetbe.torchrec.sharders(), or call use_in_torchrec() before you shard it"
        )
    warnings.warn(
        "this optimizer has nothing to train: the plan gives every table a fused update, which "
        "follows the sharders' fused_params",
        stacklevel=5,
    )
    return _without_rows(["none"])
