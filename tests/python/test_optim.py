"""The steps of densetbe.torch.optim, with dense and with sparse gradients."""

import contextlib

import pytest
import torch
from problems import assert_same_bits, by_row, counting, draw, ints
from torch import nn
from training import (
    ALL,
    SHAPES,
    both_gradients,
    everything,
    loss_of,
    tables,
    train,
)

from densetbe.torch import DenseTBE, check_faults, optim


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"lr": 0.3}),
        ("Adagrad", {"lr": 0.05}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.02, "betas": (0.0, 0.9), "eps": 1e-3, "weight_decay": 0.3}),
    ],
)
def test_a_hundred_fp32_steps_follow_torch(device, name, options):
    ours, theirs = tables(device, torch.float32), tables(device, torch.float32)
    optimizers = (
        getattr(optim, name)(ours, **options),
        getattr(torch.optim, name)(theirs.parameters(), **options),
    )
    for module, optimizer in zip((ours, theirs), optimizers, strict=True):
        train(module, optimizer, range(100), torch.optim.lr_scheduler.StepLR(optimizer, 30, 0.5))
    assert (ours.weights - tables(device, torch.float32).weights).abs().max() > 0.02
    # Weights are below 4, so a hundred steps of one last place each.
    torch.testing.assert_close(ours.weights, theirs.weights, rtol=0, atol=100 * 2**-22)

    resumed = getattr(optim, name)(ours)
    resumed.load_state_dict(optimizers[1].state_dict())
    train(ours, resumed, [100])
    train(theirs, optimizers[1], [100])
    torch.testing.assert_close(ours.weights, theirs.weights, rtol=0, atol=101 * 2**-22)


def test_row_wise_adagrad_follows_fp64(device):
    module = tables(device, torch.float32)
    optimizer = optim.RowWiseAdagrad(module, lr=0.05)
    exact = [table.double().cpu() for table in module.split_embedding_weights()]
    sums = [torch.zeros(rows, 1, dtype=torch.float64) for rows, _ in SHAPES]
    for seed in range(100):
        train(module, optimizer, [seed])
        gradients = module.weights.grad.double().cpu().split([150, 136])
        for weights, total, flat in zip(exact, sums, gradients, strict=True):
            total += flat.view_as(weights).square().mean(1, keepdim=True)
            weights -= 0.05 * flat.view_as(weights) / (total.sqrt() + 1e-10)
    expected = torch.cat([table.flatten() for table in exact])
    torch.testing.assert_close(module.weights.double().cpu(), expected, rtol=0, atol=100 * 2**-22)


@pytest.mark.parametrize("seed", range(24))
def test_a_sparse_step_gives_the_bits_of_a_dense_one(device, seed):
    problem = draw(seed)
    problem.grad_dtype = torch.float32
    results = []
    for sparse in (False, True):
        module = problem.module(device, sparse=sparse)
        optimizer = ALL[seed % 3](module, lr=0.1)
        for _ in range(1 + seed % 2):
            output, gradient, of_scales = problem.run(module, device)
        assert gradient.is_sparse == sparse
        optimizer.step()
        results.append([output, of_scales, gradient.to_dense(), *everything(module, optimizer)])
    assert_same_bits(*results)


def test_a_sparse_gradient_clears_scales_and_accumulates_as_a_dense_one(device):
    module = counting(device, sparse=True)
    optimizer = optim.SGD(module, lr=1)
    for set_to_none in (True, False):
        module(*ints(device, [3], [0, 1])).sum().backward()
        module.zero_grad(set_to_none)
        optimizer.step()
    (module(*ints(device, [2], [0, 1])) + module(*ints(device, [0, 2], [0, 2]))).sum().backward()
    module.weights.grad.mul_(3)
    module(*ints(device, [1] * 20, [0, 20])).mul_(0.5).sum().backward()
    scales = torch.ones(1, device=device, requires_grad=True)
    torch.autograd.grad(module(*ints(device, [3], [0, 1]), scales).sum(), scales)
    module.half()
    optimizer.step()
    assert by_row(module.weights) == [-2, -8, -3, 4]


