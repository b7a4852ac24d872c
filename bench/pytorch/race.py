"""Times the contenders of one shape in turns, after checking that their results agree."""

import itertools
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

import contenders
import torch
from batches import Bags, Table, draw
from contenders import Batched, Contender
from standings import OURS, Row
from torch import Tensor

# A turn of forwards is an untimed call, and then timed ones that look up about this many ids.
IDS_PER_TURN = 200_000
MAX_CALLS_PER_TURN = 64

# Of a result's norm; a wrong row or bag is off by about 1. PyTorch rounds partial sums to 16 bits.
OUTPUT_ERROR = 0.02
GRADIENT_ERROR = 0.2


def fresh_batches(shape: list[Table]) -> Iterator[list[Bags]]:
    return map(list, zip(*(draw(table, "cpu") for table in shape), strict=True))


def expect_close(what: str, left: Sequence[Tensor], right: Sequence[Tensor], limit: float) -> None:
    error = size = 0.0
    for ours, theirs in zip(left, right, strict=True):
        pieces = (tensor.detach().flatten().split(2**20) for tensor in (ours, theirs))
        for our_piece, their_piece in zip(*pieces, strict=True):
            error += float((our_piece.float() - their_piece).square().sum())
            size += float(their_piece.float().square().sum())
    if not error <= limit**2 * size:
        raise RuntimeError(f"{what} differs by {(error / size) ** 0.5:.3g} of its norm")


def drop_gradients(contender: Contender) -> None:
    for weights in contender.weights:
        weights.grad = None


class Race:
    def __init__(self, shape: list[Table], dtype: torch.dtype) -> None:
        self.shape = shape
        self.field: dict[str, Contender] = {}
        shared = None
        for name in reversed(contenders.names_for(shape)[:2]):
            self.field[name] = contenders.create(name, shape, dtype, None)
            weights = self.field[name].weights[0].detach()
            shared = weights if shared is None else shared
            weights.copy_(shared)
        for name in contenders.names_for(shape)[2:]:
            self.field[name] = contenders.create(name, shape, dtype, shared)
        self.batches = fresh_batches(shape)
        upstream = [torch.randn(table.batch, table.width).to(dtype) for table in shape]
        self.upstream = {name: each.arrange(upstream) for name, each in self.field.items()}

    def check(self) -> None:
        """With and without a graph, as contenders have another kernel for each."""
        with torch.no_grad():
            self._compare(trains=False)
        if not self.shape[0].forward_only:
            self._compare(trains=True)

    def _compare(self, trains: bool) -> None:
        parts = next(self.batches)
        ours = self.field[OURS]
        assert isinstance(ours, Batched)
        (output,) = ours.forward(ours.prepare(parts))
        by_table = output.detach().split([table.width for table in self.shape], dim=1)
        if trains:
            (gradient,) = torch.autograd.grad(output, ours.weights, self.upstream[OURS])
        for name, peer in self.field.items():
            if peer is ours:
                continue
            outputs = peer.forward(peer.prepare(parts))
            expect_close(f"{name}'s output", peer.arrange(by_table), outputs, OUTPUT_ERROR)
            if trains:
                theirs = torch.autograd.grad(outputs, peer.weights, self.upstream[name])
                same_parts = gradient.split([part.numel() for part in theirs])
                expect_close(f"{name}'s gradient", same_parts, theirs, GRADIENT_ERROR)
                del theirs

    def _forward_turn(self, name: str, turn: list[list[Bags]]) -> float:
        contender = self.field[name]
        times = []
        with torch.no_grad():
            for batch in list(map(contender.prepare, turn)):
                start = time.perf_counter()
                contender.forward(batch)
                times.append(time.perf_counter() - start)
        return statistics.median(times[1:])

    def _backward_turn(self, name: str, turn: list[list[Bags]]) -> float:
        """With the release of the gradient, which every training step pays for."""
        contender = self.field[name]
        outputs = contender.forward(contender.prepare(turn[0]))
        start = time.perf_counter()
        torch.autograd.backward(outputs, self.upstream[name])
        drop_gradients(contender)
        return time.perf_counter() - start

    def _run(
        self, take_turn: Callable[[str, list[list[Bags]]], float], calls: int, rounds: int
    ) -> Row:
        times: dict[str, list[float]] = {name: [] for name in self.field}
        turns = [list(itertools.islice(self.batches, calls)) for _ in range(rounds)]
        order = list(enumerate(self.field))
        for index in range(rounds):
            random.Random(index).shuffle(order)
            for place, name in order:
                # All take the same turns, but far apart: peers that share their weights would
                # otherwise find each other's rows in the cache.
                turn = turns[(index + place * rounds // len(order)) % rounds]
                times[name].append(1e6 * take_turn(name, turn))
        return {name: quartiles(values) for name, values in times.items()}

    def forward(self, rounds: int) -> Row:
        ids = max(1, sum(table.batch * table.length for table in self.shape))
        return self._run(
            self._forward_turn, 1 + min(-(-IDS_PER_TURN // ids), MAX_CALLS_PER_TURN), rounds
        )

    def backward(self, rounds: int) -> Row:
        return self._run(self._backward_turn, 1, rounds)


def quartiles(values: list[float]) -> list[float]:
    ordered = sorted(values)
    return [round(ordered[len(ordered) * quarter // 4], 1) for quarter in (1, 2, 3)]
