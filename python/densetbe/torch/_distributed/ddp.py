"""Lets plain DistributedDataParallel train 16-bit tables that have an FP32 gradient.

Its buckets take a parameter's type, and refuse a gradient of another. So such tables are kept
out of them, and averaged apart.
"""

import functools
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .. import _compat


class _Averager:
    """Averages over DDP's ranks the gradients that its buckets cannot hold."""

    def __init__(
        self, ddp: DistributedDataParallel, tables: list[Tensor], triggers: list[Tensor]
    ) -> None:
        self._ddp = weakref.ref(ddp)
        self._tables = tables
        self._is_due = False
        for parameter in triggers:
            hook = parameter.register_post_accumulate_grad_hook(self._schedule)
            weakref.finalize(ddp, hook.remove)

    def _schedule(self, _parameter: Tensor) -> None:
        ddp = self._ddp()
        # The second flag tells whether the forward ran outside no_sync().
        if ddp and (ddp.require_backward_grad_sync or ddp.require_forward_param_sync):
            self._is_due = True
            # After the backward, every rank has started its buckets: one order of collectives.
            _compat.ddp.queue_callback(functools.partial(self._average, ddp))

    def _average(self, ddp: DistributedDataParallel) -> None:
        if not self._is_due:
            return
        self._is_due = False
        if _compat.is_joining(ddp):
            raise RuntimeError("DDP's join() needs tables with the default grad_dtype")
        for weights in self._tables:
            if not weights.requires_grad:  # frozen since DDP was built
                continue
            if weights.grad is None:  # unused on this rank
                weights.grad = torch.zeros_like(weights, dtype=torch.float32)
            weights.grad.div_(ddp.process_group.size())
            torch.distributed.all_reduce(weights.grad, group=ddp.process_group)


def _has_wider_gradient(parameter: Tensor) -> bool:
    is_narrow = parameter.is_leaf and parameter.dtype != torch.float32  # TorchRec has slices too
    return is_narrow and parameter.grad_dtype == torch.float32


def _keep_out_of_buckets(ddp: Any, name: str, model: nn.Module) -> None:
    """Called as DDP stores its model, which is before it builds its buckets."""
    if name != "module" or not isinstance(ddp, DistributedDataParallel):
        return
    if not any(map(_has_wider_gradient, model.parameters())):
        return
    method = _compat.ddp.build_buckets.__name__

    def build_buckets(
        parameters: list[Tensor], is_sparse: list[bool], names: dict[int, str], *rest: Any
    ) -> None:
        del vars(ddp)[method]  # back to the class's own
        tables = [parameter for parameter in parameters if _has_wider_gradient(parameter)]
        # Where a rank may leave the tables unused, any other gradient has to start the averaging.
        _Averager(ddp, tables, parameters if ddp.find_unused_parameters else tables)
        kept = [k for k, parameter in enumerate(parameters) if not _has_wider_gradient(parameter)]
        if kept:
            parameters, is_sparse = [parameters[k] for k in kept], [is_sparse[k] for k in kept]
        else:  # DDP needs one, and never waits for it while no other has a gradient
            parameters, is_sparse = [nn.Parameter(tables[0].new_zeros(1))], [False]
        names = {new: names[old] for new, old in enumerate(kept or [0])} if names else {}
        getattr(ddp, method)(parameters, is_sparse, names, *rest)

    vars(ddp)[method] = build_buckets


@functools.cache
def watch_for_ddp() -> None:
    nn.modules.module.register_module_module_registration_hook(_keep_out_of_buckets)
