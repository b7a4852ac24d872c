"""The lookup of a module with sparse=True, whose backward sums nothing.

It keeps what it was given in weights.grad, for a fused step. That goes round autograd, as a sparse
tensor of the flat weights would need an index for every element.
"""

import weakref
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._batch import describe_batch, output_shape
from ..._locks import fork_safe_lock
from .. import _compat
from .._enums import DTYPE_OF_NUMBER
from .._passes import operators, shortcut
from .._passes.devices import read_spec
from .._passes.kernels import Inputs
from .._passes.micro_batches import MicroBatch
from . import in_backward, replicated
from .gradient import SparseGradient
from .history import History, check_same_tables
from .stand_in import StandIn

# By their ids, from the oldest to the newest.
_optimizers: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()

_first_gradient_lock = fork_safe_lock()


def register_optimizer(optimizer: Any) -> None:
    _optimizers[id(optimizer)] = optimizer


def newest_optimizer(weights: Tensor) -> Any:
    """The one that decides whether a backward updates the weights, or None."""
    for reference in reversed(_optimizers.valuerefs()):
        optimizer = reference()
        if optimizer and any(group["params"][0] is weights for group in optimizer.param_groups):
            return optimizer
    return None


def history_of(weights: Tensor) -> History | None:
    """None if the gradient has been cleared, or replaced by zeros."""
    gradient = weights.grad
    if isinstance(gradient, SparseGradient):
        return gradient.history
    if isinstance(gradient, StandIn):
        raise RuntimeError(
            "with sparse=True, weights.grad can be replaced only by a copy, a multiple or a sum of "
            "such gradients; for anything else, use sparse=False"
        )
    if gradient is not None and gradient.any():
        raise RuntimeError(
            "with sparse=True, the weights may be used through lookups only, and those of a "
            "traced, scripted or exported module give a dense gradient"
        )
    return None


@_compat.uncompiled
def read_sparse_gradients(weights: Tensor, spec: str) -> list[tuple[Tensor, Tensor]]:
    history = history_of(weights) or History(spec, weights.device)
    check_same_tables(history.spec, spec)
    return [(rows.clone(), sums.clone()) for rows, sums in history.sums().split(read_spec(spec))]


def _keep(weights: Tensor, batch: MicroBatch, owns_upstream: bool) -> None:
    with _first_gradient_lock:
        if (history := history_of(weights)) is None:
            history = History(batch.spec, weights.device)
            weights.grad = SparseGradient.of(history)
    history.add_backward(batch, owns_upstream)


def _join_graph(weights: Tensor, *sources: Tensor | None) -> None:
    """For create_graph=True. A penalty on a detached gradient would silently train nothing."""
    with _first_gradient_lock:
        if isinstance(old := weights.grad, SparseGradient):
            tensors = [each for each in (old, *sources) if each is not None]
            alias = partial(SparseGradient.of, old.history)
            weights.grad = operators.without_derivative(alias, *tensors)


def _wants_tables(ctx: Any) -> bool:
    """A backward may be for other inputs alone, and the weights may have been frozen since."""
    module, weights = ctx.module, ctx.weights
    # Compiled autograd imitates the context, and would answer that no gradient is wanted.
    if not isinstance(ctx, torch.autograd.function.BackwardCFunction):
        raise RuntimeError("with sparse=True, compiled autograd cannot train; use sparse=False")
    will_execute = _compat.sparse.will_execute
    try:  # which PyTorch refuses for a parameter whose gradient is to be returned
        is_wanted = weights.requires_grad and will_execute(ctx.next_functions[0][0])
    except RuntimeError:
        raise RuntimeError(
            "with sparse=True, torch.autograd.grad cannot return the gradient; use backward()"
        ) from None
    if is_wanted and weights is not module.weights:
        raise RuntimeError("with sparse=True, only the module's own weights get a gradient")
    return bool(is_wanted)


def _shape_if_well_formed(spec_text: str, inputs: Inputs) -> tuple[int, ...] | None:
    """The output's, unless the batch has an error in its shapes, and not only in its values."""
    spec = read_spec(spec_text)
    try:
        describe_batch(spec, *inputs)
        return output_shape(spec, *inputs[:2], *inputs[3:])
    except (IndexError, ValueError):
        return None


