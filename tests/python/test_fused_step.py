"""With sparse=True, a backward keeps its inputs, and the step sums and updates in one call."""

import threading

import pytest
import torch
from problems import assert_same_bits, by_row, counting, ints
from torch import nn
from training import SHAPES, dense_and_sparse, every_optimizer, everything, loss_of, tables, train

from densetbe import _native
from densetbe.torch import DenseTBE, optim
from densetbe.torch._passes import devices
from densetbe.torch._training import history


@every_optimizer
def test_several_backwards_make_one_fused_call(device, calls, kind):
    module = tables(device, sparse=True)
    optimizer = kind(module)
    for seed in range(3):
        loss_of(module, seed).backward()
    assert calls == []
    optimizer.step()
    assert calls == ["fused_step"]


@pytest.mark.parametrize("order", [2, torch.inf])
def test_loss_scaling_and_clipping_store_no_gradient(device, defers_errors, calls, order):
    results = []
    for module in dense_and_sparse(device):
        calls.clear()
        optimizer, scaler = optim.SGD(module, lr=1), torch.amp.GradScaler(device)
        for seed in range(2):
            scaler.scale(loss_of(module, seed)).backward()
        scaler.unscale_(optimizer)
        module.weights.grad.div_(2)
        assert nn.utils.clip_grad_norm_(module.parameters(), 0.01, order) > 0.02
        scaler.step(optimizer)
        results.append(module.weights)
    # On the CPU, a bound answers the scaler.
    assert calls == ["gradient_norms"] * (1 + defers_errors) + ["fused_step"]
    torch.testing.assert_close(*results, rtol=0, atol=2**-22)


@pytest.mark.parametrize(
    ("upstream", "weight", "is_finite"),
    [(2.0**100, 2.0**26, True), (2.0**100, -(2.0**27), False), (1, torch.nan, False)],
)
def test_the_scaler_finds_exactly_the_sums_that_overflow(device, upstream, weight, is_finite):
    module = counting(device, sparse=True)
    optimizer, scaler = optim.SGD(module, lr=0), torch.amp.GradScaler(device, init_scale=1)
    output = module(*ints(device, [0, 0], [0, 2]), torch.full((2,), float(weight), device=device))
    scaler.scale(output).backward(torch.full_like(output, -upstream))
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == (1 if is_finite else 0.5)
    assert optimizer.state[module.weights]["step"] == is_finite


@pytest.mark.parametrize("clear", [lambda g: g.mul_(0), lambda g: g.zero_()])
def test_a_gradient_of_zero_still_counts_as_a_step(device, clear):
    results = []
    for module in dense_and_sparse(device, torch.float16):
        optimizer = optim.Adagrad(module)
        loss_of(module, 0).backward()
        clear(module.weights.grad)
        optimizer.step()
        train(module, optimizer, [1])
        results.append(everything(module, optimizer))
    assert_same_bits(*results)


@pytest.mark.parametrize("width", [4, 64, 100])
def test_the_caller_may_overwrite_its_tensors_after_the_backward(device, width):
    module = counting(device, [(4, width)], sparse=True)
    optimizer = optim.SGD(module, lr=1)
    batch = *ints(device, [0, 2], [0, 1, 2]), torch.tensor([1.0, 2], device=device)
    upstream = torch.tensor([[1.0] * width, [3.0] * width], device=device)
    module(*batch).backward(upstream)
    for tensor in (*batch, upstream):
        tensor.zero_()
    optimizer.step()
    assert by_row(module.weights, width) == [0, 2, -3, 4]


def test_upstream_gradients_of_several_types_add_up(device, calls):
    results = []
    for module in dense_and_sparse(device):
        optimizer = optim.SGD(module, lr=1)
        for seed, number in enumerate([1, 0, 5]):
            module.output_dtype = number
            loss_of(module, seed).backward()
        optimizer.step()
        results.append([module.weights])
    assert calls[-1] == "fused_step"
    assert_same_bits(*results)


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_MICRO_BATCHES", 2), ("MAX_IDS", 71), ("MAX_BAGS", 35)]
)
def test_more_than_one_call_can_take_is_summed_first(device, calls, monkeypatch, limit, value):
    monkeypatch.setattr(_native, limit, value)
    results = []
    for module in dense_and_sparse(device, torch.float16):
        optimizer = optim.RowWiseAdagrad(module)
        for seed in range(3):
            loss_of(module, seed).backward()
        optimizer.step()
        results.append(everything(module, optimizer))
    assert calls == (["backward"] * 3 + ["step"]) * 2
    assert_same_bits(*results)


def test_a_gradient_that_is_never_cleared_stops_growing(monkeypatch):
    monkeypatch.setattr(history, "_MOST_KEPT_BYTES", 4000)
    modules = dense_and_sparse("cpu")
    _optimizer = optim.SGD(modules[1])
    for seed in range(30):
        for module in modules:
            loss_of(module, seed).backward()
        assert len(modules[1].weights.grad.history._entries) <= 5
    assert_same_bits(*([module.weights.grad.to_dense()] for module in modules))


def test_scaling_between_backwards_sums_each_once(device, calls):
    results = []
    for module in dense_and_sparse(device):
        optimizer = optim.SGD(module, lr=1)
        for seed in range(5):
            loss_of(module, seed).backward()
            module.weights.grad.div_(3)
        optimizer.step()
        results.append([module.weights])
    assert calls == (["backward"] * 5 + ["step"]) * 2
    assert_same_bits(*results)


