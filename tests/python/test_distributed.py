"""Two ranks under DDP and FSDP against one process. One launch runs every scenario."""

import contextlib
import copy

import pytest
import torch
from containers import example, run_plain
from problems import assert_same_bits, by_row, counting, ints
from ranks import WORLD, on_two_ranks
from torch import nn
from torch.distributed.algorithms import Join
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel as DDP

from densetbe.torch import DenseTBE, optim, pack

# 71 elements, so the shards are uneven and split a row.
SHAPES, FEATURES = [(7, 5), (9, 4)], [1, 0, 1]
SAMPLES = 8
FP16 = {"weights_precision": torch.float16}
FP32_GRADIENT = FP16 | {"grad_dtype": torch.float32}
TABLES = {"fp32": {}, "fp16": FP16, "fp16, fp32 gradient": FP32_GRADIENT}
TOO_LARGE_FOR_FP16 = 100_001


class Model(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.tables = DenseTBE(SHAPES, FEATURES, **{"device": "cpu"} | options)
        self.top = nn.Linear(13, 1)

    def forward(self, *batch):
        return self.top(self.tables(*batch))


def batch(seed, rank=None):
    """All the samples, or one rank's share."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(7, (len(FEATURES), SAMPLES, 3), generator=generator)
    scales = torch.rand(ids.shape, generator=generator)
    if rank is not None:
        ids, scales = (tensor.chunk(WORLD, dim=1)[rank] for tensor in (ids, scales))
    return ids.flatten(), torch.arange(0, ids.numel() + 1, 3), scales.flatten()


def train(model, rank, accumulates=False):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(0, 8, 2):
        optimizer.zero_grad(set_to_none=step != 4)
        with model.no_sync() if accumulates else contextlib.nullcontext():
            model(*batch(step, rank)).square().mean().backward()
        model(*batch(step + 1, rank)).square().mean().backward()
        optimizer.step()


def seeded(rank, **options):
    """DDP has to bring rank 1 to rank 0's weights. FP16 random numbers differ between versions."""
    model = Model(**options)
    torch.manual_seed(rank)
    for parameter in model.parameters():
        parameter.data.copy_(torch.randn(parameter.shape) / 2)
    return model


def trained_under_ddp(rank, tables, accumulates=False, compiles=False, **options):
    model = seeded(rank, **tables)
    if compiles:
        model.compile(backend="aot_eager", fullgraph=True)
    train(DDP(model, **options), rank, accumulates)
    return model.state_dict()


def shard(model, **options):
    mesh = init_device_mesh("cpu", (WORLD,))
    fully_shard(model.tables, mesh=mesh, **options)
    return fully_shard(model, mesh=mesh)


def trained_under_fsdp(rank, tables, compiles=False):
    model = seeded(0, **tables)
    if compiles:
        torch.compiler.reset()
        model.tables.compile(backend="aot_eager")
    shard(model)
    assert model.tables.weights.to_local().shape == (36 - rank,)
    train(model, rank)
    return get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))


SCENARIOS = {
    "ddp": trained_under_ddp,
    "ddp, no_sync": lambda *given: trained_under_ddp(*given, accumulates=True),
    "ddp, as TorchRec": lambda *given: trained_under_ddp(
        *given, gradient_as_bucket_view=True, static_graph=True
    ),
    "ddp, finding unused": lambda *given: trained_under_ddp(*given, find_unused_parameters=True),
    "ddp, compiled": lambda *given: trained_under_ddp(*given, compiles=True),
    "fsdp": trained_under_fsdp,
    "fsdp, compiled": lambda *given: trained_under_fsdp(*given, compiles=True),
}


class Optional(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = counting("cpu", **FP32_GRADIENT)
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, looks_up):
        return self.bias + (self.tables(*ints("cpu", [1], [0, 1])).sum() if looks_up else 0)


