"""One optimizer for all the modules of a model."""

import copy
import io
import pickle

import pytest
import torch
import torch.distributed.checkpoint as checkpoint
from problems import assert_same_bits, by_row, counting, ints
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.optim.lr_scheduler import StepLR
from training import both_gradients, every_optimizer, everything, loss_of, tables

from densetbe.torch import DenseTBE, check_faults, optim, pack
from densetbe.torch._passes import devices


def model_of(device, sparse=(False, True)):
    """Both of its modules have a table named "item"."""
    return nn.ModuleDict(
        {
            "left": tables(device, torch.float32, table_names=["user", "item"], sparse=sparse[0]),
            "top": nn.Linear(2, 1, device=device),
            "right": tables(device, table_names=["item", "day"], sparse=sparse[1]),
        }
    )


def total_loss(model, seed):
    return loss_of(model.left, seed) + loss_of(model.right, seed + 100)


def train(model, optimizers, seeds, schedulers=()):
    for seed in seeds:
        model.zero_grad()
        total_loss(model, seed).backward()
        for each in (*optimizers, *schedulers):
            each.step()


def all_of(model, *optimizers):
    """From one optimizer, or from one for each module."""
    return everything(model.left, optimizers[0]) + everything(model.right, optimizers[-1])


def trained_by(optimizer):
    return [[id(each) for each in group["params"]] for group in optimizer.param_groups]


@every_optimizer
@pytest.mark.parametrize("in_backward", [False, True])
def test_it_gives_the_bits_of_an_optimizer_for_each_module(device, kind, in_backward):
    whole, apart = (model_of(device, (in_backward, True)) for _ in range(2))
    options = {"lr": 0.05, "in_backward": in_backward}
    per_table = {"user": {"lr": 0.1}, "right.item": {"weight_decay": 0.5}}
    one = [kind(whole, per_table=per_table, **options)]
    two = [
        kind(apart.left, per_table={"user": {"lr": 0.1}}, **options),
        kind(apart.right, per_table={"item": {"weight_decay": 0.5}}, **options),
    ]
    for model, optimizers in ((whole, one), (apart, two)):
        train(model, optimizers, range(3), [StepLR(each, 1, 0.5) for each in optimizers])
    assert_same_bits(all_of(whole, *one), all_of(apart, *two))
    assert [state["step"] for state in one[0].state.values()] == [3, 3]


def test_it_finds_each_trainable_weights_once_and_leaves_the_rest():
    model = model_of("cpu")
    model["quantised"] = tables("cpu").quantized("int8")
    model["tied"] = tables("cpu", torch.float32, table_names=["a", "b"])
    model.tied.weights = model.left.weights
    model.top.owner = model
    optimizer = optim.SGD(model, lr=1, per_table={"b": {"lr": 2}})
    assert trained_by(optimizer) == [[id(model.left.weights)], [id(model.right.weights)]]
    assert optimizer.param_groups[0]["per_table"] == {"item": {"lr_factor": 2}}
    assert "per_table" not in optimizer.param_groups[1]
    others = optim.other_parameters(model)
    assert isinstance(others, list)
    assert list(map(id, others)) == [id(model.top.weight), id(model.top.bias)]


@pytest.mark.parametrize(
    ("wrap", "prefix"), [(torch.compile, "_orig_mod."), (nn.DataParallel, "module.")]
)
def test_a_path_may_leave_out_a_wrapper(wrap, prefix):
    wrapped = wrap(model_of("cpu"))
    for name in ("right.item", f"{prefix}right.item"):
        groups = optim.SGD(wrapped, lr=1, per_table={name: {"lr": 2}}).param_groups
        assert [group.get("per_table") for group in groups] == [None, {"item": {"lr_factor": 2}}]


def test_a_default_rate_of_zero_freezes_the_other_modules_too():
    model, start = model_of("cpu"), model_of("cpu")
    train(model, [optim.Adagrad(model, lr=0, per_table={"day": {"lr": 0.5}})], [0])
    assert torch.equal(model.left.weights, start.left.weights)
    before, after = start.right.table_dict(), model.right.table_dict()
    assert [torch.equal(before[name], after[name]) for name in before] == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per_table": {"item": {}}}, r"several .* 'item'.*\['left.item', 'right.item'\]"),
        ({"per_table": {"left.day": {}}}, "no table is named 'left.day'"),
        ({"per_table": {"day": {"lr": 1}, "right.day": {"lr": 2}}}, "'day' another lr"),
        ({"in_backward": True}, "sparse=True; the one with the table 'left.user' was not"),
    ],
)
def test_a_setting_that_does_not_fit_the_model_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        optim.SGD(model_of("cpu"), **options)


