"""One shape's tables in a TorchRec collection, sharded over this job's ranks, and its step."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torchrec
from batches import Bags, Table, join
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from torch import Tensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.fbgemm_qcomm_codec import (
    CommType,
    QCommsConfig,
    get_qcomm_codecs_registry,
)
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.optim.optimizers import in_backward_optimizer_filter

import densetbe.torchrec

RATE = 0.01
FUSED_PARAMS = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "learning_rate": RATE}

# What the planner may choose from.
PLANS = {
    "any": None,
    "table_wise": ["table_wise"],
    "row_wise": ["row_wise"],
    "column_wise": ["column_wise"],
}


@dataclass(frozen=True)
class Entrant:
    kernels: str
    dtype: str
    exchange: str = "FP32"  # what the ranks send each other

    @property
    def title(self) -> str:
        return f"{self.kernels} {self.dtype}" + ", FP16 exchange" * (self.exchange == "FP16")

    def sharders(self) -> list[Any]:
        """FBGEMM is faster with TorchRec's codec than with an FP16 output, and densetbe is not."""
        if self.kernels == "densetbe":
            output = {"output_dtype": SparseType[self.exchange]}
            return densetbe.torchrec.sharders(FUSED_PARAMS | output)
        config = QCommsConfig(CommType[self.exchange], CommType[self.exchange])
        codecs = get_qcomm_codecs_registry(config, device=torch.device("cpu"))
        return [EmbeddingBagCollectionSharder(FUSED_PARAMS, codecs)]


def _collection(shape: list[Table], dtype: str) -> Any:
    configs = [
        torchrec.EmbeddingBagConfig(
            *(table.rows, table.width, f"t{k}", torchrec.DataType[dtype], [f"f{k}"]),
            init_fn=lambda _: None,  # the kernels have drawn their rows already
        )
        for k, table in enumerate(shape)
    ]
    return torchrec.EmbeddingBagCollection(configs, shape[0].weighted, torch.device("meta"))


def _plan(shape: list[Table], kind: str) -> Any:
    """One for all entrants. With FBGEMM's sharder, it would offer no row-wise shards on a CPU."""
    ranks = dist.get_world_size()
    constraints = {
        f"t{k}": ParameterConstraints(
            PLANS[kind],
            min_partition=max(4, table.width // ranks),
            pooling_factors=[float(table.length)],
        )
        for k, table in enumerate(shape)
    }
    topology = Topology(ranks, "cpu", local_world_size=ranks)
    planner = EmbeddingShardingPlanner(topology, shape[0].batch, constraints=constraints)
    sharders = densetbe.torchrec.sharders(FUSED_PARAMS)
    return planner.collective_plan(_collection(shape, "FP16"), sharders, dist.group.WORLD)


def as_jagged(parts: list[Bags]) -> Any:
    bags = join(parts, [0] * len(parts))
    weights = None if bags.weights is None else bags.weights.float()
    keys = [f"f{k}" for k in range(len(parts))]
    return torchrec.KeyedJaggedTensor(keys, bags.ids, weights, bags.offsets.diff().int())


class Sharded:
    """`shape` has the batch size of one rank."""

    def __init__(self, entrant: Entrant, shape: list[Table], plan: str) -> None:
        tables, planned = _collection(shape, entrant.dtype), _plan(shape, plan)
        torch.manual_seed(dist.get_rank())
        self.model = DistributedModelParallel(tables, plan=planned, sharders=entrant.sharders())
        self.optimizers = [self.model.fused_optimizer]
        # Data-parallel tables have a dense gradient, and get the cheapest update there is.
        if replicas := dict(in_backward_optimizer_filter(self.model.named_parameters())):
            self.optimizers.append(torch.optim.SGD(replicas.values(), RATE))

    @property
    def shard_bytes(self) -> int:
        return sum(each.nbytes for each in self.model.parameters())

    def step(self, features: Any, upstream: Tensor) -> Tensor:
        output: Tensor = self.model(features).values().float()
        output.backward(upstream)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return output.detach()