def wide_gradients(rank):
    alone, optional = DDP(counting("cpu", **FP32_GRADIENT)), Optional()
    for _ in range(3):  # DDP rebuilds its buckets after the first step
        alone.zero_grad()
        (2 * TOO_LARGE_FOR_FP16 * alone(*ints("cpu", [rank], [0, 1])).sum()).backward()
    wrapped = DDP(optional, find_unused_parameters=True)
    (2 * TOO_LARGE_FOR_FP16 * wrapped(looks_up=rank == 0)).backward()
    return by_row(alone.module.weights.grad), by_row(optional.tables.weights.grad)


def frozen_later(_rank):
    model = Optional()
    wrapped = DDP(model, find_unused_parameters=True)
    model.tables.requires_grad_(False)
    wrapped(looks_up=True).backward()
    return model.tables.weights.grad


def evaluations(rank):
    model = seeded(rank, output_dtype=torch.float16).half().eval()
    sharded = shard(seeded(0, output_dtype=torch.float16).half().eval())
    with torch.no_grad():
        return [DDP(model.tables)(*batch(0, rank)), sharded.tables(*batch(0, rank))]


def sharded_on_meta(_rank):
    with torch.device("meta"):
        model = shard(Model(device=None))
    model.to_empty(device="cpu")
    model.tables.init_embedding_weights_uniform(1, 1)
    with pytest.raises(RuntimeError, match="the tables are sharded"):
        model.tables.split_embedding_weights()
    return by_row(model.tables(*batch(0)[:2]), 13), model.tables.weights_offsets.tolist()


def mixed_precision(rank):
    model = shard(seeded(0), mp_policy=MixedPrecisionPolicy(torch.float16, torch.float32))
    output = model.tables(*batch(0, rank)[:2])
    output.sum().backward()
    return output.detach(), model.tables.weights.grad.full_tensor()


