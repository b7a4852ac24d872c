"""densetbe's sharders among the rest of TorchRec: its planner, its optimizers, what is refused."""

import warnings
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import BoundsCheckMode, WeightDecayMode
from ranks import WORLD, on_two_ranks
from sharded_models import (
    ADAGRAD,
    KEYS,
    ROWS,
    STEPS,
    Case,
    Model,
    batch_for,
    collection,
    dense_optimizer,
    expected,
    first_tables,
    load_first_tables,
    packages_of,
    plan_for,
    shard,
    sharder_for,
    tables_of,
    train,
    whole,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed import sharding_plan as plans
from torchrec.distributed.embedding_lookup import GroupedPooledEmbeddingsLookup
from torchrec.distributed.fbgemm_qcomm_codec import (
    CommType,
    QCommsConfig,
    get_qcomm_codecs_registry,
)
from torchrec.distributed.fp_embeddingbag import FeatureProcessedEmbeddingBagCollectionSharder
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.distributed.model_tracker.types import DeltaTrackerConfig, TrackingMode
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.train_pipeline import TrainPipelineSparseDist
from torchrec.distributed.types import ShardingEnv2D, ShardingPlan
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingBagCollection
from torchrec.modules.mc_modules import (
    LFU_EvictionPolicy,
    ManagedCollisionCollection,
    MCHManagedCollisionModule,
)
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper
from torchrec.optim.optimizers import in_backward_optimizer_filter
from torchrec.streamable import Pipelineable

from densetbe.torchrec import sharders

SHARDED = Case(("table_wise", "row_wise", "column_wise"))
CPU = torch.device("cpu")


# ---- Before any rank is involved


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"optimizer": EmbOptimType.LAMB}, "optimizer='LAMB'; it takes EXACT_SGD, "),
        ({"weight_decay_mode": WeightDecayMode.COUNTER}, "weight_decay_mode='COUNTER'"),
        ({"bounds_check_mode": BoundsCheckMode.WARNING}, 'WARNING.*on_bad_index="skip"'),
        ({"max_norm": 1.0}, "max_norm=1.0"),
        ({"momentum": 0.9}, "momentum=0.9"),
        ({"cache_load_factor": 0.2}, "cache_load_factor=0.2"),
        ({"lr": 0.1}, "lr=0.1; it takes optimizer, learning_rate, "),
    ],
)
def test_a_fused_parameter_that_cannot_be_honoured_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        sharders(given)


def test_the_callers_dict_is_left_alone():
    given = {"max_norm": 0.0, "bounds_check_mode": BoundsCheckMode.FATAL}
    before = dict(given)
    sharders(given, fuse_data_parallel=True)
    assert given == before


def test_only_an_untested_torchrec_gets_a_warning(monkeypatch):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*is tested with")
        sharders()
        monkeypatch.setattr(torchrec, "__version__", "1.9.2+cpu")
        sharders()
    monkeypatch.setattr(torchrec, "__version__", "2.0.0")
    with pytest.warns(UserWarning, match=r"tested with TorchRec 1\.9\.2, and this is 2\.0\.0"):
        sharders()


def test_a_missing_private_name_is_an_error(monkeypatch):
    monkeypatch.delattr(GroupedPooledEmbeddingsLookup, "_create_embedding_kernel")
    message = r"needs torchrec\S+Lookup\._create_embedding_kernel, which TorchRec 1\.9\.2"
    with pytest.raises(RuntimeError, match=message):
        sharders()


def test_the_planner_on_a_gpu_is_offered_only_what_densetbe_has():
    for sharder in sharders():
        kinds = sharder.sharding_types("cuda")
        offered = {kernel for kind in kinds for kernel in sharder.compute_kernels(kind, "cuda")}
        assert offered == {"dense", "fused"}
        assert "grid_shard" not in kinds


# ---- On two ranks


def planned(kernels, planned_for="fbgemm"):
    """Without `planned_for`, DistributedModelParallel calls the planner."""
    tables = [
        torchrec.EmbeddingBagConfig(200_000, 16, name, feature_names=[key])
        for name, key in zip("abcd", KEYS, strict=True)
    ]
    torch.manual_seed(dist.get_rank())
    sparse = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    model, planner = Model(sparse), EmbeddingShardingPlanner(Topology(WORLD, "cpu"))
    plan = planned_for and planner.plan(model, [sharder_for(SHARDED, planned_for)])
    model = DistributedModelParallel(model, plan=plan, sharders=[sharder_for(SHARDED, kernels)])
    losses = []
    for _ in range(3):
        losses.append(model(batch_for(SHARDED, 0, dist.get_rank())))
        losses[-1].backward()
    return packages_of(model), torch.stack(losses).detach()


