"""Tensors whose memory does not hold their values are read for their values."""

import pytest
import torch
from problems import assert_same_bits, by_row, counting, ints
from torch.utils._pytree import tree_map_only

from densetbe.torch import optim


class Wrapper(torch.Tensor):
    """It has no memory of its own, as a distributed or a quantised tensor has none."""

    @staticmethod
    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=inner.device
        )
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda wrapper: wrapper.inner, (args, kwargs or {}))
        result = func(*args, **kwargs)
        return cls(result) if func is torch.ops.aten.detach.default else result


def zeros(tensor):
    return torch._efficientzerotensor(tensor.shape, dtype=tensor.dtype, device=tensor.device)


# Each makes a lazy tensor, and a plain one of the same values.
KINDS = {
    "negated": lambda tensor: (torch._neg_view(-tensor), tensor),
    "wrapped": lambda tensor: (Wrapper(tensor), tensor),
    "zeros": lambda tensor: (zeros(tensor), torch.zeros_like(tensor)),
    "expanded": lambda tensor: (tensor[-1:].expand_as(tensor), tensor[[-1] * len(tensor)]),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("which", ["ids", "offsets", "scales", "upstream"])
@pytest.mark.parametrize("mode", ["dense", "sparse", "in_backward"])
def test_the_inputs_of_a_training_step(device, kind, which, mode):
    given = dict(zip(("ids", "offsets"), ints(device, [1, 3, 2], [0, 1, 3]), strict=True))
    given["scales"] = torch.tensor([1.0, 2, 3], device=device)
    given["upstream"] = torch.arange(8.0, device=device).view(2, 4)
    results = []
    for tensor in KINDS[kind](given[which]):
        *batch, upstream = (given | {which: tensor}).values()
        module = counting(device, sparse=mode != "dense")
        optimizer = optim.SGD(module, lr=1, in_backward=mode == "in_backward")
        if which != "scales":
            batch[2] = batch[2].clone().requires_grad_()
        output = module(*batch)
        output.backward(upstream)
        optimizer.step()
        results.append([output, batch[2].grad, module.weights])
    assert_same_bits(*results)


@pytest.mark.parametrize("kind", KINDS)
def test_a_dense_gradient(device, kind):
    results = []
    for gradient in KINDS[kind](torch.arange(16.0, device=device)):
        module = counting(device)
        module.weights.grad = gradient
        optim.SGD(module, lr=1).step()
        results.append([module.weights])
    assert_same_bits(*results)


def test_negated_weights_are_refused_and_a_negated_state_is_read(device):
    module = counting(device)
    optimizer = optim.Adagrad(module, lr=5)
    optimizer.state[module.weights]["sum"] = torch._neg_view(torch.full_like(module.weights, -16))
    module.weights.grad = torch.full_like(module.weights, 3)
    optimizer.step()
    assert by_row(module.weights) == pytest.approx([-2, -1, 0, 1], abs=2**-22)
    module.weights = torch.nn.Parameter(torch._neg_view(module.weights.detach()))
    module.weights.grad = torch.ones_like(module.weights)
    with pytest.raises(ValueError, match="negated view"):
        optim.SGD(module).step()