def test_other_routes_to_the_weights_get_a_dense_gradient_or_an_error():
    module = counting("cpu", sparse=True)
    optimizer = optim.SGD(module, lr=1)
    batch = tuple(ints("cpu", [0], [0, 1]))
    other = torch.ones(16, requires_grad=True)
    torch.func.functional_call(module, {"weights": other}, batch).sum().backward()
    assert by_row(other.grad) == [1, 0, 0, 0]
    with pytest.raises(RuntimeError, match="only the module's own weights"):
        torch.func.functional_call(module, {"weights": nn.Parameter(other)}, batch).sum().backward()
    with pytest.raises(RuntimeError, match="cannot return the gradient"):
        torch.autograd.grad(module(*batch).sum(), module.weights, allow_unused=True)
    loss = module(*batch).sum()
    module.requires_grad_(False)
    loss.backward()
    optimizer.step()
    assert by_row(module.weights) == [1, 2, 3, 4]

    holder = nn.Module()
    holder.tables = module.requires_grad_()
    holder.forward = lambda *given: holder.tables(*given)
    exported = torch.export.export(holder, batch).module()
    exported(*batch).sum().backward()
    assert by_row(next(exported.parameters()).grad) == [1, 0, 0, 0]


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"norm_type": 1}, {"norm_type": "inf"}])
def test_clipping_by_norm_counts_and_scales_a_sparse_gradient(device, options):
    results = []
    for sparse in (False, True):
        module = tables(device, torch.float32, sparse=sparse)
        optimizer = optim.SGD(module, lr=1)
        other = nn.Parameter(torch.ones(2, device=device))
        for seed in range(2):
            (loss_of(module, seed) + other.sum() / 16).backward()
        norms = [
            nn.utils.clip_grad_norm_([other, module.weights], limit, **options)
            for limit in (0.05, 1)
        ]
        assert norms[0] > 0.1 and norms[1].item() == pytest.approx(0.05, rel=1e-4)
        norms += [module.weights.grad.detach().norm(), torch.norm(module.weights.grad.data / 2)]
        optimizer.step()
        results.append([*norms, other.grad, module.weights])
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-6)


def test_an_empty_or_cleared_sparse_gradient_has_a_norm_of_zero(device):
    module = counting(device, sparse=True)
    optimizer = optim.SGD(module)
    for ids in ([], [1]):
        module(*ints(device, ids, [0, len(ids)])).sum().backward()
        assert module.weights.grad.norm(torch.inf) == len(ids)
        optimizer.zero_grad(set_to_none=False)
        assert module.weights.grad.norm(torch.inf) == 0


@both_gradients
def test_clipping_by_a_norm_that_is_nan_stops_the_step(device, sparse):
    module = counting(device, sparse=sparse)
    optimizer = optim.SGD(module, lr=1)
    other = nn.Parameter(torch.ones(1, device=device))
    (module(*ints(device, [0], [0, 1])).sum() + other * torch.nan).backward()
    nn.utils.clip_grad_norm_([other, module.weights], 1)
    with pytest.raises(FloatingPointError, match="table 0, row 0"):
        optimizer.step()
        check_faults()
    assert by_row(module.weights) == [1, 2, 3, 4]


def test_clipping_by_value_is_refused_for_a_sparse_gradient(device):
    module = counting(device, sparse=True)
    optimizer = optim.SGD(module, lr=1)
    module(*ints(device, [0], [0, 1])).sum().backward()
    with pytest.raises(NotImplementedError):
        nn.utils.clip_grad_value_(module.parameters(), 0.1)
    optimizer.step()
    assert by_row(module.weights) == [0, 2, 3, 4]


@pytest.mark.parametrize("value", [2.0**48 - 2**24, 2.0**48])
def test_a_sparse_gradient_that_is_too_large_to_square_is_refused(device, value):
    module = counting(device, sparse=True)
    optimizer = optim.Adagrad(module)
    (module(*ints(device, [0], [0, 1])).sum() * value).backward()
    assert module.weights.grad.norm(torch.inf) == value
    with pytest.raises(FloatingPointError) if value == 2**48 else contextlib.nullcontext():
        optimizer.step()
        check_faults()


