"""Trains a small DLRM to tell whether a user will like a movie, and serves it from FP16 tables.

It is a plain PyTorch model. --pack moves it to densetbe, by the three lines marked "The move".

python examples/dlrm/train.py [ratings.csv] [--pack] [--fp16] [--sparse]
python examples/dlrm/train.py [ratings.csv] --epochs 1 --save plain.pt
python examples/dlrm/train.py [ratings.csv] --pack --resume plain.pt
torchrun --standalone --nproc-per-node 2 examples/dlrm/train.py [ratings.csv] [--pack] [--fsdp]
"""

import argparse
import contextlib
import copy
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import checkpoints
import torch
import torch.distributed as dist
from ratings import generate_ratings, read_ratings
from samples import Dataset, Ids, Sample, collate, make_dataset
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer

from densetbe.torch import optim, pack

WIDTH = 16
RATE = 0.003
BATCH = 512  # over all ranks


class Dlrm(nn.Module):
    """Dot products among the embeddings and the dense features, between two MLPs."""

    def __init__(self, dataset: Dataset, chosen: argparse.Namespace) -> None:
        super().__init__()
        user, movie = nn.Embedding(dataset.users, WIDTH), nn.Embedding(dataset.movies, WIDTH)
        history = nn.EmbeddingBag(dataset.movies, WIDTH, mode="mean")
        history.weight = movie.weight
        for table in user, movie:
            nn.init.uniform_(table.weight, -0.05, 0.05)
        self.tables: Any = nn.ModuleDict({"user": user, "movie": movie, "history": history})
        self.bottom = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, WIDTH))
        self.top = nn.Sequential(nn.Linear(WIDTH + 6, 32), nn.ReLU(), nn.Linear(32, 1))
        self.is_packed = chosen.pack
        if self.is_packed:  # The move, 1 of 3
            self.tables = pack(self.tables, weights_precision=chosen.dtype, sparse=chosen.sparse)

    def forward(self, dense: Tensor, ids: Ids) -> Tensor:
        if self.is_packed:  # The move, 2 of 3
            embedded = self.tables(ids)
        else:
            embedded = {name: table(*ids[name]) for name, table in self.tables.items()}
        bottom = self.bottom(dense)
        vectors = torch.stack([bottom, *embedded.values()], dim=1)
        first, second = torch.triu_indices(4, 4, offset=1, device=dense.device)
        products = (vectors @ vectors.mT)[:, first, second]
        logits: Tensor = self.top(torch.cat([bottom, products], dim=1))
        return logits


def make_optimizers(model: Dlrm, is_sharded: bool) -> list[Optimizer]:
    for_tables: Optimizer
    if model.is_packed and not is_sharded:  # The move, 3 of 3. FSDP's shards keep torch.optim.
        for_tables = optim.AdamW(model.tables, RATE, weight_decay=0)
    else:
        for_tables = torch.optim.AdamW(model.tables.parameters(), RATE, weight_decay=0)
    layers = [*model.bottom.parameters(), *model.top.parameters()]
    return [for_tables, torch.optim.Adam(layers, RATE)]