def test_a_model_with_nothing_to_train_is_refused():
    with pytest.raises(TypeError, match="this Sequential holds no DenseTBE"):
        optim.SGD(nn.Sequential(nn.EmbeddingBag(3, 2)))
    with pytest.raises(ValueError, match="quantised or mixed, and so frozen"):
        optim.SGD(nn.ModuleList(tables("cpu").quantized("int8") for _ in range(2)))
    with pytest.raises(TypeError, match="other_parameters takes a DenseTBE"):
        optim.other_parameters(model_of("cpu").parameters())


def test_a_frozen_module_has_no_state_until_it_trains(device):
    model = model_of(device)
    model.right.requires_grad_(False)
    optimizer, resumed = optim.AdamW(model), optim.AdamW(copy.deepcopy(model))
    train(model, [optimizer], [0])
    resumed.load_state_dict(optimizer.state_dict())
    assert len(optimizer.state) == len(resumed.state) == 1
    model.right.requires_grad_()
    train(model, [optimizer], [1])
    resumed.load_state_dict(optimizer.state_dict())
    assert [state["step"] for state in resumed.state.values()] == [2, 1]


def test_a_packed_module_has_a_group_for_each_part_and_all_its_names():
    plain = nn.ModuleDict({name: nn.Embedding(3, 2, sparse=name != "b") for name in "abc"})
    plain.b.requires_grad_(False)
    plain.c.weight = plain.a.weight
    model = nn.ModuleDict({"emb": pack(plain)})
    optimizer = optim.Adagrad(model, lr=1, per_table={"emb.c": {"lr": 2}}, in_backward=True)
    assert trained_by(optimizer) == [[id(weights)] for weights in model.parameters()]
    assert (len(optimizer.state), optim.other_parameters(model)) == (1, [])
    assert not optim.Adagrad(pack(plain.b)).state
    model.emb.requires_grad_()
    sum(model.emb(dict.fromkeys("ab", torch.tensor([1]))).values()).sum().backward()
    optimizer.step()
    for name, rate in (("a", 2), ("b", 1)):
        torch.testing.assert_close(model.emb.table_dict()[name][1], plain[name].weight[1] - rate)


# ---- All or nothing


def pair(device, sparse):
    return nn.ModuleList(counting(device, sparse=sparse) for _ in range(2))


def backward(model, device, *factors):
    for module, factor in zip(model, factors, strict=True):
        (module(*ints(device, [1], [0, 1])).sum() * factor).backward()


@pytest.mark.parametrize("form", ["dense", "fused", "summed"])
@pytest.mark.parametrize("bad", [0, 1])
@pytest.mark.parametrize("value", [torch.nan, -torch.inf, 2.0**48])
def test_one_bad_gradient_stops_every_module(device, form, bad, value):
    model = pair(device, form != "dense")
    optimizer = optim.AdamW(model)
    before = [everything(module, optimizer) for module in model]
    backward(model, device, *(value if index == bad else 1 for index in range(2)))
    if form == "summed":
        for module in model:
            module.sparse_gradients()
    with pytest.raises(FloatingPointError, match="table 0, row 1; the step changed nothing"):
        optimizer.step()
        check_faults()
    for module, old in zip(model, before, strict=True):
        assert_same_bits(everything(module, optimizer), old)


@both_gradients
@pytest.mark.parametrize(
    ("kind", "value"), [(optim.Adagrad, 2.0**48 - 2**24), (optim.SGD, 2.0**99)]
)
def test_a_large_gradient_that_is_usable_stops_nothing(device, sparse, kind, value):
    model = pair(device, sparse)
    optimizer = kind(model, lr=1)
    backward(model, device, 1, value)
    optimizer.step()
    assert by_row(model[0].weights) == [1, 1, 3, 4]
    assert by_row(model[1].weights)[1] <= 1


def test_a_factor_that_is_nan_counts_no_step_for_a_module_with_an_empty_batch(device):
    model = pair(device, sparse=True)
    optimizer = optim.AdamW(model)
    model[0](*ints(device, [], [0, 0])).sum().backward()
    (model[1](*ints(device, [1], [0, 1])).sum() * torch.nan).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    with pytest.raises(FloatingPointError):
        optimizer.step()
        check_faults()
    assert [state["step"] for state in optimizer.state.values()] == [0, 0]


@pytest.mark.parametrize(
    "setting", [{"lr": -1}, {"eps": 0}, {"per_table": {"0": {"lr_factor": 1e15}}}]
)
def test_a_bad_setting_of_a_later_group_stops_every_module(device, setting):
    model = pair(device, sparse=False)
    optimizer = optim.Adagrad(model, lr=1)
    optimizer.param_groups[1].update(setting)
    backward(model, device, 1, 1)
    with pytest.raises(ValueError):
        optimizer.step()
    assert by_row(model[0].weights) == [1, 2, 3, 4]


