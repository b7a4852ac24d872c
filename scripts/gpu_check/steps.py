"""What gpu-check builds, tests and measures. Each step yields its part of the report."""

import importlib.util
import json
import os
import re
import shutil
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from report import Command, Failed, OutOfTime, Report, Row, Skipped, table

SOURCE = Path(__file__).resolve().parents[2]
CORES = len(os.sched_getaffinity(0))

ALL_SHAPES = "--shape=uniform,dcn,serve,criteo,mixed,hot"

# Between them, these run every kernel and every use of shared memory.
SANITIZED_CASES = [
    ("gpu_thresholds", "case_20_rows_against_tiles_and_slots"),
    ("addressing", "tables_lie_at_any_byte_in_any_order"),
    ("addressing", "rows_on_both_sides_of_2_to_the_32_stay_apart"),
    ("bad_batches", "lowest_fault_is_named_across_many_blocks"),
    ("known_values", "case_13_no_pooling_gives_a_row_per_id"),
    ("optimizers", "every_path_and_thread_count_gives_the_same_bits"),
    ("failed_steps", "a_bad_sparse_gradient_is_refused"),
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
COLUMNS = ["shape", "batch", "l2", *PASS_COLUMNS, "copy_gbs"]


def verdict(what: str, figure: float, target: str, is_met: bool) -> Row:
    return {
        "measure": what,
        "figure": f"{figure:.2f}",
        "target": target,
        "met": "yes" if is_met else "NO",
    }


def verdicts(rows: list[Row]) -> str:
    return table(rows, ["measure", "figure", "target", "met"])


def require_modules(*names: str) -> None:
    for name in names:
        if not importlib.util.find_spec(name):
            raise Skipped(f"{sys.executable} has no {name}; PYTHON= names another.")


@dataclass
class Steps:
    report: Report
    folder: Path
    architecture: str
    emulated: bool
    builds_ahead: bool = False
    variant_builds: list[Future[None]] = field(default_factory=list)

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
        flags += [] if shutil.which("make") else ["-GNinja"]
        commands: list[Command] = [
            ["cmake", "-S", SOURCE, "-B", self.folder / name, *flags],
            ["cmake", "--build", self.folder / name, "-j", str(jobs), "--target", *targets],
        ]
        for command in commands:
            self.report.run(command, outlasts_step=name != "main")

    def build(self) -> Iterator[str]:
        self.build_in("main", "", ["all"], CORES)
        yield f"For CUDA architecture {self.architecture}."
        # The sweep's builds run beside the steps that time nothing, if all fit there at once.
        if self.builds_ahead and 3 * len(VARIANTS) <= CORES:
            self.start_variant_builds()

    def start_variant_builds(self) -> None:
        if not self.variant_builds:
            targets = [self.program("", name).name for name in ("speed", "plain_runner")]
            pool = ThreadPoolExecutor(max(1, CORES // 3))
            self.variant_builds = [
                pool.submit(self.build_in, f"variant{index}", tuning, targets, min(CORES, 3))
                for index, tuning in enumerate(VARIANTS)
            ]

    def ctest(self, pattern: str, without: str) -> Iterator[str]:
        prefix = "emulated" if self.emulated else "gpu"
        flags = ["-j", str(min(CORES, 4)), "--output-on-failure", "--no-tests=error"]
        flags += ["-R", rf"^{prefix}\.{pattern}", "-E", without]
        output = self.report.run(["ctest", "--test-dir", self.folder / "main", *flags])
        results = "\n".join(line for line in output.splitlines() if re.search(r"Test +#", line))
        yield f"```\n{results}\n```"
        if "Skipped" in results:
            raise Failed("The library finds no GPU that it can use.")

    def cases(self) -> Iterator[str]:
        return self.ctest("", "slow|gpu_streams")

    def training(self) -> Iterator[str]:
        flags = ["--device=cuda", "--shape=dcn", "--json", *self.small()]
        flags += ["--rounds=1", "--tables=3", "--no-scaling"] if self.emulated else []
        rows = json.loads(self.report.run([self.program("bench", "training"), *flags]))
        yield table(rows, list(rows[0]))

    def graphs(self) -> Iterator[str]:
        return self.ctest("gpu_streams", "slow")

    def slow_cases(self) -> Iterator[str]:
        return self.ctest("slow", "thresholds" if self.emulated else "^$")  # many minutes, emulated

    def run_case(self, case: tuple[str, str], build: str = "main", under: Command = ()) -> None:
        runner = self.program("tests", "plain_runner", build)
        self.report.run([*under, runner, *case], TBE_TEST_DEVICE="cuda")

    def sanitizer(self) -> Iterator[str]:
        nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
        program = shutil.which("compute-sanitizer") or shutil.which(
            nvcc.with_name("compute-sanitizer")
        )
        if self.emulated or not program:
            for case in SANITIZED_CASES:
                self.run_case(case)
            raise Skipped("It needs a GPU and compute-sanitizer. Its cases pass without.")
        # CUB's kernels are not this project's to check.
        flags = ["--error-exitcode", "1", "--kernel-name-exclude", "kns=DeviceRadixSort"]
        for tool in ("memcheck", "racecheck", "synccheck"):
            under: Command = [program, "--tool", tool, *flags]
            with ThreadPoolExecutor(len(SANITIZED_CASES)) as pool:
                runs = [pool.submit(self.run_case, case, "main", under) for case in SANITIZED_CASES]
            for error in filter(None, (run.exception() for run in runs)):
                if "Device not supported" in str(error):
                    raise Skipped("compute-sanitizer does not support this host.")
                raise error
            yield f"{tool}: no error in {len(SANITIZED_CASES)} cases."

    def speed(self, flags: str, rounds: int, build: str = "main") -> list[Row]:
        wait(self.variant_builds)
        arguments = (
            f"--device cuda --json --rounds {1 if self.emulated else rounds} {flags}".split()
        )
        output = self.report.run([self.program("bench", "speed", build), *arguments, *self.small()])
        return list(json.loads(output))

    def benchmark(self) -> Iterator[str]:
        yield table(self.speed(ALL_SHAPES, 21), COLUMNS)

        large = self.speed("--shape uniform --batch 16384", 7)
        share = large[1]["forward_pct"]
        yield table(large, COLUMNS)
        yield verdicts([verdict("forward, flushed, % of copy", share, ">= 80", share >= 80)])

        # As many ids and rows as uniform has, in one table. A skew of 16 leaves 2^-16 of the ids
        # off the one row.
        odd_shapes = {
            "spread": "--tables 1 --rows 3200000 --batch 16384",
            "one row": "--tables 1 --rows 3200000 --batch 16384 --alpha 16",
            "long bags": "--tables 2 --lengths 5000 --batch 32",
        }
        rows: list[Row] = [
            self.speed(flags, 11)[1] | {"shape": name} for name, flags in odd_shapes.items()
        ]
        ratios = {key: rows[1][key] / rows[0][key] for key in ("backward_us", "accumulate_us")}
        yield table(rows, COLUMNS)
        yield verdicts(
            [
                verdict(f"{key}: one row over spread", ratio, "<= 2", ratio <= 2)
                for key, ratio in ratios.items()
            ]
        )

    def footprint(self) -> Iterator[str]:
        flags = ["--device", "cuda", "--shape", "uniform", "--json", *self.small()]
        rows = json.loads(self.report.run([self.program("bench", "footprint"), *flags]))
        yield table(rows, list(rows[0]))

    def run_python(self, package: str, arguments: Command, stdin: str = "") -> str:
        """With this Python's own PyTorch, and a package that the build has staged."""
        path = filter(None, [str(self.folder / "main" / package), os.environ.get("PYTHONPATH")])
        command = [sys.executable, "-B", *arguments]
        return self.report.run(command, stdin, PYTHONPATH=os.pathsep.join(path))

    def python(self) -> Iterator[str]:
        require_modules("torch", "numpy", "pytest")
        package, device = ("emulated_package", "emulated") if self.emulated else ("package", "cuda")
        tests: Command = [
            "-m",
            "pytest",
            "--tb=short",
            SOURCE / "tests/python",
            f"--device={device}",
        ]
        lines = self.run_python(package, tests).splitlines()
        yield "\n\n".join([*(line for line in lines if line.startswith("torch ")), lines[-1]])

    def pytorch(self) -> Iterator[str]:
        require_modules("torch", "numpy")
        wait(self.variant_builds)
        shapes = self.report.run(
            [self.program("bench", "speed"), "--describe", ALL_SHAPES, *self.small()]
        )
        flags = ["--device", "cpu", "--rounds", "1"] if self.emulated else []
        output = self.run_python("package", [SOURCE / "bench/pytorch/compare.py", *flags], shapes)
        rows: list[Row] = [json.loads(line) for line in output.splitlines()]
        yield table(rows, list(dict.fromkeys(key for row in rows for key in row)))
        if any("error" in row for row in rows):
            raise Failed("A shape failed, so there is no mean.")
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
        yield verdicts(targets)

    def time_variant(self, build: str) -> Iterator[Row]:
        for case in ("case_20_loads_in_flight", "case_20_rows_against_tiles_and_slots"):
            self.run_case(("gpu_thresholds", case), build)
        yield from self.speed("--shape uniform,dcn,criteo,mixed,hot", 5, build)
        yield from self.speed("--shape uniform --batch 16384 --forward-only", 3, build)

    def sweep(self) -> Iterator[str]:
        self.start_variant_builds()
        rows: list[Row] = []
        failures: list[Failed] = []
        for index, tuning in enumerate(["as committed", *VARIANTS], start=-1):
            try:
                if index >= 0:
                    self.variant_builds[index].result()
                timed = self.time_variant(f"variant{index}" if index >= 0 else "main")
                rows += [row | {"constants": tuning} for row in timed if row["l2"] == "flushed"]
            except Failed as failure:
                failures.append(failure)
        rows.sort(key=lambda row: (row["shape"], row["batch"]))
        yield table(
            rows, ["shape", "batch", "constants", "forward_us", "accumulate_us", "copy_gbs"]
        )
        if failures:
            raise next((f for f in failures if not isinstance(f, OutOfTime)), failures[0])