def planned_row_wise():
    constraints = {name: ParameterConstraints(["row_wise"]) for name in ROWS}
    planner = EmbeddingShardingPlanner(Topology(WORLD, "cpu"), constraints=constraints)
    plan = planner.plan(Model(collection(SHARDED)), sharders())
    return {each.sharding_type for each in plan.plan["sparse"].values()}


def with_optimizers_in_backward(kernels):
    """Each table has its own optimizer, which takes the place of the sharder's."""
    sparse = collection(SHARDED)
    for name, kind, options in (
        ("users", torch.optim.Adagrad, {"lr": 0.2, "eps": 1e-3}),
        ("movies", torchrec.optim.RowWiseAdagrad, {"lr": 0.05}),
        ("days", torch.optim.SGD, {"lr": 0.5}),
    ):
        _apply_optimizer_in_backward(kind, [sparse.embedding_bags[name].weight], options)
    return train(SHARDED, load_first_tables(SHARDED, shard(SHARDED, kernels, sparse)))


def scheduled(kernels, case=SHARDED):
    model = load_first_tables(case, shard(case, kernels))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(model.fused_optimizer, 0.5)
    for step in range(STEPS):
        tables = train(case, model, [step])
        scheduler.step()
        model.fused_optimizer.zero_grad()  # which hands the rate on
    return tables


def with_changed_settings(kernels):
    model = load_first_tables(SHARDED, shard(SHARDED, kernels))
    model.fused_optimizer.update_hyper_parameters({"eps": 0.05})
    return train(SHARDED, model)


def position_weighted(kernels):
    case = replace(SHARDED, sharding=("table_wise", "column_wise", "table_wise"), is_weighted=True)
    weights = PositionWeightedModuleCollection(dict.fromkeys(KEYS, 4))
    sparse = FeatureProcessedEmbeddingBagCollection(collection(case), weights)
    sharder = FeatureProcessedEmbeddingBagCollectionSharder(sharder_for(case, kernels))
    model = Model(sparse)
    model.__class__ = type("Pooled", (Model,), {"is_pooled": True})
    torch.manual_seed(dist.get_rank())
    model = DistributedModelParallel(model, None, CPU, plan_for(case, sparse, sharder), [sharder])
    optimizer, losses = dense_optimizer(model), []
    for step in range(STEPS):
        losses.append(model(batch_for(SHARDED, step, dist.get_rank())))
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return torch.stack(losses).detach(), [each.detach() for each in weights.parameters()]


class Batch(Pipelineable):
    def __init__(self, features):
        self.features = features

    def to(self, device, non_blocking):
        return self

    def record_stream(self, stream):
        pass


class ForPipeline(Model):
    def forward(self, batch):
        loss = super().forward(batch.features)
        return loss, loss.detach()


MEANS = replace(SHARDED, means=("movies",))


def pipelined():
    sparse, sharder = collection(MEANS), sharder_for(MEANS, "densetbe")
    plan = plan_for(MEANS, sparse, sharder)
    model = DistributedModelParallel(ForPipeline(sparse), None, CPU, plan, [sharder])
    load_first_tables(MEANS, model)
    layers = dict(in_backward_optimizer_filter(model.named_parameters()))
    dense = KeyedOptimizerWrapper(layers, lambda _: dense_optimizer(model))
    pipeline = TrainPipelineSparseDist(
        model, CombinedOptimizer([model.fused_optimizer, dense]), CPU
    )
    batches = (Batch(batch_for(MEANS, step, dist.get_rank())) for step in range(STEPS))
    for _ in range(STEPS):
        pipeline.progress(batches)
    return tables_of(MEANS, model)


def with_fp16_exchange(kernels):
    case = Case("table_wise")
    codecs = get_qcomm_codecs_registry(QCommsConfig(CommType.FP16, CommType.FP16), device=CPU)
    return train(case, load_first_tables(case, shard(case, kernels, qcomm_codecs_registry=codecs)))


