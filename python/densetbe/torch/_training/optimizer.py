"""What all the optimizers share: a parameter group and its state for each module's weights."""

import copy
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from ..._out_of_memory import retry_without_idle_memory
from .. import _compat
from .._module import DenseTBE
from .._pack.part import Part
from .._passes.devices import cpu, runner_for
from .._passes.kernels import in_memory
from .._state.loading import holds_values
from . import conversion, plain_state_dict, saved_state
from .finding import find_trainable, join
from .history import History
from .per_table import PerTable, TableSettings, to_factors
from .settings import check_and_size, read_settings
from .sparse import history_of, newest_optimizer, register_optimizer
from .stand_in import StandIn
from .step import Gradient, Step, all_rows, take_all_or_none, touched_rows


def _whole_weights(module: DenseTBE) -> Tensor:
    weights: Tensor = module.weights
    is_whole = (
        isinstance(weights, nn.Parameter) and weights.shape[0] == module._spec.table_starts[-1]
    )
    if not is_whole or hasattr(weights, "device_mesh") or _compat.is_flattened_by_fsdp(weights):
        raise RuntimeError(
            "the tables are sharded by FSDP, which these optimizers do not support; "
            "shard FP32 tables and use torch.optim, or use DDP"
        )
    return weights


class TableOptimizer(torch.optim.Optimizer):
    """A method's `index` is that of a parameter group, and so of its module."""

    _algorithm: ClassVar[int]
    # The state's keys, which are those of torch.optim, by the buffer of tbe_optimizer.
    _state_keys: ClassVar[dict[str, str]] = {}

    # A parameter group has these only while they are in use. A distributed checkpoint must have
    # each key of the group that it is loaded into, and release 0.1 saved none of them.
    _optional_keys: ClassVar[tuple[str, ...]] = ("per_table",)

    # GradScaler then leaves the scale and its verdict on the device, for step() to apply.
    _step_supports_amp_scaling = True

    _in_backward = False  # also for the pickles of release 0.1
    _steps_for_each_lookup = False  # in the backward, and not once for them all

    def __init__(
        self, module: nn.Module, per_table: PerTable | None, in_backward: bool, **defaults: Any
    ) -> None:
        holders = find_trainable(module)
        self._tables = [found.module for found, *_ in holders]
        self._paths = [found.path for found, *_ in holders]
        self._in_backward = bool(in_backward)
        if in_backward:
            self._check_sparse()
        all_weights = [_whole_weights(each) for each in self._tables]
        check_and_size(self._algorithm, defaults, self._tables[0])
        shares: list[dict[str, Any]] = [{} for _ in holders]
        if per_table is not None:
            given = float(defaults["lr"])
            lr, shares = to_factors(per_table, given, holders)
            if lr != given:
                is_tensor = isinstance(defaults["lr"], Tensor)
                defaults["lr"] = defaults["lr"].fill_(lr) if is_tensor else lr
        # What the constructor gave each group, beyond the defaults.
        self._own_defaults = [{"per_table": share} if share else {} for share in shares]
        if len(holders) == 1:
            defaults |= self._own_defaults[0]
        for key in self._optional_keys:
            if not defaults.get(key):
                defaults.pop(key, None)
        pairs = zip(all_weights, self._own_defaults, strict=True)
        super().__init__([{"params": [weights]} | own for weights, own in pairs], defaults)
        self._table_settings = [TableSettings() for _ in holders]
        # Now, as checkpoint loaders read its shapes, and a graph must not capture its making.
        for index, weights in enumerate(all_weights):
            if holds_values(weights):
                if self._needs_state(index):
                    self._state(index)
                self._follow_per_table(index)
        register_optimizer(self)

    def _check_sparse(self) -> None:
        """A frozen module may have a dense gradient, if it is not the only kind."""
        has_sparse = any(module.sparse for module in self._tables)
        for module, path in zip(self._tables, self._paths, strict=True):
            if not module.sparse and (module.weights.requires_grad or not has_sparse):
                which = f"; the one with the table {join(path, module.table_names[0])!r} was not"
                raise ValueError(
                    "in_backward=True needs a module that was built with sparse=True"
                    + (which if len(self._tables) > 1 else "")
                )

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if len(self.param_groups) >= len(self._tables):
            raise ValueError(
                "this optimizer trains the modules that it was built on; build another for the "
                "next, or use per_table for the tables of these"
            )
        super().add_param_group(param_group)

    # ---- Weights and state

    def _trained_weights(self, index: int) -> Tensor:
        weights: Tensor = self.param_groups[index]["params"][0]
        if weights is not _whole_weights(self._tables[index]):
            raise RuntimeError("the module's weights were replaced; build a new optimizer")
        return weights

    def _needs_state(self, index: int) -> bool:
        """A frozen module gets none until it steps, unless the optimizer is for it alone."""
        return self._tables[index].weights.requires_grad or self._has_one_dense_tbe()

    def _has_one_dense_tbe(self) -> bool:
        return len(self._tables) == 1 and not isinstance(self._tables[0], Part)

    def _state_shapes(self, module: DenseTBE, group: dict[str, Any]) -> dict[str, tuple[int, ...]]:
        sized = check_and_size(self._algorithm, group, module)
        return {"step": ()} | {key: (sized[field],) for field, key in self._state_keys.items()}

    @retry_without_idle_memory
    def _first_state(self, index: int) -> dict[str, Tensor]:
        module, group = self._tables[index], self.param_groups[index]
        shapes, weights = self._state_shapes(module, group), group["params"][0]
        runner = runner_for(weights.device)
        layout = runner.layout(module._spec_text, weights.dtype)
        with torch.inference_mode(False):
            state = {"step": weights.new_zeros((), dtype=torch.int64)}
            for key in self._state_keys.values():
                state[key] = runner.zeros(layout, torch.float32, *shapes[key])
        self._fill_accumulators(index, state)
        return state

    def _fill_accumulators(self, index: int, state: dict[str, Tensor]) -> None:
        initial = self.param_groups[index].get("initial_accumulator_value")
        if initial and "sum" in state:
            state["sum"].fill_(initial)

    def _state(self, index: int) -> dict[str, Tensor]:
        """On the weights' device."""
        weights = self.param_groups[index]["params"][0]
        state: dict[str, Tensor] = self.state[weights]
        if not state:
            state.update(self._first_state(index))
        device = weights.device
        for key in ("step", *self._state_keys.values()):
            tensor = state[key]
            if tensor.dtype != (torch.int64 if key == "step" else torch.float32):
                raise TypeError(f"the optimizer's {key!r} has become {tensor.dtype}")
            if tensor.device != device or not tensor.is_contiguous() or tensor.is_neg():
                state[key] = retry_without_idle_memory(tensor.to)(device).contiguous().resolve_neg()
        return state

    def _follow_per_table(self, index: int) -> Tensor | None:
        group, spec = self.param_groups[index], self._tables[index]._spec
        return self._table_settings[index].follow(group, spec, group["params"][0].device)

    # ---- The step

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Raises FloatingPointError, and changes nothing, if a gradient is not finite."""
        return self._step_or_clean_up(closure)

    @_compat.uncompiled
    def _step_or_clean_up(self, closure: Callable[[], Any] | None) -> Any:
        try:
            loss = None
            if closure is not None:
                with torch.enable_grad():
                    loss = closure()
            gradients = [self._gradient(index) for index in range(len(self._tables))]
            take_all_or_none([self._prepare(i, each) for i, each in enumerate(gradients) if each])
        except BaseException:
            # GradScaler would leave these behind, and multiply the next step's scale by this one's.
            vars(self).pop("grad_scale", None)
            vars(self).pop("found_inf", None)
            raise
        return loss

    def _gradient(self, index: int) -> Gradient | None:
        module, weights = self._tables[index], self._trained_weights(index)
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
            return None
        if not module._is_sparse and not isinstance(gradient, StandIn):
            return all_rows(gradient)
        if (history := history_of(weights)) is None:
            return None
        return touched_rows(module, history, getattr(self, "found_inf", False))

    def _step_in_backward(self, weights: Tensor, history: History) -> None:
        index = next(i for i, each in enumerate(self.param_groups) if each["params"][0] is weights)
        self._trained_weights(index)
        history_of(weights)  # which refuses a dense gradient, from another use of the weights
        self._prepare(index, touched_rows(self._tables[index], history, False)).take()

    @retry_without_idle_memory
    def _prepare(self, index: int, gradient: Gradient) -> Step:
        module, group = self._tables[index], self.param_groups[index]
        weights, lr, scale = group["params"][0], group["lr"], gradient.scale
        if not weights.is_contiguous() or weights.is_neg():
            raise ValueError("the module's weights are not contiguous, or are a negated view")
        device = weights.device
        settings, state = read_settings(self._algorithm, group), self._state(index)
        settings["steps"] = state["step"]
        for field, key in self._state_keys.items():
            settings[field] = state[key]
        settings["per_table"] = self._follow_per_table(index)

        if isinstance(lr, Tensor) and lr.device == device and runner_for(device) is not cpu:
            settings["device_learning_rate"] = in_memory(lr).float().view(())
        else:
            settings["learning_rate"] = float(lr)
        if len(self._tables) > 1:  # or the library would object only after another module's step
            rate = settings.get("learning_rate", 0) * self._table_settings[index].largest_factor
            check_and_size(self._algorithm, group | {"lr": rate}, module)

        # What GradScaler has left on the optimizer.
        if (found_inf := getattr(self, "found_inf", None)) is not None:
            settings["skip"] = torch.as_tensor(found_inf, dtype=torch.float32, device=device)
            if (loss_scale := getattr(self, "grad_scale", None)) is not None:
                scale = (1 if scale is None else scale) / loss_scale.to(device, torch.float32)
        elif scale is not None:  # without `skip`, a scale of 0 would skip the step
            settings["skip"] = scale.new_zeros(())
        settings["gradient_scale"] = scale
        return Step(module._spec_text, weights, gradient, settings)

    # ---- Saving and loading

    def state_dict(self) -> dict[str, Any]:
        """Its `_metadata` says which tables the state belongs to, as a module's does."""
        for index, group in enumerate(self.param_groups):
            # A module may have been unfrozen since, and a checkpoint loader fills what is here.
            (weights,) = group["params"]
            if weights.requires_grad and holds_values(weights) and not self.state.get(weights):
                self._state(index)
        state_dict: Any = OrderedDict(super().state_dict())
        for group in state_dict.get("param_groups", ()):
            if "per_table" in group:  # PyTorch copies only the group's top level
                group["per_table"] = copy.deepcopy(group["per_table"])
        state_dict._metadata = self._describe_tables()
        return cast(dict[str, Any], state_dict)

    def _describe_tables(self) -> dict[str, Any]:
        return saved_state.describe(self._tables, self._paths, self._optional_keys)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Also takes that of a torch.optim optimizer on the plain tables, and converts it."""
        # torch.optim's own would round the state to the weights' type. So the state is taken out
        # after the last pre-hook, and put in before the first post-hook.
        metadata = getattr(state_dict, "_metadata", {})
        indices = range(len(self._tables))
        all_weights = [self._trained_weights(index) for index in indices]
        rates = [group["lr"] for group in self.param_groups]
        saved: list[dict[str, Tensor]] = []
        own: dict[int, dict[str, Tensor]] = {}

        def take_state_out(_: object, hooked: dict[str, Any]) -> dict[str, Any]:
            groups, states = self._read(hooked, metadata)
            saved.extend(states)
            for index, weights in enumerate(all_weights):
                if saved[index] or self.state.get(weights) or self._needs_state(index):
                    own[index] = self._state(index)
            return {"state": {}, "param_groups": groups}

        def put_state_in(_: object) -> None:
            # All in place, so that a captured graph goes on with it.
            for index, state in own.items():
                for key, tensor in state.items():
                    tensor.copy_(saved[index][key]) if saved[index] else tensor.zero_()
                if not saved[index]:
                    self._fill_accumulators(index, state)
                self.state[all_weights[index]] = state
            saved_state.keep_rate_tensors(self.param_groups, rates)
            for index in indices:
                self._follow_per_table(index)

        with (
            self.register_load_state_dict_pre_hook(take_state_out),
            self.register_load_state_dict_post_hook(put_state_in, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _read(
        self, state_dict: dict[str, Any], metadata: dict[str, Any]
    ) -> tuple[list[dict[str, Any]], list[dict[str, Tensor]]]:
        """Each module's group and state, all checked."""
        foreign = [each for each in state_dict["param_groups"] if "stochastic_rounding" not in each]
        if foreign and not self._has_one_dense_tbe():  # whose state needs no conversion
            conversion.check_kind(self, plain_state_dict.class_of(foreign[0]))
            sources = plain_state_dict.sources_in(state_dict, self._tables, self._paths)
            state_dict = conversion.to_own_state_dict(self, sources)
            metadata = self._describe_tables()
        saved_groups = state_dict["param_groups"]
        saved_state.check_modules(saved_groups, self._paths, saved_state.metadata_of(metadata, 0))
        groups, states = [], []
        for index, (module, saved) in enumerate(zip(self._tables, saved_groups, strict=True)):
            about = saved_state.metadata_of(metadata, index)
            constructed = self.defaults | self._own_defaults[index]
            group = saved_state.read_group(self._algorithm, module, saved, constructed, about)
            entries = state_dict["state"].get(saved["params"][0], {}).items()
            state = {key: torch.as_tensor(value) for key, value in entries if value is not None}
            if state:
                saved_state.check_state(module, state, self._state_shapes(module, group), about)
            groups.append(group)
            states.append(state)
        return groups, states

    def __getstate__(self) -> dict[str, Any]:
        own = ("_tables", "_paths", "_own_defaults", "_in_backward", "_steps_for_each_lookup")
        return super().__getstate__() | {name: getattr(self, name) for name in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """load_state_dict() calls this too."""
        super().__setstate__(state)
        if "_module" in state:  # as release 0.1 has it
            self._tables, self._paths, self._own_defaults = [vars(self).pop("_module")], [""], [{}]
        vars(self).setdefault("_table_settings", [TableSettings() for _ in self._tables])
        register_optimizer(self)
