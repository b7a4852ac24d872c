"""The lookup as a PyTorch operator, with a second one for its backward.

The tables' shapes travel as one string, so a graph has one node each way and holds no handle.
Exported programs hold the schemas: an argument can only be added, at the end and with a default.
src/torch/arguments.h repeats the two that serve without Python.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ... import _native
from ..._batch import output_shape
from .. import _compat
from . import kernels
from .devices import check_weights_dtype, read_spec

_library = torch.library.Library("densetbe", "DEF")
_is_autograd = cache(lambda key: key.name.startswith("Autograd"))


def _below_autograd(keys: Any) -> Any:
    key = keys.highestPriorityTypeId()
    return keys.remove(key) if _is_autograd(key) else _below_autograd(keys.remove(key))


def operator_library() -> str:
    """The path of the C library that runs exported lookups in a process without Python.

    It needs the libtbe.so beside it, and its header is include/tbe/torch.h in the same folder.
    """
    extension = Path(_native.__file__)  # an editable install keeps it apart from this file
    return str(extension.with_name("libtbe_torch.so"))


def _declare(name: str, signature: str) -> bool:
    """False if the operator library was loaded first. Its kernel yields to those for one device."""
    if hasattr(torch.ops.densetbe, name):
        return False
    _library.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
    return True


def _define(name: str, signature: str, real: Any, fake: Any, derivative: Any) -> Any:
    """torch.library.register_autograd would be slower, and drop a forward-mode derivative."""
    _declare(name, signature)
    operator = getattr(torch.ops.densetbe, name).default
    count = signature.split("->")[0].count(",") + 1

    def with_autograd(keys: Any, *inputs: Any) -> Any:
        inputs += (None,) * (count - len(inputs))  # the dispatcher leaves out the last defaults
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        if any(unpack_dual(tensor).tangent is not None for tensor in tensors):
            raise NotImplementedError("densetbe's lookup has no forward-mode derivative")
        compute = partial(operator.redispatch, _below_autograd(keys))
        records = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        return derivative.apply(*inputs, compute) if records else compute(*inputs)

    _library.impl(name, with_autograd, "Autograd", with_keyset=True)
    for device in ("CPU", "CUDA"):
        _library.impl(name, real, device)
    torch.library.register_fake(f"densetbe::{name}", fake, lib=_library)
    return operator


def _fake_forward(weights: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    sample_weights, batch_sizes, spec, _, output_dtype = rest[:5]
    kernels.check_inputs(weights, indices, offsets, sample_weights)
    check_weights_dtype(read_spec(spec), weights.dtype)
    if output_dtype != torch.float32 and _compat.is_packaging_with_wrong_types():
        raise NotImplementedError(
            f"AOTInductor of PyTorch {torch.__version__} would give a lookup with 16-bit output "
            "the wrong type; use PyTorch 2.14 or later, or output_dtype=torch.float32"
        )
    shape = output_shape(read_spec(spec), indices, offsets, batch_sizes, *rest[8:9])
    return weights.new_empty(shape, dtype=output_dtype)


def _fake_backward(
    upstream: Tensor, weights: Tensor | None, indices: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    spec, _, weights_dtype, grad_dtype = rest[4:8]
    elements = 0 if grad_dtype is None else read_spec(spec).table_starts[-1]
    return (
        upstream.new_empty(elements, dtype=grad_dtype or weights_dtype),
        upstream.new_empty(0 if weights is None else indices.shape[0], dtype=torch.float32),
    )


def tables_to_keep(
    weights: Tensor, sample_weights: Tensor | None, spec: str, trains: bool
) -> tuple[Tensor | None, Tensor | None]:
    """For the sample weights' gradient, and for max pooling's.

    Only those two read the tables. Without them, the tables may change before the backward.
    """
    for_scales = sample_weights is not None and sample_weights.requires_grad
    for_max = trains and read_spec(spec).has_max
    return weights if for_scales else None, weights if for_max else None


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        """Takes the operator's arguments, and then the function that computes its result."""
        weights, indices, offsets, sample_weights, sizes, spec, skips, _, *for_autograd = inputs
        by_feature, carrier, needs_fp32, lengths, gradient_spec, compute = for_autograd
        if carrier is not None and weights.requires_grad:
            raise ValueError("grad_carrier takes the tables' gradient, so pass them detached")
        # A compiler's stand-in for a parameter may have its grad_dtype, and the graph still rounds.
        is_real_leaf = weights.is_leaf and type(weights) in (Tensor, torch.nn.Parameter)
        if carrier is None and not weights.requires_grad:
            grad_dtype = None
        elif carrier is not None or (is_real_leaf and weights.grad_dtype != weights.dtype):
            grad_dtype = torch.float32
        else:
            grad_dtype = weights.dtype
        ctx.would_round = needs_fp32 and grad_dtype not in (None, torch.float32)
        for_scales, for_max = tables_to_keep(weights, sample_weights, spec, grad_dtype is not None)
        ctx.save_for_backward(for_scales, indices, offsets, sample_weights, by_feature, for_max)
        ctx.options = sizes, gradient_spec or spec, skips, weights.dtype, grad_dtype, lengths
        ctx.has_tables = grad_dtype is not None
        ctx.has_carrier = carrier is not None
        return compute(*inputs[:-1])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.would_round:
            raise RuntimeError(
                "grad_dtype is FP32, and this backward would round the gradient to the tables' "
                "type: they are parametrized, or in a traced, scripted or exported graph that was "
                "compiled, copied or loaded. Use the module itself, or the default grad_dtype"
            )
        *saved, for_max = ctx.saved_tensors
        of_tables, of_scales = backward(*upstream, *saved, *ctx.options, for_max)
        of_tables = of_tables if ctx.has_tables else None
        of_weights, of_carrier = (None, of_tables) if ctx.has_carrier else (of_tables, None)
        of_scales = None if saved[0] is None else of_scales
        return of_weights, None, None, of_scales, *[None] * 5, of_carrier, *[None] * 4


