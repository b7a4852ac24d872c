"""From FBGEMM's fused_params to the options of densetbe's module and optimizer."""

import enum
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..torch import DenseTBE, optim
from ..torch._training.optimizer import TableOptimizer

# FBGEMM's, but for the last two. It reads row 0 for a bad id by default, and densetbe never does.
_DEFAULTS: dict[str, Any] = {
    "optimizer": "EXACT_SGD",
    "learning_rate": 0.01,
    "eps": 1e-8,
    "beta1": 0.9,
    "beta2": 0.999,
    "weight_decay": 0.0,
    "weight_decay_mode": "NONE",
    "stochastic_rounding": True,
    "gradient_clipping": False,
    "max_gradient": 1.0,
    "output_dtype": "fp32",
    "bounds_check_mode": "FATAL",
    "on_bad_index": "error",
}

# TorchRec groups tables by the first. The others need no honouring, as ids may have either type.
_HARMLESS = ("use_one_tbe_per_table", "embedding_table_index_type", "embedding_table_offset_type")
FUSES_REPLICAS = "_fuse_data_parallel"
_OFF_AT_ZERO = ("momentum", "max_norm")

_OPTIMIZERS: dict[str, type[TableOptimizer]] = {
    "EXACT_SGD": optim.SGD,
    "EXACT_ADAGRAD": optim.Adagrad,
    "EXACT_ROWWISE_ADAGRAD": optim.RowWiseAdagrad,
    "ADAM": optim.AdamW,
    "PARTIAL_ROWWISE_ADAM": optim.RowWiseAdam,
}

_CHOICES = {
    "optimizer": tuple(_OPTIMIZERS),
    "weight_decay_mode": ("NONE", "L2", "DECOUPLE"),
    "bounds_check_mode": ("FATAL", "V2_FATAL", "NONE"),
}
_ADVICE = {
    "bounds_check_mode": '. densetbe never reads row 0 for a bad id; on_bad_index="skip" skips it'
}


def _name_of(value: Any) -> Any:
    return value.name if isinstance(value, enum.Enum) else value


def check_names(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy. The numbers are checked later, when each table's own have joined them."""
    if not isinstance(given, Mapping):
        raise TypeError(f"fused_params is a {type(given).__name__}, and must be a dict")
    for key, value in given.items():
        if key not in (*_DEFAULTS, *_HARMLESS, FUSES_REPLICAS) and not (
            key in _OFF_AT_ZERO and value == 0
        ):
            raise ValueError(
                f"densetbe cannot honour the fused parameter {key}={value!r}; it takes "
                f"{', '.join(_DEFAULTS)}"
            )
        if key in _CHOICES and _name_of(value) not in _CHOICES[key]:
            raise ValueError(
                f"densetbe cannot honour the fused parameter {key}={_name_of(value)!r}; it takes "
                f"{', '.join(_CHOICES[key])}{_ADVICE.get(key, '')}"
            )
    return dict(given)


@dataclass(frozen=True)
class Settings:
    given: Mapping[str, Any]

    @staticmethod
    def of(config: Any) -> "Settings":
        """Those of a GroupedEmbeddingConfig, whose tables all have the same."""
        return Settings(config.fused_params or {})

    def __getitem__(self, key: str) -> Any:
        value = self.given.get(key, _DEFAULTS[key])
        return _name_of(value) if key in _CHOICES else value

    @property
    def module_options(self) -> dict[str, Any]:
        return {key: self[key] for key in ("output_dtype", "on_bad_index")}

    @property
    def largest_gradient(self) -> float | None:
        return float(self["max_gradient"]) if self["gradient_clipping"] else None

    @property
    def is_adam(self) -> bool:
        return self["optimizer"] in ("ADAM", "PARTIAL_ROWWISE_ADAM")

    @property
    def takes_weight_decay(self) -> bool:
        """FBGEMM's other updates ignore it."""
        if self["optimizer"] == "EXACT_ROWWISE_ADAGRAD":
            return bool(self["weight_decay_mode"] != "NONE")
        return self.is_adam

    def make_optimizer(self, module: DenseTBE) -> TableOptimizer:
        name = self["optimizer"]
        options = {"lr": self["learning_rate"], "stochastic_rounding": self["stochastic_rounding"]}
        if name != "EXACT_SGD":
            options["eps"] = self["eps"]
        if self.takes_weight_decay:
            options["weight_decay"] = self["weight_decay"]
        if self.is_adam:
            options["betas"] = self["beta1"], self["beta2"]
        else:
            options["decoupled_weight_decay"] = self["weight_decay_mode"] == "DECOUPLE"
        kind: Any = _OPTIMIZERS[name]
        optimizer: TableOptimizer = kind(module, in_backward=True, **options)
        return optimizer

    # These two build a stand-in, so that a rank refuses even what another rank is to hold.

    def check_module(self) -> DenseTBE:
        check_names(self.given)
        return DenseTBE([(1, 1)], device="meta", sparse=True, **self.module_options)

    def check_optimizer(self) -> TableOptimizer:
        optimizer = self.make_optimizer(self.check_module())
        if not (self.largest_gradient or 0) >= 0:
            raise ValueError(f"max_gradient is {self.largest_gradient}, and must be 0 or more")
        if self["weight_decay"] and not self.takes_weight_decay:
            warnings.warn(
                f"weight_decay={self['weight_decay']} has no effect, as in FBGEMM: it is for the "
                "Adams, and for EXACT_ROWWISE_ADAGRAD with a weight_decay_mode",
                stacklevel=1,
            )
        return optimizer
