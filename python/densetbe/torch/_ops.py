"""The passes as PyTorch operators, and their autograd.

The tables' shapes travel as one string, so a graph has one node each way and holds no handle.
Exported programs hold the schemas: an argument can only be added, at the end and with a default.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._batch import output_shape
from . import _passes
from ._devices import read_spec

_FORWARD_ARGUMENTS = (
    "Tensor weights, Tensor indices, Tensor offsets, Tensor? per_sample_weights, "
    "SymInt[]? batch_sizes, str spec, bool skip_bad_ids, ScalarType output_dtype"
)

_NUM_FORWARD_ARGUMENTS = 8

_library = torch.library.Library("densetbe", "DEF")


def _define(name: str, signature: str, real: Any, fake: Any) -> Any:
    _library.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
    for device in ("CPU", "CUDA"):
        _library.impl(name, real, device)
    torch.library.register_fake(f"densetbe::{name}", fake, lib=_library)
    return getattr(torch.ops.densetbe, name).default


def _fake_forward(
    weights: Tensor,
    indices: Tensor,
    offsets: Tensor,
    sample_weights: Tensor | None,
    batch_sizes: Sequence[int] | None,
    spec: str,
    _skip_bad_ids: bool,
    output_dtype: torch.dtype,
    *_for_autograd: object,
) -> Tensor:
    _passes.check_inputs(weights, indices, offsets, sample_weights)
    shape = output_shape(read_spec(spec), indices, offsets, batch_sizes)
    return weights.new_empty(shape, dtype=output_dtype)


def _fake_backward(
    upstream: Tensor, weights: Tensor | None, indices: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    spec, _, weights_dtype, grad_dtype = rest[-4:]
    elements = 0 if grad_dtype is None else read_spec(spec).table_starts[-1]
    return (
        upstream.new_empty(elements, dtype=grad_dtype or weights_dtype),
        upstream.new_empty(0 if weights is None else indices.shape[0], dtype=torch.float32),
    )


_forward = _define("forward", f"({_FORWARD_ARGUMENTS}) -> Tensor", _passes.forward, _fake_forward)
# The forward, with autograd. See _carrier.py for its carrier.
_lookup = _define(
    "lookup",
    f"({_FORWARD_ARGUMENTS}, Tensor? feature_requires_grad, Tensor? grad_carrier, "
    "bool needs_fp32_gradient) -> Tensor",
    lambda *arguments: _passes.forward(*arguments[:_NUM_FORWARD_ARGUMENTS]),
    _fake_forward,
)
_backward = _define(
    "backward",
    "(Tensor upstream, Tensor? weights, Tensor indices, Tensor offsets, "
    "Tensor? per_sample_weights, Tensor? feature_requires_grad, SymInt[]? batch_sizes, str spec, "
    "bool skip_bad_ids, ScalarType weights_dtype, ScalarType? grad_dtype) -> (Tensor, Tensor)",
    _passes.backward,
    _fake_backward,
)


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None = None) -> None:
    weights, indices, offsets, sample_weights, sizes, spec, skips, _, *for_autograd = inputs
    by_feature, carrier, needs_fp32 = for_autograd
    # A compiler's stand-in for a parameter may have its grad_dtype, and the graph still rounds.
    is_real_leaf = weights.is_leaf and type(weights) in (Tensor, torch.nn.Parameter)
    if carrier is not None:
        grad_dtype = torch.float32
    elif not weights.requires_grad:
        grad_dtype = None
    elif is_real_leaf and weights.grad_dtype != weights.dtype:
        grad_dtype = torch.float32
    else:
        grad_dtype = weights.dtype
    ctx.would_round = needs_fp32 and grad_dtype not in (None, torch.float32)
    # Only this gradient reads the tables. Without it they may change before the backward.
    reads_tables = sample_weights is not None and sample_weights.requires_grad
    ctx.save_for_backward(
        weights if reads_tables else None, indices, offsets, sample_weights, by_feature
    )
    ctx.options = sizes, spec, skips, weights.dtype, grad_dtype
    ctx.has_carrier = carrier is not None


def _differentiate(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.would_round:
        raise RuntimeError(
            "grad_dtype is FP32, and this backward would round the gradient to the tables' type: "
            "they are parametrized, or in a traced or exported graph that was compiled or loaded. "
            "Compile the module itself, or use the default grad_dtype"
        )
    saved = ctx.saved_tensors
    of_tables, of_scales = _backward(upstream, *saved, *ctx.options)
    gradients: list[Tensor | None] = [None] * (_NUM_FORWARD_ARGUMENTS + 3)
    if ctx.options[-1] is not None:
        gradients[-2 if ctx.has_carrier else 0] = of_tables
    if saved[0] is not None:
        gradients[3] = of_scales
    return tuple(gradients)


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError("densetbe's lookup has no second derivative")


torch.library.register_autograd(
    "densetbe::lookup", _differentiate, setup_context=_save_for_backward, lib=_library
)
torch.library.register_autograd("densetbe::backward", _refuse_second_derivative, lib=_library)


class _Lookup(torch.autograd.Function):
    """The same as the lookup operator, at a third of its overhead."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        _save_for_backward(ctx, inputs)
        return _forward(*inputs[:_NUM_FORWARD_ARGUMENTS])

    backward = staticmethod(_differentiate)


def _refuse_other_derivatives(*inputs: Tensor | None) -> None:
    """Under these, PyTorch would take the lookup for a constant without a word."""
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError("densetbe's lookup does not run under torch.func's transforms")
    if forward_ad._current_level >= 0 and any(
        tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None
        for tensor in inputs
    ):
        raise NotImplementedError("densetbe's lookup has no forward-mode derivative")


def lookup(*inputs: Any) -> Any:
    """Takes the lookup operator's arguments."""
    weights, indices, _, sample_weights = inputs[:4]
    _refuse_other_derivatives(weights, sample_weights)
    if torch.compiler.is_compiling() or type(indices) is not Tensor:  # a tracer's stand-in
        return _lookup(*inputs)
    if torch.is_grad_enabled() and (
        weights.requires_grad or (sample_weights is not None and sample_weights.requires_grad)
    ):
        return _Lookup.apply(*inputs)
    return _forward(*inputs[:_NUM_FORWARD_ARGUMENTS])
