"""What all the optimizers share: their settings, their state and the step."""

import copy
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from ... import _native as c
from ..._out_of_memory import retry_without_idle_memory
from ..._spec import whole_number
from .. import _compat
from .._module import DenseTBE
from .._passes import micro_batches
from .._passes.devices import DTYPES, Cpu, cpu, runner_for
from .._passes.kernels import in_memory
from .._state.loading import holds_values
from .._state.state_dicts import check_table_order, check_table_shapes, describe_tables
from .history import History, check_same_tables
from .per_table import PerTable, TableSettings, check_factors, to_factors
from .sparse import history_of, newest_optimizer, register_optimizer
from .stand_in import StandIn

_ADAMS = (c.ADAMW, c.ROWWISE_ADAM)
_LARGEST_FP32 = torch.finfo(torch.float32).max


def _find_tables(module: object) -> DenseTBE:
    """The module itself, or inside a wrapper such as DDP."""
    if isinstance(module, nn.Module):
        found = [part for part in module.modules() if isinstance(part, DenseTBE)]
        if len(found) == 1 and found[0]._spec.formats:
            raise ValueError(
                "these tables are quantised or mixed, and so frozen; train a float module, such "
                "as their quantized('fp32').requires_grad_(), and quantise it afterwards"
            )
        if len(found) == 1 and len(list(module.parameters())) == 1:
            return found[0]
    raise TypeError(
        f"this optimizer takes one DenseTBE module, and got {type(module).__name__}; "
        "give the model's other parameters to one of torch.optim"
    )


