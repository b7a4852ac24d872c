"""Times densetbe's dense AdamW step beside torch.optim's, on the same tables.

By default they are those of the shape `uniform`. The contenders take turns, and each figure is the
median. They share their weights, gradients and state, which keeps the run within 15 GB.
"""

import argparse
import statistics
import time

import torch

from densetbe.torch import DenseTBE, optim

BASELINE = "torch.optim.AdamW(foreach=True), FP32"


def make_contenders(shapes: list[tuple[int, int]], device: str) -> dict[str, torch.optim.Optimizer]:
    full = DenseTBE(shapes, device=device)
    half = DenseTBE(shapes, weights_precision=torch.float16, device=device)
    gradient = full.weights.grad = torch.randn_like(full.weights)
    half.weights.grad = gradient.half()
    ours = {"densetbe, FP32": optim.AdamW(full), "densetbe, FP16": optim.AdamW(half)}
    ours["densetbe, FP32"].step()
    state = ours["densetbe, FP16"].state[half.weights] = ours["densetbe, FP32"].state[full.weights]

    # A parameter for each table, as with nn.EmbeddingBag.
    sizes = [rows * width for rows, width in shapes]
    tables = [torch.nn.Parameter(table) for table in full.weights.detach().split(sizes)]
    theirs = {
        BASELINE: torch.optim.AdamW(tables, foreach=True),
        "torch.optim.AdamW(fused=True), FP32": torch.optim.AdamW(tables, fused=True),
    }
    parts = (tensor.split(sizes) for tensor in (gradient, state["exp_avg"], state["exp_avg_sq"]))
    for table, of_table, mean, square in zip(tables, *parts, strict=True):
        table.grad = of_table
        for name, optimizer in theirs.items():
            step = torch.ones((), device="cpu" if name == BASELINE else device)
            optimizer.state[table] = {"step": step, "exp_avg": mean, "exp_avg_sq": square}
    return {**theirs, **ours}


def time_step(optimizer: torch.optim.Optimizer, device: str) -> float:
    start = time.perf_counter()
    optimizer.step()
    if device == "cuda":
        torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=32)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    chosen = parser.parse_args()
    torch.set_num_threads(chosen.threads)
    contenders = make_contenders([(chosen.rows, chosen.width)] * chosen.tables, chosen.device)
    rounds = [
        {name: time_step(optimizer, chosen.device) for name, optimizer in contenders.items()}
        for _ in range(1 + chosen.rounds)
    ][1:]
    times = {name: [taken[name] for taken in rounds] for name in contenders}
    print(f"PyTorch {torch.__version__}, {chosen.device}, {chosen.threads} threads")
    for name, taken in times.items():
        median = statistics.median(taken)
        speedup = statistics.median(times[BASELINE]) / median
        print(f"{name:40} {median:8.1f} ms ({min(taken):.1f} to {max(taken):.1f}) {speedup:6.2f}x")


if __name__ == "__main__":
    main()
