"""The steps that measure. They run one command at a time, and one shape in each."""

import json
import statistics
import sys
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import choices
from builds import Build
from correctness import run_cases
from host import SOURCE, digest_of
from journal import Result
from outcomes import Failed, Findings, Hopeless, Skipped, Target, Unfinished
from processes import Command
from report import Row, table
from work import Item, Work

PASSES = ("forward", "backward", "accumulate")
TIMES = [f"{name}_us" for name in PASSES]
TIMES_AND_SHARES = [f"{name}_{unit}" for name in PASSES for unit in ("us", "pct")]
COLUMNS = ["shape", "batch", "l2", *TIMES_AND_SHARES, "copy_gbs"]

Measuring = Generator[str | Failed, None, list[Row]]


def measure_each(
    items: Iterable[Item],
    measure: Callable[[Item], list[Row]],
    show: Callable[[list[Row]], str] = table,
) -> Measuring:
    """One item's failure does not stop the others. The rows so far are shown in any event."""
    rows: list[Row] = []
    ending = None
    try:
        for item in items:
            try:
                rows += measure(item)
            except Hopeless:
                raise
            except Failed as failure:
                yield failure
    except Unfinished as cause:
        ending = cause
    if rows:
        yield show(rows)
    if ending:
        raise ending
    return rows


def at_least(measure: str, figure: float, aim: float) -> Target:
    return Target(measure, figure, f">= {aim:g}", figure >= aim)


def flushed(rows: list[Row]) -> dict[str, Row]:
    return {row["shape"]: row for row in rows if row["l2"] == "flushed"}


def judge_bandwidth(rows: list[Row]) -> Findings:
    """On tables far larger than L2, whose rows a batch nearly never repeats."""
    if large := flushed(rows).get("large"):
        yield at_least("forward on `large`, flushed, % of a copy", large["forward_pct"], 90)


def show_beside_cuembed(rows: list[Row]) -> str:
    """The errors are too small for a table's one decimal."""

    def cell(key: str, value: object) -> object:
        return f"{value:.2g}" if key.endswith("_error") and value is not None else value

    return table([{key: cell(key, value) for key, value in row.items()} for row in rows])


def judge_cuembed(rows: list[Row]) -> Findings:
    for name in PASSES:
        timed = [row for row in rows if row[f"{name}_us"]]
        for row in timed:
            if not row[f"{name}_cuembed_us"]:
                yield Skipped(f"cuEmbed's {name} on `{row['shape']}`: {row['note']}.")
        leads = {
            row["shape"]: row[f"{name}_cuembed_us"] / row[f"{name}_us"]
            for row in timed
            if row[f"{name}_cuembed_us"]
        }
        if leads:
            mean = statistics.geometric_mean(leads.values())
            least = min(leads, key=leads.__getitem__)
            yield at_least(f"{name}: lead over cuEmbed, geometric mean of {len(leads)}", mean, 1)
            yield at_least(f"{name}: least lead over cuEmbed, on `{least}`", leads[least], 1)


