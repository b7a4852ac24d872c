"""Small TorchRec models on either kernels, and the same training worked out in plain PyTorch."""

from dataclasses import dataclass, field

import torch
import torch.distributed as dist
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch import nn
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed import sharding_plan as plans
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan
from torchrec.optim.optimizers import in_backward_optimizer_filter

import densetbe.torchrec

# Two rows leave a third rank an empty shard.
ROWS = {"users": 23, "movies": 50, "days": 2}
TABLE_OF = {"user": "users", "seen": "movies", "liked": "movies", "day": "days"}
KEYS = list(TABLE_OF)
SHARDINGS = ("table_wise", "row_wise", "column_wise", "data_parallel")
ADAGRAD = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "learning_rate": 0.1, "eps": 1e-3}
DENSE_RATE = 2
BATCH = 6
STEPS = 4


@dataclass(frozen=True)
class Case:
    sharding: str | tuple[str, ...]  # for all tables, or for each
    fused_params: dict = field(default_factory=lambda: ADAGRAD)
    kernel: str = "fused"
    is_pooled: bool = True
    means: tuple[str, ...] = ()  # the tables that take a mean
    is_weighted: bool = False
    is_variable: bool = False
    widths: tuple[int, ...] = (16, 16, 16)
    data_type: str = "FP32"
    fuses_replicas: bool = False
    calls: int = 1  # of the collection, in each forward

    def sharding_of(self, name):
        is_one = isinstance(self.sharding, str)
        return self.sharding if is_one else self.sharding[list(ROWS).index(name)]

    def is_fused(self, name):
        is_replicated = self.sharding_of(name) == "data_parallel"
        return self.fuses_replicas if is_replicated else self.kernel == "fused"


def collection(case):
    configs = []
    for (name, rows), width in zip(ROWS.items(), case.widths, strict=True):
        shared = {
            "name": name,
            "num_embeddings": rows,
            "embedding_dim": width,
            "data_type": torchrec.DataType[case.data_type],
            "feature_names": [key for key in KEYS if TABLE_OF[key] == name],
        }
        pooling = torchrec.PoolingType["MEAN" if name in case.means else "SUM"]
        if case.is_pooled:
            configs.append(torchrec.EmbeddingBagConfig(**shared, pooling=pooling))
        else:
            configs.append(torchrec.EmbeddingConfig(**shared))
    if case.is_pooled:
        return torchrec.EmbeddingBagCollection(configs, case.is_weighted, torch.device("meta"))
    return torchrec.EmbeddingCollection(configs, torch.device("meta"))