def with_a_shared_feature():
    """One table takes the feature's mean from row-wise shards, and the other its sum."""
    tables = [
        torchrec.EmbeddingBagConfig(10, 4, name, feature_names=["f"], pooling=pooling)
        for name, pooling in (("a", torchrec.PoolingType.MEAN), ("b", torchrec.PoolingType.SUM))
    ]
    sparse = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    constraints = {"a": ParameterConstraints(["row_wise"]), "b": ParameterConstraints(["row_wise"])}
    planner = EmbeddingShardingPlanner(Topology(WORLD, "cpu"), constraints=constraints)
    model = DistributedModelParallel(
        sparse, plan=planner.plan(sparse, sharders()), sharders=sharders()
    )
    rows = torch.arange(10.0)[:, None].expand(10, 4)
    model.load_state_dict({f"embedding_bags.{name}.weight": rows for name in "ab"})
    batch = torchrec.KeyedJaggedTensor(["f"], torch.tensor([1, 8, 9]), None, torch.tensor([3, 0]))
    return {key: value[:, 0].tolist() for key, value in model(batch).to_dict().items()}


def with_managed_collisions(optimizer="EXACT_SGD", pooling="SUM"):
    """Every row starts as ones, and every second training forward evicts some of table b's."""
    options = {"init_fn": lambda rows: rows.fill_(1), "pooling": torchrec.PoolingType[pooling]}
    tables = [torchrec.EmbeddingBagConfig(16, 4, n, feature_names=[n], **options) for n in "ab"]
    maps = {
        name: MCHManagedCollisionModule(16, CPU, LFU_EvictionPolicy(), interval, 4000)
        for name, interval in (("a", 100), ("b", 2))
    }
    sparse = ManagedCollisionEmbeddingBagCollection(
        torchrec.EmbeddingBagCollection(tables, device=torch.device("meta")),
        ManagedCollisionCollection(maps, tables),
    )
    bags, _ = sharders({"optimizer": EmbOptimType[optimizer]})
    sharder = ManagedCollisionEmbeddingBagCollectionSharder(bags)
    by_table = {name: plans.row_wise(compute_kernel="fused") for name in "ab"}
    plan = plans.construct_module_sharding_plan(sparse, by_table, sharder, WORLD, WORLD, "cpu")
    model = DistributedModelParallel(sparse, None, CPU, ShardingPlan({"": plan}), [sharder])
    ids, lengths = torch.tensor([5, 77, 3000] * 2), torch.tensor([3, 0] * 2)
    return model, lambda: model(torchrec.KeyedJaggedTensor(["a", "b"], ids, None, lengths))[0]


def mean_with_managed_collisions():
    _, look_up = with_managed_collisions(pooling="MEAN")
    return look_up()["a"].detach()


def evicted(optimizer):
    """For the tables and their state, which are all sevens, the first value of each row after."""
    model, look_up = with_managed_collisions(optimizer)
    tensors = {key: value for key, value in model.state_dict().items() if key.endswith(".weight")}
    for state in model.fused_optimizer.state_dict()["state"].values():
        tensors |= state
    for each in tensors.values():
        each.local_tensor().fill_(7)
    for _ in range(2):
        look_up().values()
    return {
        key.removeprefix("_embedding_module.embedding_bags."): whole(each).view(16, -1)[:, 0]
        for key, each in tensors.items()
    }


def resharded(fused_params=ADAGRAD):
    """Half way, every table moves to the other rank."""
    case = Case("table_wise", fused_params)
    model = load_first_tables(case, shard(case))
    train(case, model, range(2))
    by_table = {n: plans.table_wise(1 - k % 2, compute_kernel="fused") for k, n in enumerate(ROWS)}
    plan = plans.construct_module_sharding_plan(
        collection(case), by_table, sharders()[0], WORLD, WORLD, "cpu"
    )
    model.reshard({"sparse": (0, plan)})
    return train(case, model, range(2, STEPS))


def refusal(make):
    try:
        make()
    except (IndexError, NotImplementedError, ValueError) as error:
        return f"{type(error).__name__}: {error}"
    return None


