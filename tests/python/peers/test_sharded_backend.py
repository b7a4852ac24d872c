"""Training under densetbe's sharders follows the formulas, on the backend that is asked for."""

import pytest
import torch
from backends import RANKS, on_backend
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from sharded_models import (
    ADAGRAD,
    SHARDINGS,
    STEPS,
    Case,
    expected,
    first_tables,
    load_first_tables,
    packages_of,
    shard,
    train,
)

MIXED = ("row_wise", "column_wise", "data_parallel")
CASES = {
    **{kind: Case(kind, means=("movies",)) for kind in SHARDINGS},
    "weighted": Case(MIXED, is_weighted=True),
    "variable": Case("table_wise", is_variable=True),
    "sequences": Case("row_wise", is_pooled=False),
    "adam": Case(MIXED, ADAGRAD | {"optimizer": EmbOptimType.ADAM, "beta1": 0.8, "beta2": 0.9}),
    "fp16": Case("row_wise", data_type="FP16"),
}
# No weight here exceeds 1, so each step rounds an FP16 one by less than 2^-11.
TOLERANCES = {"FP32": 1e-6, "FP16": STEPS * 2**-11}


def train_everything(device):
    results = {}
    for name, case in CASES.items():
        model = load_first_tables(case, shard(case, device=device))
        assert packages_of(model) <= {"densetbe"}
        assert {each.device for each in model.parameters() if each.numel()} == {device}
        results[name] = train(case, model)
    return results


@pytest.fixture(scope="module")
def by_rank(tmp_path_factory):
    return on_backend(train_everything, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("name", CASES)
def test_the_weights_follow_the_formulas(by_rank, name):
    case, (first, *others) = CASES[name], by_rank
    wanted, atol = expected(case, RANKS), TOLERANCES[case.data_type]
    for table, start in first_tables(case).items():
        assert (wanted[table] - start).abs().max() > 4 * atol, f"{table} has hardly moved"
    torch.testing.assert_close(first[name], wanted, rtol=0, atol=atol)
    for other in others:
        torch.testing.assert_close(other[name], first[name], rtol=0, atol=0)
