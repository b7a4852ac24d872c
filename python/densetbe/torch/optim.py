"""Optimizers for densetbe's modules. They keep FP32 state, and round 16-bit weights without bias.

All of them take these:
    module: A DenseTBE, a packed module, or a whole model. They train every float table of
        densetbe's in it, and leave other_parameters(module) to torch.optim.
    lr: A number, or a tensor of one element. One on the weights' GPU is read there, so that a
        captured graph follows a scheduler.
    stochastic_rounding: For FP16 and BF16 weights. It repeats exactly for the same `seed`, and
        under DDP every rank needs the same one.
    per_table: By table name, a dict with that table's own "lr", "weight_decay" or both. A
        scheduler scales every rate alike, and a rate of 0 freezes the table. A name that
        several modules have needs its module's path before it, as in "towers.0.item".
    in_backward: With sparse=True, each backward updates the weights itself and keeps no gradient.
        That rules out accumulation, clipping and GradScaler.

With sparse=True, untouched rows and their state stay as they are: they get no weight decay.

To go on from torch.optim on a model that is now packed, use load_state_dict() or carry_over().
"""

from typing import ClassVar

from torch import Tensor, nn

from .. import _native as c
from ._training.carry_over import carry_over
from ._training.finding import other_parameters
from ._training.optimizer import TableOptimizer
from ._training.per_table import PerTable

__all__ = [
    "SGD",
    "Adagrad",
    "AdamW",
    "RowWiseAdagrad",
    "RowWiseAdam",
    "carry_over",
    "other_parameters",
]


class SGD(TableOptimizer):
    """w -= lr * g.

    Weight decay adds weight_decay * w to g. If it is decoupled, it multiplies w by
    1 - lr * weight_decay instead.
    """

    _algorithm = c.SGD
    _optional_keys = ("per_table", "weight_decay", "decoupled_weight_decay")

    def __init__(
        self,
        module: nn.Module,
        lr: float | Tensor = 1e-3,
        *,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        stochastic_rounding: bool = True,
        seed: int = 0,
        per_table: PerTable | None = None,
        in_backward: bool = False,
    ) -> None:
        super().__init__(
            module,
            per_table,
            in_backward,
            lr=lr,
            weight_decay=weight_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            stochastic_rounding=stochastic_rounding,
            seed=seed,
        )


class _Adagrad(TableOptimizer):
    _state_keys: ClassVar = {"squares": "sum"}
    _optional_keys = (*SGD._optional_keys, "initial_accumulator_value")

    def __init__(
        self,
        module: nn.Module,
        lr: float | Tensor = 1e-2,
        *,
        eps: float = 1e-10,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        initial_accumulator_value: float = 0,
        stochastic_rounding: bool = True,
        seed: int = 0,
        per_table: PerTable | None = None,
        in_backward: bool = False,
    ) -> None:
        super().__init__(
            module,
            per_table,
            in_backward,
            lr=lr,
            eps=eps,
            weight_decay=weight_decay,
            decoupled_weight_decay=decoupled_weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            stochastic_rounding=stochastic_rounding,
            seed=seed,
        )


class Adagrad(_Adagrad):
    """s += g^2, and w -= lr * g / (sqrt(s) + eps), with an s for each weight.

    s starts at initial_accumulator_value. Weight decay is as in SGD.
    """

    _algorithm = c.ADAGRAD


class RowWiseAdagrad(_Adagrad):
    """Adagrad with one s for each row, which grows by the mean of the row's g^2."""

    _algorithm = c.ROWWISE_ADAGRAD


class AdamW(TableOptimizer):
    """As torch.optim.AdamW. With sparse=True, untouched rows and their moments stay as they are."""

    _algorithm = c.ADAMW
    _state_keys: ClassVar = {"momentum": "exp_avg", "squares": "exp_avg_sq"}

    def __init__(
        self,
        module: nn.Module,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        stochastic_rounding: bool = True,
        seed: int = 0,
        per_table: PerTable | None = None,
        in_backward: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        rounding = {"stochastic_rounding": stochastic_rounding, "seed": seed}
        super().__init__(module, per_table, in_backward, **settings, **rounding)


class RowWiseAdam(TableOptimizer):
    """AdamW with one second moment for each row, which follows the mean of the row's g^2."""

    _algorithm = c.ROWWISE_ADAM
    _state_keys: ClassVar = AdamW._state_keys

    def __init__(
        self,
        module: nn.Module,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        stochastic_rounding: bool = True,
        seed: int = 0,
        per_table: PerTable | None = None,
        in_backward: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        rounding = {"stochastic_rounding": stochastic_rounding, "seed": seed}
        super().__init__(module, per_table, in_backward, **settings, **rounding)
