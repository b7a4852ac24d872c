"""The optimizers' state dicts: resuming, refusals and hooks."""

import copy
import io

import pytest
import torch
from problems import assert_same_bits
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from training import SHAPES, both_gradients, every_optimizer, everything, tables, train

from densetbe.torch import DenseTBE, optim


@every_optimizer
@both_gradients
def test_resuming_gives_the_bits_of_not_stopping(device, kind, sparse):
    module = tables(device, sparse=sparse)
    optimizer = kind(module, lr=0.01, seed=5)
    train(module, optimizer, range(3))
    file = io.BytesIO()
    torch.save([module.state_dict(), optimizer.state_dict()], file)
    copies = copy.deepcopy((module, optimizer))
    train(module, optimizer, range(3, 6))

    file.seek(0)
    weights, state = torch.load(file, map_location="cpu")
    assert {t.dtype for t in state["state"][0].values()} <= {torch.float32, torch.int64}
    resumed = tables(device, sparse=sparse)
    resumed.load_state_dict(weights)
    fresh = kind(resumed)
    fresh.load_state_dict(state)
    for other in ((resumed, fresh), copies):
        train(*other, range(3, 6))
        assert_same_bits(everything(*other), everything(module, optimizer))
    assert fresh.state[resumed.weights]["step"] == 6


def test_a_state_dict_of_another_optimizer_is_refused(device):
    module = tables(device, torch.float32)
    adagrad, row_wise = optim.Adagrad(module), optim.RowWiseAdagrad(module, lr=0.5)
    train(module, adagrad, [0])
    with pytest.raises(ValueError, match="the saved state is"):
        row_wise.load_state_dict(adagrad.state_dict())
    assert row_wise.param_groups[0]["lr"] == 0.5
    with pytest.raises(ValueError, match="sets momentum"):
        optim.SGD(module).load_state_dict(
            torch.optim.SGD([module.weights], momentum=0.9).state_dict()
        )


@every_optimizer
def test_the_state_of_tables_in_another_order_is_refused(device, kind):
    source, target = (
        kind(DenseTBE([(3, 4)] * 2, table_names=names, device=device), lr=lr)
        for names, lr in ((["a", "b"], 0.25), (["b", "a"], 0.5))
    )
    for tensor in source.state_dict()["state"][0].values():
        tensor.fill_(1)
    file = io.BytesIO()
    torch.save(source.state_dict(), file)
    file.seek(0)
    saved = torch.load(file, weights_only=True)
    assert list(saved) == ["state", "param_groups"]
    with pytest.raises(ValueError, match="'a' is table 0 there, and table 1 here"):
        target.load_state_dict(saved)
    assert target.param_groups[0]["lr"] == 0.5
    assert not any(tensor.any() for tensor in target.state_dict()["state"][0].values())
    target.load_state_dict(dict(saved))
    assert all(tensor.all() for tensor in target.state_dict()["state"][0].values())


def test_the_state_of_other_shapes_of_the_same_size_is_refused():
    source, target = DenseTBE(SHAPES, use_cpu=True), DenseTBE(SHAPES[::-1], use_cpu=True)
    with pytest.raises(ValueError, match=r"table 0 is \(30, 5\) there, and \(8, 17\) here"):
        optim.Adagrad(target).load_state_dict(optim.Adagrad(source).state_dict())
    resumed = optim.SGD(target)  # which keeps nothing by table
    resumed.load_state_dict(optim.SGD(source, lr=0.5).state_dict())
    assert resumed.param_groups[0]["lr"] == 0.5


@every_optimizer
def test_hooks_see_the_true_state(device, kind):
    module, other = tables(device), tables(device)
    optimizer, resumed = kind(module), kind(other)
    train(module, optimizer, range(2))
    seen = []
    optimizer.register_state_dict_pre_hook(lambda o: seen.append(o.state[module.weights]))
    optimizer.register_state_dict_post_hook(lambda _, saved: seen.append(saved["state"][0]))
    resumed.register_load_state_dict_pre_hook(lambda _, saved: seen.append(saved["state"][0]))
    resumed.register_load_state_dict_post_hook(
        lambda o: seen.append(copy.deepcopy(o.state[other.weights])), prepend=True
    )
    resumed.load_state_dict(optimizer.state_dict())
    assert len(seen) == 4
    for state in seen:
        assert_same_bits(state.values(), optimizer.state[module.weights].values())


def test_what_hooks_change_is_checked_and_kept():
    module = tables("cpu")
    optimizer = optim.Adagrad(module)
    saved = copy.deepcopy(optimizer.state_dict())
    sums = torch.full(module.weights.shape, 1 + 2**-20)
    saved["state"][0] = {"step": torch.tensor(3), "older_name": sums}

    def rename(_, old):
        state = old["state"][0]
        return old | {"state": {0: {"step": state["step"], "sum": state["older_name"]}}}

    def restart_the_count(loaded):
        loaded.state[module.weights]["step"].fill_(1)

    with pytest.raises(ValueError, match="the saved state is"):
        optimizer.load_state_dict(saved)
    optimizer.register_load_state_dict_pre_hook(rename)
    optimizer.register_load_state_dict_post_hook(restart_the_count)
    optimizer.load_state_dict(saved)
    assert_same_bits(optimizer.state[module.weights].values(), [torch.tensor(1), sums])


@both_gradients
def test_a_distributed_checkpoints_template_has_the_state(sparse):
    module, fresh = tables("cpu", sparse=sparse), tables("cpu", sparse=sparse)
    optimizer, resumed = optim.AdamW(module), optim.AdamW(fresh)
    train(module, optimizer, range(2))
    template = get_optimizer_state_dict(fresh, resumed)["state"]["weights"]
    assert (set(template), template["step"]) == ({"step", "exp_avg", "exp_avg_sq"}, 0)
    set_optimizer_state_dict(fresh, resumed, get_optimizer_state_dict(module, optimizer))
    assert_same_bits(everything(fresh, resumed)[1:], everything(module, optimizer)[1:])
