"""Optimizers for a DenseTBE. They keep FP32 state, and round 16-bit weights without bias."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from .. import _native as c
from .._out_of_memory import retry_without_idle_memory
from .._spec import whole_number
from . import _compat
from ._module import DenseTBE
from ._passes.devices import DTYPES, Cpu, runner_for
from ._state.loading import holds_values
from ._state.state_dicts import check_table_order, check_table_shapes, describe_tables
from ._training.sparse import Collector

__all__ = ["SGD", "Adagrad", "AdamW", "RowWiseAdagrad"]


def _find_tables(module: object) -> DenseTBE:
    """The module itself, or inside a wrapper such as DDP."""
    if isinstance(module, nn.Module):
        found = [part for part in module.modules() if isinstance(part, DenseTBE)]
        if len(found) == 1 and len(list(module.parameters())) == 1:
            return found[0]
    raise TypeError(
        f"this optimizer takes one DenseTBE module, and got {type(module).__name__}; "
        "give the model's other parameters to one of torch.optim"
    )


class _Optimizer(torch.optim.Optimizer):
    _algorithm: ClassVar[int]
    # The state's keys, which are those of torch.optim, by the buffer of tbe_optimizer.
    _state_keys: ClassVar[dict[str, str]] = {}

    # GradScaler then leaves the scale and its verdict on the device, for step() to apply.
    _step_supports_amp_scaling = True

    def __init__(self, module: nn.Module, **defaults: Any) -> None:
        self._module = _find_tables(module)
        super().__init__([self._whole_weights()], defaults)
        self._sized(defaults)
        self._attach()
        # Now, as checkpoint loaders read its shapes, and a graph must not capture its clearing.
        if holds_values(self._module.weights):
            self._state(self._module.weights)

    def _attach(self) -> None:
        # Not as a decorator, which would import the compiler along with the package.
        self._uncompiled_step = torch.compiler.disable(_Optimizer._step_or_clean_up)
        module = self._module
        if module.sparse:
            module._collector = module._collector or Collector()
            module._collector.optimizers.add(self)

    def _settings(self, group: dict[str, Any]) -> dict[str, Any]:
        """The fields of a tbe_optimizer, without the state. The library checks the limits."""
        for option in ("momentum", "weight_decay", "lr_decay", "amsgrad", "maximize"):
            if group.get(option) and option not in self.defaults:
                raise ValueError(f"the parameter group sets {option}, which this optimizer lacks")
        settings: dict[str, Any] = {
            "algorithm": self._algorithm,
            "rounding": c.ROUND_STOCHASTIC if group["stochastic_rounding"] else c.ROUND_NEAREST,
            "seed": whole_number(group["seed"], "seed", 0, 2**64),
            "learning_rate": float(group["lr"]),
        }
        if self._algorithm != c.SGD:
            settings["epsilon"] = float(group["eps"])
            if settings["epsilon"] == 0:  # which the library would take for its default
                raise ValueError("eps is 0, and must be positive")
        if self._algorithm == c.ADAMW:
            settings["beta1"], settings["beta2"] = map(float, group["betas"])
            settings.update(flags=c.HAS_BETAS, weight_decay=float(group["weight_decay"]))
        return settings

    def _sized(self, group: dict[str, Any]) -> Any:
        """Has the library check the settings, and size the state, which no device changes."""
        layout = Cpu.layout(self._module._spec_text, self._module.weights.dtype)
        return c.size_optimizer(layout=layout.handle, optimizer=self._settings(group))

    def _whole_weights(self) -> Tensor:
        weights: Tensor = self._module.weights
        is_whole = (
            isinstance(weights, nn.Parameter)
            and len(weights) == self._module._spec.table_starts[-1]
        )
        if not is_whole or hasattr(weights, "device_mesh") or _compat.is_flattened_by_fsdp(weights):
            raise RuntimeError(
                "the tables are sharded by FSDP, which these optimizers do not support; "
                "shard FP32 tables and use torch.optim, or use DDP"
            )
        return weights

    def _trained_weights(self) -> Tensor:
        weights: Tensor = self.param_groups[0]["params"][0]
        if weights is not self._whole_weights():
            raise RuntimeError("the module's weights were replaced; build a new optimizer")
        return weights

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("this optimizer trains one module; build another for the next")
        super().add_param_group(param_group)

    @retry_without_idle_memory
    def _state(self, weights: Tensor) -> dict[str, Tensor]:
        """Zero at first, and on the weights' device."""
        state: dict[str, Tensor] = self.state[weights]
        if not state:
            sized = self._sized(self.param_groups[0])
            runner = runner_for(weights.device)
            layout = runner.layout(self._module._spec_text, weights.dtype)
            with torch.inference_mode(False):
                moments = {
                    key: runner.zeros(layout, torch.float32, sized[field])
                    for field, key in self._state_keys.items()
                }
                state.update(step=weights.new_zeros((), dtype=torch.int64), **moments)
        for key in ("step", *self._state_keys.values()):
            state[key] = state[key].to(weights.device).contiguous()
            if state[key].dtype != (torch.int64 if key == "step" else torch.float32):
                raise TypeError(f"the optimizer's {key!r} has become {state[key].dtype}")
        return state

    def _apply_scaler(self, scale: Tensor | None, weights: Tensor) -> Tensor | None:
        """The factor for the gradient, with what GradScaler has left on the optimizer."""
        found_inf = getattr(self, "found_inf", None)
        if found_inf is None:
            return scale
        scale = weights.new_ones((), dtype=torch.float32) if scale is None else scale
        if (loss_scale := getattr(self, "grad_scale", None)) is not None:
            scale = scale / loss_scale.to(weights.device, torch.float32)
        return scale.masked_fill(torch.as_tensor(found_inf, device=weights.device) != 0, 0)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Raises FloatingPointError, and changes nothing, if the gradient is not finite."""
        return self._uncompiled_step(self, closure)

    def _step_or_clean_up(self, closure: Callable[[], Any] | None) -> Any:
        try:
            with torch.enable_grad():
                loss = None if closure is None else closure()
            self._step(self._trained_weights())
        except BaseException:
            # GradScaler would leave these behind, and multiply the next step's scale by this one's.
            vars(self).pop("grad_scale", None)
            vars(self).pop("found_inf", None)
            raise
        return loss

    @retry_without_idle_memory
    def _step(self, weights: Tensor) -> None:
        collector = self._module._collector
        if collector is None and weights.grad is not None:
            dense = weights.grad.contiguous()
            self._update(weights, None, gradients={"dtype": DTYPES[dense.dtype], "tables": dense})
        elif collector is not None and (found := collector.read(weights)):
            sparse, scale = found
            self._update(weights, scale, sparse=sparse._asdict())

    def _update(self, weights: Tensor, scale: Tensor | None, **gradients: Any) -> None:
        if not weights.is_contiguous():
            raise ValueError("the module's weights are not contiguous")
        (group,) = self.param_groups
        settings, state = self._settings(group), self._state(weights)
        settings |= {field: state[key] for field, key in self._state_keys.items()}
        settings.update(steps=state["step"], gradient_scale=self._apply_scaler(scale, weights))
        runner = runner_for(weights.device)
        layout = runner.layout(self._module._spec_text, weights.dtype)
        workspace = weights.new_empty(c.workspace_bytes(layout=layout.handle), dtype=torch.uint8)
        context = {"workspace": workspace}
        runner.run(c.step, layout, context, tables=weights, optimizer=settings, **gradients)
        torch.autograd.graph.increment_version(weights)

    def state_dict(self) -> dict[str, Any]:
        """Its `_metadata` says which tables the state belongs to, as a module's does."""
        state_dict: Any = OrderedDict(super().state_dict())
        state_dict._metadata = {"": describe_tables(self._module._spec, self._module.table_names)}
        return cast(dict[str, Any], state_dict)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """torch.optim's own would round the state to the weights' type.

        So the state is taken out after the last pre-hook, and put in before the first post-hook.
        """
        metadata = getattr(state_dict, "_metadata", {}).get("", {})
        weights = self._trained_weights()
        state: dict[str, Tensor] = {}
        saved: dict[str, Tensor] = {}

        def take_state_out(_: object, hooked: dict[str, Any]) -> dict[str, Any]:
            group = self._read_group(hooked["param_groups"])
            state.update(self._state(weights))
            for key, value in hooked["state"].get(group["params"][0], {}).items():
                if value is not None:
                    saved[key] = torch.as_tensor(value)
            if saved:
                self._check_saved_state(saved, state, metadata)
            return {"state": {}, "param_groups": [group]}

        def put_state_in(_: object) -> None:
            # In place, so that a captured graph goes on with it.
            for key, tensor in state.items():
                tensor.copy_(saved[key]) if saved else tensor.zero_()
            self.state[weights] = state

        with (
            self.register_load_state_dict_pre_hook(take_state_out),
            self.register_load_state_dict_post_hook(put_state_in, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _read_group(self, groups: list[dict[str, Any]]) -> dict[str, Any]:
        if len(groups) != 1 or len(groups[0]["params"]) != 1:
            raise ValueError("the state dict has several parameters, and this optimizer has one")
        group = self.defaults | groups[0]
        if group.get("weight_decay") and not group.get("decoupled_weight_decay", True):
            raise ValueError("the state dict has Adam's weight_decay, which is not AdamW's")
        self._sized(group)
        return group

    def _check_saved_state(
        self, saved: dict[str, Tensor], state: dict[str, Tensor], metadata: dict[str, Any]
    ) -> None:
        found, wanted = ({key: tuple(t.shape) for key, t in d.items()} for d in (saved, state))
        if found != wanted:
            raise ValueError(f"the saved state is {found}, and this optimizer's is {wanted}")
        try:
            check_table_order(self._module.table_names, metadata)
            if self._state_keys:  # a step count alone fits tables of any shape
                check_table_shapes(self._module._spec, metadata)
        except ValueError as error:
            raise ValueError(f"the optimizer's state was not loaded: {error}") from None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_module": self._module}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._attach()


class SGD(_Optimizer):
    """w -= lr * g.

    As in all four, `stochastic_rounding` applies to FP16 and BF16 weights, and repeats exactly for
    the same `seed`. Under DDP, every rank needs the same one.
    """

    _algorithm = c.SGD

    def __init__(
        self,
        module: nn.Module,
        lr: float = 1e-3,
        *,
        stochastic_rounding: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(module, lr=lr, stochastic_rounding=stochastic_rounding, seed=seed)


class _Adagrad(_Optimizer):
    _state_keys: ClassVar = {"squares": "sum"}

    def __init__(
        self,
        module: nn.Module,
        lr: float = 1e-2,
        *,
        eps: float = 1e-10,
        stochastic_rounding: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(module, lr=lr, eps=eps, stochastic_rounding=stochastic_rounding, seed=seed)


class Adagrad(_Adagrad):
    """s += g^2, and w -= lr * g / (sqrt(s) + eps), with an s for each weight."""

    _algorithm = c.ADAGRAD


class RowWiseAdagrad(_Adagrad):
    """Adagrad with one s for each row, which grows by the mean of the row's g^2."""

    _algorithm = c.ROWWISE_ADAGRAD


class AdamW(_Optimizer):
    """As torch.optim.AdamW. With sparse=True, untouched rows and their moments stay as they are."""

    _algorithm = c.ADAMW
    _state_keys: ClassVar = {"momentum": "exp_avg", "squares": "exp_avg_sq"}

    def __init__(
        self,
        module: nn.Module,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        stochastic_rounding: bool = True,
        seed: int = 0,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(module, **settings, stochastic_rounding=stochastic_rounding, seed=seed)
