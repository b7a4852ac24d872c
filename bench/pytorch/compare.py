"""Times the module on a GPU beside PyTorch's embedding_bag, and prints a JSON line per shape.

Usage: speed --describe | python3 compare.py
docs/gpu-check.md gives the method.
"""

import argparse
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
from batches import Bags, Table, draw, join, read_shapes

from densetbe.torch import DenseTBE, SparseType, check_faults

# PyTorch rounds partial sums of some shapes to FP16, each by up to 2^-11, so its results are only
# close. A wrong row or bag is off by about 1.
RELATIVE_ERROR = 0.02


class Ours:
    def __init__(
        self,
        weights: list[torch.Tensor],
        upstream: torch.Tensor,
        batches: list[list[Bags]],
        trains: bool,
    ) -> None:
        self.module = DenseTBE(
            [weight.shape for weight in weights],
            weights_precision=SparseType.FP16,
            output_dtype=SparseType.FP16,
            device=upstream.device,
        ).requires_grad_(trains)
        self.module.load_table_dict(dict(zip(self.module.table_names, weights, strict=True)))
        self.upstream = upstream
        self.batches = [
            (bags.ids, bags.offsets, None if bags.weights is None else bags.weights.float())
            for bags in (
                join(parts, [0] * len(parts)).to(str(upstream.device)) for parts in batches
            )
        ]
        self.output = self.gradient = torch.empty(0)

    def forward(self, index: int) -> None:
        self.output = self.module(*self.batches[index])

    def backward(self, _index: int) -> None:
        (self.gradient,) = torch.autograd.grad(self.output, self.module.weights, self.upstream)


class Peer:
    """One embedding_bag call per weight. Nothing is concatenated, and ids come ready shifted."""

    def __init__(
        self,
        weights: list[torch.Tensor],
        upstream: list[torch.Tensor],
        batches: list[list[Bags]],
        trains: bool,
    ) -> None:
        self.weights = [weight.detach().requires_grad_(trains) for weight in weights]
        self.upstream = upstream
        self.batches = [[bags.to(str(weights[0].device)) for bags in parts] for parts in batches]
        self.outputs: list[torch.Tensor] = []
        self.gradients: tuple[torch.Tensor, ...] = ()

    def forward(self, index: int) -> None:
        self.outputs = [
            torch.nn.functional.embedding_bag(
                bags.ids,
                weight,
                bags.offsets,
                mode="sum",
                per_sample_weights=bags.weights,
                include_last_offset=True,
            )
            for bags, weight in zip(self.batches[index], self.weights, strict=True)
        ]

    def backward(self, _index: int) -> None:
        self.gradients = torch.autograd.grad(self.outputs, self.weights, self.upstream)


def microseconds(work: Callable[[int], None], index: int, device: str) -> float:
    """From an idle GPU to the end of the work, so each side pays for its own launches."""
    check_faults()  # which waits for the GPU
    if device == "cpu":
        begin = time.perf_counter()
        work(index)
        return 1e6 * (time.perf_counter() - begin)
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    work(index)
    stop.record()
    stop.synchronize()
    return 1e3 * float(start.elapsed_time(stop))


def expect_close(what: str, ours: torch.Tensor, theirs: torch.Tensor) -> None:
    expected = theirs.detach().flatten().float()
    error = float((ours.detach().flatten().float() - expected).norm() / expected.norm())
    if not error <= RELATIVE_ERROR:
        raise RuntimeError(f"{what} differs from PyTorch's by {error:.3g} of its norm")


def check_results(ours: Ours, peers: dict[str, Peer], batch: int) -> None:
    check_faults()
    for name, peer in peers.items():
        by_table = [part for whole in peer.outputs for part in whole.split(batch)]
        expect_close(f"the output ({name})", ours.output, torch.cat(by_table, dim=1))
        if peer.gradients:
            flat = torch.cat([part.flatten() for part in peer.gradients])
            expect_close(f"the gradient ({name})", ours.gradient, flat)


def compare(shape: list[Table], rounds: int, device: str) -> dict[str, float]:
    trains = not shape[0].forward_only
    weights = [torch.randn(t.rows, t.width, dtype=torch.float16, device=device) for t in shape]
    upstream = [torch.randn(t.batch, t.width, dtype=torch.float16, device=device) for t in shape]
    by_table = [list(itertools.islice(draw(table, device), rounds + 1)) for table in shape]
    batches = [list(parts) for parts in zip(*by_table, strict=True)]
    ours = Ours(weights, torch.cat(upstream, dim=1), batches, trains)
    peers = {"per_table": Peer(weights, upstream, batches, trains)}
    if len({table.width for table in shape}) == 1:
        first_rows = [0, *itertools.accumulate(table.rows for table in shape[:-1])]
        stacked = [[join(parts, first_rows)] for parts in batches]
        peers["stacked"] = Peer([torch.cat(weights)], [torch.cat(upstream)], stacked, trains)
    contenders: dict[str, Ours | Peer] = {"ours": ours, **peers}

    times: dict[str, list[float]] = {}
    for index in range(rounds + 1):
        for name, contender in contenders.items():
            for step in (contender.forward, contender.backward)[: 1 + trains]:
                key = f"{step.__name__}_{name}_us"
                times.setdefault(key, []).append(microseconds(step, index, device))
    check_results(ours, peers, shape[0].batch)
    return {key: round(statistics.median(values[1:]), 1) for key, values in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    chosen = parser.parse_args()
    torch.manual_seed(0)
    for name, shape in read_shapes(sys.stdin.read()).items():
        row: dict[str, object] = {"shape": name, "torch": torch.__version__}
        try:
            row |= compare(shape, chosen.rounds, chosen.device)
        except RuntimeError as error:  # the other shapes may still work
            row["error"] = str(error)
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