@contextlib.contextmanager
def exit_on_bad_file(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        sys.exit(f"{path}: {error}")


def train(
    model: Dlrm, wrapped: nn.Module, samples: list[Sample], chosen: argparse.Namespace
) -> None:
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    device = torch.device(chosen.device)
    optimizers = make_optimizers(model, chosen.fsdp)
    with exit_on_bad_file(chosen.resume):
        done = checkpoints.resume(chosen.resume, model, optimizers) if chosen.resume else 0
        if done > chosen.epochs:
            raise ValueError(f"it has had {done} epochs, and --epochs asks for {chosen.epochs}")
    for epoch in range(done, chosen.epochs):
        order = random.Random(epoch).sample(samples, len(samples))
        for start in range(0, len(order) - ranks + 1, BATCH):  # every rank gets a sample
            *inputs, labels = collate(order[start + rank : start + BATCH : ranks], device)
            loss = nn.functional.binary_cross_entropy_with_logits(wrapped(*inputs), labels[:, None])
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
    if chosen.save and rank == 0:
        with exit_on_bad_file(chosen.save):
            checkpoints.save(chosen.save, model, optimizers, chosen.epochs)


def train_on_ranks(model: Dlrm, samples: list[Sample], chosen: argparse.Namespace) -> None:
    """Under torchrun. It leaves the whole trained model on every rank."""
    dist.init_process_group("nccl" if chosen.device == "cuda" else "gloo")
    if chosen.fsdp:
        sharded = copy.deepcopy(model)
        fully_shard(sharded, mesh=init_device_mesh(chosen.device, (dist.get_world_size(),)))
        train(sharded, sharded, samples, chosen)
        for whole, shard in zip(model.parameters(), sharded.parameters(), strict=True):
            whole.detach().copy_(cast(DTensor, shard.detach()).full_tensor())
    else:
        train(model, nn.parallel.DistributedDataParallel(model), samples, chosen)
    dist.destroy_process_group()


@torch.no_grad()
def area_under_curve(model: Dlrm, samples: list[Sample], device: torch.device) -> float:
    """The chance that a liked movie scores above another; a tie counts half."""
    *inputs, labels = collate(samples, device)
    scores = model(*inputs).flatten()
    liked, others = scores[labels == 1], scores[labels == 0].sort().values
    beaten = torch.searchsorted(others, liked) + torch.searchsorted(others, liked, right=True)
    return float(beaten.sum().item() / (2 * len(liked) * len(others)))


def read_options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("ratings", nargs="?", type=Path, help="default: generated ratings")
    parser.add_argument("--epochs", type=int, default=2, help="in all, counting a checkpoint's")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--pack", action="store_true", help="let densetbe take over the tables")
    parser.add_argument("--fp16", action="store_true", help="pack, and train the tables in FP16")
    parser.add_argument("--sparse", action="store_true", help="pack, and update touched rows alone")
    parser.add_argument("--fsdp", action="store_true", help="shard the model, in place of DDP")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write a checkpoint at the end")
    parser.add_argument("--resume", type=Path, metavar="FILE", help="start from a checkpoint")
    chosen = parser.parse_args(arguments)
    if chosen.fsdp and chosen.fp16:
        parser.error("--fsdp needs FP32 tables")
    if chosen.fsdp and (chosen.save or chosen.resume):
        parser.error("--fsdp works without --save and --resume, as it shards the optimizers' state")
    if chosen.sparse and dist.is_torchelastic_launched():
        parser.error("--sparse trains in one process")
    if chosen.fsdp and not dist.is_torchelastic_launched():
        parser.error("--fsdp needs torchrun")
    if chosen.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch finds no GPU")
    if chosen.save and (chosen.save.is_dir() or not chosen.save.parent.is_dir()):
        parser.error(f"--save {chosen.save}: name a file, in a folder that exists")
    chosen.pack |= chosen.fp16 or chosen.sparse
    chosen.dtype = torch.float16 if chosen.fp16 else torch.float32
    return chosen


def main(arguments: list[str] | None = None) -> None:
    chosen = read_options(arguments)
    with exit_on_bad_file(chosen.ratings):
        ratings = read_ratings(chosen.ratings) if chosen.ratings else generate_ratings()
        dataset = make_dataset(ratings)

    device = torch.device(chosen.device)
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    torch.manual_seed(0)
    model = Dlrm(dataset, chosen).to(device)
    if dist.is_torchelastic_launched():
        train_on_ranks(model, dataset.train, chosen)
    else:
        train(model, model, dataset.train, chosen)

    if os.environ.get("RANK", "0") == "0":
        print(
            f"{len(ratings)} {'' if chosen.ratings else 'generated '}ratings of {dataset.movies} "
            f"movies by {dataset.users} users; {len(dataset.held_out)} held out."
        )
        for name, dtype in (("fp32", torch.float32), ("fp16", torch.float16))[chosen.fp16 :]:
            size = sum(weights.nbytes for weights in model.tables.to(dtype).parameters())
            auc = area_under_curve(model, dataset.held_out, device)
            print(f"{name} tables: {size} bytes, AUC {auc:.5f}")


if __name__ == "__main__":
    main()
