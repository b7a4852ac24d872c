"""What weights.grad is with sparse=True, and the list of operations that it supports.

Each has the effect and the result that it would have on the dense FP32 gradient.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .._passes.devices import read_spec
from . import elementwise
from .elementwise import Elementwise, is_number
from .history import History
from .stand_in import StandIn

aten = torch.ops.aten


class SparseGradient(Elementwise):
    history: History

    @staticmethod
    def of(history: History) -> "SparseGradient":
        size = read_spec(history.spec).table_starts[-1]
        gradient = SparseGradient._make(size, torch.float32, history.device)
        gradient.history = history
        return gradient

    def contents(self) -> elementwise.Contents:
        return self.history.spec, self.history.sums()

    def _take_data(self, other: Tensor) -> None:
        if not _are_alike(self, other):
            super()._take_data(other)
        self.history = other.history  # type: ignore[attr-defined]

    # GradScaler, and much code that clips by hand, goes through these for a sparse gradient.

    def coalesce(self) -> Tensor:
        return self

    def values(self) -> Tensor:
        """All of the elements, and not only those of the touched rows."""
        return self.detach()

    _values = values


def _are_alike(gradient: Tensor, other: object) -> bool:
    return (
        isinstance(gradient, SparseGradient)
        and isinstance(other, SparseGradient)
        and (gradient.shape, gradient.device) == (other.shape, other.device)
    )


def _target(operator: Any, gradient: SparseGradient) -> SparseGradient:
    """What an operator writes to: the gradient if it works in place, and otherwise a copy."""
    if operator.overloadpacket.__name__.endswith("_"):
        return gradient
    return SparseGradient.of(gradient.history.copy_to(gradient.device))


# ---- Aliases and copies


@StandIn.handles("detach.default", "alias.default", "view.default")
def _alias(_operator: Any, tensor: Elementwise, shape: Any = (-1,)) -> Any:
    if tuple(shape) not in ((-1,), tensor.shape):
        return NotImplemented
    with torch.inference_mode(tensor.is_inference()):  # as a view has to be
        if isinstance(tensor, SparseGradient):
            return SparseGradient.of(tensor.history)
        return Elementwise.holding(*tensor.contents())


@StandIn.handles("detach_.default")
def _itself(_operator: Any, tensor: Tensor) -> Tensor:
    return tensor


@StandIn.handles("clone.default", "_to_copy.default")
def _copy(_operator: Any, tensor: Elementwise, **options: Any) -> Any:
    dtype, device = options.get("dtype") or tensor.dtype, options.get("device") or tensor.device
    device = torch.empty(0, device=device).device  # with the current GPU's index
    if options.get("layout") not in (None, torch.strided) or options.get("pin_memory"):
        return NotImplemented
    if device.type == "meta":
        return torch.empty(tensor.shape, dtype=dtype, device=device)
    if isinstance(tensor, SparseGradient) and dtype == torch.float32:
        return SparseGradient.of(tensor.history.copy_to(device))
    return elementwise.convert(tensor, dtype, device)


@StandIn.handles("copy_.default")
def _assign(_operator: Any, gradient: Any, source: Any, non_blocking: bool = False) -> Any:
    if not _are_alike(gradient, source):
        return NotImplemented
    gradient.history.assign(source.history)
    return gradient


# ---- Clearing


@StandIn.handles("zero_.default", "fill_.Scalar")
def _clear(_operator: Any, gradient: Tensor, value: float = 0) -> Any:
    if not isinstance(gradient, SparseGradient) or value != 0:
        return NotImplemented
    gradient.history.clear()
    return gradient


@StandIn.handles("zeros_like.default")
def _zeros_like(_operator: Any, gradient: Tensor, **options: Any) -> Any:
    own = {"dtype": torch.float32, "device": gradient.device, "layout": torch.strided}
    is_alike = all(options.get(name) in (None, value) for name, value in own.items())
    if not isinstance(gradient, SparseGradient) or not is_alike:
        return NotImplemented
    return SparseGradient.of(History(gradient.history.spec, gradient.device))


# ---- Arithmetic


def _scale(operator: Any, gradient: Any, number: Any, divides: bool) -> Any:
    if not isinstance(gradient, SparseGradient) or not is_number(number):
        return elementwise.apply(operator, gradient, number)
    # Unlike a scalar, a vector of one element can widen the result.
    if isinstance(number, Tensor) and number.ndim and number.dtype == torch.float64:
        return elementwise.apply(operator, gradient, number)
    result = _target(operator, gradient)
    result.history.scale(number, divides)
    return result


@StandIn.handles("mul.Tensor", "mul.Scalar", "mul_.Tensor", "mul_.Scalar")
def _multiply(operator: Any, left: Any, right: Any) -> Any:
    if operator is aten.mul.Tensor and is_number(left):
        left, right = right, left
    return _scale(operator, left, right, divides=False)


@StandIn.handles("div.Tensor", "div.Scalar", "div_.Tensor", "div_.Scalar")
def _divide(operator: Any, gradient: Any, number: Any) -> Any:
    return _scale(operator, gradient, number, divides=True)


@StandIn.handles("neg.default", "neg_.default")
def _negate(operator: Any, gradient: Any) -> Any:
    if not isinstance(gradient, SparseGradient):
        return elementwise.apply(operator, gradient)
    return _scale(operator, gradient, -1, divides=False)


@StandIn.handles("add.Tensor", "add_.Tensor", "sub.Tensor", "sub_.Tensor")
def _add(operator: Any, gradient: Any, other: Any, alpha: float = 1) -> Any:
    if not _are_alike(gradient, other):
        return NotImplemented
    addend = other.history.copy_to(other.device)
    addend.scale(-alpha if operator.__name__.startswith("sub") else alpha)
    result = _target(operator, gradient)
    result.history.add(addend)
    return result


# ---- Norms, and GradScaler's check


@StandIn.handles("linalg_vector_norm.default")
def _norm(
    _operator: Any,
    tensor: Elementwise,
    order: float = 2,
    dim: Any = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Any:
    if not elementwise.is_whole(dim):
        return NotImplemented
    norms = None
    is_usual = order in (2, math.inf) and dtype in (None, torch.float32)
    if isinstance(tensor, SparseGradient) and is_usual:
        norms = tensor.history.norms()
    norm = elementwise.norm(tensor, order, dtype) if norms is None else norms[int(order != 2)]
    return norm.reshape((1,) if keepdim else ()).clone()


@StandIn.handles("_amp_foreach_non_finite_check_and_unscale_.default")
def _check_and_unscale(operator: Any, tensors: Any, found_inf: Tensor, factor: Tensor) -> Any:
    if any(type(tensor) is Elementwise for tensor in tensors) or not is_number(factor):
        return NotImplemented
    if others := [tensor for tensor in tensors if not isinstance(tensor, SparseGradient)]:
        operator(others, found_inf, factor)
    for tensor in tensors:
        if isinstance(tensor, SparseGradient):
            if (is_finite := tensor.history.is_finite()) is not True:
                found_inf.masked_fill_(~torch.as_tensor(is_finite, device=found_inf.device), 1)
            tensor.history.scale(factor)
    return None


# ---- Lists, in which other tensors may stand beside a gradient


@StandIn.handles("_foreach_norm.Scalar")
def _each_norm(_operator: Any, tensors: Any, order: float = 2, dtype: Any = None) -> Any:
    return [torch.linalg.vector_norm(tensor, order, dtype=dtype) for tensor in tensors]


@StandIn.handles(
    "_foreach_zero_.default",
    *(
        f"_foreach_{name}.{overload}"
        for name in ("mul", "mul_", "div", "div_")
        for overload in ("Scalar", "Tensor", "ScalarList", "List")
    ),
)
def _each(operator: Any, tensors: Any, *operands: Any) -> Any:
    name = operator.overloadpacket.__name__.removeprefix("_foreach_")
    lists = [each if isinstance(each, list | tuple) else [each] * len(tensors) for each in operands]
    calls = list(zip(tensors, *lists, strict=True))
    if not name.endswith("_"):
        return [getattr(tensor, name)(*rest) for tensor, *rest in calls]
    # All are checked first, so that a refusal changes nothing.
    for tensor, *rest in calls:
        is_scaling = isinstance(tensor, SparseGradient) and all(map(is_number, rest))
        if not is_scaling and any(isinstance(each, StandIn) for each in (tensor, *rest)):
            return NotImplemented
    for tensor, *rest in calls:
        getattr(tensor, name)(*rest)
    return None
