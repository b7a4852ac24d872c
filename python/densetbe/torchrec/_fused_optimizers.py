"""What TorchRec shows of a fused update: an optimizer for a kernel, and one for each of its tables.

They take no step. They hand on a scheduler's rate, and hold the state under FBGEMM's keys.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor
from torchrec.distributed.batched_embedding_kernel import EmbeddingFusedOptimizer
from torchrec.optim.fused import FusedOptimizer

from ._fused_update import FusedUpdate

Optimizers = tuple[Any, dict[str, Any]]


def for_shards(
    update: FusedUpdate, tables: dict[str, Tensor], config: Any, group: Any
) -> Optimizers:
    make = partial(
        EmbeddingFusedOptimizer,
        config,
        update,
        group,
        embedding_weights_by_table=update.split_embedding_weights(),
        all_optimizer_states=update.get_optimizer_state(),
    )
    return make(), {
        name: make(create_for_table=name, param_weight_for_table=table)
        for name, table in tables.items()
    }


class _ForReplicas(FusedOptimizer):
    """TorchRec's own has no way to describe a table that every rank holds."""

    def __init__(self, update: FusedUpdate, tables: dict[str, Tensor], states: list[Any]) -> None:
        group = {"params": list(tables.values()), "lr": update.get_learning_rate()}
        super().__init__(tables, dict(zip(tables.values(), states, strict=True)), [group])
        self._update = update

    def step(self, closure: Any = None) -> None:
        self._update.set_learning_rate(self.param_groups[0]["lr"])

    def zero_grad(self, set_to_none: bool = False) -> None:
        self.step()

    def set_optimizer_step(self, step: int) -> None:
        self._update.set_optimizer_step(step)

    def update_hyper_parameters(self, params_dict: Mapping[str, float]) -> None:
        self._update.update_hyper_parameters(params_dict)


def for_replicas(update: FusedUpdate, tables: dict[str, Tensor]) -> Optimizers:
    """The keys are those of a sharded table, so that a checkpoint moves between the two."""
    states = {
        name: {f"{name}.{key if k else 'momentum1'}": state[key] for k, key in enumerate(state)}
        for name, state in zip(tables, update.get_optimizer_state(), strict=True)
    }
    weights = {f"{name}.weight": table for name, table in tables.items()}
    return _ForReplicas(update, weights, list(states.values())), {
        name: _ForReplicas(update, {"": table}, [states[name]]) for name, table in tables.items()
    }
