"""The steps that test. They run several commands at once."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

import choices
from builds import Build
from host import CORES, SOURCE, digest_of, find_tool, has_libcsv
from outcomes import Failed, Findings, Skipped
from processes import Command
from report import table
from work import RESULT_LINE, Work, in_parallel, quote

# Processes take turns on a GPU, so more would mostly wait. Each also holds a context's memory.
JOBS = min(CORES, 8)

# For what may be silent for minutes: a slow case, or one under a sanitizer.
LONG_PATIENCE = 300

# An allocation for each argument lets a sanitizer see every access out of range.
EXACT_MEMORY = {"TBE_TEST_DEVICE": "cuda", "TBE_TEST_MEMORY": "exact"}
ARENA = EXACT_MEMORY | {"TBE_TEST_MEMORY": "arena"}

# What compute-sanitizer says where it cannot watch the device.
REFUSAL = re.compile(
    r"Device not supported|Failed to initialize \w+ debugger interface|Unable to find injection"
)

REHEARSAL_EPOCHS = 3


def run_cases(work: Work, runner: Path, cases: list[str], patience: float = 120) -> Findings:
    """One process for each suite."""

    def run_suite(suite: str) -> None:
        def command_for(left: list[str]) -> Command:
            names = [case.split()[1] for case in left]
            return Command([runner, "--together", suite, *names], ARENA, patience=patience)

        work.run_tests(suite, [case for case in cases if case.split()[0] == suite], command_for)

    in_parallel(run_suite, dict.fromkeys(case.split()[0] for case in cases), JOBS)
    return work.tally(cases)


def run_pytest(
    work: Work, arguments: list[str | Path], environment: dict[str, str], jobs: int = JOBS
) -> Findings:
    """Shares the tests out among several processes, and so needs no plugin but its own."""
    path = filter(None, [str(Path(__file__).parent / "plugin"), environment.get("PYTHONPATH")])
    environment = environment | {
        "PYTHONPATH": ":".join(path),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # whatever else this Python has installed
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # or each process starts a worker for every core
    }
    plugins = ["-pone_line_results", "-pno:terminal", "-pno:cacheprovider", "-oaddopts="]
    words = [sys.executable, "-m", "pytest", *plugins, *arguments]
    lines = work.output("list", Command([*words, "--collect-only"], environment)).splitlines()
    names = [line.removeprefix("found ") for line in lines if line.startswith("found ")]
    for skipped_file in filter(None, map(RESULT_LINE.fullmatch, lines)):
        yield Skipped(f"`{skipped_file[2]}`: {skipped_file[3]}")

    def command_for(left: list[str]) -> Command:
        chosen = [f"--test={name}" for name in left]
        return Command([*words, *chosen], environment, patience=LONG_PATIENCE)

    left = [name for name in names if not work.result(name)]
    in_parallel(
        lambda i: work.run_tests(f"part {i}", left[i::jobs], command_for), range(jobs), jobs
    )
    yield from work.tally(names)


@dataclass
class Tests:
    build: Build
    ratings: Path | None

    def _cases_of(self, work: Work, pattern: str) -> list[str]:
        """Of the suites that CTest runs on a GPU, those whose names match."""
        listing = Command(["ctest", "--test-dir", self.build.folder, "-N", "-R", r"^gpu\."])
        suites = re.findall(r"#\d+: gpu\.(\w+)", work.output("list suites", listing))
        wanted = [suite for suite in suites if re.fullmatch(pattern, suite)]
        listing = Command([self.build.path("plain_runner"), "--list"], ARENA)
        cases = work.output("list cases", listing).splitlines()
        return [case for case in cases if case.split()[0] in wanted]

    def quick(self, work: Work) -> Findings:
        return run_cases(work, self.build.path("plain_runner"), choices.QUICK_CASES)

    def cases(self, work: Work) -> Findings:
        cases = self._cases_of(work, "(?!slow_|gpu_streams).*")
        if not any(case.startswith("files ") for case in cases):
            yield Skipped("The cases that save and load: this build has no jansson.")
        yield from run_cases(work, self.build.path("plain_runner"), cases)

        # Alone, as it measures the whole GPU's memory.
        programs = self.build.programs(work, "recommend", "speed", "footprint")
        script = SOURCE / "tests/programs/gpu_programs.sh"
        work.output("programs", Command(["bash", script, *programs]))
        yield "The example and the benchmarks work with `--device cuda`."

    def graphs(self, work: Work) -> Findings:
        return run_cases(work, self.build.path("plain_runner"), self._cases_of(work, "gpu_streams"))

    def slow_cases(self, work: Work) -> Findings:
        pattern = "slow_.*"
        if self.build.is_emulated:
            pattern = "slow_(?!thresholds).*"
            yield Skipped("`slow_thresholds`: it takes the emulator many minutes.")
        cases = self._cases_of(work, pattern)
        yield from run_cases(work, self.build.path("plain_runner"), cases, LONG_PATIENCE)

    def python(self, work: Work) -> Findings:
        is_emulated = self.build.is_emulated
        package = "emulated_package" if is_emulated else "package"
        environment = self.build.python(work, package, "torch", "numpy", "pytest")
        device = "--device=emulated" if is_emulated else "--device=cuda"
        return run_pytest(work, [SOURCE / "tests/python", device], environment)

    def _run_each_case_under(self, work: Work, tool: str, words: list[str]) -> list[str]:
        runner = self.build.path("plain_runner")
        commands = {
            f"{tool}: {case}": Command(
                [*words, runner, *case.split()], EXACT_MEMORY, "", LONG_PATIENCE
            )
            for case in choices.SANITIZED_CASES
        }
        in_parallel(lambda name: work.attempt(name, commands[name]), commands, JOBS)
        return list(commands)

    def sanitizer(self, work: Work) -> Findings:
        if self.build.is_emulated:
            yield "Its cases, without it:"
            yield from work.tally(self._run_each_case_under(work, "alone", []))
            raise Skipped("compute-sanitizer needs a GPU.")
        program = find_tool("compute-sanitizer")
        if not program:
            raise Skipped("compute-sanitizer is neither on PATH nor beside nvcc.")
        # CUB's kernels are not this project's to check.
        flags = ["--error-exitcode", "1", "--kernel-name-exclude", "kns=DeviceRadixSort"]
        for tool in ("memcheck", "racecheck", "synccheck"):
            names = self._run_each_case_under(work, tool, [program, "--tool", tool, *flags])
            for result in filter(None, map(work.result, names)):
                if refusal := REFUSAL.search(result.text):
                    raise Skipped(f"compute-sanitizer refuses this device: {refusal[0]}.")
            yield f"Under {tool}:"
            yield from work.tally(names)

    def recommender(self, work: Work) -> Findings:
        files = [self.ratings] if self.ratings and has_libcsv(work.budget) else []
        if self.ratings and not files:
            yield Skipped(f"{self.ratings.name}: reading it needs libcsv (libcsv-dev on Debian).")
        work.journal.set_inputs(work.step, digest_of(files))
        flags = [str(file) for file in files]
        (program,) = self.build.programs(work, "recommend")
        yield f"On {files[0].name if files else 'generated ratings'}."
        if self.build.is_emulated:
            flags.append(f"--epochs={REHEARSAL_EPOCHS}")
            yield f"For the emulator's sake, both devices train for only {REHEARSAL_EPOCHS} epochs."
        aucs = {}
        for device in ("cpu", "cuda"):
            command = Command([program, f"--device={device}", *flags], patience=LONG_PATIENCE)
            output = work.output(device, command)
            aucs[device] = dict(re.findall(r"(?m)^(AUC (?:fp|int)\d+) (0\.\d+|1\.0+)$", output))
            if len(aucs[device]) != 4 or ("on the cuda path" in output) != (device == "cuda"):
                raise Failed(quote(f"`{command}` gave no AUC from that device", output))
        yield table([{"device": device, **figures} for device, figures in aucs.items()])
        if aucs["cpu"] != aucs["cuda"]:  # the kernels give the CPU's bits, so nothing may differ
            raise Failed("The AUC differs from the CPU's.")
