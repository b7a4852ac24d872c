"""A distributed checkpoint moves between kernels, numbers of ranks and shardings."""

from functools import partial

import pytest
import torch
import torch.distributed.checkpoint as dcp
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from ranks import on_ranks
from sharded_models import (
    ADAGRAD,
    ROWS,
    SHARDINGS,
    STEPS,
    Case,
    key_of,
    load_first_tables,
    shard,
    tables_of,
    train,
    whole,
)

import densetbe.torch

ADAM = ADAGRAD | {"optimizer": EmbOptimType.ADAM}
ON_BOTH = {kind: Case(kind) for kind in SHARDINGS} | {
    "adagrad": Case(SHARDINGS[:3], ADAGRAD | {"optimizer": EmbOptimType.EXACT_ADAGRAD}),
    "sgd": Case(SHARDINGS[:3], {"learning_rate": 0.5}),
}
ON_OURS = {
    "adam": Case(SHARDINGS[:3], ADAM),
    "row-wise adam": Case("table_wise", ADAM | {"optimizer": EmbOptimType.PARTIAL_ROWWISE_ADAM}),
    "fp16": Case(SHARDINGS[:3], data_type="FP16"),
    "fused replicas": Case("data_parallel", fuses_replicas=True),
    "sequences": Case("row_wise", is_pooled=False),
}
CASES = ON_BOTH | ON_OURS
RUNS = [(name, "densetbe") for name in CASES] + [(name, "fbgemm") for name in ON_BOTH]
RESHARDED = [
    ("table_wise", "row_wise"),
    ("row_wise", "fused replicas"),
    ("fused replicas", "table_wise"),
]
HALF = STEPS // 2


def state_of(model):
    return {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()}


def snapshot(case, model):
    """Every rank lists only the state of the tables that it holds, so it is gathered by name."""
    own = {
        (key, name): (tuple(value.size()), local_parts(value))
        for key, state in model.fused_optimizer.state_dict()["state"].items()
        for name, value in state.items()
    }
    by_rank = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(by_rank, own)
    state = {}
    for key, (size, parts) in (item for each in by_rank for item in each.items()):
        for offsets, part in parts:
            spans = [slice(start, start + n) for start, n in zip(offsets, part.shape, strict=True)]
            state.setdefault("/".join(key), torch.zeros(size))[tuple(spans)] = part
    return {"tables": tables_of(case, model), "state": state}


def local_parts(tensor):
    if hasattr(tensor, "local_shards"):
        return [
            (each.metadata.shard_offsets, each.tensor.clone()) for each in tensor.local_shards()
        ]
    return [([0] * tensor.ndim, whole(tensor))]


def load(case, kernels, path):
    model = shard(case, kernels)
    state = state_of(model)
    # The default planner misreads the keys on a rank that lacks a table and has no optimizer state.
    planner = dcp.DefaultLoadPlanner(flatten_sharded_tensors=False)
    dcp.load(state, checkpoint_id=path, planner=planner)
    assert not any(model.load_state_dict(state["model"]))
    model.fused_optimizer.load_state_dict(state["optimizer"])
    return model


def on_two(folder, _rank):
    results = {}
    for name, kernels in RUNS:
        case = CASES[name]
        model = load_first_tables(case, shard(case, kernels))
        train(case, model, range(HALF))
        dcp.save(state_of(model), checkpoint_id=folder / f"{name} {kernels}")
        results["saved", name, kernels] = snapshot(case, model)
        results["unbroken", name, kernels] = train(case, model, range(HALF, STEPS))
    for name, writer in RUNS:
        for reader in ("densetbe", "fbgemm")[: 1 + (name in ON_BOTH)]:
            model = load(CASES[name], reader, folder / f"{name} {writer}")
            if reader == "densetbe":
                model.fused_optimizer.set_optimizer_step(HALF)
            results["resumed", name, writer, reader] = train(CASES[name], model, range(HALF, STEPS))
    return results


def on_three(folder, _rank):
    results = {}
    for name, writer in RUNS:
        model = load(CASES[name], "densetbe", folder / f"{name} {writer}")
        results[name, writer] = snapshot(CASES[name], model)
    for source, target in RESHARDED:
        model = load(CASES[target], "densetbe", folder / f"{source} densetbe")
        results[source, target] = snapshot(CASES[target], model)
    return results


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints")


@pytest.fixture(scope="module")
def two(folder, tmp_path_factory):
    return on_ranks(partial(on_two, folder), tmp_path_factory.mktemp("ranks"), 2)[0]


@pytest.fixture(scope="module")
def three(two, folder, tmp_path_factory):
    return on_ranks(partial(on_three, folder), tmp_path_factory.mktemp("ranks"), 3)[0]


def assert_equal(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


@pytest.mark.parametrize("name", ON_BOTH)
def test_a_checkpoint_has_fbgemms_keys_shapes_and_values(two, folder, name):
    ours, theirs = (
        dcp.FileSystemReader(folder / f"{name} {kernels}").read_metadata().state_dict_metadata
        for kernels in ("densetbe", "fbgemm")
    )
    assert {key: (each.size, each.properties.dtype) for key, each in ours.items()} == {
        key: (each.size, each.properties.dtype) for key, each in theirs.items()
    }
    saved = [two["saved", name, kernels] for kernels in ("densetbe", "fbgemm")]
    torch.testing.assert_close(*saved, rtol=0, atol=1e-6)


def test_the_adams_have_the_keys_of_fbgemms_on_a_gpu(two):
    for name, shape in ("adam", (23, 16)), ("row-wise adam", (23,)):
        state = two["saved", name, "densetbe"]["state"]
        key = key_of(CASES[name], "users")
        assert state[f"{key}/users.momentum1"].shape == (23, 16)
        assert state[f"{key}/users.exp_avg_sq"].shape == shape


@pytest.mark.parametrize("name", CASES)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(two, name):
    assert_equal(two["resumed", name, "densetbe", "densetbe"], two["unbroken", name, "densetbe"])


@pytest.mark.parametrize("name", ON_BOTH)
@pytest.mark.parametrize(("writer", "reader"), [("densetbe", "fbgemm"), ("fbgemm", "densetbe")])
def test_training_goes_on_with_the_other_kernels(two, name, writer, reader):
    found, wanted = two["resumed", name, writer, reader], two["unbroken", name, writer]
    torch.testing.assert_close(found, wanted, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("name", "writer"), RUNS)
def test_three_ranks_load_what_two_saved(two, three, name, writer):
    saved = two["saved", name, writer]
    assert_equal(three[name, writer], saved)
    has_state = name not in ("sgd", "data_parallel")
    assert has_state == any(each.any() for each in saved["state"].values())


@pytest.mark.parametrize(("source", "target"), RESHARDED)
def test_the_sharding_may_change_too(two, three, source, target):
    assert_equal(three[source, target], two["saved", source, "densetbe"])


def test_a_checkpoint_becomes_a_file_for_a_server(two, folder, path):
    keys = [f"model.{key_of(CASES['fp16'], name)}" for name in ROWS]
    source = folder / "fp16 densetbe"
    densetbe.torch.convert_checkpoint(source, path, "fp32", tables=keys, table_names=list(ROWS))
    served = densetbe.torch.DenseTBE.load(path, use_cpu=True)
    assert_equal(served.table_dict(), two["saved", "fp16", "densetbe"]["tables"])
