"""Weight decay, an initial accumulator, row-wise Adam, per_table, and a rate in a tensor."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import torch
from problems import assert_same_bits, by_row, counting, ints
from torch.optim.lr_scheduler import StepLR
from training import SHAPES, both_gradients, every_optimizer, everything, loss_of, tables, train

from densetbe import _native
from densetbe.torch import DenseTBE, check_faults, optim

NAMES = ["user", "item"]
STEPS = 20
ATOL = STEPS * 2**-22  # weights are below 4, so one last place for each step


def named(device, dtype=torch.float32, **options):
    return tables(device, dtype, table_names=NAMES, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"lr": 0.3, "weight_decay": 0.1}),
        ("Adagrad", {"lr": 0.05, "weight_decay": 0.1}),
        ("Adagrad", {"lr": 0.05, "initial_accumulator_value": 0.5}),
    ],
)
def test_dense_steps_follow_torch(device, name, options):
    ours, theirs = named(device), named(device)
    optimizer = getattr(torch.optim, name)(theirs.parameters(), **options)
    train(ours, getattr(optim, name)(ours, **options), range(STEPS - 1))
    train(theirs, optimizer, range(STEPS - 1))
    resumed = getattr(optim, name)(ours, weight_decay=9, decoupled_weight_decay=True)
    resumed.load_state_dict(optimizer.state_dict())
    train(ours, resumed, [STEPS])
    train(theirs, optimizer, [STEPS])
    torch.testing.assert_close(ours.weights, theirs.weights, rtol=0, atol=ATOL)


def step_in_fp64(name, w, g, mean, square, step, lr, decay, decoupled):
    """The new weights and state of one table."""
    g, w = (g, w * (1 - lr * decay)) if decoupled else (g + decay * w, w)
    raised = g.square().mean(1, keepdim=True) if name.startswith("RowWise") else g.square()
    if name == "SGD":
        return w - lr * g, mean, square
    if name.endswith("Adagrad"):
        return w - lr * g / ((square + raised).sqrt() + 1e-3), mean, square + raised
    mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * raised
    divisor = (square / (1 - 0.999**step)).sqrt() + 1e-3
    return w - lr * mean / (1 - 0.9**step) / divisor, mean, square


@both_gradients
@pytest.mark.parametrize(
    ("name", "decoupled"),
    [
        *((name, each) for name in ("SGD", "Adagrad", "RowWiseAdagrad") for each in (False, True)),
        *((name, True) for name in ("AdamW", "RowWiseAdam")),
    ],
)
def test_each_table_follows_its_formula_under_a_scheduler(device, sparse, name, decoupled):
    options = {} if name == "SGD" else {"eps": 1e-3}
    if "Adam" not in name:
        options["decoupled_weight_decay"] = decoupled
    initial = 0.25 if name.endswith("Adagrad") else 0
    if initial:
        options["initial_accumulator_value"] = initial
    module = named(device, sparse=sparse)
    per_table = {"user": {"weight_decay": 0.5}, "item": {"lr": 0.05}}
    optimizer = getattr(optim, name)(module, 0.02, weight_decay=0.1, per_table=per_table, **options)
    scheduler = StepLR(optimizer, 1, 0.9)
    start = [table.double().cpu() for table in module.split_embedding_weights()]
    exact = [(w, 0 * w, 0 * w + initial) for w in start]
    for step in range(STEPS):
        train(module, optimizer, [step], scheduler)
        gradients = module.weights.grad.to_dense().double().cpu().split([150, 136])
        for table, (lr, decay) in enumerate([(0.02, 0.5), (0.05, 0.1)]):
            w, *state = exact[table]
            g = gradients[table].view_as(w)
            new = step_in_fp64(name, w, g, *state, step + 1, lr * 0.9**step, decay, decoupled)
            changes = g.any(1, keepdim=True) | (not sparse)
            exact[table] = [x.where(changes, old) for x, old in zip(new, exact[table], strict=True)]
    expected = torch.cat([w.flatten() for w, *_ in exact])
    torch.testing.assert_close(module.weights.double().cpu(), expected, rtol=0, atol=ATOL)


def test_row_wise_adam_has_one_second_moment_for_each_row():
    module = named("cpu")
    optimizer = optim.RowWiseAdam(module)
    shapes = {key: tensor.shape for key, tensor in optimizer.state[module.weights].items()}
    assert shapes == {"step": (), "exp_avg": (286,), "exp_avg_sq": (38,)}
    assert optimizer.param_groups[0]["weight_decay"] == 0


@every_optimizer
@both_gradients
@pytest.mark.parametrize("frozen_by", ["its own rate", "the default"])
def test_a_rate_of_zero_freezes_a_table(device, kind, sparse, frozen_by):
    results = []
    for lr, per_table in (
        (0.25, {"user": {"lr": 0}}) if frozen_by == "its own rate" else (0, {"item": {"lr": 0.25}}),
        (0.5, {"user": {"lr": 0}, "item": {"lr": 0.25}}),
    ):
        module = named(device, torch.float16, sparse=sparse)
        optimizer = kind(module, lr, weight_decay=0.1, per_table=per_table)
        train(module, optimizer, range(3), StepLR(optimizer, 1, 0.5))
        results.append(everything(module, optimizer))
    assert_same_bits(*results)
    before, after = named(device, torch.float16).table_dict(), module.table_dict()
    assert [torch.equal(before[name], after[name]) for name in NAMES] == [True, False]
    assert not any(state[:30].any() for state in results[0][2:])


@every_optimizer
def test_the_settings_survive_a_state_dict_and_a_pickle(device, kind):
    module = named(device, torch.float16, sparse=True)
    per_table = {"item": {"lr": 0.1, "weight_decay": 0}}
    optimizer = kind(module, 0.01, weight_decay=0.5, per_table=per_table)
    assert per_table == {"item": {"lr": 0.1, "weight_decay": 0}}
    train(module, optimizer, range(2))
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    file.seek(0)
    resumed = copy.deepcopy(module)
    loaded = kind(resumed, per_table={"user": {"lr": 0}})
    loaded.load_state_dict(torch.load(file, weights_only=True))
    pairs = (module, optimizer), (resumed, loaded), pickle.loads(pickle.dumps((module, optimizer)))
    for pair in pairs:
        train(*pair, range(2, 4))
        assert_same_bits(everything(*pair), everything(module, optimizer))


def test_a_state_dict_replaces_the_settings_that_its_writer_knew():
    saved = torch.load(Path(__file__).parent / "saved/optimizers_v1.pt", weights_only=False)
    module, old = counting("cpu"), saved["Adagrad"][2]
    # A distributed checkpoint of release 0.1 loads only into a group that has no other keys.
    assert optim.Adagrad(module).param_groups[0].keys() <= old["param_groups"][0].keys()
    for state, keeps in ((old, True), (optim.Adagrad(module).state_dict(), False)):
        optimizer = optim.Adagrad(module, weight_decay=1, per_table={"0": {"lr": 0}})
        optimizer.load_state_dict(state)
        assert ("weight_decay" in optimizer.param_groups[0]) == keeps
        module.weights.grad = torch.ones(16)
        optimizer.step()
        assert (by_row(module.weights) == [1, 2, 3, 4]) == keeps


def test_a_state_dict_keeps_the_settings_that_it_was_taken_with():
    optimizer = optim.SGD(counting("cpu"), lr=1, per_table={"0": {"lr": 2}})
    saved = optimizer.state_dict()
    optimizer.param_groups[0]["per_table"]["0"]["lr_factor"] = 0
    optimizer.load_state_dict(saved)
    assert optimizer.param_groups[0]["per_table"] == {"0": {"lr_factor": 2}}


def test_a_state_dict_without_decay_leaves_a_tables_own_decoupled():
    module = counting("cpu")
    per_table = {"0": {"weight_decay": 0.5}}
    optimizer = optim.Adagrad(module, decoupled_weight_decay=True, per_table=per_table)
    optimizer.load_state_dict(torch.optim.Adagrad(module.parameters(), lr=1).state_dict())
    module.weights.grad = torch.zeros(16)
    optimizer.step()
    assert by_row(module.weights) == [0.5, 1, 1.5, 2]


def test_an_empty_state_starts_from_the_initial_accumulator():
    module = DenseTBE(SHAPES, device="meta")
    optimizer = optim.RowWiseAdagrad(module, initial_accumulator_value=2, per_table={"0": {}})
    other = optim.RowWiseAdagrad(tables("cpu"))
    other.load_state_dict(optimizer.state_dict())
    assert other.state_dict()["state"][0]["sum"].tolist() == [2] * 38


def test_a_change_to_the_group_is_followed_in_place(device, monkeypatch):
    arrays, step = [], _native.step
    monkeypatch.setattr(
        _native, "step", lambda **x: (arrays.append(x["optimizer"]["per_table"]), step(**x))[1]
    )
    module = counting(device)
    optimizer = optim.SGD(module, lr=1, per_table={"0": {"lr": 2}})
    module(*ints(device, [0], [0, 1])).sum().backward()
    optimizer.step()
    optimizer.param_groups[0]["per_table"]["0"]["lr_factor"] = 4
    optimizer.step()
    assert by_row(module.weights) == [-5, 2, 3, 4]
    assert arrays[0] is arrays[1]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"per_table": {"film": {}}}, ValueError, "no table is named 'film'"),
        ({"per_table": {"item": {"eps": 1}}}, ValueError, r"\['item'\]\['eps'\] is unknown"),
        ({"per_table": {"item": {"lr": -1}}}, ValueError, r"\['item'\]\['lr'\] is -1"),
        ({"per_table": {"item": {"weight_decay": torch.nan}}}, ValueError, "is nan"),
        ({"per_table": {"item": {"lr": "1"}}}, TypeError, "must be a number"),
        ({"per_table": {"item": 0.1}}, TypeError, "must be a dict"),
        ({"per_table": {0: {}}}, TypeError, "use the table's name"),
        ({"per_table": [{}]}, TypeError, "give a dict by table name"),
        ({"weight_decay": -1}, ValueError, "weight_decay is -1"),
        ({"initial_accumulator_value": -1}, ValueError, "initial_accumulator_value is -1"),
        ({"initial_accumulator_value": 1e39}, ValueError, "initial_accumulator_value is 1e"),
        ({"lr": torch.ones(2)}, ValueError, "lr has 2 elements"),
    ],
)
def test_a_bad_setting_is_refused_by_name(options, error, message):
    with pytest.raises(error, match=message):
        optim.Adagrad(named("cpu"), **options)


def test_the_settings_of_other_tables_are_not_loaded():
    saved = optim.SGD(named("cpu"), per_table={"item": {"lr": 1}}).state_dict()
    optimizer = optim.SGD(tables("cpu"))
    with pytest.raises(ValueError, match="no table is named 'item'"):
        optimizer.load_state_dict(saved)
    assert "per_table" not in optimizer.param_groups[0]


@both_gradients
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_rate_in_a_tensor_follows_a_scheduler_and_a_state_dict(device, sparse, dtype):
    results = []
    for lr in (0.25, torch.tensor(0.25, dtype=dtype, device=device)):
        module = named(device, sparse=sparse)
        optimizer = optim.AdamW(module, lr, per_table={"item": {"lr": 0.5}})
        saved = copy.deepcopy(optimizer.state_dict())
        train(module, optimizer, range(3), StepLR(optimizer, 1, 0.5))
        optimizer.load_state_dict(saved)
        train(module, optimizer, [3])
        results.append(everything(module, optimizer))
    assert optimizer.param_groups[0]["lr"] is lr and lr == 0.25
    assert_same_bits(*results)


def test_a_gpu_reads_its_rate_itself(device, defers_errors, monkeypatch):
    if not defers_errors:
        pytest.skip("needs a GPU or the emulator")
    module, lr = named(device, sparse=True), torch.tensor(0.5, device=device)
    optimizer = optim.SGD(module, lr)
    given, step = [], _native.fused_step
    monkeypatch.setattr(_native, "fused_step", lambda **x: (given.append(x), step(**x))[1])
    loss_of(module, 0).backward()
    lr.fill_(-1)
    with pytest.raises(ValueError):
        optimizer.step()
        check_faults()
    assert "learning_rate" not in given[0]["optimizer"]
    assert given[0]["optimizer"]["device_learning_rate"].data_ptr() == lr.data_ptr()
    assert_same_bits([module.weights], [named(device).weights])
