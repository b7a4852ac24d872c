"""Lets plain DistributedDataParallel train tables whose gradient its buckets cannot hold.

A bucket is as large as its parameters, and has their type. So tables with a sparse gradient, and
16-bit tables with an FP32 one, are kept out of the buckets, and averaged as the backward ends.
"""

import functools
import itertools
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .. import _compat
from .._training import with_fp32_gradient
from .replicas import Fault, Replicas

_serials = itertools.count()


class _Averager:
    """Averages over DDP's ranks the gradients that its buckets cannot hold."""

    def __init__(
        self,
        ddp: DistributedDataParallel,
        parameters: list[Tensor],
        wide: list[Tensor],
        sparse: list[Any],
        stand_in: Tensor | None,
    ) -> None:
        self._ddp, self.serial = weakref.ref(ddp), next(_serials)
        self._parameters, self._wide = parameters, wide
        self.replicas = Replicas(ddp, sparse, self.schedule, stand_in)
        # Where a rank may leave the tables unused, any other gradient has to start the averaging.
        for parameter in parameters if sparse or ddp.find_unused_parameters else wide:
            hook = parameter.register_post_accumulate_grad_hook(self.schedule)
            weakref.finalize(ddp, hook.remove)

    def schedule(self, _parameter: Tensor | None = None) -> None:
        ddp = self._ddp()
        # The second flag tells whether the forward ran outside no_sync().
        syncs = ddp and (ddp.require_backward_grad_sync or ddp.require_forward_param_sync)
        if ddp and syncs and (self._wide or self.replicas.exchanges()):
            _Ending.of_this_backward().due[self] = ddp

    def average(self, ddp: DistributedDataParallel) -> Fault | None:
        """A fault that it returns is the same on every rank."""
        if _compat.is_joining(ddp):
            raise RuntimeError("DDP's join() needs tables with the default grad_dtype and sparse")
        for weights in self._wide:
            if not weights.requires_grad:  # frozen since DDP was built
                continue
            if weights.grad is None:  # unused on this rank
                weights.grad = torch.zeros_like(weights, dtype=torch.float32)
            weights.grad.div_(ddp.process_group.size())
            torch.distributed.all_reduce(weights.grad, group=ddp.process_group)
        return self.replicas.average(ddp.process_group) if self.replicas.exchanges() else None

    def drop_gradients(self) -> None:
        """The other layers' too, as theirs came in part from the output of a failed lookup."""
        self.replicas.drop_gradients()
        for parameter in self._parameters:
            parameter.grad = None


class _Ending:
    """The last thing that a backward does.

    By then DDP has finished with its buckets. So every rank has one order of collectives, and an
    error leaves DDP ready for the next forward.
    """

    def __init__(self) -> None:
        self.due: dict[_Averager, DistributedDataParallel] = {}

    @staticmethod
    def of_this_backward() -> "_Ending":
        private = _compat.ddp
        if (ending := _endings.get(key := private.current_backward())) is None:
            ending = _endings[key] = _Ending()
            # What a callback queues runs after all that the backward queued, DDP's own included.
            private.queue_callback(functools.partial(private.queue_callback, ending))
        return ending

    @_compat.uncompiled
    def __call__(self) -> None:
        if (node := _compat.ddp.current_node()) is not None:  # as in a reentrant checkpoint
            self._leave_to_outer_backward(node)
            return
        due = sorted(self.due.items(), key=lambda pair: pair[0].serial)
        with torch.no_grad():
            faults = [(ddp.process_group, each.average(ddp)) for each, ddp in due]
        # Only the ranks of its group know of a fault, so the wrappers of other groups go on.
        failed = [group for group, fault in faults if fault]
        for averager, ddp in due:
            if ddp.process_group in failed:
                averager.drop_gradients()
        for update in [each for averager, _ in due for each in averager.replicas.take_updates()]:
            update()
        if failed:
            raise next(fault for _, fault in faults if fault).as_error()

    def _leave_to_outer_backward(self, node: Any) -> None:
        def hand_over(*_: object) -> None:
            hook.remove()
            _Ending.of_this_backward().due.update(self.due)

        hook = node.register_hook(hand_over)


