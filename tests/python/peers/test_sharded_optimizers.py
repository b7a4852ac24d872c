"""densetbe's optimizers on a sharded model: they train the tables that have no fused update."""

import warnings
from dataclasses import replace

import pytest
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from ranks import on_ranks
from sharded_models import (
    ADAGRAD,
    DENSE_RATE,
    ROWS,
    SHARDINGS,
    Case,
    expected,
    first_tables,
    load_first_tables,
    packages_of,
    shard,
    train,
)

import densetbe.torch
from densetbe.torch import optim

WORLD = 3  # so that a rank holds no table-wise shard
DENSE = {kind: Case(kind, kernel="dense") for kind in SHARDINGS}
MIXED = Case(("row_wise", "data_parallel", "table_wise"))
# With its default eps, which is 0 in FP16, torch.optim.Adagrad makes the untouched rows NaN.
TINY_EPS = ADAGRAD | {"eps": 1e-10, "optimizer": EmbOptimType.EXACT_ADAGRAD}
FP16 = Case("data_parallel", TINY_EPS, data_type="FP16")


def trained(case, kernels, kind=optim.RowWiseAdagrad, **options):
    model = load_first_tables(case, shard(case, kernels))
    for_tables = kind(model, lr=0.1, eps=case.fused_params["eps"], **options)
    others = optim.other_parameters(model)
    assert [each.numel() for each in others if each.numel()] == [1]
    return train(case, model, optimizers=[for_tables, torch.optim.SGD(others, DENSE_RATE)])


def said_by(action):
    """densetbe's warnings, and then its error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            action()
        except TypeError as error:
            warnings.warn(f"TypeError: {error}", stacklevel=1)
    words = "this optimizer", "use_in_torchrec"
    return [
        str(each.message) for each in caught if any(word in str(each.message) for word in words)
    ]


def run_everything(_rank):
    all_fused, results = Case("table_wise"), {}
    for name, case in (DENSE | {"mixed": MIXED}).items():
        results["sharders", name] = trained(case, "densetbe")
    results["all fused"] = said_by(lambda: optim.SGD(shard(all_fused)).step())
    results["default update"] = said_by(lambda: optim.SGD(shard(replace(MIXED, fused_params={}))))
    results["chosen update"] = said_by(lambda: optim.SGD(shard(MIXED)))
    results["all FBGEMM's"] = said_by(lambda: optim.SGD(shard(MIXED, "fbgemm")))
    results["left to torch.optim"] = [
        p.shape for p in optim.other_parameters(shard(MIXED, "fbgemm"))
    ]

    densetbe.torch.use_in_torchrec()
    for name, case in (DENSE | {"mixed": MIXED}).items():
        results["stand-in", name] = trained(case, "fbgemm")
    for name, case in DENSE.items():
        results["frozen", name] = trained(case, "fbgemm", per_table={"sparse.movies": {"lr": 0}})
    results["none served"] = said_by(lambda: shard(all_fused, "fbgemm"))
    results["some served"] = said_by(lambda: (shard(MIXED, "fbgemm"), shard(all_fused)))
    results["packages"] = packages_of(shard(MIXED, "fbgemm"))
    model = load_first_tables(FP16, shard(FP16, "fbgemm"))
    results["stock"] = train(FP16, model, optimizers=[torch.optim.Adagrad(model.parameters())])
    for name, options in {
        "plain": {},
        "wide": {"grad_dtype": "fp32"},
        "sparse": {"sparse": True},
    }.items():
        densetbe.torch.use_in_torchrec(**options)
        results["fp16", name] = trained(FP16, "fbgemm", optim.Adagrad)
    return results


@pytest.fixture(scope="module")
def by_rank(tmp_path_factory):
    return on_ranks(run_everything, tmp_path_factory.mktemp("ranks"), WORLD)


@pytest.fixture(params=range(WORLD), ids="rank {}".format)
def results(request, by_rank):
    return by_rank[request.param]


@pytest.mark.parametrize("route", ["sharders", "stand-in"])
@pytest.mark.parametrize("name", [*DENSE, "mixed"])
def test_they_train_every_table_that_has_the_dense_kernel(results, route, name):
    wanted = expected(DENSE.get(name, MIXED), WORLD, is_fused=lambda _: True)
    torch.testing.assert_close(results[route, name], wanted, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", DENSE)
def test_per_table_takes_torchrecs_names_on_every_rank(results, name):
    first = first_tables(DENSE[name])
    moved = [
        table for table in ROWS if not torch.equal(results["frozen", name][table], first[table])
    ]
    assert moved == ["users", "days"]


@pytest.mark.parametrize("name", ["plain", "wide", "sparse"])
def test_fp16_tables_train_where_torch_optim_makes_them_nan(by_rank, results, name):
    assert results["stock"]["movies"].isnan().any()
    wanted = expected(FP16, WORLD, is_fused=lambda _: True)
    for table, found in results["fp16", name].items():
        assert (found - wanted[table]).abs().mean() < 2**-11
        assert torch.equal(found, by_rank[0]["fp16", name][table])


def test_other_parameters_keeps_the_tables_that_only_torch_optim_can_train(results):
    assert sorted(results["left to torch.optim"]) == [(), (50, 16)]


def test_an_optimizer_says_what_it_leaves_out(results):
    (nothing,), (default,), (refusal,) = (
        results[name] for name in ("all fused", "default update", "all FBGEMM's")
    )
    assert "has nothing to train" in nothing
    assert "those train with SGD" in default
    assert refusal.startswith("TypeError: FBGEMM holds every table")
    assert results["chosen update"] == []


def test_use_in_torchrec_warns_if_the_plan_leaves_it_nothing(results):
    (warning,) = results["none served"]
    assert "serves no table" in warning and "densetbe.torchrec.sharders()" in warning
    assert results["some served"] == []
    assert results["packages"] == {"densetbe", "fbgemm_gpu"}
