"""Functions of each element of a sparse gradient, and their totals, as in grad.pow(2).sum().

All untouched elements have one value, so they are worked out once and counted many times.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _compat
from .._passes.devices import read_spec
from .._passes.operators import without_derivative
from .row_sums import RowSums
from .stand_in import StandIn

# The tables' spec, and the elements.
Contents = tuple[str, RowSums]


class Elementwise(StandIn):
    """It cannot be changed, or applied by an optimizer."""

    _contents: Contents

    @staticmethod
    def holding(spec: str, sums: RowSums) -> "Elementwise":
        size, values = read_spec(spec).table_starts[-1], sums.values
        tensor = Elementwise._make(size, values.dtype, values.device)
        tensor._contents = spec, sums
        return tensor

    def contents(self) -> Contents:
        return self._contents

    @_compat.uncompiled
    def to_dense(self, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
        """A copy, as an ordinary tensor of the weights' shape."""
        spec, sums = self.contents()
        dense = without_derivative(lambda: sums.to_dense(read_spec(spec)), self)
        return dense.to(dtype or self.dtype)


def is_number(value: object) -> bool:
    if isinstance(value, Tensor):
        is_single = value.shape in ((), (1,))
        return is_single and not isinstance(value, StandIn) and not value.is_complex()
    return isinstance(value, int | float)


def is_whole(dim: Any) -> bool:
    """Whether a reduction's `dim` names the only dimension."""
    return dim in (None, 0, -1, [], [0], [-1])


def _untouched(sums: RowSums) -> Tensor:
    return sums.values.new_full((1,), sums.untouched)


def convert(tensor: Elementwise, dtype: torch.dtype, device: torch.device) -> Elementwise:
    spec, sums = tensor.contents()
    rows, values = sums.rows.to(device), sums.values.to(device, dtype)
    untouched = _untouched(sums).to(dtype).item()
    return Elementwise.holding(spec, RowSums(sums.starts, rows, values, untouched))


@StandIn.handles(
    *(f"{name}.default" for name in ("abs", "sqrt", "isnan", "isinf", "isposinf", "isneginf")),
    *(f"logical_{name}.default" for name in ("not", "and", "or")),
    *("bitwise_not.default", "bitwise_and.Tensor", "bitwise_or.Tensor", "pow.Tensor_Scalar"),
    *(
        f"{name}.{overload}"
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
        for overload in ("Scalar", "Tensor")
    ),
)
def apply(operator: Any, *operands: Any) -> Any:
    """For operands that are numbers, or come from one gradient and so list the same rows."""
    is_in_place = operator.overloadpacket.__name__.endswith("_")
    if is_in_place or not all(isinstance(x, Elementwise) or is_number(x) for x in operands):
        return NotImplemented
    found = {k: x.contents() for k, x in enumerate(operands) if isinstance(x, Elementwise)}
    spec, first = next(iter(found.values()))
    for other_spec, sums in found.values():
        if (other_spec, sums.starts) != (spec, first.starts) or not sums.rows.equal(first.rows):
            return NotImplemented
    values = operator(*(found[k][1].values if k in found else x for k, x in enumerate(operands)))
    rest = operator(*(_untouched(found[k][1]) if k in found else x for k, x in enumerate(operands)))
    return Elementwise.holding(spec, first._replace(values=values, untouched=rest.item()))


def _parts(tensor: Elementwise) -> tuple[Tensor, Tensor, int]:
    """The touched values, the untouched value if an element has it, and how many have."""
    sums = tensor.contents()[1]
    count = tensor.numel() - len(sums.values)
    return sums.values, _untouched(sums)[:count], count


@StandIn.handles(
    *("max.default", "min.default", "amax.default", "amin.default", "all.default", "any.default")
)
def _reduce_without_counting(operator: Any, tensor: Elementwise, *options: Any) -> Any:
    values, untouched, _ = _parts(tensor)
    return operator(torch.cat([values, untouched]), *options)


@StandIn.handles("sum.default", "sum.dim_IntList")
def _sum(operator: Any, tensor: Elementwise, *options: Any, **named: Any) -> Any:
    values, untouched, count = _parts(tensor)
    total = operator(values, *options, **named)
    # In a wide type, as the count itself may be too large for FP16.
    wide = torch.float64 if total.is_floating_point() else total.dtype
    return total + (operator(untouched, *options, **named).to(wide) * count).to(total.dtype)


@StandIn.handles("mean.default")
def _mean(_operator: Any, tensor: Elementwise, dtype: torch.dtype | None = None) -> Any:
    if (dtype or tensor.dtype) not in (torch.float32, torch.float64):
        return NotImplemented
    return tensor.sum(dtype=dtype) / tensor.numel()


@StandIn.handles("count_nonzero.default")
def _count_nonzero(_operator: Any, tensor: Elementwise, dim: int | None = None) -> Any:
    return (tensor != 0).sum() if is_whole(dim) else NotImplemented


def norm(tensor: Elementwise, order: float, dtype: torch.dtype | None) -> Tensor:
    values, untouched, count = _parts(tensor)
    result: Tensor
    if order == 0:
        result = torch.linalg.vector_norm(values, 0, dtype=dtype)
        return result + count * untouched.count_nonzero()
    if math.isfinite(order) and untouched.any():  # one element then stands for them all
        weight = untouched.new_full((), count, dtype=torch.float64) ** (1 / order)
        untouched = (untouched.double() * weight).to(values.dtype)
    result = torch.linalg.vector_norm(torch.cat([values, untouched]), order, dtype=dtype)
    return result
