"""Trains a small DLRM to tell whether a user will like a movie, and serves it from FP16 tables.

python examples/dlrm/train.py [ratings.csv] [--fp16] [--sparse]
torchrun --standalone --nproc-per-node 2 examples/dlrm/train.py [ratings.csv] [--fsdp]
"""

import argparse
import os
import random
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from ratings import generate_ratings, read_ratings
from samples import Dataset, Sample, collate, make_dataset
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from densetbe.torch import DenseTBE, PoolingMode, optim

WIDTH = 16
RATE = 0.003
BATCH = 512  # over all ranks


class Dlrm(nn.Module):
    """Dot products among the pooled embeddings and the dense features, between two MLPs."""

    def __init__(self, dataset: Dataset, fp16: bool = False, sparse: bool = False) -> None:
        super().__init__()
        self.tables = DenseTBE(
            [(dataset.users, WIDTH), (dataset.movies, WIDTH)],
            feature_table_map=[0, 1, 1],  # the movie and the history share a table
            pooling_mode=PoolingMode.MEAN,
            use_cpu=True,
            sparse=sparse,
        )
        self.tables.init_embedding_weights_uniform(-0.05, 0.05)
        if fp16:  # afterwards, so that both types start from the same random numbers
            self.tables.half()
        self.bottom = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, WIDTH))
        self.top = nn.Sequential(nn.Linear(WIDTH + 6, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, dense: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
        bottom = self.bottom(dense)
        vectors = torch.cat([bottom, self.tables(indices, offsets)], dim=1).view(-1, 4, WIDTH)
        first, second = torch.triu_indices(4, 4, offset=1, device=dense.device)
        products = (vectors @ vectors.mT)[:, first, second]
        logits: Tensor = self.top(torch.cat([bottom, products], dim=1))
        return logits


def make_optimizers(model: Dlrm, is_sharded: bool) -> list[torch.optim.Optimizer]:
    if is_sharded:  # FSDP's shards are FP32, and split rows
        return [torch.optim.Adam(model.parameters(), RATE)]
    layers = [*model.bottom.parameters(), *model.top.parameters()]
    return [optim.AdamW(model.tables, RATE, weight_decay=0), torch.optim.Adam(layers, RATE)]


def train(
    model: Dlrm, wrapped: nn.Module, samples: list[Sample], chosen: argparse.Namespace
) -> None:
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    device = model.tables.weights.device
    optimizers = make_optimizers(model, chosen.fsdp)
    for epoch in range(chosen.epochs):
        order = random.Random(epoch).sample(samples, len(samples))
        for start in range(0, len(order) - ranks + 1, BATCH):  # every rank gets a sample
            *inputs, labels = collate(order[start + rank : start + BATCH : ranks], device)
            loss = nn.functional.binary_cross_entropy_with_logits(wrapped(*inputs), labels[:, None])
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()


@torch.no_grad()
def area_under_curve(model: Dlrm, samples: list[Sample], device: torch.device) -> float:
    """The chance that a liked movie scores above another; a tie counts half."""
    *inputs, labels = collate(samples, device)
    scores = model(*inputs).flatten()
    liked, others = scores[labels == 1], scores[labels == 0].sort().values
    beaten = torch.searchsorted(others, liked) + torch.searchsorted(others, liked, right=True)
    return float(beaten.sum().item() / (2 * len(liked) * len(others)))


def train_on_ranks(model: Dlrm, dataset: Dataset, chosen: argparse.Namespace) -> Dlrm:
    """Under torchrun. Returns a whole model on every rank."""
    device = model.tables.weights.device
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    if chosen.fsdp:
        fully_shard(model, mesh=init_device_mesh(device.type, (dist.get_world_size(),)))
        train(model, model, dataset.train, chosen)
        state = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
        model = Dlrm(dataset).to(device)
        model.load_state_dict(state)
    else:
        train(model, nn.parallel.DistributedDataParallel(model), dataset.train, chosen)
    dist.destroy_process_group()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("ratings", nargs="?", type=Path, help="default: generated ratings")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--fsdp", action="store_true", help="shard the model, in place of DDP")
    parser.add_argument("--fp16", action="store_true", help="train the tables in FP16")
    parser.add_argument("--sparse", action="store_true", help="update the touched rows alone")
    chosen = parser.parse_args()
    if chosen.fsdp and chosen.fp16:
        parser.error("--fsdp needs FP32 tables")
    if chosen.sparse and dist.is_torchelastic_launched():
        parser.error("--sparse trains in one process")
    if chosen.fsdp and not dist.is_torchelastic_launched():
        parser.error("--fsdp needs torchrun")
    if chosen.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch finds no GPU")
    try:
        ratings = read_ratings(chosen.ratings) if chosen.ratings else generate_ratings()
        dataset = make_dataset(ratings)
    except (OSError, ValueError) as error:
        sys.exit(f"{chosen.ratings}: {error}")

    device = torch.device(chosen.device)
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    torch.manual_seed(0)
    model = Dlrm(dataset, chosen.fp16, chosen.sparse).to(device)
    if dist.is_torchelastic_launched():
        model = train_on_ranks(model, dataset, chosen)
    else:
        train(model, model, dataset.train, chosen)

    if os.environ.get("RANK", "0") == "0":
        print(
            f"{len(ratings)} {'' if chosen.ratings else 'generated '}ratings of {dataset.movies} "
            f"movies by {dataset.users} users; {len(dataset.held_out)} held out."
        )
        for name, dtype in (("fp32", torch.float32), ("fp16", torch.float16))[chosen.fp16 :]:
            size = model.tables.to(dtype).weights.nbytes
            auc = area_under_curve(model, dataset.held_out, device)
            print(f"{name} tables: {size} bytes, AUC {auc:.5f}")


if __name__ == "__main__":
    main()
