"""Tables under densetbe's sharders train as under FBGEMM's, and as the formulas say."""

from dataclasses import replace

import pytest
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import WeightDecayMode
from ranks import on_ranks
from sharded_models import ADAGRAD, ROWS, SHARDINGS, Case, expected, first_tables, trained

MIXED = ("row_wise", "column_wise", "data_parallel")


def settings(optimizer, **others):
    return ADAGRAD | {"optimizer": EmbOptimType[optimizer]} | others


def for_each_sharding(name, shardings=SHARDINGS, **options):
    return {f"{name}-{kind}": Case(kind, **options) for kind in shardings}


def decayed(mode):
    return ADAGRAD | {"weight_decay": 0.1, "weight_decay_mode": WeightDecayMode[mode]}


# What FBGEMM can do on the CPU too.
SHARED = {
    **for_each_sharding("sum"),
    **for_each_sharding("mean", means=("movies",)),
    **for_each_sharding("weighted", is_weighted=True),
    **for_each_sharding("dense", SHARDINGS[:3], kernel="dense"),
    "mixed": Case(MIXED, means=("movies",), widths=(8, 32, 4)),
    "table_row_wise": Case("table_row_wise", kernel="dense", means=("movies",)),
    "defaults": Case(MIXED, {}),
    "sgd": Case(MIXED, settings("EXACT_SGD", learning_rate=0.5)),
    "adagrad": Case(MIXED, settings("EXACT_ADAGRAD")),
}
# The plain training has none of these.
ON_FBGEMM_ONLY = {
    "clipped": Case(MIXED, ADAGRAD | {"gradient_clipping": True, "max_gradient": 0.004}),
    "called twice": Case(("row_wise", "column_wise", "table_wise"), calls=2),
    "weighted mean": Case("row_wise", means=("users", "days"), is_weighted=True),
}
ON_FORMULAS_ONLY = {
    **for_each_sharding("sequences", is_pooled=False),
    **for_each_sharding("variable", is_variable=True, means=("movies",)),
    **for_each_sharding("odd", ("table_wise", "row_wise", "data_parallel"), widths=(1, 7, 13)),
    "variable and dense": Case("row_wise", kernel="dense", is_variable=True, means=("movies",)),
    # TorchRec's own sharded collection divides the other two tables' sums as well.
    "a row-wise mean among others": Case(MIXED, means=("users", "days")),
    "fused replicas": Case("data_parallel", fuses_replicas=True, means=("movies",)),
    "fused replicas among shards": Case(
        ("table_wise", *MIXED[1:]), fuses_replicas=True, is_variable=True
    ),
    "fused replicas of sequences": Case("data_parallel", fuses_replicas=True, is_pooled=False),
    "l2": Case(MIXED, decayed("L2")),
    "decoupled": Case(MIXED, decayed("DECOUPLE")),
    "adam": Case(MIXED, settings("ADAM", beta1=0.8, beta2=0.9, weight_decay=0.1)),
    "row-wise adam": Case(MIXED, settings("PARTIAL_ROWWISE_ADAM", weight_decay=0.1)),
}
# By the gap between neighbouring values just below 1, which no weight here exceeds.
GAPS = {"FP16": 2**-11, "BF16": 2**-8}
NARROW = {
    **for_each_sharding("FP16", data_type="FP16"),
    **for_each_sharding("BF16", data_type="BF16"),
    "FP16-fused replicas": Case("data_parallel", fuses_replicas=True, data_type="FP16"),
    "FP16-output": Case(
        "table_wise", ADAGRAD | {"output_dtype": SparseType.FP16}, data_type="FP16"
    ),
}
CASES = SHARED | ON_FBGEMM_ONLY | ON_FORMULAS_ONLY | NARROW


def train_everything(_rank):
    results = {("densetbe", name): trained(case) for name, case in CASES.items()}
    for name, case in (SHARED | ON_FBGEMM_ONLY).items():
        results["fbgemm", name] = trained(case, "fbgemm")
    return results


@pytest.fixture(scope="module", params=[2, 3], ids="{} ranks".format)
def world(request):
    return request.param


@pytest.fixture(scope="module")
def results(world, tmp_path_factory):
    first, *others = on_ranks(train_everything, tmp_path_factory.mktemp("ranks"), world)
    for other in others:  # which holds the replicas of a data-parallel table to the same bits
        torch.testing.assert_close(other, first, rtol=0, atol=0)
    return first


def assert_same_training(case, ours, theirs, atol=1e-6):
    for name, first in first_tables(case).items():
        assert (theirs[name] - first).abs().max() > 4 * atol, f"{name} has hardly moved"
    torch.testing.assert_close(ours, theirs, rtol=0, atol=atol)


@pytest.mark.parametrize("name", SHARED | ON_FBGEMM_ONLY)
def test_fp32_weights_match_fbgemms(results, name):
    assert_same_training(CASES[name], results["densetbe", name], results["fbgemm", name])


@pytest.mark.parametrize("name", SHARED | ON_FORMULAS_ONLY)
def test_fp32_weights_follow_the_formulas(results, world, name):
    assert_same_training(CASES[name], results["densetbe", name], expected(CASES[name], world))


@pytest.mark.parametrize("name", NARROW)
def test_16_bit_weights_follow_them_to_their_rounding(results, world, name):
    """Each of the four steps rounds by less than one gap."""
    case = CASES[name]
    atol = 4 * GAPS[case.data_type]
    torch.testing.assert_close(results["densetbe", name], expected(case, world), rtol=0, atol=atol)
    moved = [(results["densetbe", name][t] - first_tables(case)[t]).abs().max() for t in ROWS]
    assert min(moved) > atol


def test_what_the_plain_training_lacks_has_an_effect(results, world):
    for name, case in ON_FBGEMM_ONLY.items():
        without = expected(replace(case, fused_params=ADAGRAD), world)
        assert (results["densetbe", name]["users"] - without["users"]).abs().max() > 0.01