class Model(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.sparse, self.gain = sparse, nn.Parameter(torch.zeros(()))

    def forward(self, *batches):
        outputs = [self.sparse(batch) for batch in batches]
        if self.is_pooled:
            by_key = [[output[key] for key in KEYS] for output in outputs]
        else:
            by_key = [[output[key].values() for key in KEYS] for output in outputs]
        return sum(loss_of(each, self.gain) for each in by_key)

    @property
    def is_pooled(self):
        return hasattr(self.sparse, "embedding_bags")


def loss_of(outputs, gain):
    """Every row and column of the outputs has a target of its own."""
    targets = [torch.arange(each.numel(), device=each.device).sin() for each in outputs]
    pairs = zip(outputs, targets, strict=True)
    return (
        sum(
            ((1 + gain / 16) * each.float().flatten() - target).square().sum()
            for each, target in pairs
        )
        / 64
    )


def placement(case, name, world):
    kind, index = case.sharding_of(name), list(ROWS).index(name)
    if kind == "data_parallel":
        return plans.data_parallel()
    if kind == "table_wise":  # which leaves a third rank without tables
        return plans.table_wise(index % min(world, 2), compute_kernel=case.kernel)
    if kind == "column_wise":  # with several shards of a table on one rank
        ranks = [(index + shard) % world for shard in range(4)]
        return plans.column_wise(ranks, compute_kernel=case.kernel)
    if kind == "table_row_wise":
        return plans.table_row_wise(0)
    return plans.row_wise(compute_kernel=case.kernel)


def sharder_for(case, kernels, **options):
    if kernels == "densetbe":
        options["fuse_data_parallel"] = case.fuses_replicas
        return densetbe.torchrec.sharders(case.fused_params, **options)[not case.is_pooled]
    kind = EmbeddingBagCollectionSharder if case.is_pooled else EmbeddingCollectionSharder
    return kind(fused_params=case.fused_params, **options)


def plan_for(case, sparse, sharder, device="cpu"):
    world = dist.get_world_size()
    by_table = {name: placement(case, name, world) for name in ROWS}
    device_type = torch.device(device).type
    plan = plans.construct_module_sharding_plan(
        sparse, by_table, sharder, world, world, device_type
    )
    return ShardingPlan({"sparse": plan})


def shard(case, kernels="densetbe", sparse=None, device="cpu", **options):
    sparse, sharder = sparse or collection(case), sharder_for(case, kernels, **options)
    plan = plan_for(case, sparse, sharder, device)
    return DistributedModelParallel(Model(sparse), None, torch.device(device), plan, [sharder])


def key_of(case, name):
    return f"sparse.{'embedding_bags' if case.is_pooled else 'embeddings'}.{name}.weight"


def first_tables(case):
    """Values that every type holds exactly."""
    generator = torch.Generator().manual_seed(1)
    shapes = zip(ROWS.items(), case.widths, strict=True)
    return {
        name: torch.randint(-64, 64, (rows, width), generator=generator) / 128
        for (name, rows), width in shapes
    }


def load_first_tables(case, model):
    state = {key_of(case, name): table for name, table in first_tables(case).items()}
    assert not any(model.load_state_dict(state | {"gain": torch.zeros(())}))
    return model


def whole(tensor):
    """An FP32 copy on the CPU, on every rank."""
    if not isinstance(tensor, ShardedTensor):
        return tensor.detach().to("cpu", torch.float32, copy=True)
    shards = tensor.local_shards()
    result = torch.zeros(tensor.size())
    for each in shards:
        spans = zip(each.metadata.shard_offsets, each.metadata.shard_sizes, strict=True)
        result[tuple(slice(start, start + size) for start, size in spans)] = each.tensor.detach()
    if dist.get_backend() == "nccl":
        result = result.cuda()
    dist.all_reduce(result)
    return result.cpu()


def tables_of(case, model):
    state = model.state_dict()
    return {name: whole(state[key_of(case, name)]) for name in ROWS}


def packages_of(model):
    """Of the modules that do this rank's lookups."""
    lookups = [getattr(each, "module", each) for each in model.module.sparse._lookups]
    modules = [kernel.emb_module for lookup in lookups for kernel in lookup._emb_modules]
    return {type(module).__module__.split(".")[0] for module in modules}


def batch_for(case, step, rank, call=0):
    generator = torch.Generator().manual_seed(100 * step + 10 * rank + call)
    bags = [1 + (rank + step + k) % 4 if case.is_variable else BATCH for k in range(len(KEYS))]
    lengths = [torch.randint(4, (count,), generator=generator) for count in bags]
    values = torch.cat(
        [
            torch.randint(ROWS[TABLE_OF[key]], (int(each.sum()),), generator=generator)
            for key, each in zip(KEYS, lengths, strict=True)
        ]
    )
    weights = torch.rand(len(values), generator=generator) if case.is_weighted else None
    options = {}
    if case.is_variable:
        repeats = torch.stack([torch.randint(n, (BATCH,), generator=generator) for n in bags])
        options = {
            "stride_per_key_per_rank": [[n] for n in bags],
            "inverse_indices": (KEYS, repeats),
        }
    return torchrec.KeyedJaggedTensor(KEYS, values, weights, torch.cat(lengths), **options)


def dense_optimizer(model):
    parameters = [each for _, each in in_backward_optimizer_filter(model.named_parameters())]
    return torch.optim.SGD(parameters, DENSE_RATE)


def train(case, model, steps=range(STEPS), optimizers=None):
    optimizers = optimizers or [model.fused_optimizer, dense_optimizer(model)]
    for step in steps:
        batches = [batch_for(case, step, dist.get_rank(), call) for call in range(case.calls)]
        model(*(batch.to(model.device) for batch in batches)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return tables_of(case, model)


def trained(case, kernels="densetbe", **options):
    model = load_first_tables(case, shard(case, kernels, **options))
    assert packages_of(model) <= {"densetbe" if kernels == "densetbe" else "fbgemm_gpu"}
    return train(case, model)


# ---- The same, with no TorchRec and no densetbe


def _plain_outputs(case, tables, batch):
    outputs = []
    for index, (key, name) in enumerate(TABLE_OF.items()):
        bags = batch[key]
        rows = tables[name][bags.values()]
        if case.is_weighted:
            rows = rows * bags.weights()[:, None]
        if case.is_pooled:
            rows = torch.stack([bag.sum(0) for bag in rows.split(bags.lengths().tolist())])
        if name in case.means:
            rows = rows / bags.lengths().clamp(min=1)[:, None]
        outputs.append(rows[batch.inverse_indices()[1][index]] if case.is_variable else rows)
    return outputs


def _fbgemm_update(settings, state, step, weights, gradient):
    """FBGEMM's formulas, for touched rows. Returns their new weights and state."""
    name = settings.get("optimizer", EmbOptimType.EXACT_SGD).name
    rate, eps = settings.get("learning_rate", 0.01), settings.get("eps", 1e-8)
    mode = getattr(settings.get("weight_decay_mode"), "name", "NONE")
    decay, (mean, square) = settings.get("weight_decay", 0), state
    if name == "EXACT_SGD":
        return weights - rate * gradient, state
    if mode == "L2":
        gradient = gradient + decay * weights
    addend = gradient.square()
    addend = addend.mean(1, keepdim=True) if "ROWWISE" in name else addend
    if "ADAGRAD" in name:
        square = square + addend
        shrink = 1 - rate * decay if mode == "DECOUPLE" else 1
        return shrink * weights - rate * gradient / (square.sqrt() + eps), (mean, square)
    beta1, beta2 = settings.get("beta1", 0.9), settings.get("beta2", 0.999)
    mean, square = beta1 * mean + (1 - beta1) * gradient, beta2 * square + (1 - beta2) * addend
    direction = mean / (1 - beta1**step) / ((square / (1 - beta2**step)).sqrt() + eps)
    return weights - rate * (direction + decay * weights), (mean, square)


def expected(case, world, is_fused=None):
    """In FP64. `is_fused` tells, by name, the tables that follow the case's fused_params."""
    tables = {name: each.double().requires_grad_() for name, each in first_tables(case).items()}
    states = {name: torch.zeros(2, *each.shape, dtype=each.dtype) for name, each in tables.items()}
    gain = torch.zeros((), dtype=torch.float64, requires_grad=True)
    for step in range(STEPS):
        batches = [batch_for(case, step, rank) for rank in range(world)]
        loss = sum(loss_of(_plain_outputs(case, tables, each), gain) for each in batches) / world
        *gradients, of_gain = torch.autograd.grad(loss, [*tables.values(), gain])
        gain.data -= DENSE_RATE * of_gain
        for (name, table), gradient in zip(tables.items(), gradients, strict=True):
            if not (is_fused or case.is_fused)(name):
                table.data -= DENSE_RATE * gradient
                continue
            keys = [key for key in KEYS if TABLE_OF[key] == name]
            rows = torch.cat([each[key].values() for each in batches for key in keys]).unique()
            shards = 4 if case.sharding_of(name) == "column_wise" else 1
            for weights, of_shard, state in zip(
                *(each.chunk(shards, -1) for each in (table.data, gradient, states[name])),
                strict=True,
            ):
                old = state[:, rows], step + 1, weights[rows], of_shard[rows]
                weights[rows], (state[0, rows], state[1, rows]) = _fbgemm_update(
                    case.fused_params, *old
                )
    return {name: table.detach().float() for name, table in tables.items()}