def record(output: Tensor, *inputs: Any) -> Any:
    """As lookup(*inputs), whose result the short cut has already computed."""
    if torch.compiler.is_compiling():  # it can take over here, having given up on the caller
        return lookup(*inputs)
    return _Lookup.apply(*inputs, lambda *_: output)


class _Backward(torch.autograd.Function):
    @staticmethod
    def forward(_ctx: Any, *inputs: Any) -> Any:
        return inputs[-1](*inputs[:-1])

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise NotImplementedError("densetbe's lookup has no second derivative")


def without_derivative(compute: Callable[[], Tensor], *sources: Tensor) -> Tensor:
    """A gradient that depends on `sources`, and raises an error if it is differentiated."""
    result: Tensor = _Backward.apply(*sources, lambda *_: compute())
    return result


_BATCH = "Tensor indices, Tensor offsets, Tensor? per_sample_weights"
_OPTIONS = "SymInt[]? batch_sizes, str spec, bool skip_bad_ids"
_FORWARD = f"Tensor weights, {_BATCH}, {_OPTIONS}, ScalarType output_dtype"

# See _training/carrier.py for its carrier. With bag_lengths, the offsets are not read.
# gradient_spec is the backward's, where it ignores a padding id that the forward looks up.
lookup = _define(
    "lookup",
    f"({_FORWARD}, Tensor? feature_requires_grad, Tensor? grad_carrier, bool needs_fp32_gradient, "
    "SymInt[]? bag_lengths=None, str? gradient_spec=None) -> Tensor",
    *(kernels.forward, _fake_forward, _Lookup),
)
backward = _define(
    "backward",
    f"(Tensor upstream, Tensor? weights, {_BATCH}, Tensor? feature_requires_grad, {_OPTIONS}, "
    "ScalarType weights_dtype, ScalarType? grad_dtype, SymInt[]? bag_lengths=None, "
    "Tensor? max_weights=None) -> (Tensor, Tensor)",
    *(kernels.backward, _fake_backward, _Backward),
)

# Graphs that release 0.1 traced may hold this shorter spelling of the lookup.
if _declare("forward", f"({_FORWARD}) -> Tensor"):
    _forward_keys = ["CompositeImplicitAutograd"]
else:  # that key would lose to the operator library's kernel
    _forward_keys = ["Autograd", "CPU", "CUDA", "Meta"]
for _key in _forward_keys:
    _library.impl("forward", lambda *x: lookup(*x, None, None, False), _key)
