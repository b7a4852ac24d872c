"""The host's share of a CUDA forward from PyTorch, with the device mocked.

densetbe takes its CUDA path over CPU tensors, and the emulator drops each kernel that is launched.
embedding_bag cannot be mocked so. It gets the least work that it accepts: one id of a table of one
number, on the CPU. Neither time holds the driver's. It fails if densetbe's is the longer.
"""

import statistics
import sys
import timeit
from collections.abc import Callable

import torch
from emulation import emulate_a_gpu  # type: ignore[import-not-found]  # in tests/python

from densetbe.torch import DenseTBE

TABLES, BATCH = 26, 32
ROUNDS, CALLS = 41, 300


def contenders() -> dict[str, Callable[[], object]]:
    module = DenseTBE([(100, 128)] * TABLES, weights_precision=torch.float16, use_cpu=True)
    offsets = torch.arange(TABLES * BATCH + 1)
    ids = offsets[1:] % 100
    table, first = torch.nn.Parameter(torch.zeros(1, 1)), torch.zeros(1, dtype=torch.int64)
    return {
        "densetbe": lambda: module(ids, offsets),
        "embedding_bag": lambda: torch.nn.functional.embedding_bag(first, table, first, mode="sum"),
    }


def main() -> int:
    emulate_a_gpu().tbe_emulator_drop_kernels()
    torch.set_num_threads(1)
    calls = contenders()
    medians = {}
    print("| Forward, emulated, µs | densetbe | `embedding_bag` | Ratio |\n|---|---|---|---|")
    for title, trains in (("Under `no_grad`", False), ("Recording a gradient", True)):
        with torch.set_grad_enabled(trains):
            rounds = [
                [timeit.timeit(call, number=CALLS) / CALLS for call in calls.values()]
                for _ in range(ROUNDS)
            ]
        ours, peers = (1e6 * statistics.median(times) for times in zip(*rounds, strict=True))
        medians[trains] = ours, peers
        print(f"| {title} | {ours:.1f} | {peers:.1f} | {ours / peers:.2f} |")
    return int(medians[False][0] > medians[False][1])


if __name__ == "__main__":
    sys.exit(main())
