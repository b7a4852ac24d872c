"""The benchmark's shapes, as `speed --describe` prints them, and batches drawn for them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Table:
    shape: str
    rows: int
    width: int
    length: int
    batch: int
    alpha: float
    poisson: bool
    weighted: bool
    forward_only: bool


@dataclass(frozen=True)
class Bags:
    ids: torch.Tensor
    offsets: torch.Tensor  # with the end of the last bag
    weights: torch.Tensor | None

    def to(self, device: str) -> "Bags":
        weights = None if self.weights is None else self.weights.to(device)
        return Bags(self.ids.to(device), self.offsets.to(device), weights)


def read_shapes(text: str) -> dict[str, list[Table]]:
    shapes: dict[str, list[Table]] = {}
    for fields in json.loads(text):
        shapes.setdefault(fields["shape"], []).append(Table(**fields))
    return shapes


def draw(table: Table, device: str) -> Iterator[Bags]:
    """Rank r has a probability in proportion to r^-alpha, and ranks are scattered over the rows."""
    ranks = torch.arange(1, table.rows + 1, dtype=torch.float64, device=device)
    cumulative = ranks.pow(-table.alpha).cumsum(0)
    rows = torch.randperm(table.rows, device=device)
    while True:
        lengths = torch.full((table.batch,), float(table.length))
        lengths = torch.poisson(lengths) if table.poisson else lengths
        offsets = torch.cat([torch.zeros(1, dtype=torch.int64), lengths.long().cumsum(0)])
        points = torch.rand(int(offsets[-1]), dtype=torch.float64, device=device) * cumulative[-1]
        ids = rows[torch.searchsorted(cumulative, points)].cpu()
        yield Bags(ids, offsets, torch.rand(len(ids)).half() if table.weighted else None)


def fresh_batches(shape: list[Table]) -> Iterator[list[Bags]]:
    return map(list, zip(*(draw(table, "cpu") for table in shape), strict=True))


def join(parts: list[Bags], first_rows: list[int]) -> Bags:
    """The bags of all tables in one list, with each table's ids shifted by its first row."""
    lengths = torch.cat([part.offsets.diff() for part in parts])
    weights = [part.weights for part in parts if part.weights is not None]
    return Bags(
        torch.cat([part.ids + first for part, first in zip(parts, first_rows, strict=True)]),
        torch.cat([torch.zeros(1, dtype=torch.int64), lengths.cumsum(0)]),
        torch.cat(weights) if weights else None,
    )
