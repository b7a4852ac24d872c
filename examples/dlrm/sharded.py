"""The recommender under TorchRec, for train.py --sharded. Each rank trains a part of the tables.

It is ordinary TorchRec code, but for the line marked "The move".
"""

import copy
import math
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from samples import Ids
from torch import Tensor, nn
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.api import CheckpointException
from torchrec import (
    DataType,
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    KeyedJaggedTensor,
    PoolingType,
)
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.comm import get_local_size
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper
from torchrec.optim.optimizers import in_backward_optimizer_filter

from densetbe.torchrec import sharders

FEATURES = {"user": ["user"], "movie": ["movie", "history"]}  # by table
# Left to itself, the planner may give every rank a copy of tables as small as these.
SHARDINGS = {"user": "table_wise", "movie": "row_wise"}


class Tables(nn.Module):
    """An EmbeddingBagCollection that is called as the packed module is."""

    def __init__(self, weights: dict[str, Tensor], batch: int) -> None:
        """Takes only the shapes and types: nothing is allocated before the plan is known."""
        super().__init__()
        configs = [
            EmbeddingBagConfig(
                name=name,
                num_embeddings=table.shape[0],
                embedding_dim=table.shape[1],
                data_type=DataType.FP16 if table.dtype == torch.float16 else DataType.FP32,
                feature_names=FEATURES[name],
                pooling=PoolingType.MEAN,  # of one id, that is its row
            )
            for name, table in weights.items()
        ]
        self.bags = EmbeddingBagCollection(configs, device=torch.device("meta"))
        self.batch = batch

    def forward(self, ids: Ids) -> dict[str, Tensor]:
        (users,), (movies,), (history, starts) = ids["user"], ids["movie"], ids["history"]
        ones = torch.ones_like(users)
        sizes = starts.diff(append=starts.new_full((1,), len(history)))
        keys = ["user", "movie", "history"]
        # On gloo, row-wise shards need the same batch size on every rank. Empty bags make it up.
        lengths = nn.functional.pad(torch.stack([ones, ones, sizes]), (0, self.batch - len(users)))
        values = torch.cat([users, movies, history])
        pooled = self.bags(KeyedJaggedTensor(keys, values, lengths=lengths.flatten()))
        return {key: pooled[key][: len(users)] for key in keys}


def _key(table: str) -> str:
    return f"tables.bags.embedding_bags.{table}.weight"


def shard(model: Any, rate: float, batch: int) -> tuple[nn.Module, Any]:
    """A sharded copy of the model, with the same weights, and its optimizer."""
    whole = {name: model.state_dict()[f"tables.{name}.weight"] for name in FEATURES}
    device, ranks = whole["user"].device, dist.get_world_size()
    model = copy.deepcopy(model)
    model.tables = Tables(whole, math.ceil(batch / ranks))

    chosen = sharders({"optimizer": EmbOptimType.ADAM, "learning_rate": rate})  # The move
    planner = EmbeddingShardingPlanner(
        Topology(ranks, device.type, local_world_size=get_local_size()),
        batch_size=model.tables.batch,
        constraints={name: ParameterConstraints([kind]) for name, kind in SHARDINGS.items()},
    )
    plan = planner.collective_plan(model, chosen, dist.group.WORLD)
    sharded = DistributedModelParallel(model, device=device, plan=plan, sharders=chosen)
    # A large model would keep TorchRec's random rows. These make its AUC that of the other runs.
    sharded.load_state_dict(sharded.state_dict() | {_key(name): whole[name] for name in whole})

    layers = dict(in_backward_optimizer_filter(sharded.named_parameters()))
    for_layers = KeyedOptimizerWrapper(layers, lambda each: torch.optim.Adam(each, rate))
    return sharded, CombinedOptimizer([sharded.fused_optimizer, for_layers])


def gather(sharded: nn.Module, model: nn.Module) -> None:
    """Copies the trained weights into rank 0's unsharded model."""
    state, whole = sharded.state_dict(), model.state_dict()
    for name in FEATURES:
        table = whole[f"tables.{name}.weight"]
        state.pop(_key(name)).gather(0, None if dist.get_rank() else table, dtype=table.dtype)
    model.load_state_dict(whole | state)


def _state(sharded: nn.Module, optimizer: Any, epochs: int) -> dict[str, Any]:
    _, (_, for_layers) = optimizer.optimizers
    if not for_layers.state:  # Adam makes its state in its first step, and loading fills it in
        for_layers.init_state()
        for_layers.zero_grad()
        for state in for_layers.state.values():
            state["step"].zero_()
    return {"model": sharded.state_dict(), "optimizer": optimizer.state_dict(), "epochs": epochs}


def save(folder: Path, sharded: nn.Module, optimizer: Any, epochs: int) -> None:
    """Each rank writes its own shards."""
    try:
        state_dict_saver.save(_state(sharded, optimizer, epochs), checkpoint_id=folder)
    except CheckpointException as error:
        raise OSError(_cause(error)) from None


def resume(folder: Path, sharded: nn.Module, optimizer: Any) -> int:
    """On any number of ranks. Returns the number of epochs that the checkpoint was trained for."""
    if not (folder / ".metadata").is_file():
        raise ValueError("this is not a checkpoint that --sharded --save wrote")
    state = _state(sharded, optimizer, 0)
    try:
        state_dict_loader.load(state, checkpoint_id=folder)
    except CheckpointException as error:
        advice = "resume from a whole checkpoint, with the ratings that it was trained on"
        raise ValueError(f"{advice}. {_cause(error)}") from None
    sharded.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    # TorchRec's checkpoints lack the fused Adam's count of steps. The layers have had as many.
    (_, fused), (_, for_layers) = optimizer.optimizers
    fused.set_optimizer_step(int(next(iter(for_layers.state.values()))["step"]))
    return int(state["epochs"])


def _cause(error: CheckpointException) -> str:
    """Of the first rank that failed, without every rank's traceback."""
    cause, _ = next(iter(error.failures.values()))
    return str(cause)
