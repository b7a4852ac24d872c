"""sparse=True on three ranks of DDP. One launch runs every scenario, and each checks itself."""

import contextlib
import copy
import gc
import pickle
import random
import weakref
from functools import partial

import pytest
import torch
import torch.distributed as dist
from containers import draw_item, example, run_plain
from emulation import emulate_a_gpu
from problems import assert_same_bits, by_row, counting, ints
from ranks import on_ranks
from sparse_ranks import USED_ROWS, WORLD, Model, assert_ranks_agree, batch, state_of
from torch import nn
from torch.distributed._composable import replicate
from torch.distributed.algorithms import Join
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.nn.parallel.distributed import _MixedPrecision
from torch.nn.utils import clip_grad_norm_
from torch.utils.checkpoint import checkpoint

from densetbe.torch import check_faults, optim, pack

FP16 = {"weights_precision": torch.float16}

# Both sides add a few dozen FP32 terms of about 1, in different orders.
ROUNDING = {"rtol": 1e-5, "atol": 1e-5}

ON_EVERY_DEVICE, ON_THE_CPU = [], []


def on_every_device(scenario):
    ON_EVERY_DEVICE.append(scenario)
    return scenario


def on_the_cpu(scenario):
    ON_THE_CPU.append(scenario)
    return scenario


# ---- Against a dense gradient in DDP's own buckets


def one_backward(wrapped, step, rank):
    wrapped(batch(step, rank)).backward()


def like_dense(rank, backward=one_backward, tables=None, wrap=DDP, is_fused=True, group=None):
    """Rank 0's weights have to reach the others, so each starts from its own."""
    models = [Model(rank, sparse=sparse, **tables or {}) for sparse in (True, False)]
    wrappers = [wrap(models[0]), wrap(models[1])]
    optimizers = [optim.SGD(model, lr=0.05) for model in models]
    sparse, dense = (model.tables.weights for model in models)
    for step in range(3):  # DDP rebuilds its buckets after the first
        for model, wrapped in zip(models, wrappers, strict=True):
            model.zero_grad(set_to_none=step != 1)
            backward(wrapped, step, rank)
        assert dense.grad.abs().max() > 0.01
        assert (sparse.grad.history.fused() is not None) == is_fused
        torch.testing.assert_close(sparse.grad.norm(), dense.grad.norm(), **ROUNDING)
        torch.testing.assert_close(sparse.grad.to_dense(), dense.grad, **ROUNDING)
        torch.testing.assert_close(*(model.top.weight.grad for model in models), **ROUNDING)
        for optimizer in optimizers:
            optimizer.step()
        torch.testing.assert_close(sparse, dense, **ROUNDING)
    assert_ranks_agree(state_of(models[0]), group)


def accumulating(wrapped, step, rank, syncs=(False, False, True), between=lambda _: None):
    for index, is_synced in enumerate(syncs):
        if index:
            between(wrapped.module.tables.weights)
        with contextlib.nullcontext() if is_synced else wrapped.no_sync():
            wrapped(batch(10 * step + index, rank)).backward()


def uneven(wrapped, step, rank):
    """An empty batch, two lookups, and a variable batch, on another rank each time."""
    variable = *batch(step, 0), None, [[1, 0], [2, 2], [0, 1]]
    batches = [batch(step, 1, samples=0)], [batch(step, 1), batch(step, 2)], [variable, batch(9, 0)]
    wrapped(*batches[(rank + step) % WORLD]).backward()


def leaving_some_unused(wrapped, step, rank):
    """One rank uses only the tables, and one uses only the other layer."""
    role = (rank + step) % WORLD
    wrapped(*[batch(step, rank)] * (role != 0), uses_top=role != 1).backward()


def only_tables_on_one_rank(wrapped, step, rank):
    wrapped(batch(step, rank), uses_top=rank != 1).backward()


def with_changes_between(wrapped, step, rank):
    """Only one rank changes what they had all been given."""
    changes = (
        lambda weights: weights.grad.mul_(0.25),
        lambda weights: weights.grad.zero_(),
        lambda weights: weights.grad.add_(weights.grad.clone()),
    )
    accumulating(wrapped, step, rank, (True, True), changes[0] if rank == step else lambda _: None)
    accumulating(wrapped, 7, rank, (True, False, True), changes[step] if rank else lambda _: None)