class _SparseLookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weights: Tensor, scales: Tensor | None, rest: tuple[Any, ...], *_stand_in: Tensor
    ) -> Any:
        """The other tensors are in a tuple, where autograd spends no time on them."""
        module, ctx.replicas, defers, output, ids, offsets, *rest_of_batch = rest
        by_feature, sizes, lengths, (spec, gradient_spec), ctx.is_split = rest_of_batch
        skips, ctx.has_failed = module._skips_bad_ids, False
        if output is None:
            dtype = DTYPE_OF_NUMBER[module.output_dtype]
            options = sizes, spec, skips, dtype, None, None, False
            try:
                output = operators.lookup(weights, ids, offsets, scales, *options, lengths)
            except (IndexError, ValueError) as error:
                inputs = ids, offsets, scales, sizes, lengths
                if not defers or (shape := _shape_if_well_formed(spec, inputs)) is None:
                    raise
                ctx.replicas.defer(error)
                output, ctx.has_failed = weights.new_zeros(shape, dtype=dtype), True
        ctx.module, ctx.weights, ctx.lengths = module, weights, lengths
        ctx.options = sizes, gradient_spec or spec, skips, weights.dtype
        for_scales, for_max = operators.tables_to_keep(weights, scales, spec, trains=True)
        ctx.save_for_backward(for_scales, ids, offsets, scales, by_feature, for_max)
        return output

    @staticmethod
    @_compat.uncompiled
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (upstream,), (*saved, for_max), weights = gradients, ctx.saved_tensors, ctx.weights
        of_scales, replicas = None, ctx.replicas
        if saved[0] is not None and ctx.has_failed:
            of_scales = torch.zeros_like(saved[3])
        elif saved[0] is not None:
            of_scales = operators.backward(upstream, *saved, *ctx.options, None, ctx.lengths)[1]
        results = None, of_scales, None, None  # autograd allows a None too many
        if not _wants_tables(ctx):
            return results
        if (optimizer := newest_optimizer(weights)) is None:
            raise RuntimeError(
                "with sparse=True, only an optimizer of densetbe.torch.optim gets the gradient; "
                "build one for this module before the backward, and keep it"
            )
        if replicas is not None:
            replicas.note_backward()
        if ctx.has_failed:
            return results
        _, ids, offsets, scales, _ = saved
        if torch.is_grad_enabled():  # as with create_graph=True
            upstream, scales = upstream.detach(), None if scales is None else scales.detach()
        batch = MicroBatch._make(
            (upstream, ids, offsets, scales, *ctx.options, ctx.lengths, for_max)
        )
        if optimizer._in_backward and replicas is not None and replicas.ddp() is not None:
            replicas.keep_for_update(weights, batch, ctx.is_split)
        elif optimizer._in_backward:
            in_backward.update_at_end(optimizer, weights, batch)
        else:
            _keep(weights, batch, ctx.is_split)
            if torch.is_grad_enabled():
                _join_graph(weights, gradients[0], saved[3])
        return results


def try_shortcut(module: Any, *arguments: Any) -> Tensor | None:
    """Under DDP it gives None for bad input, which the lookup then finds again, and defers."""
    try:
        return shortcut.forward(*arguments)
    except (IndexError, ValueError):
        if replicated.deferring_owner(module) is None:
            raise
        return None


@_compat.uncompiled
def look_up_sparsely(module: Any, output: Tensor | None, weights: Tensor, *batch: Any) -> Tensor:
    """`output` is the short cut's, if that has run. A compiled graph breaks here."""
    replicas, defers = replicated.checked_owner(module, weights), False
    stand_ins: list[Tensor] = []
    if replicas is not None:
        defers = replicated.deferring_owner(module) is not None
        stand_ins = replicas.begin_lookup(weights, defers)
    ids, offsets, scales, *options = batch
    rest = module, replicas, defers, output, ids, offsets, *options
    result: Tensor = _SparseLookup.apply(weights, scales, rest, *stand_ins)
    return result
