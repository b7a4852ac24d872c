"""A real TorchRec model, sharded data-parallel over two ranks, on FBGEMM and then on densetbe."""

import pytest
import torch
import torchrec
from ranks import WORLD, on_two_ranks
from torch import nn
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan

import densetbe.torch

KEYS = ["user", "seen", "liked"]
CPU = torch.device("cpu")
VARIANTS = {
    "sum": {},
    "mean": {"pooling": torchrec.PoolingType.MEAN},
    "weighted": {"is_weighted": True},
    "fp16": {"data_type": torchrec.DataType.FP16},
}


def configs(kind, widths=(8, 12), **options):
    features = {"users": KEYS[:1], "movies": KEYS[1:]}
    return [
        kind(name=name, num_embeddings=20, embedding_dim=width, feature_names=keys, **options)
        for (name, keys), width in zip(features.items(), widths, strict=True)
    ]


def bag_collection(is_weighted=False, **options):
    tables = configs(torchrec.EmbeddingBagConfig, **options)
    return torchrec.EmbeddingBagCollection(tables, is_weighted, torch.device("meta"))


class Model(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.sparse, self.top = sparse, nn.Linear(32, 1)

    def forward(self, features):
        return self.top(self.sparse(features).values())


def shard(sparse, sharder):
    torch.manual_seed(0)
    plan = sharding_plan.construct_module_sharding_plan(
        sparse,
        dict.fromkeys(["users", "movies"], sharding_plan.data_parallel()),
        sharder,
        local_size=WORLD,
        world_size=WORLD,
        device_type="cpu",
    )
    plans = ShardingPlan({"sparse": plan})
    return DistributedModelParallel(Model(sparse), device=CPU, plan=plans, sharders=[sharder])


def features(seed, is_weighted=False, bags=12, **options):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(4, (bags,), generator=generator)
    values = torch.randint(20, (int(lengths.sum()),), generator=generator)
    weights = torch.rand(len(values), generator=generator) if is_weighted else None
    return torchrec.KeyedJaggedTensor(KEYS, values, weights, lengths, **options)


def kernels(model):
    """The package of each module that does the lookups."""
    grouped = [getattr(lookup, "module", lookup) for lookup in model.module.sparse._lookups]
    modules = [kernel.emb_module for lookup in grouped for kernel in lookup._emb_modules]
    return {type(module).__module__.split(".")[0] for module in modules}


def train(rank, variant):
    model = shard(bag_collection(**variant), EmbeddingBagCollectionSharder())
    before = {name: value.clone() for name, value in model.state_dict().items()}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for step in range(6):
        optimizer.zero_grad()
        loss = (model(features(WORLD * step + rank, "is_weighted" in variant)) - 1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return kernels(model), before, dict(model.state_dict()), losses


def variable_batch(rank):
    """FBGEMM's CPU operator has none, so the tables themselves give the expected rows."""
    sparse = shard(bag_collection(), EmbeddingBagCollectionSharder()).module.sparse
    repeats = torch.tensor([[0, 0, 0], [0, 1, 2], [1, 0, 1]])
    sizes = [[1], [3], [2]]
    batch = features(rank, bags=6, stride_per_key_per_rank=sizes, inverse_indices=(KEYS, repeats))
    state = sparse.state_dict()
    tables = [state[f"embedding_bags.{name}.weight"] for name in ("users", "movies", "movies")]
    expected = [
        torch.stack([table[ids].sum(0) for ids in batch[key].to_dense()])[repeat]
        for key, table, repeat in zip(KEYS, tables, repeats, strict=True)
    ]
    return sparse(batch).values().detach(), torch.cat(expected, dim=1)


def sequences(rank):
    tables = configs(torchrec.EmbeddingConfig, widths=(8, 8))
    collection = torchrec.EmbeddingCollection(tables, torch.device("meta"))
    sparse = shard(collection, EmbeddingCollectionSharder()).module.sparse
    batch = features(rank)
    expected = sparse.state_dict()["embeddings.movies.weight"][batch["liked"].values()]
    return sparse(batch)["liked"].values().detach(), expected


def run_everything(rank):
    results = {("fbgemm", name): train(rank, variant) for name, variant in VARIANTS.items()}
    densetbe.torch.use_in_torchrec()
    results |= {("ours", name): train(rank, variant) for name, variant in VARIANTS.items()}
    return results | {run.__name__: run(rank) for run in (variable_batch, sequences)}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return on_two_ranks(run_everything, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("variant", VARIANTS)
def test_training_matches_the_run_on_fbgemm(results, variant):
    for result in results:
        (packages, before, *ours), (other, _, *theirs) = (
            result[kind, variant] for kind in ("ours", "fbgemm")
        )
        assert (packages, other) == ({"densetbe"}, {"fbgemm_gpu"})
        assert all((ours[0][name] - value).abs().max() > 0.005 for name, value in before.items())
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("scenario", ["variable_batch", "sequences"])
def test_what_fbgemm_lacks_on_the_cpu(results, scenario):
    for result in results:
        torch.testing.assert_close(*result[scenario])
