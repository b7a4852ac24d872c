"""What gpu-check builds, tests and measures. Each step returns its part of the report."""

import importlib.util
import json
import os
import re
import shutil
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from report import Failed, Report, Row, Skipped, table

SOURCE = Path(__file__).resolve().parents[2]
CORES = len(os.sched_getaffinity(0))

# Between them, these run every kernel and every use of shared memory.
SANITIZED_CASES = [
    ("gpu_thresholds", "case_20_rows_against_tiles_and_slots"),
    ("addressing", "tables_lie_at_any_byte_in_any_order"),
    ("bad_batches", "lowest_fault_is_named_across_many_blocks"),
    ("known_values", "case_13_no_pooling_gives_a_row_per_id"),
    ("transfers", "chosen_rows_move_and_the_last_repeat_wins"),
    ("initialisation", "normal_values_do_not_depend_on_path_or_threads"),
]

# Departures from src/cuda/tuning.cuh. The forward's and the backward's constants do not meet, so
# one build tries both.
VARIANTS = [
    "FORWARD_LOADS=4 FORWARD_REGISTERS=96 BACKWARD_LOADS=4 BACKWARD_REGISTERS=72",
    "FORWARD_LOADS=4 FORWARD_REGISTERS=80 BACKWARD_REGISTERS=80",
    "FORWARD_LOADS=12 FORWARD_REGISTERS=168 BACKWARD_LOADS=16 BACKWARD_REGISTERS=168",
    "BLOCK_THREADS=64",
    "BLOCK_THREADS=256",
]

PASS_COLUMNS = [
    f"{name}_{unit}" for name in ("forward", "backward", "accumulate") for unit in ("us", "pct")
]


def verdict(what: str, figure: float, target: str, is_met: bool) -> Row:
    return {
        "measure": what,
        "figure": f"{figure:.2f}",
        "target": target,
        "met": "yes" if is_met else "NO",
    }


def verdicts(rows: list[Row]) -> str:
    return table(rows, ["measure", "figure", "target", "met"])


