"""Times the module beside FBGEMM's and PyTorch's on the CPU, and weighs their memory.

It prints each shape's tables to stderr as they come, and at the end all of them to stdout.
A shape that fails is left out and named, and the exit status is then 1.
Other flags, such as --shape or --tables, choose the shapes as they do for `make bench`.
"""

import argparse
import gc
import hashlib
import multiprocessing
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import fbgemm_kernels
import memory
import quantised
import standings
import torch
from batches import Table, read_shapes
from contenders import DTYPES, entrants
from race import Race, draw_turns
from record import Record
from standings import QUANTISED, TIMED, Row

MEASURES = (*TIMED, "memory")
FORWARDS = ("forward", "pack-forward")
UNMEASURED_FLAGS = ("speed", "save", "resume")

# Tuned, PyTorch's tensors are on huge pages as densetbe's are, and malloc keeps freed blocks of up
# to 256 MiB. Without that, each step faults in new pages for its outputs and sparse gradients.
MALLOC_TUNABLES = ("hugetlb=1", f"mmap_threshold={2**28}", f"trim_threshold={2**31}")
ALLOCATORS = {
    "tuned": {
        "THP_MEM_ALLOC_ENABLE": "1",
        "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{each}" for each in MALLOC_TUNABLES),
    },
    "default": {"THP_MEM_ALLOC_ENABLE": "0", "GLIBC_TUNABLES": ""},
}