def compiled_inside(model):
    torch.compiler.reset()
    model.compile(backend="aot_eager")
    return DDP(model)


def compiled_outside(model):
    torch.compiler.reset()
    return torch.compile(DDP(model), backend="aot_eager")


class Checkpointed(nn.Module):
    def __init__(self, model, what):
        super().__init__()
        self.model, self.what, self.first = model, what, nn.Parameter(torch.ones(()))

    def forward(self, *batches):
        if self.what == "top":  # whose gradient then comes first, in a backward of its own
            rows = self.first * torch.cat([self.model.tables(*each) for each in batches])
            return checkpoint(self.model.top, rows, use_reentrant=True).sin().sum()
        nests = self.what == "all, reentrant"
        return checkpoint(lambda x: x * self.model(*batches), 1 * self.first, use_reentrant=nests)


def checkpointing(what):
    return {"wrap": lambda model: DDP(Checkpointed(model, what))}


MAX = {"pooling_mode": ["max", "sum", "mean"]}
UNUSED = partial(DDP, find_unused_parameters=True)
STATIC = partial(DDP, static_graph=True, gradient_as_bucket_view=True)
LIKE_DENSE = {
    "one backward": {},
    "no_sync": {"backward": accumulating},
    "accumulating with syncs": {"backward": partial(accumulating, syncs=(True, False, True, True))},
    "changes between backwards": {"backward": with_changes_between, "is_fused": False},
    "uneven batches": {"backward": uneven},
    "unused parameters": {"backward": leaving_some_unused, "wrap": UNUSED},
    "a rank with no lookup": {
        "backward": lambda wrapped, step, rank: wrapped(*[batch(step, rank)] * rank).backward(),
        "wrap": lambda model: DDP(model, find_unused_parameters=not model.tables.sparse),
    },
    "no pooling": {"tables": {"pooling_mode": "none", "shapes": [(700, 13), (900, 13)]}},
    "static graph": {"backward": only_tables_on_one_rank, "wrap": STATIC},
    "padding and means": {"tables": {"pooling_mode": "mean", "padding_idx": 3}},
    "max pooling": {"tables": MAX, "is_fused": False},
    "max pooling, accumulating": {
        "tables": MAX,
        "backward": partial(accumulating, syncs=(True, False, True)),
        "is_fused": False,
    },
    "tiny tables": {"tables": {"shapes": [(USED_ROWS, 5), (USED_ROWS, 4)]}, "is_fused": False}
    | {"backward": lambda wrapped, step, rank: wrapped(batch(step, rank, 1 + 3 * rank)).backward()},
    "reentrant checkpoint": checkpointing("all, reentrant"),
    "replicate": {"wrap": replicate},
}
COMPILED = {"compiled inside": compiled_inside, "compiled outside": compiled_outside}


@on_every_device
def a_group_of_some_ranks(rank):
    groups = dist.new_group([0, 2]), dist.new_group([1])
    group = groups[rank % 2]
    like_dense(rank, wrap=partial(DDP, process_group=group), group=group)


class Plain(nn.ModuleDict):
    def forward(self, items):
        return run_plain(self, items)


@on_every_device
def packed_modules_with_other_features_on_each_rank(rank):
    torch.manual_seed(rank)
    container, _ = example()
    container["wide"] = nn.EmbeddingBag(5000, 8, mode="sum")  # so that batches are what is sent
    packed = pack(container, sparse=True)
    optimizers = optim.SGD(packed, lr=0.05), torch.optim.SGD(container.parameters(), lr=0.05)
    wrappers, rng = (UNUSED(packed), UNUSED(Plain(container))), random.Random(rank)
    for _ in range(4):
        keys = rng.sample(list(container), 1 + 2 * rank)
        items = {key: draw_item(rng, container[key], rng.choice([1, 3])) for key in keys}
        for wrapped, optimizer in zip(wrappers, optimizers, strict=True):
            optimizer.zero_grad()
            sum(output.sin().mean() for output in wrapped(items).values()).backward()
            optimizer.step()
    torch.testing.assert_close(dict(packed.state_dict()), dict(container.state_dict()), **ROUNDING)
    assert_ranks_agree(state_of(packed))


