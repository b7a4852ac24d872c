"""Times the module beside FBGEMM's and PyTorch's embedding_bag on the CPU, and weighs their memory.

Other flags, such as --shape or --tables, choose the shapes as they do for `make bench`.
"""

import argparse
import dataclasses
import json
import multiprocessing
import os
import re
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import contenders
import standings
import torch
from batches import Table, read_shapes
from race import Race, drop_gradients, fresh_batches
from standings import Row

DTYPES = {"fp16": torch.float16, "fp32": torch.float32}
MEMORY_STEPS = 2


def kernel_field(path: str, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*)$", Path(path).read_text(), re.MULTILINE)
    return found[1] if found else ""


def megabytes(path: str, name: str) -> float:
    return int(kernel_field(path, name).removesuffix("kB")) * 1024 / 1e6


def torch_gets_huge_pages() -> bool:
    before = megabytes("/proc/self/smaps_rollup", "AnonHugePages")
    probe = torch.ones(2**24)
    return megabytes("/proc/self/smaps_rollup", "AnonHugePages") - before > probe.nbytes / 2e6


def time_shape(shape: list[Table], dtype: str, chosen: argparse.Namespace) -> list[Row]:
    pages = "huge" if torch_gets_huge_pages() else "ordinary"
    race = Race(shape, DTYPES[dtype])
    rows = []
    for threads in chosen.threads:
        torch.set_num_threads(threads)
        race.check()
        common = {"threads": threads, "torch_pages": pages}
        rows.append({**common, "measure": "forward", "results": race.forward(chosen.rounds)})
        if chosen.backward_rounds and not shape[0].forward_only:
            results = race.backward(chosen.backward_rounds)
            rows.append({**common, "measure": "backward", "results": results})
    return rows


def weigh(name: str, shape: list[Table], dtype: str, threads: list[int]) -> list[float]:
    """Peak resident MB of forward and backward, above the process with its imports and batches."""
    contenders.create(name, [dataclasses.replace(shape[0], rows=1)], DTYPES[dtype], None)  # imports
    torch.ones(1, requires_grad=True).backward(torch.ones(1))  # and those of a first backward
    batches = fresh_batches(shape)
    steps = [next(batches) for _ in range(MEMORY_STEPS)]
    baseline = megabytes("/proc/self/status", "VmRSS")
    contender = contenders.create(name, shape, DTYPES[dtype], None)
    upstream = contender.arrange([torch.randn(table.batch, table.width) for table in shape])
    peaks = []
    for count in threads:
        torch.set_num_threads(count)
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again, without the set-up
        for parts in steps:
            with torch.set_grad_enabled(not shape[0].forward_only):
                outputs = contender.forward(contender.prepare(parts))
            if not shape[0].forward_only:
                torch.autograd.backward(outputs, upstream)
            del outputs
            drop_gradients(contender)
        peaks.append(round(megabytes("/proc/self/status", "VmHWM") - baseline, 1))
    return peaks


def in_new_process(huge_pages: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    """PyTorch reads its choice of pages once, and a peak is that of a whole process."""
    os.environ["THP_MEM_ALLOC_ENABLE"] = str(int(huge_pages))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_shape(shape: list[Table], dtype: str, chosen: argparse.Namespace) -> list[Row]:
    rows = []
    for is_huge in (False, True) if chosen.huge_pages else (False,):
        timed = in_new_process(is_huge, time_shape, shape, dtype, chosen)
        if is_huge and timed[0]["torch_pages"] != "huge":
            print("skipped the huge-page column: PyTorch was given none", file=sys.stderr)
            continue
        rows += [{**row, "asked_for_huge_pages": is_huge} for row in timed]
    if chosen.memory:
        peaks = {
            name: in_new_process(False, weigh, name, shape, dtype, chosen.threads)
            for name in contenders.names_for(shape)
        }
        for index, threads in enumerate(chosen.threads):
            results = {name: each[index] for name, each in peaks.items()}
            rows.append({"threads": threads, "measure": "memory", "results": results})
    return rows


def at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"{text} is below {least}")
        return int(text)

    return count


def read_arguments() -> tuple[argparse.Namespace, dict[str, list[Table]]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("speed", help="the C benchmark, which describes the shapes")
    parser.add_argument("--dtype", type=lambda text: text.split(","), default="fp16,fp32")
    parser.add_argument(
        "--threads", type=lambda text: list(map(at_least(1), text.split(","))), default="1,2"
    )
    parser.add_argument("--rounds", type=at_least(1), default=15, help="of the forward")
    parser.add_argument("--backward-rounds", type=at_least(0), default=5)
    parser.add_argument("--no-huge-pages", dest="huge_pages", action="store_false")
    parser.add_argument("--no-memory", dest="memory", action="store_false")
    parser.add_argument("--save", type=Path, help="also write the results, as JSON")
    chosen, shape_flags = parser.parse_known_args()
    if not set(chosen.dtype) <= set(DTYPES):
        parser.error("--dtype takes fp16 and fp32, which are what FBGEMM has on the CPU")
    for flag in shape_flags:
        if flag.split("=")[0] in ("--device", "--output-dtype", "--pooling", "--fp32-gradient"):
            parser.error(f"{flag} does not describe a shape")
    described = subprocess.run(
        [chosen.speed, "--describe", *shape_flags], stdout=subprocess.PIPE, text=True, check=False
    )
    if described.returncode:
        sys.exit(described.returncode)
    return chosen, read_shapes(described.stdout)


def main() -> None:
    chosen, shapes = read_arguments()
    from densetbe import Tables

    rows: list[Row] = []
    setting = {
        "processor": kernel_field("/proc/cpuinfo", "model name"),
        "back end": Tables([(1, 1)]).backend,
        **{package: version(package) for package in ("torch", "fbgemm-gpu-cpu")},
    }
    for dtype in chosen.dtype:
        for name, shape in shapes.items():
            print(f"{name}, {dtype}", file=sys.stderr)
            measured = measure_shape(shape, dtype, chosen)
            rows += [{"shape": name, "dtype": dtype, **row} for row in measured]
            if chosen.save:
                standings.save(chosen.save, setting, rows)
    print(json.dumps(setting), *standings.tables(rows), sep="\n\n")


if __name__ == "__main__":
    main()