def in_new_process(allocator: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """These variables count only as a process starts, and a peak is that of a whole process."""
    os.environ.update(fbgemm_kernels.ENVIRONMENT | ALLOCATORS[allocator])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def dtypes_for(measure: str, chosen: argparse.Namespace) -> list[str]:
    return [dtype for dtype in chosen.dtype if measure == "forward" or dtype not in QUANTISED]


def time_shape(shape: list[Table], measures: list[str], chosen: argparse.Namespace) -> list[Row]:
    fbgemm_kernels.require_vector_kernels()
    torch.manual_seed(0)
    turns = draw_turns(shape)
    rows = []
    for measure in measures:
        rounds = dict.fromkeys(FORWARDS, chosen.rounds) | {"backward": chosen.backward_rounds}
        # The peers take seconds for a dense backward.
        threads = [max(chosen.threads)] if measure == "backward" else chosen.threads
        for dtype in dtypes_for(measure, chosen):
            if not quantised.has_peers(shape, dtype):
                print(f"No peer takes odd widths in {dtype}, so it is left out.", file=sys.stderr)
                continue
            race = Race(shape, dtype, measure, turns)
            times = race.run(threads, rounds.get(measure, chosen.step_rounds))
            rows.append({"measure": measure, "dtype": dtype, "results": times})
            del race
            gc.collect()  # two races' tables would not fit
    return rows


def measure_shape(shape: list[Table], chosen: argparse.Namespace) -> Iterator[Row]:
    possible = FORWARDS if shape[0].forward_only else TIMED
    if timed := [measure for measure in possible if measure in chosen.measure]:
        for allocator in chosen.allocators:
            for row in in_new_process(allocator, time_shape, shape, timed, chosen):
                yield {"allocator": allocator, **row}
    if "memory" in chosen.measure and (dtypes := dtypes_for("memory", chosen)):
        dtype, threads = dtypes[0], max(chosen.threads)
        peaks = {
            title: in_new_process("default", memory.weigh, entrant, shape, threads)
            for title, entrant in entrants(shape, dtype, "backward").items()
        }
        yield {"measure": "memory", "dtype": dtype, "threads": threads, "results": peaks}


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is below 1")
    return int(text)


def counts(text: str) -> list[int]:
    return sorted(set(map(count, text.split(","))))


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if not set(text.split(",")) <= set(choices):
            raise argparse.ArgumentTypeError(f"takes some of {','.join(choices)}")
        return list(dict.fromkeys(text.split(",")))

    return names


def read_arguments() -> tuple[argparse.Namespace, dict[str, list[Table]]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("speed", help="the C benchmark, which describes the shapes")
    for flag, choices in (("--measure", MEASURES), ("--dtype", (*DTYPES, *QUANTISED))):
        everything = ",".join(choices)
        parser.add_argument(flag, type=some_of(choices), default=everything, metavar=everything)
    parser.add_argument("--threads", type=counts, default="1,2")
    parser.add_argument("--rounds", type=count, default=15, help="of the forward")
    parser.add_argument("--step-rounds", type=count, default=7)
    parser.add_argument("--backward-rounds", type=count, default=3)
    parser.add_argument(
        "--tuned-only",
        dest="allocators",
        action="store_const",
        const=["tuned"],
        default=list(ALLOCATORS),
        help="leave out the second run, with the default allocator",
    )
    parser.add_argument("--save", type=Path, help="write the results as JSON after each shape")
    parser.add_argument("--resume", action="store_true", help="keep the shapes already in --save")
    chosen, shape_flags = parser.parse_known_args()
    if chosen.resume and not chosen.save:
        parser.error("--resume needs --save")
    if not any(dtypes_for(measure, chosen) for measure in chosen.measure):
        parser.error("only the forward takes int8 and int4, so --measure must include forward")
    for flag in shape_flags:
        if flag.split("=")[0] in ("--device", "--output-dtype", "--pooling", "--fp32-gradient"):
            parser.error(f"{flag} does not describe a shape")
    described = subprocess.run(
        [chosen.speed, "--describe", *shape_flags], stdout=subprocess.PIPE, text=True, check=False
    )
    if described.returncode:
        sys.exit(described.returncode)
    return chosen, read_shapes(described.stdout)


def describe_processor() -> str:
    """With the family and model, as a virtual machine may give only the brand as the name."""
    name, family, model = (
        memory.kernel_field("/proc/cpuinfo", field)
        for field in ("model name", "cpu family", "model")
    )
    return f"{name} (family {family}, model {model})"


def describe_setting() -> dict[str, str]:
    from densetbe import Tables

    return {
        "Processor": describe_processor(),
        "back end": Tables([(1, 1)]).backend,
        "huge pages": "yes" if in_new_process("tuned", memory.torch_gets_huge_pages) else "no",
        **{package: version(package) for package in ("torch", "fbgemm-gpu-cpu")},
    }


def describe_run(chosen: argparse.Namespace, shapes: dict[str, list[Table]]) -> dict[str, Any]:
    """All that two runs must share, besides the setting, for their rows to go in one table."""
    flags = {name: value for name, value in vars(chosen).items() if name not in UNMEASURED_FLAGS}
    return flags | {"shapes": hashlib.sha256(repr(shapes).encode()).hexdigest()}


def main() -> None:
    chosen, shapes = read_arguments()
    try:
        in_new_process("tuned", fbgemm_kernels.require_vector_kernels)
    except RuntimeError as error:
        sys.exit(str(error))
    setting = describe_setting()
    record = Record(chosen.save, {"setting": setting, "run": describe_run(chosen, shapes)})
    rows = record.read() if chosen.resume else []
    record.write(rows)  # so that a bad path shows before any work

    def missing() -> list[str]:
        return [name for name in shapes if not standings.select(rows, shape=name)]

    failed = []
    try:
        for name in missing():
            print(f"Measuring {name}\n", file=sys.stderr, flush=True)
            try:
                measured = [{"shape": name, **row} for row in measure_shape(shapes[name], chosen)]
            except Exception:  # such as a process killed for its memory; the next shape may fit
                traceback.print_exc()
                failed.append(name)
                continue
            rows += measured
            record.write(rows)
            print(*standings.tables(measured), sep="\n\n", end="\n\n", file=sys.stderr, flush=True)
    finally:  # a run that is interrupted still reports the shapes that it finished
        if rows:
            rows.sort(key=lambda row: list(shapes).index(row["shape"]))
            if missing():
                print(f"These results lack {', '.join(missing())}.\n")
            print(standings.summary(setting, rows), *standings.tables(rows), sep="\n\n")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