@both_gradients
def test_a_gpu_is_not_asked_for_its_verdict(device, defers_errors, sparse, monkeypatch):
    if not defers_errors:
        pytest.skip("needs a GPU or the emulator")
    model = pair(device, sparse)
    optimizer = optim.SGD(model, lr=1)
    backward(model, device, 1, 1)
    with monkeypatch.context() as patch:
        patch.delattr(devices.Gpu, "check_faults")
        for name in ("item", "tolist", "__bool__", "__float__"):
            patch.setattr(torch.Tensor, name, lambda _: pytest.fail("a tensor was read"))
        optimizer.step()
    assert [by_row(module.weights) for module in model] == [[1, 1, 3, 4]] * 2


@pytest.mark.parametrize("sparse", [(False, True), (True, True)])
def test_grad_scaler_unscales_and_skips_them_all(device, sparse):
    model, plain = model_of(device, sparse), model_of(device, sparse)
    optimizer, plain_optimizer = optim.AdamW(model, eps=0.01), optim.AdamW(plain, eps=0.01)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**70)  # too large to square, if not undone
    for seed in range(3):
        model.zero_grad()
        overflow = loss_of(model.right, 0) * torch.inf if seed == 1 else 0
        scaler.scale(total_loss(model, seed) + overflow).backward()
        scaler.step(optimizer)
        scaler.update()
    train(plain, [plain_optimizer], [0, 2])
    assert_same_bits(all_of(model, optimizer), all_of(plain, plain_optimizer))


# ---- Saving and loading


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("through", ["state dict", "pickle", "distributed checkpoint"])
def test_resuming_gives_the_bits_of_not_stopping(device, through, tmp_path):
    model = model_of(device)
    optimizer = optim.RowWiseAdam(model, lr=0.05, per_table={"day": {"lr": 0.1}})
    optimizer.param_groups[1]["lr"] = 0.02
    train(model, [optimizer], range(2))
    model.zero_grad()
    resumed = copy.deepcopy(model)
    fresh = optim.RowWiseAdam(resumed, per_table={"day": {"lr": 0}})
    if through == "pickle":
        resumed, fresh = pickle.loads(pickle.dumps((model, optimizer)))
    elif through == "state dict":
        file = io.BytesIO()
        torch.save(optimizer.state_dict(), file)
        file.seek(0)
        fresh.load_state_dict(torch.load(file, weights_only=True))
    else:
        checkpoint.save(get_optimizer_state_dict(model, optimizer), checkpoint_id=tmp_path)
        template = get_optimizer_state_dict(resumed, fresh)
        checkpoint.load(template, checkpoint_id=tmp_path)
        set_optimizer_state_dict(resumed, fresh, template)
    for each in ((model, [optimizer]), (resumed, [fresh])):
        train(*each, range(2, 4))
    assert_same_bits(all_of(resumed, fresh), all_of(model, optimizer))


def test_a_checkpoints_template_has_the_state_of_a_module_that_was_unfrozen():
    model = model_of("cpu")
    model.right.requires_grad_(False)
    optimizer = optim.Adagrad(model)
    model.right.requires_grad_()
    assert set(get_optimizer_state_dict(model, optimizer)["state"]) == {
        "left.weights",
        "right.weights",
    }


def test_groups_that_share_a_rate_in_a_tensor_load_their_own():
    model, lr = model_of("cpu"), torch.tensor(0.5)
    source, optimizer = optim.SGD(model, lr=0.25), optim.SGD(model, lr)
    optimizer.load_state_dict(source.state_dict())
    assert all(group["lr"] is lr for group in optimizer.param_groups) and lr == 0.25
    source.param_groups[1]["lr"] = 2
    optimizer.load_state_dict(source.state_dict())
    assert [group["lr"] for group in optimizer.param_groups] == [0.25, 2]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"a": (3, 4)}, "has 1 parameters in 1 groups, and this optimizer has 2"),
        ({"b": (3, 4), "a": (3, 4)}, r"in the order \['b', 'a'\]"),
        ({"a": (3, 4), "b": (4, 3)}, r"table 0 is \(4, 3\) there, and \(3, 4\) here"),
    ],
)
def test_the_state_of_other_modules_changes_nothing(other, message):
    source, target = (
        optim.Adagrad(
            nn.ModuleDict({name: DenseTBE([shapes[name]], use_cpu=True) for name in shapes}),
            lr=value,
            initial_accumulator_value=value,
        )
        for shapes, value in ((other, 1), ({"a": (3, 4), "b": (3, 4)}, 2))
    )
    with pytest.raises(ValueError, match=message):
        target.load_state_dict(source.state_dict())
    assert [group["lr"] for group in target.param_groups] == [2, 2]
    assert all((state["sum"] == 2).all() for state in target.state.values())
