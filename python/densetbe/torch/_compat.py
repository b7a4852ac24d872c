"""Every private name of PyTorch that the package uses, looked up when a feature first needs it.

So a later PyTorch that drops one breaks that feature alone, and never the import or a plain
forward. The members that a subclass of nn.Module or Optimizer is meant to use are not listed.
"""

import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


class MissingNameError(RuntimeError):
    pass


class _Feature:
    def __init__(self, title: str, **paths: str) -> None:
        self._title, self._paths = title, paths

    def __getattr__(self, name: str) -> Any:
        """Finds all the names at once, so that the feature cannot fail half way."""
        found = {}
        for key, path in self._paths.items():
            try:
                found[key] = attrgetter(path)(torch)
            except AttributeError:
                raise MissingNameError(
                    f"{self._title} needs torch.{path}, which PyTorch {torch.__version__} lacks; "
                    "upgrade densetbe, or use an older PyTorch"
                ) from None
        vars(self).update(found)
        return object.__getattribute__(self, name)


shortcut = _Feature(
    "densetbe's short cut for small batches",
    dlpack="Tensor.__dlpack_c_exchange_api__",
    has_function_mode="_C._is_torch_function_mode_enabled",
    count_dispatch_modes="_C._len_torch_dispatch_stack",
    is_tracing="_C._is_tracing",
    has_transforms="_C._are_functorch_transforms_active",
    dual_level="autograd.forward_ad._current_level",
    is_profiling="autograd.profiler._is_profiler_enabled",
    empty_on_cpu="_C._dynamo.guards._empty_strided_cpu",
)
cuda_shortcut = _Feature(
    "densetbe's short cut on a GPU",
    empty_on_cuda="_C._dynamo.guards._empty_strided_cuda",
    raw_stream="_C._cuda_getCurrentRawStream",
)
sparse = _Feature(
    "sparse=True",
    will_execute="_C._will_engine_execute_node",
    without_subclasses="_C.DisableTorchFunctionSubclass",
    make_wrapper="Tensor._make_wrapper_subclass",
    refuse_storage="_C._set_storage_access_error_msg",
)
in_backward = _Feature(
    "in_backward=True",
    queue_callback="autograd.Variable._execution_engine.queue_callback",
    current_backward="_C._current_graph_task_id",
    version="Tensor._version.__get__",
)
ddp = _Feature(
    "sparse=True, or an FP32 gradient for 16-bit tables, under DDP",
    queue_callback="autograd.Variable._execution_engine.queue_callback",
    current_backward="_C._current_graph_task_id",
    current_node="_C._current_autograd_node",
    build_buckets="nn.parallel.DistributedDataParallel._ddp_init_helper",
)

# Two of the short cut's names are variables, which these read afresh.
dual_level = partial(getattr, torch.autograd.forward_ad, "_current_level")
is_profiling = partial(getattr, torch.autograd.profiler, "_is_profiler_enabled")

# A decorator that keeps torch.compile out. The public one would import the compiler at once.
uncompiled: Callable[[Function], Function] = getattr(
    torch, "_disable_dynamo", torch.compiler.disable
)

# TorchScript's names are public, but PyTorch is removing them one by one.
is_scripting = getattr(torch.jit, "is_scripting", bool)
is_tracing = getattr(torch.jit, "is_tracing", bool)
export_to_script = getattr(torch.jit, "export", lambda method: method)

# An older AOTInductor passes an operator the wrong type. Only for FP32 can the right one be told.
_CONFUSES_TYPES = torch.__version__ < "2.14"  # it compares as a version


def dtype_as_meant(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if _CONFUSES_TYPES and dtype == torch.float64 else dtype


def is_packaging_with_wrong_types() -> bool:
    inductor = sys.modules.get("torch._inductor.virtualized")
    return _CONFUSES_TYPES and inductor is not None and inductor.V.aot_compilation is True


def is_under_func_transform() -> bool:
    """Without the name, it is the operator that refuses a derivative, in other words."""
    return bool(getattr(torch._C, "_are_functorch_transforms_active", bool)())


def has_gradient_hooks(tensor: torch.Tensor) -> bool:
    names = "_backward_hooks", "_post_accumulate_grad_hooks"
    return any(getattr(tensor, name, None) for name in names)


def is_joining(wrapper: Any) -> bool:
    return bool(getattr(getattr(wrapper, "_join_config", None), "enable", False))


def running_ddp() -> Any:
    """The wrapper whose forward this is, or None."""
    return getattr(torch.nn.parallel.DistributedDataParallel, "_active_ddp_module", None)


def is_reduced_by(wrapper: Any, weights: torch.Tensor) -> bool:
    return id(weights) in map(id, getattr(wrapper, "_module_parameters", ()))


def is_delayed(wrapper: Any, weights: torch.Tensor) -> bool:
    return id(weights) in map(id, getattr(wrapper, "_delay_all_reduce_params", ()))


def is_managed_by_fsdp(module: torch.nn.Module) -> bool:
    return "_is_fsdp_managed_module" in vars(module)


def stored_at(item: Any) -> tuple[str, int]:
    """The file that holds an item of a distributed checkpoint, and where the item ends in it."""
    try:
        return item.relative_path, item.offset + item.length
    except AttributeError as error:
        raise MissingNameError(
            f"convert_checkpoint needs {type(item).__name__}.{error.name}, which this checkpoint "
            f"lacks under PyTorch {torch.__version__}; upgrade densetbe, or save it with an older "
            "PyTorch's FileSystemWriter"
        ) from None


def is_flattened_by_fsdp(weights: torch.Tensor) -> bool:
    return hasattr(weights, "_fsdp_flattened")