@pytest.mark.parametrize("in_backward", [False, True])
def test_backwards_from_several_threads_all_arrive(in_backward):
    module = counting("cpu", sparse=True)
    optimizer = optim.SGD(module, lr=1, in_backward=in_backward)
    barrier = threading.Barrier(4, action=lambda: (optimizer.step(), optimizer.zero_grad()))

    def work(row):
        for _ in range(50):  # each round races for the first gradient
            module(*ints("cpu", [0, row], [0, 2])).sum().backward()
            barrier.wait(60)

    threads = [threading.Thread(target=work, args=(row,)) for row in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert by_row(module.weights) == [1 - 250, 2 - 50, 3 - 50, 4 - 50]


@pytest.mark.parametrize("features", [[1, 0, 1], [0, 0, 1]], ids=["same", "other"])
@pytest.mark.parametrize("uses_both", [False, True])
def test_modules_that_share_their_weights_add_up(device, features, uses_both):
    results = []
    for module in dense_and_sparse(device):
        twin = DenseTBE(SHAPES, features, device=device, sparse=module.sparse)
        twin.weights = module.weights
        optimizer = optim.Adagrad(module)
        (loss_of(twin, 0) + (loss_of(module, 1) if uses_both else 0)).backward()
        optimizer.step()
        results.append(everything(module, optimizer))
    assert_same_bits(*results)


def test_shared_weights_of_other_shapes_or_with_a_dense_gradient_are_refused():
    module = counting("cpu", sparse=True)
    _optimizer = optim.SGD(module)
    module(*ints("cpu", [0], [0, 1])).sum().backward()
    for twin in (counting("cpu", [(2, 8)], sparse=True), counting("cpu")):
        twin.weights = module.weights
        with pytest.raises(RuntimeError, match="use sparse=False"):
            twin(*ints("cpu", [1], [0, 1])).sum().backward()
    assert by_row(module.weights.grad.to_dense()) == [1, 0, 0, 0]


def test_a_pending_gradient_follows_the_module(device):
    module = counting("cpu", sparse=True)
    optimizer = optim.SGD(module, lr=1)
    module(*ints("cpu", [0], [0, 1])).sum().backward()
    module.weights.grad.mul_(2)
    module.to(device, torch.bfloat16)
    optimizer.step()
    assert by_row(module.weights) == [-1, 2, 3, 4]
    assert module.to("meta").to_empty(device=device).weights.grad is None


@pytest.fixture
def capturing(device, defers_errors, monkeypatch):
    """A switch that makes the package believe that a graph is being captured."""
    if not defers_errors:
        pytest.skip("needs a GPU or the emulator")
    return lambda is_on: monkeypatch.setattr(devices.Gpu, "is_capturing", lambda _: is_on)


def test_a_gradient_that_a_graph_writes_is_read_afresh_after_each_replay(device, capturing):
    module = counting(device, sparse=True)
    optimizer = optim.SGD(module, lr=1)
    capturing(True)
    module(*ints(device, [0], [0, 1])).sum().backward()
    capturing(False)
    gradient = module.weights.grad
    (batch,), scale = gradient.history.fused().batches, gradient.history._replayed_scale
    copies = []
    for row in (1, 2):
        batch.indices.fill_(row), scale.fill_(1)  # as a replay would
        copies.append(gradient.mul_(2).clone())
        assert module.sparse_gradients()["0"][0].tolist() == [row]
        optimizer.step()
    assert by_row(module.weights) == [1, 0, 1, 4]
    assert by_row(copies[0].to_dense()) == [0, 2, 0, 0]
    for change in (gradient.zero_, module(*ints(device, [0], [0, 1])).sum().backward):
        with pytest.raises(RuntimeError, match="can only be read or scaled"):
            change()


def test_a_graph_captures_whole_steps_but_no_sum_across_replays(device, capturing):
    module = counting(device, sparse=True)
    optimizer = optim.SGD(module, lr=1)
    capturing(True)
    for row in (0, 1):
        module(*ints(device, [row], [0, 1])).sum().backward()
    optimizer.step()
    capturing(False)
    optimizer.zero_grad(set_to_none=False)
    module(*ints(device, [3], [0, 1])).sum().backward()
    capturing(True)
    with pytest.raises(RuntimeError, match="cannot add to an earlier gradient"):
        module(*ints(device, [3], [0, 1])).sum().backward()
    assert by_row(module.weights) == [0, 1, 3, 4]


def test_a_graph_cannot_capture_a_change_of_the_tables_settings(device, capturing):
    module = counting(device)
    optimizer = optim.SGD(module, lr=1, per_table={"0": {"lr": 2}})
    module(*ints(device, [0], [0, 1])).sum().backward()
    capturing(True)
    optimizer.step()
    optimizer.param_groups[0]["weight_decay"] = 0.5
    with pytest.raises(RuntimeError, match="take one step before capturing"):
        optimizer.step()
    assert by_row(module.weights) == [-1, 2, 3, 4]


def test_compiled_autograd_is_refused():
    torch.compiler.reset()
    module = counting("cpu", sparse=True)
    _optimizer = optim.SGD(module)
    loss = module(*ints("cpu", [0], [0, 1])).sum()
    with (
        torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")),
        pytest.raises(RuntimeError, match="compiled autograd cannot train"),
    ):
        loss.backward()
