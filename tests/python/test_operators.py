"""Called directly, each registered operator gives the gradient or refuses to."""

import pytest
import torch
from problems import by_row, counting, ints
from torch.autograd import forward_ad

OPERATORS = torch.ops.densetbe


@pytest.fixture
def calls(device):
    """Each operator as a function of the tables and the per-sample weights."""
    spec, batch = counting(device)._spec_text, ints(device, [1, 3], [0, 2])
    options = None, spec, False, torch.float32
    upstream = torch.ones(1, 4, device=device)
    return {
        "forward": lambda w, s: OPERATORS.forward(w, *batch, s, *options),
        "lookup": lambda w, s: OPERATORS.lookup(w, *batch, s, *options, None, None, False),
        "backward": lambda w, s: torch.cat(
            OPERATORS.backward(upstream, w, *batch, s, None, *options, torch.float32)
        ),
    }


@pytest.fixture
def inputs(device):
    return [counting(device).weights.detach(), torch.tensor([0.5, 2], device=device)]


def test_these_are_all_the_operators(calls):
    names = torch._C._dispatch_get_all_op_names()
    assert {name for name in names if "densetbe" in name} == {f"densetbe::{n}" for n in calls}


@pytest.mark.parametrize("name", ["forward", "lookup"])
def test_both_inputs_get_their_gradient(calls, inputs, name):
    output = calls[name](*(tensor.requires_grad_() for tensor in inputs))
    of_tables, of_scales = torch.autograd.grad(output.sum(), inputs)
    assert (by_row(of_tables), of_scales.tolist()) == ([0, 0.5, 0, 2], [8, 16])


def test_tables_that_need_a_gradient_are_refused_beside_a_carrier():
    module = counting("cpu")
    inputs = module.weights, *ints("cpu", [1], [0, 1]), None, None, module._spec_text, False
    with pytest.raises(ValueError, match="pass them detached"):
        OPERATORS.lookup(*inputs, torch.float32, None, torch.zeros(16), False)


@pytest.mark.parametrize("wanted", [0, 1])
def test_the_backward_refuses_its_own_derivative(calls, inputs, wanted):
    inputs[wanted].requires_grad_()
    with pytest.raises(NotImplementedError, match="no second derivative"):
        calls["backward"](*inputs).sum().backward()


@pytest.mark.parametrize("wanted", [0, 1])
@pytest.mark.parametrize("name", ["forward", "lookup", "backward"])
def test_a_tangent_is_refused(calls, inputs, name, wanted):
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        inputs[wanted] = forward_ad.make_dual(inputs[wanted], torch.ones_like(inputs[wanted]))
        calls[name](*inputs)


@pytest.mark.parametrize("name", ["forward", "lookup", "backward"])
def test_the_derivatives_of_torch_func_are_refused(calls, inputs, name):
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(calls[name], tuple(inputs), tuple(inputs))
    with pytest.raises(RuntimeError, match="functorch"):
        torch.func.grad(lambda *tensors: calls[name](*tensors).sum())(*inputs)