class TableOptimizer(torch.optim.Optimizer):
    _algorithm: ClassVar[int]
    # The state's keys, which are those of torch.optim, by the buffer of tbe_optimizer.
    _state_keys: ClassVar[dict[str, str]] = {}

    # The parameter group has these only while they are in use. A distributed checkpoint must have
    # each key of the group that it is loaded into, and release 0.1 saved none of them.
    _optional_keys: ClassVar[tuple[str, ...]] = ("per_table",)

    # GradScaler then leaves the scale and its verdict on the device, for step() to apply.
    _step_supports_amp_scaling = True

    _in_backward = False  # also for the pickles of release 0.1

    def __init__(
        self, module: nn.Module, per_table: PerTable | None, in_backward: bool, **defaults: Any
    ) -> None:
        self._module, self._in_backward = _find_tables(module), bool(in_backward)
        if in_backward and not self._module.sparse:
            raise ValueError("in_backward=True needs a module that was built with sparse=True")
        weights = self._whole_weights()
        self._sized(defaults)
        if per_table is not None:
            given = float(defaults["lr"])
            lr, defaults["per_table"] = to_factors(per_table, given, self._module._spec)
            if lr != given:
                is_tensor = isinstance(defaults["lr"], Tensor)
                defaults["lr"] = defaults["lr"].fill_(lr) if is_tensor else lr
        for key in self._optional_keys:
            if not defaults.get(key):
                defaults.pop(key, None)
        super().__init__([weights], defaults)
        self._table_settings = TableSettings()
        # Now, as checkpoint loaders read its shapes, and a graph must not capture its making.
        if holds_values(weights):
            self._state(weights)
            self._table_settings.follow(defaults, self._module._spec, weights.device)
        register_optimizer(self)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError(
                "this optimizer trains one module; build another for the next, "
                "or use per_table for the tables of this one"
            )
        super().add_param_group(param_group)

    # ---- Settings, weights and state

    def _settings(self, group: dict[str, Any]) -> dict[str, Any]:
        """The fields of a tbe_optimizer, but for state and rate. The library checks the limits."""
        for option in ("momentum", "lr_decay", "amsgrad", "maximize"):
            if group.get(option):
                raise ValueError(f"the parameter group sets {option}, which this optimizer lacks")
        settings: dict[str, Any] = {
            "algorithm": self._algorithm,
            "rounding": c.ROUND_STOCHASTIC if group["stochastic_rounding"] else c.ROUND_NEAREST,
            "seed": whole_number(group["seed"], "seed", 0, 2**64),
            "weight_decay": float(group.get("weight_decay", 0)),
        }
        if self._algorithm != c.SGD:
            settings["epsilon"] = float(group["eps"])
            if settings["epsilon"] == 0:  # which the library would take for its default
                raise ValueError("eps is 0, and must be positive")
        if self._algorithm in _ADAMS:
            settings["beta1"], settings["beta2"] = map(float, group["betas"])
            settings["flags"] = c.HAS_BETAS
        elif group.get("decoupled_weight_decay"):
            settings["flags"] = c.DECOUPLED_DECAY
        return settings

    def _sized(self, group: dict[str, Any]) -> Any:
        """Checks the settings, and has the library size the state, which no device changes."""
        if isinstance(lr := group["lr"], Tensor) and lr.numel() != 1:
            raise ValueError(f"lr has {lr.numel()} elements, and must have one")
        if not 0 <= (initial := group.get("initial_accumulator_value", 0)) <= _LARGEST_FP32:
            raise ValueError(f"initial_accumulator_value is {initial}; use a finite value >= 0")
        layout = Cpu.layout(self._module._spec_text, self._module.weights.dtype)
        settings = self._settings(group) | {"learning_rate": float(lr)}
        return c.size_optimizer(layout=layout.handle, optimizer=settings)

    def _whole_weights(self) -> Tensor:
        weights: Tensor = self._module.weights
        is_whole = (
            isinstance(weights, nn.Parameter)
            and weights.shape[0] == self._module._spec.table_starts[-1]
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

    @retry_without_idle_memory
    def _first_state(self, weights: Tensor) -> dict[str, Tensor]:
        sized = self._sized(self.param_groups[0])
        runner = runner_for(weights.device)
        layout = runner.layout(self._module._spec_text, weights.dtype)
        with torch.inference_mode(False):
            state = {"step": weights.new_zeros((), dtype=torch.int64)}
            for field, key in self._state_keys.items():
                state[key] = runner.zeros(layout, torch.float32, sized[field])
        self._fill_accumulators(state)
        return state

    def _fill_accumulators(self, state: dict[str, Tensor]) -> None:
        initial = self.param_groups[0].get("initial_accumulator_value")
        if initial and "sum" in state:
            state["sum"].fill_(initial)

    def _state(self, weights: Tensor) -> dict[str, Tensor]:
        """On the weights' device."""
        state: dict[str, Tensor] = self.state[weights]
        if not state:
            state.update(self._first_state(weights))
        device = weights.device
        for key in ("step", *self._state_keys.values()):
            tensor = state[key]
            if tensor.dtype != (torch.int64 if key == "step" else torch.float32):
                raise TypeError(f"the optimizer's {key!r} has become {tensor.dtype}")
            if tensor.device != device or not tensor.is_contiguous() or tensor.is_neg():
                state[key] = retry_without_idle_memory(tensor.to)(device).contiguous().resolve_neg()
        return state

    # ---- The step

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Raises FloatingPointError, and changes nothing, if the gradient is not finite."""
        return self._step_or_clean_up(closure)

    @_compat.uncompiled
    def _step_or_clean_up(self, closure: Callable[[], Any] | None) -> Any:
        try:
            loss = None
            if closure is not None:
                with torch.enable_grad():
                    loss = closure()
            self._step(self._trained_weights())
        except BaseException:
            # GradScaler would leave these behind, and multiply the next step's scale by this one's.
            vars(self).pop("grad_scale", None)
            vars(self).pop("found_inf", None)
            raise
        return loss

    def _step(self, weights: Tensor) -> None:
        newest, gradient = newest_optimizer(weights), weights.grad
        if newest is not self and (self._in_backward or newest._in_backward):
            raise RuntimeError(
                "a newer optimizer has taken these weights over, and with in_backward=True they "
                "can have only one; use the newer one, or delete it"
            )
        if self._in_backward and hasattr(self, "found_inf"):
            raise RuntimeError(
                "in_backward=True does not work with GradScaler, and the backward has already "
                "applied the scaled gradient; start again with in_backward=False"
            )
        if gradient is None:
            return
        if not self._module._is_sparse and not isinstance(gradient, StandIn):
            self._update_all_rows(weights, gradient)
        elif (history := history_of(weights)) is not None:
            self._update_touched_rows(weights, history)

    def _step_in_backward(self, weights: Tensor, history: History) -> None:
        self._trained_weights()
        history_of(weights)  # which refuses a dense gradient, from another use of the weights
        self._update_touched_rows(weights, history)

    @retry_without_idle_memory
    def _update_all_rows(self, weights: Tensor, gradient: Tensor) -> None:
        dense = in_memory(gradient).contiguous()
        self._run_step(weights, gradients={"dtype": DTYPES[dense.dtype], "tables": dense})

    @retry_without_idle_memory
    def _update_touched_rows(self, weights: Tensor, history: History) -> None:
        check_same_tables(history.spec, self._module._spec_text)
        if history.device != weights.device:
            raise RuntimeError(
                f"the gradient is on {history.device}, and the tables are on {weights.device}; "
                "move them with module.to()"
            )
        if (fused := history.fused()) is not None:
            batches, optimizer = fused.batches, self._describe(weights, fused.scale)
            micro_batches.run(
                c.fused_step, batches, weights.dtype, tables=weights, optimizer=optimizer
            )
            torch.autograd.graph.increment_version(weights)
            history.note_step()
            return
        starts, rows, values, untouched = history.sums()
        # Where a row is listed, it is not finite either, and the library names it.
        if untouched != 0 and not len(rows) and not getattr(self, "found_inf", False):
            raise FloatingPointError("the gradient is NaN in every row; the step changed nothing")
        sparse = {"starts": rows.new_tensor(starts), "rows": rows, "values": values}
        self._run_step(weights, sparse=sparse)

    def _run_step(self, weights: Tensor, **gradients: Any) -> None:
        optimizer = self._describe(weights, None)
        runner = runner_for(weights.device)
        layout = runner.layout(self._module._spec_text, weights.dtype)
        size = c.workspace_bytes(layout=layout.handle)
        context = {"workspace": runner.empty(layout, torch.uint8, (size,))}
        runner.run(c.step, layout, context, tables=weights, optimizer=optimizer, **gradients)
        torch.autograd.graph.increment_version(weights)

    def _describe(self, weights: Tensor, scale: Tensor | None) -> dict[str, Any]:
        """The whole tbe_optimizer, for a gradient that is yet to be multiplied by `scale`."""
        if not weights.is_contiguous() or weights.is_neg():
            raise ValueError("the module's weights are not contiguous, or are a negated view")
        (group,), device = self.param_groups, weights.device
        settings, state = self._settings(group), self._state(weights)
        settings["steps"] = state["step"]
        for field, key in self._state_keys.items():
            settings[field] = state[key]
        settings["per_table"] = self._table_settings.follow(group, self._module._spec, device)

        lr = group["lr"]
        if isinstance(lr, Tensor) and lr.device == device and runner_for(device) is not cpu:
            settings["device_learning_rate"] = in_memory(lr).float().view(())
        else:
            settings["learning_rate"] = float(lr)

        # What GradScaler has left on the optimizer.
        if (found_inf := getattr(self, "found_inf", None)) is not None:
            settings["skip"] = torch.as_tensor(found_inf, dtype=torch.float32, device=device)
            if (loss_scale := getattr(self, "grad_scale", None)) is not None:
                scale = (1 if scale is None else scale) / loss_scale.to(device, torch.float32)
        elif scale is not None:  # without `skip`, a scale of 0 would skip the step
            settings["skip"] = scale.new_zeros(())
        settings["gradient_scale"] = scale
        return settings

    # ---- Saving and loading

    def state_dict(self) -> dict[str, Any]:
        """Its `_metadata` says which tables the state belongs to, as a module's does."""
        state_dict: Any = OrderedDict(super().state_dict())
        for group in state_dict.get("param_groups", ()):
            if "per_table" in group:  # PyTorch copies only the group's top level
                group["per_table"] = copy.deepcopy(group["per_table"])
        metadata = describe_tables(self._module._spec, self._module.table_names)
        state_dict._metadata = {"": metadata | {"optional_keys": list(self._optional_keys)}}
        return cast(dict[str, Any], state_dict)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """torch.optim's own would round the state to the weights' type.

        So the state is taken out after the last pre-hook, and put in before the first post-hook.
        """
        metadata = getattr(state_dict, "_metadata", {}).get("", {})
        weights, lr = self._trained_weights(), self.param_groups[0]["lr"]
        state: dict[str, Tensor] = {}
        saved: dict[str, Tensor] = {}

        def take_state_out(_: object, hooked: dict[str, Any]) -> dict[str, Any]:
            group = self._read_group(hooked["param_groups"], metadata)
            state.update(self._state(weights))
            for key, value in hooked["state"].get(group["params"][0], {}).items():
                if value is not None:
                    saved[key] = torch.as_tensor(value)
            if saved:
                self._check_saved_state(saved, state, metadata)
            return {"state": {}, "param_groups": [group]}

        def put_state_in(_: object) -> None:
            # All in place, so that a captured graph goes on with it.
            for key, tensor in state.items():
                tensor.copy_(saved[key]) if saved else tensor.zero_()
            if not saved:
                self._fill_accumulators(state)
            self.state[weights] = state
            (group,) = self.param_groups
            if isinstance(lr, Tensor):
                lr.detach().fill_(float(group["lr"]))
                group["lr"] = lr
            self._table_settings.follow(group, self._module._spec, weights.device)

        with (
            self.register_load_state_dict_pre_hook(take_state_out),
            self.register_load_state_dict_post_hook(put_state_in, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _read_group(self, groups: list[dict[str, Any]], metadata: dict[str, Any]) -> dict[str, Any]:
        """A setting that its writer did not know keeps the constructor's value."""
        if len(groups) != 1 or len(groups[0]["params"]) != 1:
            raise ValueError("the state dict has several parameters, and this optimizer has one")
        known = {*metadata.get("optional_keys", ())}
        if groups[0].get("weight_decay"):  # that of torch.optim's SGD and Adagrad is not decoupled
            known.add("decoupled_weight_decay")
        group = {key: value for key, value in self.defaults.items() if key not in known} | groups[0]
        is_coupled = group.get("weight_decay") and not group.get("decoupled_weight_decay", True)
        if self._algorithm in _ADAMS and is_coupled:
            raise ValueError("the state dict has Adam's weight_decay, which is not AdamW's")
        self._sized(group)
        check_factors(group, self._module._spec)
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
        return super().__getstate__() | {"_module": self._module, "_in_backward": self._in_backward}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """load_state_dict() calls this too."""
        super().__setstate__(state)
        vars(self).setdefault("_table_settings", TableSettings())
        register_optimizer(self)
