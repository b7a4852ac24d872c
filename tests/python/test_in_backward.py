"""in_backward=True: the backward updates the weights, and keeps nothing."""

import copy

import pytest
import torch
from problems import assert_same_bits, by_row, counting, draw, ints
from torch.utils.checkpoint import checkpoint
from training import ALL, every_optimizer, everything, loss_of, tables, train

from densetbe import _native
from densetbe.torch import check_faults, optim


@pytest.mark.parametrize("seed", range(15))
def test_it_gives_the_bits_of_a_backward_and_a_step(device, seed):
    problem = draw(seed)
    problem.grad_dtype = torch.float32
    results = []
    for in_backward in (False, True):
        module = problem.module(device, sparse=True)
        optimizer = ALL[seed % 5](module, lr=0.1, in_backward=in_backward)
        _, gradient, of_scales = problem.run(module, device)
        assert (gradient is None) == in_backward
        if not in_backward:
            optimizer.step()
        results.append([of_scales, *everything(module, optimizer)])
    assert_same_bits(*results)


@every_optimizer
def test_a_loop_with_steps_and_a_scheduler_needs_no_change(device, kind):
    results = []
    for in_backward in (False, True):
        module = tables(device, sparse=True)
        module, optimizer = copy.deepcopy((module, kind(module, 0.1, in_backward=in_backward)))
        train(module, optimizer, range(4), torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5))
        assert (module.weights.grad is None) == in_backward
        results.append(everything(module, optimizer))
    assert_same_bits(*results)


def test_it_reads_the_callers_own_tensors(device, calls, monkeypatch):
    module = counting(device, sparse=True)
    _optimizer = optim.SGD(module, lr=1, in_backward=True)
    packed, pack = [], _native.pack_micro_batch
    monkeypatch.setattr(_native, "pack_micro_batch", lambda **x: (packed.append(x), pack(**x))[1])
    ids, offsets = ints(device, [0, 1], [0, 1, 2])
    upstream = torch.ones(2, 9, device=device)[:, 3:7]
    module(ids, offsets).backward(upstream)
    assert (calls, by_row(module.weights)) == (["fused_step"], [0, 1, 3, 4])
    assert packed[0]["batch"]["ids64"].data_ptr() == ids.data_ptr()
    assert packed[0]["input"]["data"].data_ptr() == upstream.data_ptr()


def test_the_upstream_gradient_may_be_a_view_of_the_weights(device):
    module = counting(device, sparse=True)
    _optimizer = optim.SGD(module, lr=1, in_backward=True)
    module(*ints(device, [3, 2, 1, 0], [0, 1, 2, 3, 4])).backward(module.table_dict()["0"])
    assert by_row(module.weights) == [-3, -1, 1, 3]


def test_two_lookups_in_one_graph_make_one_step_from_the_old_weights(device):
    results = []
    for in_backward in (False, True):
        module = counting(device, sparse=True)
        optimizer = optim.Adagrad(module, lr=1, in_backward=in_backward)
        scales = torch.ones(1, device=device, requires_grad=True)
        batch = *ints(device, [2], [0, 1]), scales
        (module(*batch) * module(*batch)).sum().backward()
        optimizer.step()
        assert scales.grad.item() == 2 * 4 * 9
        results.append(everything(module, optimizer))
    assert_same_bits(*results)


def test_a_backward_that_fails_or_wants_other_inputs_changes_nothing(device):
    module = counting(device, sparse=True)
    _optimizer = optim.SGD(module, lr=1, in_backward=True)
    scales = torch.ones(1, device=device, requires_grad=True)
    batch = *ints(device, [0], [0, 1]), scales
    module(*batch).sum().backward(inputs=[scales])
    scales.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        module(*batch).sum().backward()
    with pytest.raises(FloatingPointError, match="table 0, row 0"):
        (module(*batch[:2]).sum() * torch.nan).backward()
        check_faults()
    with pytest.raises(RuntimeError, match="through lookups only"):
        (module(*batch[:2]).sum() + module.weights.sum()).backward()
    module.zero_grad()
    module(*ints(device, [1], [0, 1])).sum().backward()
    assert by_row(module.weights) == [1, 1, 3, 4]


def test_a_hook_that_changes_an_input_before_the_update_is_refused(device):
    module = counting(device, sparse=True)
    _optimizer = optim.SGD(module, lr=1, in_backward=True)
    scales = torch.ones(1, device=device, requires_grad=True)
    scales.register_post_accumulate_grad_hook(lambda _: torch.optim.SGD([scales]).step())
    with pytest.raises(RuntimeError, match="changed in place during the backward"):
        module(*ints(device, [0], [0, 1]), scales).sum().backward()
    assert by_row(module.weights) == [1, 2, 3, 4]


@pytest.mark.parametrize("in_backward", [False, True])
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpointed_lookup_trains(device, in_backward, is_reentrant):
    module = counting(device, sparse=True)
    optimizer = optim.SGD(module, lr=1, in_backward=in_backward)
    batch = *ints(device, [1], [0, 1]), torch.ones(1, device=device, requires_grad=True)
    checkpoint(module, *batch, use_reentrant=is_reentrant).sum().backward()
    optimizer.step()
    assert (by_row(module.weights), batch[2].grad.item()) == ([1, 1, 3, 4], 8)


def test_it_compiles(device):
    torch.compiler.reset()
    module = counting(device, sparse=True)
    _optimizer = optim.SGD(module, lr=1, in_backward=True)
    step = torch.compile(lambda *batch: module(*batch).sum().backward(), backend="aot_eager")
    for row in (0, 1, 1):
        step(*ints(device, [row], [0, 1]))
    assert by_row(module.weights) == [0, 0, 3, 4]


def test_a_dense_module_and_a_grad_scaler_are_refused(device):
    with pytest.raises(ValueError, match="needs a module that was built with sparse=True"):
        optim.SGD(tables(device), in_backward=True)
    module = tables(device, sparse=True)
    optimizer, scaler = optim.SGD(module, in_backward=True), torch.amp.GradScaler(device)
    scaler.scale(loss_of(module, 0)).backward()
    with pytest.raises(RuntimeError, match="does not work with GradScaler"):
        scaler.step(optimizer)


@pytest.mark.parametrize("flags", [(True, True), (True, False), (False, True)])
def test_the_newer_of_two_optimizers_takes_over(flags):
    module = counting("cpu", sparse=True)
    older = optim.SGD(module, lr=100, in_backward=flags[0])
    newer = optim.SGD(module, lr=1, in_backward=flags[1])
    module(*ints("cpu", [0], [0, 1])).sum().backward()
    with pytest.raises(RuntimeError, match="a newer optimizer has taken these weights over"):
        older.step()
    newer.step()
    assert by_row(module.weights) == [0, 2, 3, 4]