@dataclass
class Timings:
    build: Build
    cuembed_root: Path | None

    def _shape(self, name: str) -> list[str]:
        """Its flags. A rehearsal shrinks it until the emulator can run it."""
        flags = choices.OWN_SHAPES.get(name, f"--shape {name}").split()
        return flags + (["--row-cap", "200", "--batch", "8"] if self.build.is_emulated else [])

    def _rounds(self, rounds: int) -> str:
        return f"--rounds={1 if self.build.is_emulated else rounds}"

    def _rows(self, work: Work, shape: str, *words: str | Path) -> list[Row]:
        output = work.output(shape, Command([*words, *self._shape(shape), "--json"]))
        return [row | {"shape": shape} for row in json.loads(output)]

    def _speed(self, work: Work, shape: str, rounds: int, program: str = "speed") -> list[Row]:
        return self._rows(
            work, shape, self.build.path(program), "--device=cuda", self._rounds(rounds)
        )

    def _speeds(self, work: Work, shapes: list[str], rounds: int) -> Measuring:
        return measure_each(
            shapes,
            lambda shape: self._speed(work, shape, rounds),
            lambda rows: table(rows, COLUMNS),
        )

    def timing(self, work: Work) -> Findings:
        rows = yield from self._speeds(work, choices.FIRST_SHAPES, 5)
        yield from judge_bandwidth(rows)

    def benchmark(self, work: Work) -> Findings:
        rows = yield from self._speeds(work, choices.BENCHMARK_SHAPES, 21)
        yield from judge_bandwidth(rows)
        by_shape = flushed(rows)
        if {"one row", "spread"} <= by_shape.keys():
            for key in ("backward_us", "accumulate_us"):
                ratio = by_shape["one row"][key] / by_shape["spread"][key]
                yield Target(f"{key}: `one row` over `spread`", ratio, "<= 2", ratio <= 2)

    def cuembed(self, work: Work) -> Findings:
        if not self.cuembed_root:
            raise Skipped("No --cuembed names a copy of cuEmbed.")
        work.journal.set_inputs(work.step, digest_of([self.cuembed_root / "cuembed"]))
        self.build.make(work, ["cuembed"], self.cuembed_root)
        if self.build.is_emulated:
            yield Skipped("cuEmbed itself was only compiled, not run. A stand-in takes its place.")
            self.build.programs(work, "cuembed")
        words = self.build.path("cuembed"), self._rounds(21)
        rows = yield from measure_each(
            choices.CUEMBED_SHAPES,
            lambda shape: self._rows(work, shape, *words),
            show_beside_cuembed,
        )
        yield from judge_cuembed(rows)

    def pytorch(self, work: Work) -> Findings:
        environment = self.build.python(work, "package", "torch", "numpy")
        device = "--device=cpu" if self.build.is_emulated else "--device=cuda"
        words = [sys.executable, str(SOURCE / "bench/pytorch/compare.py"), device, self._rounds(21)]
        if self.build.is_emulated:
            yield "In a rehearsal, both sides run on the CPU."

        def compare(shape: str) -> list[Row]:
            describing = Command([self.build.path("speed"), "--describe", *self._shape(shape)])
            tables = work.output(f"describe {shape}", describing)
            output = work.output(shape, Command(words, environment, stdin=tables))
            row: Row = json.loads(output.splitlines()[-1])
            if "error" in row:
                failure = Result("FAILED", f"`{shape}`: {row['error']}")
                raise Failed(work.record(shape, failure).text)  # recorded as one, for --retry
            return [row]

        rows = yield from measure_each(choices.USUAL_SHAPES, compare)
        if len(rows) < len(choices.USUAL_SHAPES):
            raise Failed("A shape failed, so there is no mean.")
        for name in ("forward", "backward"):
            mean = statistics.geometric_mean(
                min(row[f"{name}_per_table_us"], row.get(f"{name}_stacked_us", float("inf")))
                / row[f"{name}_ours_us"]
                for row in rows
                if f"{name}_ours_us" in row
            )
            yield at_least(f"{name}: lead over PyTorch's faster form, geometric mean", mean, 1.5)

    def _build_and_test(self, work: Work, prefix: str) -> None:
        runner, _ = self.build.programs(work, f"{prefix}plain_runner", f"{prefix}speed")
        for finding in run_cases(work, runner, choices.SWEEP_CASES):
            if isinstance(finding, Failed):
                raise finding

    def sweep(self, work: Work) -> Findings:
        prefixes = {"as committed": ""}
        prefixes |= {constants: f"variant{i}_" for i, constants in enumerate(self.build.variants)}
        if left_out := len(choices.VARIANTS) - len(self.build.variants):
            yield Skipped(f"{left_out} more variants: a rehearsal builds the first alone.")
        broken = set()

        def time_variant(pair: tuple[str, str]) -> list[Row]:
            constants, shape = pair
            own = replace(work, step=f"{work.step}, {constants}")
            if constants in broken:
                return []
            try:
                self._build_and_test(own, prefixes[constants])  # at once, after the first time
            except Failed as failure:
                broken.add(constants)
                raise type(failure)(f"`{constants}` is not timed. {failure}") from failure
            rows = self._speed(own, shape, 7, f"{prefixes[constants]}speed")
            return [flushed(rows)[shape] | {"constants": constants}]

        def show(rows: list[Row]) -> str:
            by_shape = sorted(rows, key=lambda row: choices.SWEEP_SHAPES.index(row["shape"]))
            return table(by_shape, ["shape", "constants", *TIMES, "forward_pct", "copy_gbs"])

        yield from measure_each(product(prefixes, choices.SWEEP_SHAPES), time_variant, show)

    def footprint(self, work: Work) -> Findings:
        (program,) = self.build.programs(work, "footprint")
        yield table(self._rows(work, "uniform", program, "--device=cuda"))

    def training(self, work: Work) -> Findings:
        (program,) = self.build.programs(work, "training")
        smaller = ["--tables=3", "--no-scaling"] if self.build.is_emulated else []
        rows = self._rows(work, "dcn", program, "--device=cuda", self._rounds(21), *smaller)
        # As printed: the table's one decimal is too few for milliseconds on a GPU.
        yield table([{k: str(v) for k, v in row.items() if v is not None} for row in rows])