# ---- Bits


@on_every_device
def has_the_bits_of_one_process_that_accumulates(rank):
    """16-bit outputs too, and nothing but tables in the wrapper, as TorchRec has it."""
    for in_backward, wrap in ((False, DDP), (True, STATIC)):
        options = FP16 | {"output_dtype": torch.float32 if in_backward else torch.bfloat16}
        tables, alone = Model(**options).tables, Model(**FP16).tables
        optimizer, for_alone = optim.AdamW(tables, in_backward=in_backward), optim.AdamW(alone)
        wrapped = wrap(tables)
        for step in range(3):
            upstreams = [torch.full((2 + r, 13), 1.25 * r - step - 0.5) for r in range(WORLD)]
            wrapped(*batch(step, rank)).float().backward(upstreams[rank])
            assert (tables.weights.grad is None) == in_backward
            for other, upstream in enumerate(upstreams):
                alone(*batch(step, other)).backward(upstream / WORLD)
            for each in (optimizer, for_alone):
                each.step()
                each.zero_grad()
        assert_same_bits(state_of(tables, optimizer), state_of(alone, for_alone))


@on_every_device
def a_rank_that_reads_its_gradient_stays_in_step(rank):
    model = Model(rank)
    wrapped, optimizer = DDP(model), optim.RowWiseAdam(model, lr=0.1)
    for step in range(4):
        wrapped.zero_grad()
        one_backward(wrapped, step, rank)
        model.tables.weights.grad.mul_(0.3)
        if rank == 0:
            assert len(model.tables.sparse_gradients()["item"][0]) > 6
        clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    assert_ranks_agree(state_of(model, optimizer))


@on_every_device
def a_scaler_skips_on_every_rank(rank):
    model = Model(rank, **FP16)
    wrapped, optimizer = DDP(model), optim.Adagrad(model)
    scaler = torch.amp.GradScaler("cpu", 2**8)
    for step in range(3):
        wrapped.zero_grad()
        factor = torch.inf if (step, rank) == (1, 2) else 1
        scaler.scale(factor * wrapped(batch(step, rank))).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    assert (scaler.get_scale(), optimizer.state[model.tables.weights]["step"]) == (2**7, 2)
    assert_ranks_agree(state_of(model, optimizer))


# ---- Which tables are averaged


def look_up(module, row):
    return WORLD * module(*ints("cpu", [row], [0, 1])).sum()


def gradient_of(module):
    return by_row(module.weights.grad.to_dense())


class Several(nn.ModuleDict):
    def forward(self, row, *names):
        return sum(look_up(self[name], row) for name in names)


@on_every_device
def several_modules(rank):
    names = "first", "tied", "later", "unused", "ignored"
    model = Several({name: counting("cpu", sparse=True) for name in names})
    model["wide"] = counting("cpu", grad_dtype=torch.float32, **FP16)
    model["tied"].weights = model["first"].weights
    model["later"].requires_grad_(False)
    DDP._set_params_and_buffers_to_ignore_for_model(model, ["ignored.weights"])
    wrapped, _optimizer = DDP(model), optim.SGD(model)
    wrapped(rank, "tied" if rank else "first", "later", "ignored", "wide").backward()
    assert gradient_of(model["first"]) == gradient_of(model["wide"]) == [1, 1, 1, 0]
    assert gradient_of(model["ignored"]) == [WORLD * (row == rank) for row in range(4)]
    assert model["later"].weights.grad is None and model["unused"].weights.grad is None
    model["later"].requires_grad_()
    wrapped(rank, "later" if rank == 1 else "first").backward()
    assert gradient_of(model["later"]) == [0, 1, 0, 0]
    assert gradient_of(model["first"]) == [2, 1, 2, 0]