def trained_with_adamw(model, rank):
    module = getattr(model, "module", model)
    optimizer, scaler = optim.AdamW(module.tables, lr=0.02), torch.amp.GradScaler("cpu", 2**8)
    for step in range(4):
        model.zero_grad()
        factor = torch.inf if step == 1 and rank != 0 else 1  # which every rank has to skip
        scaler.scale(factor * model(*batch(step, rank)).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
    return module.tables.weights.detach(), optimizer.state[module.tables.weights]["step"]


def optimizers(rank):
    with pytest.raises(RuntimeError, match="sharded by FSDP"):
        optim.AdamW(shard(seeded(0)).tables)
    with pytest.raises(RuntimeError, match="sparse=True, the tables cannot be sharded by FSDP"):
        shard(seeded(0, sparse=True))(*batch(0, rank))
    return {name: trained_with_adamw(DDP(seeded(rank, **TABLES[name])), rank) for name in TABLES}


def joining(rank):
    model = DDP(seeded(rank, **FP32_GRADIENT))
    with pytest.raises(RuntimeError) as raised, Join([model]):
        model(*batch(0, rank)).sum().backward()
    return str(raised.value)


def beside_quantised_tables(rank):
    model = seeded(rank or 0)
    model.tables = model.tables.quantized(["int4", "fp16"])
    train(model if rank is None else DDP(model), rank)
    return model.state_dict()


class Plain(nn.ModuleDict):
    def forward(self, items):
        return run_plain(self, items)


def packed_beside_plain(rank):
    """One table is frozen and one has an FP32 gradient, so there are three parameters."""
    torch.manual_seed(rank)
    container, inputs = example()
    container["user"].requires_grad_(False)
    container["tags"].half().float()
    packed = pack(container, weights_precision={"tags": "fp16"}, grad_dtype=torch.float32)
    plain, items = Plain(container), inputs()
    for model in (DDP(packed), DDP(plain)):
        sum(output.sin().sum() for output in model(items).values()).backward()
    return [
        (
            model.state_dict()["user.weight"],
            [p.grad.flatten() for p in model.parameters() if p.requires_grad],
        )
        for model in (packed, plain)
    ]


def run_everything(rank):
    results = {}
    for scenario, run in SCENARIOS.items():
        for name, tables in TABLES.items():
            try:
                results[scenario, name] = run(rank, tables)
            except RuntimeError as error:
                results[scenario, name] = str(error)
    others = (
        wide_gradients,
        packed_beside_plain,
        frozen_later,
        evaluations,
        sharded_on_meta,
        mixed_precision,
        optimizers,
        joining,
        beside_quantised_tables,
    )
    return results | {run.__name__: run(rank) for run in others}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return on_two_ranks(run_everything, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("tables", TABLES)
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_training_matches_one_process(results, scenario, tables):
    first, second = (result[scenario, tables] for result in results)
    if "fsdp" in scenario and TABLES[tables] is FP32_GRADIENT and torch.__version__ < "2.16":
        assert "would round the gradient" in first
        return
    assert not isinstance(first, str), first
    assert_same_bits(first.values(), second.values())
    model = seeded(0, **TABLES[tables])
    before = copy.deepcopy(model.tables.weights)
    train(model, rank=None)
    assert (model.tables.weights - before).abs().max() > 0.02
    # The ranks add in another order. With an FP16 gradient that can move a weight by a step.
    tolerance = (
        {"rtol": 2**-10, "atol": 1e-4} if TABLES[tables] is FP16 else {"rtol": 0, "atol": 1e-6}
    )
    torch.testing.assert_close(first, model.state_dict(), **tolerance)


def test_ddp_averages_the_fp32_gradient_in_fp32(results):
    large = TOO_LARGE_FOR_FP16
    assert [r["wide_gradients"] for r in results] == [([large, large, 0, 0], [0, large, 0, 0])] * 2


def test_tables_that_are_frozen_under_ddp_get_no_gradient(results):
    assert [result["frozen_later"] for result in results] == [None, None]


def test_ddp_trains_the_layers_beside_quantised_tables(results):
    expected = beside_quantised_tables(None)
    assert (expected["top.weight"] - seeded(0).top.weight).abs().max() > 0.02
    for result in results:
        torch.testing.assert_close(result["beside_quantised_tables"], expected, rtol=0, atol=1e-6)


def test_fp16_evaluation_gives_the_bits_of_one_process(results):
    expected = seeded(0, output_dtype=torch.float16).half().tables(*batch(0))
    joined = map(torch.cat, zip(*(result["evaluations"] for result in results), strict=True))
    assert_same_bits(joined, [expected] * 2)


def test_fsdp_from_the_meta_device(results):
    assert [result["sharded_on_meta"] for result in results] == [([3] * SAMPLES, [35, 0, 35])] * 2


def test_fsdp_with_fp32_shards_and_fp16_lookups(results):
    tables = seeded(0).tables.half()
    expected = tables(*batch(0)[:2])
    expected.sum().backward()
    outputs, gradients = zip(*(result["mixed_precision"] for result in results), strict=True)
    assert_same_bits(
        [torch.cat(outputs), gradients[0]], [expected, tables.weights.grad.float() / 2]
    )


@pytest.mark.parametrize("tables", TABLES)
def test_our_adamw_keeps_the_ranks_in_step(results, tables):
    first, second = (result["optimizers"][tables] for result in results)
    assert_same_bits(first, second)
    weights, steps = trained_with_adamw(seeded(0, **TABLES[tables]), None)
    assert first[1] == steps == 3
    # The ranks add in another order, which can tip a stochastic rounding by one place.
    tolerance = {"rtol": 2**-10, "atol": 1e-4} if TABLES[tables] else {"rtol": 0, "atol": 1e-6}
    torch.testing.assert_close(first[0], weights, **tolerance)


def test_join_is_refused(results):
    assert all("join() needs tables with the default" in result["joining"] for result in results)


def test_ddp_gives_a_packed_module_the_plain_modules_tables_and_gradients(results):
    for result in results:
        packed, plain = result["packed_beside_plain"]
        torch.testing.assert_close(packed, plain)
    assert_same_bits(*(result["packed_beside_plain"][0][1] for result in results))
