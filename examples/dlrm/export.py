"""Compiles the recommender with AOTInductor, for the C++ server in examples/libtorch.

It trains as train.py --pack does, and takes its options. It then writes model.pt2, and requests.pt
with held-out samples and Python's scores for them. One request has an id that the model lacks.

python examples/dlrm/export.py FOLDER [--format int8] [ratings.csv] [--epochs 1] [--device cuda]
"""

import argparse
from itertools import groupby, islice
from pathlib import Path

import torch
import train
from ratings import generate_ratings, read_ratings
from samples import Dataset, Sample, collate, make_dataset
from torch import Tensor, nn
from torch._inductor import aoti_compile_and_package
from torch.export import Dim

REQUESTS = 200


class Served(nn.Module):
    """C++ passes a flat list of tensors."""

    def __init__(self, model: train.Dlrm) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, dense: Tensor, user: Tensor, movie: Tensor, history: Tensor, offsets: Tensor
    ) -> Tensor:
        ids = {"user": (user,), "movie": (movie,), "history": (history, offsets)}
        logits: Tensor = self.model(dense, ids)
        return logits.sigmoid()


def as_inputs(samples: list[Sample], device: torch.device) -> tuple[Tensor, ...]:
    dense, ids, _ = collate(samples, device)
    return dense, *ids["user"], *ids["movie"], *ids["history"]


def write_package(served: Served, example: tuple[Tensor, ...], path: Path) -> None:
    batch = {0: Dim("batch", max=10_000)}
    shapes = batch, batch, batch, {0: Dim("history", max=1_000_000)}, batch
    program = torch.export.export(served, example, dynamic_shapes=shapes)
    aoti_compile_and_package(program, package_path=str(path))


def write_requests(served: Served, dataset: Dataset, device: torch.device, path: Path) -> None:
    """A request scores one user's movies. Each is a pair of the inputs and the scores."""
    by_user = groupby(dataset.held_out, key=lambda sample: sample.user)
    requests: list[tuple[tuple[Tensor, ...], Tensor | None]] = []
    for _, samples in islice(by_user, REQUESTS):
        inputs = as_inputs(list(samples), device)
        requests.append((tuple(tensor.cpu() for tensor in inputs), served(*inputs).cpu()))
    unknown = dataset.held_out[0]._replace(movie=dataset.movies)
    requests.insert(len(requests) // 2, (as_inputs([unknown], torch.device("cpu")), None))
    torch.save(requests, path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--format", choices=("fp32", "fp16", "bf16", "int8", "int4"), default="int8"
    )
    own, rest = parser.parse_known_args()
    chosen = train.read_options([*rest, "--pack"])
    with train.exit_on_bad_file(own.folder):
        own.folder.mkdir(parents=True, exist_ok=True)
    with train.exit_on_bad_file(chosen.ratings):
        ratings = read_ratings(chosen.ratings) if chosen.ratings else generate_ratings()
        dataset = make_dataset(ratings)

    device = torch.device(chosen.device)
    torch.manual_seed(0)
    model = train.Dlrm(dataset, chosen).to(device)
    train.train(model, model, dataset.train, chosen)
    model.tables = model.tables.quantized(own.format)
    served = Served(model).eval()
    with torch.no_grad():
        write_package(served, as_inputs(dataset.held_out[:64], device), own.folder / "model.pt2")
        write_requests(served, dataset, device, own.folder / "requests.pt")
    print(f"Wrote model.pt2, with {own.format} tables, and requests.pt in {own.folder}")


if __name__ == "__main__":
    main()