@on_every_device
def local_without_a_wrapper(rank):
    module = counting("cpu", sparse=True)
    optimizer, local = optim.SGD(module), [WORLD * (row == rank) for row in range(4)]

    def gradient(called):
        optimizer.zero_grad()
        look_up(called, rank).backward()
        return gradient_of(module)

    assert gradient(module) == local
    older, newer = DDP(module), DDP(module)
    assert gradient(newer) == gradient(module) == [1, 1, 1, 0]
    with pytest.raises(RuntimeError, match="a newer wrapper has taken the tables"):
        gradient(older)
    del older
    gc.collect()
    assert gradient(newer) == [1, 1, 1, 0]
    optimizer.zero_grad()
    copied = pickle.loads(pickle.dumps(module))
    _for_copy = optim.SGD(copied)
    look_up(copied, rank).backward()
    assert gradient_of(copied) == local
    del newer
    assert gradient(module) == local


@on_the_cpu
def a_replicated_module_is_freed(rank):
    module = replicate(counting("cpu", sparse=True))
    optimizer, weights = optim.SGD(module), weakref.ref(module.weights)
    look_up(module, rank).backward()
    assert gradient_of(module) == [1, 1, 1, 0]
    del module, optimizer
    for _ in range(3):  # the wrapper, and then the cycles that its finalizers let go
        gc.collect()
    assert weights() is None


@on_every_device
def in_backward_waits_for_a_backward_that_syncs(rank):
    model = Several({"tables": counting("cpu", sparse=True), "other": counting("cpu", sparse=True)})
    wrapped, _optimizer = DDP(model), optim.SGD(model, lr=1, in_backward=True)
    with wrapped.no_sync():
        wrapped(3, "tables").backward()
    assert by_row(model["tables"].weights) == [1, 2, 3, 4]
    wrapped(rank, "other" if rank == 1 else "tables").backward()
    assert [by_row(each.weights) for each in model.values()] == [[0, 2, 2, 1], [1, 1, 3, 4]]


@on_every_device
def in_backward_forgets_a_backward_that_fails(rank):
    def fail(_gradient):
        raise KeyError

    module = counting("cpu", sparse=True)
    wrapped, _optimizer = DDP(module), optim.SGD(module, lr=1, in_backward=True)
    scales = torch.ones(1, requires_grad=True)
    scales.register_hook(fail)  # which runs after the lookup's backward
    with pytest.raises(KeyError):
        wrapped(*ints("cpu", [3], [0, 1]), scales).sum().backward()
    look_up(wrapped, rank).backward()
    assert by_row(module.weights) == [0, 1, 2, 4]


# ---- Faults


def spoiled(step, rank, what):
    ids, offsets, _ = batch(step, rank)
    scales = torch.ones(len(ids), requires_grad=True)
    if what == "id":
        ids[1] = 900
    else:
        offsets[1] = 5
    return ids, offsets, scales


BAD = {"id": (IndexError, 'on rank 1, .*id 900.*table "item"'), "offset": (ValueError, "on rank 1")}


def survives_bad_input(rank, what, in_backward=False, wrap=DDP, tables=None, syncs=True):
    """It ends where a run that never had the bad step does."""
    ends = []
    for steps in ((0, 1, None, 2), (0, 1, 2)):  # in both, DDP has rebuilt its buckets by step 2
        model = Model(**tables or {})
        wrapped, dense = wrap(model), torch.optim.SGD(model.top.parameters(), lr=0.1)
        optimizer = optim.RowWiseAdam(model, lr=0.1, in_backward=in_backward)
        for step in steps:
            if step is None:
                batches = batch(5, rank), spoiled(6, 1, what) if rank == 1 else batch(6, rank)
                if not syncs:
                    with wrapped.no_sync():
                        wrapped(*batches).backward()
                loss = wrapped(*batches[::-1]) if syncs else wrapped(batch(7, rank))
                with pytest.raises(BAD[what][0], match=BAD[what][1]):
                    loss.backward()
            else:
                one_backward(wrapped, step, rank)
            optimizer.step()
            dense.step()
            if step is not None:
                model.zero_grad()
        ends.append(state_of(model, optimizer))
    assert_same_bits(*ends)
    assert_ranks_agree(ends[0])