def refusals():
    """Each has to reach both ranks, though the first alone holds the table."""
    case = Case("table_wise")

    def with_users(change):
        sparse = collection(case)
        change(sparse)
        return shard(case, sparse=sparse)

    def in_backward(kind, **options):
        return lambda sparse: _apply_optimizer_in_backward(
            kind, [sparse.embedding_bags["users"].weight], options
        )

    def in_two_dimensions():
        """As DMPCollection shards, which itself runs only on a GPU."""
        sparse, sharder, world = collection(case), sharders()[0], dist.group.WORLD
        mesh = init_device_mesh("cpu", (1, WORLD), mesh_dim_names=("replicate", "shard"))
        env = ShardingEnv2D(
            sharding_pg=world, replica_pg=mesh.get_group(0), global_pg=world, device_mesh=mesh
        )
        sharder.shard(sparse, plan_for(case, sparse, sharder).plan["sparse"], env, CPU)

    def tracked():
        shard(case).init_torchrec_delta_tracker(DeltaTrackerConfig(TrackingMode.ROWWISE_ADAGRAD))

    makers = {
        "momentum": lambda: with_users(in_backward(torch.optim.SGD, lr=0.1, momentum=0.9)),
        "eps": lambda: with_users(in_backward(torch.optim.Adagrad, eps=0.0)),
        "kernel": lambda: shard(replace(case, kernel="fused_uvm")),
        "int8": lambda: with_users(
            lambda sparse: setattr(
                sparse.embedding_bag_configs()[0], "data_type", torchrec.DataType.INT8
            )
        ),
        "2-D": in_two_dimensions,
        "tracker": tracked,
        "reshard": lambda: resharded({"optimizer": EmbOptimType.ADAM}),
        "setting": lambda: shard(case).fused_optimizer.update_hyper_parameters({"lower_bound": 1}),
    }
    return {name: refusal(make) for name, make in makers.items()}


def with_bad_ids(**options):
    """Each rank is sent one, as the rank that holds a row is the only one to check its id."""
    case = Case("row_wise", ADAGRAD | options)
    model = load_first_tables(case, shard(case))
    ids, lengths = torch.tensor([3, 1000, 1001]), torch.tensor([3, 0, 0, 0])
    return model.module.sparse(torchrec.KeyedJaggedTensor(KEYS, ids, None, lengths))[
        "user"
    ].detach()


def with_a_bad_id_for_replicas():
    """The second rank alone has it."""
    model = load_first_tables(REPLICAS, shard(REPLICAS))
    batch = batch_for(REPLICAS, 0, dist.get_rank())
    batch.values()[0] = 1000 * dist.get_rank()
    return refusal(model(batch).backward), tables_of(REPLICAS, model)


def warnings_of(fused_params):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tables = train(
            case := Case("table_wise", fused_params), load_first_tables(case, shard(case))
        )
    return [str(each.message) for each in caught if "densetbe" in each.filename], tables


def on_meta():
    sparse, sharder = collection(SHARDED), sharder_for(SHARDED, "densetbe")
    plan, meta = plan_for(SHARDED, sparse, sharder), torch.device("meta")
    model = DistributedModelParallel(Model(sparse), None, meta, plan, [sharder], False)
    return {each.device.type for each in model.module.sparse.parameters() if each.numel()}


ON_BOTH = (
    *(planned, with_optimizers_in_backward, scheduled),
    *(with_changed_settings, position_weighted, with_fp16_exchange),
)
REPLICAS = Case("data_parallel", fuses_replicas=True)
STATE_KEYS = {
    "EXACT_SGD": [],
    "EXACT_ROWWISE_ADAGRAD": ["momentum1"],
    "PARTIAL_ROWWISE_ADAM": ["momentum1", "exp_avg_sq"],
}


def run_everything(_rank):
    results = {(run.__name__, k): run(k) for run in ON_BOTH for k in ("densetbe", "fbgemm")}
    for run in planned_row_wise, pipelined, with_a_shared_feature, refusals, on_meta:
        results[run.__name__] = run()
    for run in mean_with_managed_collisions, resharded, with_a_bad_id_for_replicas:
        results[run.__name__] = run()
    for optimizer in STATE_KEYS:
        results["evicted", optimizer] = evicted(optimizer)
    return results | {
        "default plan": planned("densetbe", None),
        "scheduled replicas": scheduled("densetbe", REPLICAS),
        "scheduled shards": scheduled("densetbe", Case("table_wise")),
        "bad id": refusal(with_bad_ids),
        "skipped id": with_bad_ids(on_bad_index="skip"),
        "idle decay": warnings_of(ADAGRAD | {"weight_decay": 0.5}),
    }


@pytest.fixture(scope="module")
def by_rank(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONHASHSEED", "0")  # TorchRec's reshard() tags its messages by hash()
        return on_two_ranks(run_everything, tmp_path_factory.mktemp("ranks"))


@pytest.fixture(params=range(WORLD), ids="rank {}".format)
def results(request, by_rank):
    return by_rank[request.param]


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=1e-6, atol=1e-6)


def test_the_default_plan_runs_on_densetbe(results):
    packages, losses = results["default plan"]
    assert packages == {"densetbe"}
    assert losses[2] < losses[0]


