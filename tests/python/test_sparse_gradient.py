"""With sparse=True, an operation on weights.grad acts as on the dense FP32 gradient, or refuses."""

import copy
import io
import pickle
import random

import numpy as np
import pytest
import torch
from problems import assert_same_bits, by_row, counting, ints
from torch import nn
from training import SHAPES, dense_and_sparse, loss_of, tables

from densetbe.torch import DenseTBE, check_faults, optim

REFUSAL = "with sparse=True, .* use sparse=False"

# In these, w is the parameter, g its gradient, and `saved` a copy of an earlier gradient.
READS = """
g; g.data; g.detach(); g.clone(); copy.copy(g); copy.deepcopy(g); g.cpu(); g.float(); g.double()
g.half(); g.contiguous(); g.flatten(); g.view(-1); g.reshape(-1); g.to(g.device, copy=True)
g * 3; 0.5 * g; g / 3; -g; g * number(2); number(2) * g; g * number([2]); g / number(4); g * 0
g * torch.inf; g / 0; g + saved; g - saved; torch.add(g, saved, alpha=3); torch.zeros_like(g)
torch._foreach_mul([g, other], 2)[0]; torch._foreach_div([other, g], [2, 4])[1]
g.norm(); g.data.norm(2); torch.norm(g); torch.linalg.norm(g); g.norm(1); g.norm(0); g.norm(3)
g.norm(torch.inf); g.norm(-torch.inf); g.norm(-1); g.norm(dim=0, keepdim=True); g.double().norm()
g.norm(dtype=torch.float64); torch._foreach_norm([other, g])[1]; (g == 0).float().norm(3)
g.pow(2).sum(); (g**2).sum().sqrt(); g.square().mean(); (g * g).sum(); g.abs().max(); g.abs().min()
g.sum(); g.sum(0, keepdim=True); g.mean(); g.max(); g.min(); g.amax(); g.abs().sum(); g.any()
g.all(); g.isfinite().all(); g.isnan().any(); g.isinf().any(); (~g.isfinite()).sum(); g.isfinite()
(g.isnan() | g.isinf()).any(); (g != 0).sum(); (g <= 0).sum(); g.count_nonzero(); g.pow(0).sum()
"""
WRITES = """
g.zero_(); g.data.zero_(); g.fill_(0); g.mul_(0.1); g.data.mul_(0.1); g.detach().div_(3); g.neg_()
g.mul_(number(0.5)); g.mul_(0); g *= 2; w.grad /= 2; w.grad.data *= 3; g.view(-1).mul_(2)
g.clone().zero_(); (g * 1).mul_(5); copy.deepcopy(g).mul_(5); copy.copy(g).mul_(5); g.add_(g)
g.data = g.data * 0.5; g.data = saved.clone(); w.grad = g / 4; w.grad = saved.clone()
w.grad = g.detach(); w.grad = g + saved; g.copy_(saved); g.add_(saved, alpha=0.5); g -= saved
torch._foreach_mul_([other, g], 0.5); torch._foreach_div_([g], number(2)); torch._foreach_zero_([g])
torch._foreach_mul_([g, other], [number(2), other]); saved.copy_(g); saved.mul_(2)
nn.utils.clip_grad_norm_(w, 0.01); nn.utils.clip_grad_norm_(w, 0.01, 1); g.requires_grad_(False)
"""
REFUSED = """
g + 1; 1 / g; g[3]; g[:5]; g.view(2, -1); g.exp(); g.sign(); g.std(); g.argmax(); g.dot(g); g * w
torch.cat([g, g]); g.tolist(); g.numpy(); np.asarray(g); g.data_ptr(); g.untyped_storage(); list(g)
pickle.dumps(g); torch.save(g, io.BytesIO()); torch.from_dlpack(g); g.indices(); g._nnz()
g.to_sparse(); torch.equal(g, g); g.div(2, rounding_mode='floor'); torch.mul(g, 2, out=g); g * 1j
g.add_(1); g.fill_(1); g.clamp_(-1, 1); g.nan_to_num_(); g.abs_(); g[0] = 1; g.normal_(); g.pow_(2)
g.mul_(w.detach()); g.add_(w.detach()); g.copy_(w.detach()); g.data = w.detach(); g.apply_(abs)
w.data.add_(g); w.data.copy_(g); number(1).mul_(g); g.abs().mul_(2); g.abs().zero_(); g.resize_(3)
torch._foreach_mul_([g, w.data], [number(2), g]); torch._foreach_add_([w.data], [g])
g.unsqueeze_(0)
"""