FAULTS = {
    "a bad id": {"what": "id"},
    "a bad offset": {"what": "offset"},
    "a bad id, in_backward": {"what": "id", "in_backward": True},
    "a bad id, no_sync": {"what": "id", "syncs": False},
    "a bad id, no_sync and in_backward": {"what": "id", "syncs": False, "in_backward": True},
    "a bad id, max pooling": {"what": "id", "tables": MAX},
    "a bad id, static graph": {"what": "id", "wrap": STATIC},
    "a bad id, finding unused": {"what": "id", "wrap": UNUSED},
    "a bad id, checkpoint": {"what": "id"} | checkpointing("all"),
    "a bad id, before a reentrant checkpoint": {"what": "id"} | checkpointing("top"),
}


@on_every_device
def bad_input_of_a_packed_module(rank):
    container, inputs = example()
    container["user"].requires_grad_(False)
    packed = pack(container, sparse=True)
    wrapped, _optimizer = DDP(packed), optim.SGD(packed)
    for kind, change in (
        (ValueError, {"tags": tuple(ints("cpu", [1, 2], [1, 2]))}),
        (IndexError, {"item": torch.tensor([30])}),
        (IndexError, {"user": torch.tensor([-1])}),  # which is frozen
    ):
        loss = sum(map(torch.sum, wrapped(inputs() | (change if rank == 2 else {})).values()))
        with pytest.raises(kind, match="on rank 2"):
            loss.backward()
        assert all(each.grad is None for each in packed.parameters())


@on_the_cpu
def bad_input_raises_at_once_where_no_backward_is_expected(rank):
    model = Model()
    wrapped, bad = DDP(model), spoiled(0, rank, "id")
    with pytest.raises(IndexError), torch.no_grad():
        wrapped(bad)
    with pytest.raises(ValueError, match="offsets has"):
        wrapped((bad[0], bad[1][1:]))
    with pytest.raises(IndexError):
        wrapped.eval()(bad)


@on_every_device
def skipped_ids_are_counted_on_their_own_rank(rank):
    model = Model(on_bad_index="skip")
    wrapped, optimizer = DDP(model), optim.SGD(model, lr=0.1)
    for _ in range(2):
        wrapped(spoiled(0, rank, "id") if rank == 1 else batch(0, rank)).backward()
        optimizer.step()
    assert check_faults() == 2 * (rank == 1)
    assert_ranks_agree(state_of(model))


@on_every_device
def a_gradient_that_is_not_finite(rank):
    for in_backward in (False, True):
        model = Model(**FP16)
        wrapped, optimizer = DDP(model), optim.Adagrad(model, in_backward=in_backward)
        before = state_of(model, optimizer)
        with pytest.raises(FloatingPointError, match="table"):
            (wrapped(batch(0, rank)) * (torch.nan if rank == 1 else 1)).backward()
            optimizer.step()
            wrapped.zero_grad()
            one_backward(wrapped, 1, rank)  # a GPU's ranks all raise here, and none in the forward
        assert_same_bits(state_of(model, optimizer), before)
        wrapped.zero_grad()
        one_backward(wrapped, 1, rank)
        optimizer.step()
        assert optimizer.state[model.tables.weights]["step"] == 1
        assert_ranks_agree(state_of(model, optimizer))


@on_the_cpu
def a_loop_goes_on_after_a_nan_in_one_loss(rank):
    """With the tables' step first, the other layer never applies its NaN."""
    for in_backward in (False, True):
        model, failed = Model(), []
        wrapped, dense = DDP(model), torch.optim.SGD(model.top.parameters(), lr=0.1)
        optimizer = optim.Adagrad(model, in_backward=in_backward)
        for step in range(3):
            wrapped.zero_grad()
            try:
                (wrapped(batch(step, rank)) * (torch.nan if step == rank == 1 else 1)).backward()
                optimizer.step()
                dense.step()
            except FloatingPointError:
                failed.append(step)
        assert failed == [1] and all(each.isfinite().all() for each in model.parameters())
        assert_ranks_agree(state_of(model, optimizer))


@on_every_device
def ranks_that_differ_are_refused(rank):
    model = Model()
    wrapped, _optimizer = DDP(model), optim.SGD(model, in_backward=rank == 1)
    before = state_of(model)
    with pytest.raises(RuntimeError, match=r"on rank 0.*'in_backward': True.* on rank 1"):
        one_backward(wrapped, 0, rank)
    assert_same_bits(state_of(model), before)
    model = Model()
    wrapped, _optimizer = DDP(model), optim.SGD(model)
    model.tables.requires_grad_(rank != 2)  # which leaves that rank no table to train
    with pytest.raises(RuntimeError, match=r"on rank 0.*'requires_grad': False.* on rank 2"):
        one_backward(wrapped, 0, rank)
    model.tables.requires_grad_(False)
    one_backward(wrapped, 1, rank)
    assert model.tables.weights.grad is None
    assert_ranks_agree([model.top.weight.grad])