def test_fbgemms_plan_and_seed_give_its_run(results):
    (ours, losses), (theirs, wanted) = (results["planned", k] for k in ("densetbe", "fbgemm"))
    assert (ours, theirs) == ({"densetbe"}, {"fbgemm_gpu"})
    assert_close(losses, wanted)


def test_the_planner_may_shard_rows_on_a_cpu(results):
    assert results["planned_row_wise"] == {"row_wise"}


@pytest.mark.parametrize(
    "name", ["with_optimizers_in_backward", "scheduled", "with_changed_settings"]
)
def test_settings_from_elsewhere_act_as_on_fbgemm(results, name):
    assert_close(results[name, "densetbe"], results[name, "fbgemm"])
    usual = expected(SHARDED, WORLD)
    assert all((results[name, "densetbe"][t] - usual[t]).abs().max() > 0.01 for t in ROWS)


def test_a_scheduler_reaches_fused_replicas(results):
    assert_close(results["scheduled replicas"], results["scheduled shards"])


def test_position_weights_train_as_on_fbgemm(results):
    ours, theirs = (results["position_weighted", k] for k in ("densetbe", "fbgemm"))
    assert_close(ours, theirs)
    assert any((weights != 1).any() for weights in ours[1])


def test_a_codec_rounds_the_exchange(results):
    ours, theirs = (results["with_fp16_exchange", k] for k in ("densetbe", "fbgemm"))
    exact = expected(Case("table_wise"), WORLD)
    assert (ours["movies"] - exact["movies"]).abs().max() > 1e-5
    assert (ours["movies"] - theirs["movies"]).abs().mean() < 1e-6


def test_torchrecs_pipeline_trains_them(results):
    assert_close(results["pipelined"], expected(MEANS, WORLD))


def test_tables_that_share_a_feature_keep_their_own_pooling(results):
    assert results["with_a_shared_feature"] == {"f@a": [6, 0], "f@b": [18, 0]}


def test_a_mean_with_managed_collisions_is_divided(results):
    assert_close(results["mean_with_managed_collisions"], torch.tensor([[1.0] * 4, [0.0] * 4]))


@pytest.mark.parametrize("optimizer", STATE_KEYS)
def test_an_evicted_row_starts_afresh(results, optimizer):
    found = results["evicted", optimizer]
    is_evicted = found["b.weight"] == 1
    assert is_evicted.sum() == 3  # one for each id
    for key in "weight", *STATE_KEYS[optimizer]:
        assert (found[f"a.{key}"] == 7).all()
        assert torch.equal(found[f"b.{key}"], torch.where(is_evicted, float(key == "weight"), 7))


def test_resharding_moves_the_tables_and_their_state(results):
    assert_close(results["resharded"], expected(Case("table_wise"), WORLD))


def test_a_model_may_be_sharded_on_the_meta_device(results):
    assert results["on_meta"] == {"meta"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("momentum", 'table "users": densetbe cannot honour the fused parameter momentum=0.9'),
        ("eps", 'table "users": eps is 0'),
        ("kernel", 'table "users" the kernel fused_uvm'),
        ("int8", 'table "users": data_type int8 is not supported'),
        ("2-D", "2-D parallelism"),
        ("tracker", "delta tracker"),
        ("reshard", "second moment"),
        ("setting", "lower_bound"),
    ],
)
def test_every_rank_refuses_by_name(results, name, message):
    assert message in results["refusals"][name]


def test_a_bad_id_names_its_shard(by_rank):
    for results, shard_name in zip(by_rank, ("users[0:12]", "users[12:23]"), strict=True):
        assert results["bad id"].startswith("IndexError: bad id")
        assert f'table "{shard_name}"' in results["bad id"]


def test_every_rank_raises_a_bad_id_of_fused_replicas(results):
    message, tables = results["with_a_bad_id_for_replicas"]
    assert message.startswith("IndexError: on rank 1, bad id 1000")
    torch.testing.assert_close(tables, first_tables(REPLICAS), rtol=0, atol=0)


def test_a_bad_id_may_be_skipped(results):
    assert torch.equal(results["skipped id"][0], first_tables(SHARDED)["users"][3])


def test_a_decay_that_fbgemm_ignores_is_ignored_with_a_warning(results):
    messages, tables = results["idle decay"]
    assert any("weight_decay=0.5 has no effect" in each for each in messages)
    assert_close(tables, expected(Case("table_wise"), WORLD))