# By backward pass. Only the pass holds its ending, so one that fails leaves nothing.
_endings: "weakref.WeakValueDictionary[int, _Ending]" = weakref.WeakValueDictionary()


def _has_wider_gradient(parameter: Tensor) -> bool:
    is_narrow = parameter.is_leaf and parameter.dtype != torch.float32  # TorchRec has slices too
    return is_narrow and parameter.grad_dtype == torch.float32


def _sparse_modules(model: nn.Module) -> list[tuple[str, Any]]:
    """With their paths. The composable replicate() gives DDP a bare list of parameters."""
    if isinstance(model, nn.ParameterList):
        holders = {id(each.weights): each for each in with_fp32_gradient.values()}
        found = [("", holders[id(each)]) for each in model if id(each) in holders]
    else:
        found = [pair for pair in model.named_modules() if id(pair[1]) in with_fp32_gradient]
    return [(path, module) for path, module in found if module.sparse]


def _replicated(ddp: Any, found: list[tuple[str, Any]], parameters: list[Tensor]) -> list[Any]:
    """Those that DDP was not told to ignore. A frozen one counts, as it may train later."""
    reduced = set(map(id, parameters))
    return [
        module
        for path, module in found
        if f"{path}.weights".lstrip(".") not in ddp.parameters_to_ignore
        and (id(module.weights) in reduced or not module.weights.requires_grad)
    ]


def _keep_out_of_buckets(ddp: Any, name: str, model: nn.Module) -> None:
    """Called as DDP stores its model, which is before it builds its buckets."""
    if name != "module" or not isinstance(ddp, DistributedDataParallel):
        return
    found = _sparse_modules(model)
    if not found and not any(map(_has_wider_gradient, model.parameters())):
        return
    method = _compat.ddp.build_buckets.__name__
    if any(_compat.is_delayed(ddp, module.weights) for _, module in found):
        raise ValueError("tables with sparse=True cannot be in delay_all_reduce_named_params")

    def build_buckets(
        parameters: list[Tensor], is_sparse: list[bool], names: dict[int, str], *rest: Any
    ) -> None:
        del vars(ddp)[method]  # back to the class's own
        sparse = _replicated(ddp, found, parameters)
        if ddp.mixed_precision is not None and any(m.weights.requires_grad for m in sparse):
            raise ValueError("DDP's mixed_precision does not work on tables with sparse=True")
        apart = {id(module.weights) for module in sparse}
        wide = [each for each in parameters if _has_wider_gradient(each) and id(each) not in apart]
        apart.update(map(id, wide))
        kept = [k for k, parameter in enumerate(parameters) if id(parameter) not in apart]
        entries = [(parameters[k], is_sparse[k], names.get(k, "")) for k in kept]
        if ddp.process_group.size() == 1:
            sparse = []  # which leaves them local
        # DDP needs one parameter, and never waits for it while no other has a gradient. And a rank
        # that uses nothing but the tables joins the others' buckets only if its lookups reach one.
        stand_in = nn.Parameter(parameters[0].new_zeros(1))
        may_leave_unused = ddp.find_unused_parameters or rest[0]  # which is static_graph
        is_reached = bool(kept and sparse and may_leave_unused)
        if is_reached or not kept:
            entries.append((stand_in, False, "densetbe's tables"))
        _Averager(ddp, parameters, wide, sparse, stand_in if is_reached else None)
        in_buckets, flags, labels = map(list, zip(*entries, strict=True))
        getattr(ddp, method)(in_buckets, flags, dict(enumerate(labels)), *rest)

    vars(ddp)[method] = build_buckets


@functools.cache
def watch_for_ddp() -> None:
    nn.modules.module.register_module_module_registration_hook(_keep_out_of_buckets)