@on_the_cpu
def refusals(rank):
    with pytest.raises(ValueError, match="mixed_precision does not work"):
        DDP(Model(), mixed_precision=_MixedPrecision(*[torch.bfloat16] * 3))
    model = Model(**FP16)
    wrapped, _optimizer = DDP(model), optim.SGD(model, seed=rank // 2)
    with pytest.raises(RuntimeError, match=r"'seed': 0.* on rank 0.*'seed': 1.* on rank 2"):
        one_backward(wrapped, 0, rank)
    _optimizer = optim.SGD(model, seed=rank, stochastic_rounding=False)
    one_backward(wrapped, 0, rank)
    wrapped.zero_grad()
    with pytest.raises(RuntimeError, match="it is a copy"):
        copy.deepcopy(wrapped)(batch(0, rank))
    with pytest.raises(RuntimeError, match=r"join\(\) needs"), Join([wrapped]):
        one_backward(wrapped, 0, rank)
    model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    with pytest.raises(RuntimeError, match="weights were replaced"):
        model(batch(0, rank))
    delayed = [("tables.weights", model.tables.weights)]
    with pytest.raises(ValueError, match="cannot be in delay_all_reduce_named_params"):
        DDP(model, delay_all_reduce_named_params=delayed, param_to_hook_all_reduce=model.top.bias)


# ---- Traffic


def bytes_sent_in_each_backward(rank, rows, samples=4, **options):
    """All that this process writes, which counts DDP's own collectives too."""

    def written():
        with open("/proc/self/io") as counters:
            return int(dict(line.split(": ") for line in counters)["wchar"])

    model = Model(shapes=[(rows, 5), (rows, 4)], **options)
    wrapped, _optimizer, sent = DDP(model), optim.SGD(model), []
    for step in range(5):
        before = written()
        wrapped(batch(step, rank, samples)).backward()
        dist.barrier()
        sent.append(written() - before)
    return sent[2:]  # once DDP has rebuilt its buckets


@on_the_cpu
def traffic_follows_the_batch(rank):
    sent = partial(bytes_sent_in_each_backward, rank)
    usual = max(sent(10_000, 100))
    assert max(sent(100_000, 100)) < 1.05 * usual
    assert min(sent(10_000, 1000)) > 5 * usual
    assert min(sent(100_000, 100, sparse=False)) > 50 * usual
    # The gradient was never cleared, and what the ranks already share is not sent again.
    first, _, last = sent(10_000, 100)
    assert last < 1.05 * first


# ---- The launch

SCENARIOS = (
    {name: partial(like_dense, **options) for name, options in LIKE_DENSE.items()}
    | {name: partial(survives_bad_input, **options) for name, options in FAULTS.items()}
    | {scenario.__name__: scenario for scenario in ON_EVERY_DEVICE}
)
CPU_SCENARIOS = (
    {name: partial(like_dense, wrap=wrap) for name, wrap in COMPILED.items()}
    | {"a bad id, compiled": partial(survives_bad_input, what="id", wrap=compiled_inside)}
    | {scenario.__name__: scenario for scenario in ON_THE_CPU}
)


def run_everything(is_emulated, rank):
    if is_emulated:
        emulate_a_gpu()
    for name, scenario in (SCENARIOS if is_emulated else SCENARIOS | CPU_SCENARIOS).items():
        try:
            scenario(rank)
            assert check_faults() == 0
        except BaseException as error:  # pytest's own failures too, which spawn would not report
            raise AssertionError(f"{name!r} failed on rank {rank}") from error


def test_every_scenario_on_three_ranks(tmp_path, device, defers_errors):
    if device == "cuda":
        pytest.skip("the ranks run on the CPU, or on the emulator")
    on_ranks(partial(run_everything, defers_errors), tmp_path, WORLD)
