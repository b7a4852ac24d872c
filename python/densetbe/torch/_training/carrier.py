"""Gets an FP32 gradient for 16-bit tables out of a compiled backward.

That backward rounds a parameter's gradient to the parameter's type, whatever its grad_dtype. So
the graph takes one more input, the carrier: an FP32 tensor of the tables' shape that holds no
memory, and hands its own gradient to the tables outside the graph.

Importing this file imports the compiler, which takes seconds. Only traced code does so.
"""

from typing import Any

import torch
from torch import Tensor

from . import with_fp32_gradient


class _Carrier(torch.autograd.Function):
    @staticmethod
    def forward(_ctx: Any, weights: Tensor) -> Tensor:
        return weights.new_zeros((), dtype=torch.float32).expand(weights.shape)

    @staticmethod
    def backward(_ctx: Any, *gradients: Tensor) -> Tensor:
        return gradients[0]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def make_carrier(module_id: int) -> bool:
    """Runs for real while torch.compile traces, and leaves nothing in the graph.

    An exported program gets none, as it runs through autograd. Only here can that be told:
    PyTorch 2.11 answers traced code that it is exporting, even when it is not.
    """
    if torch.compiler.is_exporting():
        return False
    module = with_fp32_gradient[module_id]
    weights = module.weights
    would_round = weights.grad_dtype == weights.dtype  # the caller refuses that
    module._carrier = None if would_round else (weights, _Carrier.apply(weights))
    return True