@dataclass
class Steps:
    report: Report
    folder: Path
    architecture: str
    emulated: bool

    def program(self, folder: str, name: str, build: str = "main") -> Path:
        return (
            self.folder
            / build
            / (f"tests/emulated_{name}" if self.emulated else f"{folder}/{name}")
        )

    def small(self) -> list[str]:
        """Flags that shrink any shape until the emulator can run it."""
        return ["--row-cap", "200", "--batch", "8"] if self.emulated else []

    def build_in(self, name: str, tuning: str, targets: list[str], jobs: int) -> None:
        options = {
            "TBE_CUDA": "ON",
            "TBE_BUILD_TESTS": "ON",
            "TBE_EMULATOR": "ON" if self.emulated else "OFF",
            "TBE_CUDA_TUNING": ";".join("TBE_" + word for word in tuning.split()),
            "CMAKE_CUDA_ARCHITECTURES": self.architecture,
        }
        flags = [f"-D{key}={value}" for key, value in options.items()]
        self.report.run(["cmake", "-S", SOURCE, "-B", self.folder / name, *flags])
        self.report.run(
            ["cmake", "--build", self.folder / name, "-j", str(jobs), "--target", *targets]
        )

    def build(self) -> str:
        self.build_in(
            "main", "", ["all", "tbe_emulated_shared"] if self.emulated else ["all"], CORES
        )
        return f"For CUDA architecture {self.architecture}."

    def ctest(self, pattern: str, without: str) -> str:
        prefix = "emulated" if self.emulated else "gpu"
        output = self.report.run(
            [
                "ctest",
                "--test-dir",
                self.folder / "main",
                "-j",
                str(min(CORES, 4)),
                "--output-on-failure",
                "--no-tests=error",
                "-R",
                rf"^{prefix}\.{pattern}",
                "-E",
                without,
            ]
        )
        results = "\n".join(line for line in output.splitlines() if re.search(r"Test +#", line))
        if "Skipped" in results:
            raise Failed(f"The library finds no GPU that it can use:\n\n```\n{results}\n```")
        return f"```\n{results}\n```"

    def cases(self) -> str:
        return self.ctest("", "slow|gpu_streams")

    def graphs(self) -> str:
        return self.ctest("gpu_streams", "slow")

    def slow_cases(self) -> str:
        if self.emulated:
            raise Skipped("`make test-full` runs these through the emulator.")
        return self.ctest("slow", "^$")

    def sanitizer(self) -> str:
        nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
        tool = shutil.which("compute-sanitizer") or shutil.which(
            nvcc.with_name("compute-sanitizer")
        )
        runner = self.program("tests", "plain_runner")
        if self.emulated or not tool:
            for case in SANITIZED_CASES:
                self.report.run([runner, *case], TBE_TEST_DEVICE="cuda")
            raise Skipped("It needs a GPU and compute-sanitizer. Its cases pass without.")

        def check(job: tuple[str, tuple[str, str]]) -> None:
            # CUB's kernels are not this project's to check.
            flags = [
                "--tool",
                job[0],
                "--error-exitcode",
                "1",
                "--kernel-name-exclude",
                "kns=DeviceRadixSort",
            ]
            self.report.run([tool, *flags, runner, *job[1]], TBE_TEST_DEVICE="cuda")

        tools = ("memcheck", "racecheck", "synccheck")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(check, [(name, case) for name in tools for case in SANITIZED_CASES]))
        return f"{', '.join(tools)}: no error in {len(SANITIZED_CASES)} cases."

    def speed(self, flags: str, rounds: int, build: str = "main") -> list[Row]:
        command = [self.program("bench", "speed", build), "--device", "cuda", "--json"]
        rounds = 1 if self.emulated else rounds
        rows: list[Row] = json.loads(
            self.report.run([*command, "--rounds", str(rounds), *flags.split(), *self.small()])
        )
        return rows

    def benchmark(self) -> str:
        rows = self.speed("", 21)
        large = self.speed("--shape uniform --batch 16384", 7)
        # As many ids and rows as uniform has, in one table. All but 2^-16 of them name one row.
        spread, one_row = (
            self.speed(f"--tables 1 --rows 3200000 --batch 16384 --alpha {alpha}", 11)
            for alpha in (0, 16)
        )
        for name, named in (("spread", spread), ("one row", one_row)):
            rows += [row | {"shape": name} for row in named]
        share = large[1]["forward_pct"]
        targets = [
            verdict(
                "forward on uniform at batch 16,384, flushed, % of copy",
                share,
                ">= 80",
                share >= 80,
            )
        ]
        for name in ("backward", "accumulate"):
            ratio = one_row[1][name + "_us"] / spread[1][name + "_us"]
            targets.append(verdict(f"{name}: one row over spread", ratio, "<= 2", ratio <= 2))
        return (
            table(rows + large, ["shape", "batch", "l2", *PASS_COLUMNS, "copy_gbs"])
            + "\n\n"
            + verdicts(targets)
        )

    def footprint(self) -> str:
        flags = ["--device", "cuda", "--shape", "uniform", "--json", *self.small()]
        rows = json.loads(self.report.run([self.program("bench", "footprint"), *flags]))
        return table(rows, list(rows[0]))

    def pytorch(self) -> str:
        if not importlib.util.find_spec("torch"):
            raise Skipped(f"{sys.executable} has no PyTorch; PYTHON= names another.")
        shapes = self.report.run([self.program("bench", "speed"), "--describe", *self.small()])
        library = (
            self.folder
            / "main"
            / ("tests/emulator/libtbe_emulated.so" if self.emulated else "src/libtbe.so")
        )
        flags = ["--emulated", "--rounds", "1"] if self.emulated else []
        rows: list[Row] = json.loads(
            self.report.run(
                [sys.executable, "-B", SOURCE / "bench/pytorch/compare.py", library, *flags], shapes
            )
        )
        targets = []
        for name in ("forward", "backward"):
            mean = statistics.geometric_mean(
                min(row[f"{name}_per_table_us"], row.get(f"{name}_stacked_us", float("inf")))
                / row[f"{name}_ours_us"]
                for row in rows
                if f"{name}_ours_us" in row
            )
            targets.append(
                verdict(f"{name}: geometric mean over the faster form", mean, ">= 1.5", mean >= 1.5)
            )
        return table(rows, list(rows[0])) + "\n\n" + verdicts(targets)

    def sweep(self) -> str:
        targets = [self.program("", name).name for name in ("speed", "plain_runner")]
        names = [f"variant{index}" for index in range(len(VARIANTS))]
        jobs = min(CORES, 3)
        with ThreadPoolExecutor(max(1, CORES // jobs)) as pool:
            list(
                pool.map(
                    lambda name, tuning: self.build_in(name, tuning, targets, jobs), names, VARIANTS
                )
            )
        rows = []
        for name, tuning in zip(["main", *names], ["as committed", *VARIANTS], strict=True):
            for case in ("case_20_loads_in_flight", "case_20_rows_against_tiles_and_slots"):
                self.report.run(
                    [self.program("tests", "plain_runner", name), "gpu_thresholds", case],
                    TBE_TEST_DEVICE="cuda",
                )
            timed = self.speed("--shape uniform,dcn,criteo,mixed,hot", 5, name)
            timed += self.speed("--shape uniform --batch 16384 --forward-only", 3, name)
            rows += [row | {"constants": tuning} for row in timed if row["l2"] == "flushed"]
        rows.sort(key=lambda row: (row["shape"], row["batch"]))
        return table(
            rows, ["shape", "batch", "constants", "forward_us", "accumulate_us", "copy_gbs"]
        )
