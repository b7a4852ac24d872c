"""One of densetbe's optimizers, as TorchRec's fused optimizers expect to find FBGEMM's module."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..torch import DenseTBE
from ..torch._training.optimizer import TableOptimizer
from ._fused_params import Settings


class FusedUpdate:
    def __init__(self, tables: DenseTBE, settings: Settings) -> None:
        self._tables, self._settings = tables, settings
        self._optimizer: TableOptimizer = settings.make_optimizer(tables)
        self._optimizer._steps_for_each_lookup = True  # as FBGEMM does

    @property
    def _group(self) -> dict[str, Any]:
        return self._optimizer.param_groups[0]

    def split_embedding_weights(self) -> list[Tensor]:
        tables: list[Tensor] = self._tables.split_embedding_weights()
        return tables

    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        """Views for each table: a matrix with a value per weight, or a vector with one per row."""
        optimizer, shapes = self._optimizer, self._tables.embedding_specs
        by_table: list[dict[str, Tensor]] = [{} for _ in shapes]
        is_row_wise = "ROWWISE" in self._settings["optimizer"]
        for field, key in optimizer._state_keys.items():
            own = [shape[:1] if is_row_wise and field == "squares" else shape for shape in shapes]
            sizes = [torch.Size(shape).numel() for shape in own]
            if self._tables.weights.is_meta:
                whole = torch.empty(sum(sizes), dtype=torch.float32, device="meta")
            else:
                whole = optimizer._state(0)[key]
            for state, part, shape in zip(by_table, whole.split(sizes), own, strict=True):
                state[key] = part.view(shape)
        return by_table

    def get_learning_rate(self) -> float:
        return float(self._group["lr"])

    def set_learning_rate(self, lr: float) -> None:
        self._group["lr"] = float(lr)

    def set_optimizer_step(self, step: int) -> None:
        if step < 0:
            raise ValueError(f"the optimizer's step is {step}, and must be 0 or more")
        self._optimizer._state(0)["step"].fill_(step)

    def update_hyper_parameters(self, changes: Mapping[str, float]) -> None:
        """After an error, none has changed."""
        known = "lr", "eps", "beta1", "beta2", "weight_decay"
        if others := [name for name in changes if name not in known]:
            raise NotImplementedError(f"densetbe can update {', '.join(known)}, and not {others}")
        given = {**self._settings.given, "learning_rate": self.get_learning_rate(), **changes}
        given["learning_rate"] = given.pop("lr", given["learning_rate"])
        settings = Settings(given)
        (group,) = settings.check_optimizer().param_groups
        self._group.update({"weight_decay": 0} | group | {"params": self._group["params"]})
        self._settings = settings
