"""Trains a small DLRM to tell whether a user will like a movie, and serves it from FP16 tables.

It is a plain PyTorch model. --pack moves it to densetbe, by the three lines marked "The move".

python examples/dlrm/train.py [ratings.csv] [--pack] [--fp16] [--sparse]
python examples/dlrm/train.py [ratings.csv] --epochs 1 --save plain.pt
python examples/dlrm/train.py [ratings.csv] --pack --resume plain.pt
torchrun --standalone --nproc-per-node 2 examples/dlrm/train.py [ratings.csv] [--pack] [--fsdp]
torchrun --standalone --nproc-per-node 2 examples/dlrm/train.py [ratings.csv] --sparse [--fp16]
torchrun --standalone --nproc-per-node 2 examples/dlrm/train.py [ratings.csv] --sharded [--fp16]
"""

import argparse
import contextlib
import copy
import importlib.util
import os
import random
import sys
from collections.abc import Callable, Iterator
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


def epochs_left(chosen: argparse.Namespace, resume: Callable[[Path], int]) -> range:
    with exit_on_bad_file(chosen.resume):
        done = resume(chosen.resume) if chosen.resume else 0
        if done > chosen.epochs:
            raise ValueError(f"it has had {done} epochs, and --epochs asks for {chosen.epochs}")
    return range(done, chosen.epochs)


def run_epoch(
    model: nn.Module, optimizers: list[Optimizer], samples: list[Sample], epoch: int, device: str
) -> None:
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    order = random.Random(epoch).sample(samples, len(samples))
    for start in range(0, len(order) - ranks + 1, BATCH):  # every rank gets a sample
        batch = order[start : start + BATCH]
        *inputs, labels = collate(batch[rank::ranks], torch.device(device))
        loss = nn.functional.binary_cross_entropy_with_logits(model(*inputs), labels[:, None])
        # The ranks' gradients are averaged, so a rank with fewer samples has to count for less.
        (loss * (len(labels) * ranks / len(batch))).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def train(
    model: Dlrm, wrapped: nn.Module, samples: list[Sample], chosen: argparse.Namespace
) -> None:
    optimizers = make_optimizers(model, chosen.fsdp)
    for epoch in epochs_left(chosen, lambda path: checkpoints.resume(path, model, optimizers)):
        run_epoch(wrapped, optimizers, samples, epoch, chosen.device)
    if chosen.save and not (dist.is_initialized() and dist.get_rank()):
        with exit_on_bad_file(chosen.save):
            checkpoints.save(chosen.save, model, optimizers, chosen.epochs)


def train_under_torchrec(model: Dlrm, samples: list[Sample], chosen: argparse.Namespace) -> None:
    import sharded  # here, as nothing else needs TorchRec

    wrapped, optimizer = sharded.shard(model, RATE, BATCH)
    for epoch in epochs_left(chosen, lambda path: sharded.resume(path, wrapped, optimizer)):
        run_epoch(wrapped, [optimizer], samples, epoch, chosen.device)
    if chosen.save:
        with exit_on_bad_file(chosen.save):
            sharded.save(chosen.save, wrapped, optimizer, chosen.epochs)
    sharded.gather(wrapped, model)


def train_on_ranks(model: Dlrm, samples: list[Sample], chosen: argparse.Namespace) -> None:
    """Under torchrun. It leaves the whole trained model on rank 0."""
    dist.init_process_group("nccl" if chosen.device == "cuda" else "gloo")
    if chosen.sharded:
        train_under_torchrec(model, samples, chosen)
    elif chosen.fsdp:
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
    parser.add_argument("--sharded", action="store_true", help="shard sparse tables with TorchRec")
    parser.add_argument("--save", type=Path, metavar="PATH", help="write a checkpoint at the end")
    parser.add_argument("--resume", type=Path, metavar="PATH", help="start from a checkpoint")
    chosen = parser.parse_args(arguments)
    if chosen.fsdp and chosen.fp16:
        parser.error("--fsdp needs FP32 tables")
    if chosen.fsdp and (chosen.save or chosen.resume):
        parser.error("--fsdp works without --save and --resume, as it shards the optimizers' state")
    if chosen.fsdp and (chosen.sparse or chosen.sharded):
        parser.error("--fsdp works without --sparse and --sharded, as it needs a dense gradient")
    if (chosen.fsdp or chosen.sharded) and not dist.is_torchelastic_launched():
        parser.error(f"{'--fsdp' if chosen.fsdp else '--sharded'} needs torchrun")
    if chosen.sharded and not all(map(importlib.util.find_spec, ("torchrec", "fbgemm_gpu"))):
        parser.error("--sharded needs TorchRec and FBGEMM, in the builds for this PyTorch")
    if chosen.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch finds no GPU")
    # A distributed checkpoint is a folder. Saving over one would spoil it if the run then failed.
    kind, is_taken = ("new folder", Path.exists) if chosen.sharded else ("file", Path.is_dir)
    if chosen.save and (is_taken(chosen.save) or not chosen.save.parent.is_dir()):
        parser.error(f"--save {chosen.save}: name a {kind}, in a folder that exists")
    chosen.pack |= chosen.fp16 or chosen.sparse or chosen.sharded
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