def test_a_compiled_model_accumulates_and_clips_a_sparse_gradient(device):
    torch.compiler.reset()
    module = counting(device, sparse=True)
    optimizer = optim.SGD(module, lr=1)
    compiled = torch.compile(module, backend="aot_eager")
    for ids in ([0], [0, 0], [0]):
        compiled(*ints(device, ids, [0, len(ids)])).sum().backward()
    clip = torch.compile(lambda: nn.utils.clip_grad_norm_(module.parameters(), 2), backend="eager")
    assert clip() == 8
    optimizer.step()
    assert by_row(module.weights) == pytest.approx([0, 2, 3, 4], abs=1e-6)


def test_sparse_adamw_leaves_other_rows_and_allocates_no_dense_gradient():
    module = DenseTBE([(2**20, 64)], weights_precision=torch.float16, device="meta", sparse=True)
    module.to_empty(device="cpu").init_embedding_weights_uniform(1, 1)
    optimizer = optim.AdamW(module, lr=0.25, weight_decay=1)
    for row in (5, 7):
        module(*ints("cpu", [row], [0, 1])).sum().backward()
        assert sum(batch.nbytes for batch in module.weights.grad.history.fused().batches) < 1000
        optimizer.step()
        optimizer.zero_grad()
    changed = (module.table_dict()["0"] != 1).any(1).nonzero().flatten()
    assert changed.tolist() == [5, 7]
    assert module.table_dict()["0"][5, 0].item() == pytest.approx(0.5, abs=2**-11)


@both_gradients
def test_a_compiled_model_trains_alike(device, sparse):
    torch.compiler.reset()
    results = []
    for compiles in (False, True):
        module = tables(device, sparse=sparse)
        optimizer = optim.AdamW(module)
        if compiles:
            optimizer.step = torch.compile(optimizer.step, backend="eager")
        train(
            torch.compile(module, backend="aot_eager") if compiles else module, optimizer, range(3)
        )
        results.append(everything(module, optimizer))
    assert_same_bits(*results)


@both_gradients
@pytest.mark.parametrize("unscales_first", [False, True])
def test_grad_scaler_unscales_and_skips(device, sparse, unscales_first):
    options = {"sparse": sparse, "grad_dtype": torch.float32}
    module, plain = tables(device, **options), tables(device, **options)
    optimizer, plain_optimizer = optim.AdamW(module, eps=0.01), optim.AdamW(plain, eps=0.01)
    scaler = torch.amp.GradScaler(device, init_scale=2**12)
    for seed in range(4):
        module.zero_grad()
        scaler.scale(loss_of(module, seed) * (torch.inf if seed == 1 else 1)).backward()
        if unscales_first:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    train(plain, plain_optimizer, [0, 2, 3])
    assert scaler.get_scale() == 2**11
    assert_same_bits(everything(module, optimizer), everything(plain, plain_optimizer))