def split(text):
    return [code.strip() for line in text.strip().splitlines() for code in line.split(";")]


class Trainer:
    """A module with a gradient from two backwards, and the names that the lists above use."""

    def __init__(self, module):
        self.module, self.optimizer = module, optim.SGD(module, lr=1)
        weights = module.weights
        self.backward(0)
        modules = {"copy": copy, "io": io, "pickle": pickle, "np": np, "torch": torch, "nn": nn}
        self.names = modules | {
            "w": weights,
            "saved": weights.grad.clone(),
            "other": weights.new_ones(3),
            "number": weights.new_tensor,
        }
        self.backward(1)

    def backward(self, seed):
        loss_of(self.module, seed).backward()

    def read(self, code):
        return eval(code, self.names | {"g": self.module.weights.grad}).to_dense()

    def write(self, code):
        exec(code, self.names | {"g": self.module.weights.grad})

    def outcome(self):
        self.optimizer.step()
        return self.read("g"), self.read("saved"), self.module.weights


def assert_close(dense, sparse):
    """A reduction adds in another order, and factors are multiplied together first."""
    torch.testing.assert_close(sparse, dense, rtol=1e-5, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize("code", split(READS))
def test_it_reads_as_a_dense_gradient(device, code):
    for earlier in ("pass", "g.mul_(0.25)", "g.zero_()", "g.mul_(torch.inf)"):
        dense, sparse = map(Trainer, dense_and_sparse(device))
        for each in (dense, sparse):
            each.write(earlier)
        assert_close(dense.read(code), sparse.read(code))
        assert_close(dense.read("g"), sparse.read("g"))


@pytest.mark.parametrize("code", split(WRITES))
def test_it_changes_as_a_dense_gradient(device, code):
    for goes_on in (False, True):
        trainers = list(map(Trainer, dense_and_sparse(device)))
        for each in trainers:
            each.write(code)
            if goes_on:
                each.backward(2)
        assert_close(*(each.outcome() for each in trainers))


@pytest.mark.parametrize("code", split(REFUSED))
def test_a_refusal_says_what_to_do_and_changes_nothing(code):
    dense, sparse = map(Trainer, dense_and_sparse("cpu"))
    with pytest.raises(NotImplementedError, match=REFUSAL):
        sparse.write(code)
    assert_same_bits(dense.outcome(), sparse.outcome())


@pytest.mark.parametrize("gradient", ["g", "g.abs()"])
@pytest.mark.parametrize(
    "code", ["torch.utils.dlpack.to_dlpack({})", "other.data = {}; other.sum()"]
)
def test_a_call_that_asks_no_subclass_gets_no_memory(code, gradient):
    with pytest.raises(RuntimeError, match=REFUSAL):
        Trainer(tables("cpu", sparse=True)).write(code.format(gradient))


@pytest.mark.parametrize("seed", range(30))
def test_a_random_sequence_of_operations(device, seed):
    rng, trainers = random.Random(seed), list(map(Trainer, dense_and_sparse(device)))
    for turn in range(10):
        change, look = rng.choice(split(WRITES)), rng.choice(["g.norm()", "g.abs().max()", "saved"])
        goes_on, looks = rng.random() < 0.4, rng.random() < 0.3
        for each in trainers:
            each.write(change)
            if goes_on:
                each.backward(turn)
        if looks:
            assert_close(*(each.read(look) for each in trainers))
    assert_close(*(each.outcome() for each in trainers))


# These describe the object and its memory, or have no one right result.
NOT_ABOUT_VALUES = {
    *("dense_dim", "sparse_dim", "is_shared", "new_empty", "new", "storage_type", "dim_order"),
    *("new_empty_strided", "is_set_to"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("arguments", ["", "2", "0", "0.5", "saved", "w.detach()"])
def test_every_method_of_a_tensor_is_as_dense_or_raises(arguments):
    methods = [name for name in dir(torch.Tensor) if callable(getattr(torch.Tensor, name))]
    trainers, served = list(map(Trainer, dense_and_sparse("cpu"))), 0
    for name in sorted({name for name in methods if name[0] != "_"} - NOT_ABOUT_VALUES):
        copies = [each.module.weights.grad.clone() for each in trainers]
        results = []
        for each, gradient in zip(trainers[::-1], copies[::-1], strict=True):
            try:
                results.append(eval(f"g.{name}({arguments})", each.names | {"g": gradient}))
            except Exception:
                break
        if len(results) == 2:
            sparse, dense = (x.to_dense() if isinstance(x, torch.Tensor) else x for x in results)
            if isinstance(dense, torch.Tensor):
                torch.testing.assert_close(sparse, dense, equal_nan=True, msg=name)
            else:
                assert sparse == dense, name
            served += 1
        torch.testing.assert_close(*(x.to_dense() for x in copies), equal_nan=True, msg=name)
    assert served >= (10 if arguments != "w.detach()" else 1)


def test_it_works_in_inference_mode(device):
    trainers = list(map(Trainer, dense_and_sparse(device)))
    for each in trainers:
        with torch.inference_mode():
            each.write("g.data.mul_(0.5 * g.isfinite().all() / g.norm())")
        each.backward(2)
    assert_close(*(each.outcome() for each in trainers))


def test_a_gradient_that_is_put_back_later_is_the_one_that_was_taken(device):
    module = counting(device, sparse=True)
    optimizer = optim.SGD(module, lr=1)
    module(*ints(device, [0], [0, 1])).sum().backward()
    first, alias, clone = module.weights.grad, module.weights.grad.data, module.weights.grad.clone()
    module(*ints(device, [1], [0, 1])).sum().backward()
    optimizer.zero_grad()
    module(*ints(device, [2], [0, 1])).sum().backward()
    assert (by_row(alias.to_dense()), by_row(clone.to_dense())) == ([1, 1, 0, 0], [1, 0, 0, 0])
    module.weights.grad = first
    optimizer.step()
    assert by_row(module.weights) == [0, 1, 3, 4]


@pytest.mark.filterwarnings("ignore:Using backward.. with create_graph=True")
@pytest.mark.parametrize("penalty", ["g.norm()", "g.pow(2).sum()", "g.to_dense().norm()"])
def test_a_penalty_on_it_is_refused_as_on_a_dense_gradient(device, penalty):
    results = []
    for module in dense_and_sparse(device):
        optimizer = optim.SGD(module, lr=1)
        loss_of(module, 0).backward(create_graph=True)
        with pytest.raises(NotImplementedError, match=f"no second derivative|{REFUSAL}"):
            eval(penalty, {"g": module.weights.grad}).backward()
        nn.utils.clip_grad_norm_(module.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        results.append([module.weights, module.weights.grad.norm().requires_grad])
    assert_close(*results)


def test_a_factor_is_read_when_it_is_applied(device):
    module = counting(device, sparse=True)
    optimizer = optim.SGD(module, lr=1)
    module(*ints(device, [0], [0, 1])).sum().backward()
    factor = torch.tensor(2.0, device=device)
    module.weights.grad.mul_(factor)
    factor.fill_(7)
    optimizer.step()
    assert by_row(module.weights) == [-1, 2, 3, 4]


@pytest.mark.parametrize(
    ("value", "factors"), [(1e30, [1e-25, 1e-25]), (1e-30, [1e25, 1e25]), (3e38, [2, 0.5])]
)
def test_factors_overflow_and_underflow_one_after_another(device, value, factors):
    norms = []
    for module in dense_and_sparse(device):
        _optimizer = optim.SGD(module)
        (module(*ints(device, [0], [0, 1, 1, 1])).sum() * value).backward()
        for factor in factors:
            module.weights.grad.mul_(factor)
        norms.append(module.weights.grad.norm(torch.inf))
    assert_same_bits(norms[:1], norms[1:])


@pytest.mark.parametrize("value", [2.0**48, 2.0**60, 1e20])
@pytest.mark.parametrize("order", [2, torch.inf, 1])
def test_a_huge_gradient_clips_as_a_dense_one(device, value, order):
    results = []
    for module in dense_and_sparse(device):
        optimizer = optim.Adagrad(module, lr=1, eps=1)
        (module(*ints(device, [0, 1], [0, 1, 2, 2])).sum() * value).backward()
        norm = nn.utils.clip_grad_norm_(module.parameters(), 1, order)
        optimizer.step()
        results.append([norm, module.weights, optimizer.state[module.weights]["step"]])
    assert results[0][0].isinf() == (value == 1e20 and order == 2)
    assert_close(*results)


def test_an_empty_gradient_times_nan_stops_the_step(device):
    module = counting(device, sparse=True)
    optimizer = optim.SGD(module)
    module(*ints(device, [], [0, 0])).sum().backward()
    module.weights.grad.mul_(torch.nan)
    with pytest.raises(FloatingPointError, match="the step changed nothing"):
        optimizer.step()
        check_faults()


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", ["SGD", "Adagrad", "AdamW", "RMSprop"])
def test_an_optimizer_of_torch_refuses_it(name, foreach):
    module = counting("cpu", sparse=True)
    _optimizer = optim.SGD(module)
    module(*ints("cpu", [0], [0, 1])).sum().backward()
    with pytest.raises(RuntimeError, match="sparse"):
        getattr(torch.optim, name)(module.parameters(), foreach=foreach).step()
    assert by_row(module.weights) == [1, 2, 3, 4]


def test_a_step_refuses_a_function_of_it_and_other_tables():
    module, other = counting("cpu", sparse=True), counting("cpu", [(2, 8)], sparse=True)
    optimizers = optim.SGD(module), optim.SGD(other)
    module(*ints("cpu", [0], [0, 1])).sum().backward()
    other.weights.grad, module.weights.grad = module.weights.grad, module.weights.grad.abs()
    for optimizer in optimizers:
        with pytest.raises(RuntimeError, match=REFUSAL):
            optimizer.step()


def test_it_prints_no_value():
    gradient = Trainer(tables("cpu", sparse=True)).module.weights.grad
    expected = "SparseGradient(size=(286,), dtype=torch.float32, device='cpu'; to_dense() gives"
    assert all(text.startswith(expected) for text in (str(gradient), f"{gradient}"))


def test_sparse_gradients_gives_each_tables_rows_and_sums(device):
    module = DenseTBE([(9, 2), (5, 3)], table_names=["user", "item"], device=device, sparse=True)
    _optimizer = optim.SGD(module)

    def listed():
        found = module.sparse_gradients().items()
        return {name: (rows.tolist(), sums.tolist(), sums.shape[1]) for name, (rows, sums) in found}

    assert listed() == {"user": ([], [], 2), "item": ([], [], 3)}
    module(*ints(device, [7, 2, 7], [0, 3, 3])).sum().backward()
    module(*ints(device, [2, 4], [0, 1, 2])).sum().backward()
    module.weights.grad.div_(2)
    for tensor in module.sparse_gradients()["user"]:
        tensor.zero_()  # they are copies
    assert listed() == {"user": ([2, 7], [[1, 1]] * 2, 2), "item": ([4], [[0.5] * 3], 3)}
    with pytest.raises(RuntimeError, match="needs sparse=True"):
        DenseTBE(SHAPES, device=device).sparse_gradients()


@pytest.mark.parametrize("accumulates", [False, True])
def test_a_whole_training_step_compiles(device, accumulates):
    torch.compiler.reset()
    results = []
    for module in dense_and_sparse(device):
        optimizer = optim.Adagrad(module, lr=0.1, eps=0.1)

        def step(ids, offsets, module=module, optimizer=optimizer):
            for _ in range(1 + accumulates):
                module(ids, offsets).square().sum().backward()
            module.weights.grad.data.mul_(0.5)
            module.weights.grad = module.weights.grad / 2
            total = module.weights.grad.pow(2).sum() if accumulates else module.weights.grad.norm()
            norm = nn.utils.clip_grad_norm_(module.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad(set_to_none=not accumulates)
            return total, norm

        run = torch.compile(step, backend="aot_eager") if module.sparse else step
        norms = [run(*ints(device, [k, 2, 2, 7], [0, 1, 3, 4])) for k in range(3)]
        results.append([norms, module.weights])
    assert_close(*results)