def test_grad_scaler_backs_off_from_a_sparse_sum_that_overflows(device):
    module = counting(device, sparse=True)
    optimizer = optim.SGD(module, lr=1)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**127)
    scaler.scale(module(*ints(device, [0, 0], [0, 2])).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert (scaler.get_scale(), by_row(module.weights)) == (2.0**126, [1, 2, 3, 4])


def test_an_error_under_grad_scaler_leaves_no_scale_behind(device):
    module = counting(device)
    optimizer, scaler = optim.SGD(module, lr=1), torch.amp.GradScaler(device)
    for rate in (-1, 1):
        optimizer.zero_grad()
        optimizer.param_groups[0]["lr"] = rate
        scaler.scale(module(*ints(device, [0], [0, 1])).sum()).backward()
        refused = pytest.raises(ValueError, match="learning_rate is -1")
        with refused if rate < 0 else contextlib.nullcontext():
            scaler.step(optimizer)
        scaler.update()
    assert by_row(module.weights) == [0, 2, 3, 4]


def test_grad_scaler_takes_an_fp16_gradient(device):
    module = counting(device, weights_precision=torch.float16)
    optimizer = optim.SGD(module, lr=1)
    scaler = torch.amp.GradScaler(device, init_scale=2**16)
    for expected in (1, 0):  # the first overflows
        optimizer.zero_grad()
        scaler.scale(module(*ints(device, [0], [0, 1])).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert by_row(module.weights) == [expected, 2, 3, 4]


@both_gradients
def test_a_non_finite_gradient_changes_nothing(device, sparse):
    module = counting(device, sparse=sparse)
    optimizer = optim.AdamW(module)
    module(*ints(device, [0], [0, 1])).sum().backward()
    optimizer.step()
    before = everything(module, optimizer)
    module(*ints(device, [1, 2], [0, 1, 2])).backward(
        torch.tensor([[1], [torch.nan]], device=device).expand(2, 4)
    )
    with pytest.raises(FloatingPointError, match="table 0, row 2; the step changed nothing"):
        optimizer.step()
        check_faults()
    assert_same_bits(everything(module, optimizer), before)


@both_gradients
def test_a_step_after_a_bad_id_changes_nothing(device, sparse):
    module = counting(device, sparse=sparse)
    optimizer = optim.AdamW(module)
    module(*ints(device, [0], [0, 1])).sum().backward()
    optimizer.step()
    before = everything(module, optimizer)
    ids, offsets = ints(device, [1], [0, 1])
    loss = module(ids, offsets).sum()
    ids.data[0] = 4  # so that on a GPU nothing is known until after the step
    with pytest.raises(IndexError, match="bad id 4"):
        loss.backward()
        optimizer.step()
        check_faults()
    assert_same_bits(everything(module, optimizer), before)


def test_small_updates_survive_in_fp16_unless_rounding_is_to_nearest(device):
    for stochastic, expected in ((True, 1 + 2**-10), (False, 1)):
        module = counting(device, [(1, 2**15)], weights_precision=torch.float16)
        optimizer = optim.SGD(module, lr=2**-10 / 8, stochastic_rounding=stochastic)
        module.weights.grad = torch.full_like(module.weights, -1)
        for _ in range(8):
            optimizer.step()
        assert module.weights.double().mean().item() == pytest.approx(expected, abs=0.02 * 2**-10)


def test_a_step_is_seen_by_autograd_and_runs_a_closure(device):
    module = counting(device)
    optimizer = optim.SGD(module, lr=1)
    scales = torch.ones(1, device=device, requires_grad=True)
    stale = module(*ints(device, [0], [0, 1]), scales)

    def closure():
        module(*ints(device, [1], [0, 1])).sum().backward()
        return 7

    with torch.no_grad():
        assert (optimizer.step(closure), by_row(module.weights)) == (7, [1, 1, 3, 4])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.sum().backward()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"lr": -1}, "learning_rate is -1"),
        ({"eps": 0}, "eps is 0"),
        ({"eps": 1e-50}, "epsilon is 1e-50"),
        ({"betas": (0.9, 1)}, "beta2 is 1"),
        ({"weight_decay": 1e12}, r"weight_decay is 1e\+12"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_a_bad_setting_is_refused_at_once(setting, message):
    for device in ("meta", "cpu"):
        module = DenseTBE(SHAPES, device=device)
        with pytest.raises(ValueError, match=message):
            optim.AdamW(module, **setting)
    optimizer = optim.AdamW(module)
    saved = optimizer.state_dict()
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(saved | {"param_groups": [saved["param_groups"][0] | setting]})
    assert optimizer.state_dict()["param_groups"] == saved["param_groups"]


def test_misuse_is_refused():
    module = counting("cpu", sparse=True)
    with pytest.raises(RuntimeError, match=r"only an optimizer of densetbe\.torch\.optim"):
        module(*ints("cpu", [0], [0, 1])).sum().backward()
    with pytest.raises(TypeError, match="got generator; pass the module itself"):
        optim.AdamW(module.parameters())
    optimizer = optim.SGD(module)
    with pytest.raises(ValueError, match="trains the modules that it was built on"):
        optimizer.add_param_group({"params": [torch.zeros(1)]})
    module.weights.square().sum().backward()
    with pytest.raises(RuntimeError, match="through lookups only"):
        optimizer.step()
    module.weights.data = module.weights.data[:8]  # as the older FSDP leaves it
    with pytest.raises(RuntimeError, match="sharded by FSDP"):
        optimizer.step()
    module.weights = nn.Parameter(torch.zeros(16))
    with pytest.raises(RuntimeError, match="weights were replaced"):
        optimizer.step()
