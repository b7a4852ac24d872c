"""Runs each of a step's commands and tests once, over however many calls that takes.

A resumed step starts again from its top. What has a result in the journal returns that at once, so
the step tells the report the same again, and goes on from the first thing that has none.
"""

import contextlib
import re
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import processes
from journal import Journal, Result
from logs import Logs
from outcomes import Failed, Findings, Hopeless, Skipped, Unfinished
from processes import Budget, Command, Ending

Item = TypeVar("Item")

# The status of a runner or a script that finds no usable device.
NO_DEVICE = 77

# As the C runner and the pytest plugin print it. A reason follows a tab.
RESULT_LINE = re.compile(r"(ok|FAILED|skip) +([^\t]+)\t?(.*)")


def quote(what: str, output: str) -> str:
    return f"{what}:\n\n```\n{output}\n```" if output else f"{what}."


def in_parallel(function: Callable[[Item], object], items: Iterable[Item], jobs: int) -> None:
    """It returns when the budget ends too, so that the caller can report what is done."""
    with ThreadPoolExecutor(jobs) as pool:
        futures = [pool.submit(function, item) for item in items]
    for future in futures:
        with contextlib.suppress(Unfinished):
            future.result()


@dataclass
class Work:
    step: str
    log: str
    journal: Journal
    logs: Logs
    budget: Budget
    slowdown: float = 1  # of a rehearsal, which needs more patience

    def launch(
        self, name: str, command: Command, on_line: Callable[[str], None] | None = None
    ) -> Ending:
        """Logs the command and runs it, whatever the journal holds."""

        def log(line: str) -> None:
            self.logs.write(self.log, f"{self.step}: {name}", line)

        def hear(line: str) -> None:
            log(line)
            if on_line:
                on_line(line)

        self.budget.check()
        log(f"$ {command}")
        patient = replace(command, patience=command.patience * self.slowdown)
        try:
            ending = processes.run(patient, self.budget, hear, merges_streams=bool(on_line))
        except Unfinished as cause:
            log(f"-- {cause}")
            raise
        log(f"-- {ending.how}")
        if ending.status == NO_DEVICE:
            raise Hopeless(quote("The library finds no GPU that it can use", ending.tail))
        return ending

    def result(self, name: str) -> Result | None:
        return self.journal.get(self.step, name)

    def record(self, name: str, result: Result) -> Result:
        self.journal.add(self.step, name, result)
        return result

    def attempt(self, name: str, command: Command) -> Result:
        if known := self.result(name):
            return known
        ending = self.launch(name, command)
        if ending.status == 0:
            return self.record(name, Result("ok", ending.stdout))
        return self.record(name, Result("FAILED", quote(f"`{command}` {ending.how}", ending.tail)))

    def output(self, name: str, command: Command) -> str:
        """Its stdout. If it fails, so does the step."""
        result = self.attempt(name, command)
        if result.verdict != "ok":
            raise Failed(result.text)
        return result.text

    def run_tests(
        self, label: str, names: list[str], command_for: Callable[[list[str]], Command]
    ) -> None:
        """Gives each name a result. The command runs the tests in order, and prints a line each.

        If it dies or hangs, the test that it was in has failed, and a new command runs the rest.
        """
        fruitless = 0
        while left := [name for name in names if not self.result(name)]:
            ending, output = self._record_tests(label, left, command_for(left))
            still_left = [name for name in left if not self.result(name)]
            fruitless = fruitless + 1 if still_left == left else 0
            # Twice with no result: it cannot even start, and each try may take long.
            blamed = still_left if fruitless == 2 else still_left[:1]
            results = [self.result(name) for name in left]
            if (
                not still_left
                and ending.status
                and all(r and r.verdict != "FAILED" for r in results)
            ):
                blamed = left[-1:]  # it went wrong on its way out
            for name in blamed:
                self.record(name, Result("FAILED", f"{output}\nThe process {ending.how}.".strip()))

    def _record_tests(self, label: str, names: list[str], command: Command) -> tuple[Ending, str]:
        """Also returns what the command printed after its last result."""
        since_result: deque[str] = deque(maxlen=processes.TAIL_LINES)

        def hear(line: str) -> None:
            found = RESULT_LINE.fullmatch(line)
            if not found or found[2] not in names:
                since_result.append(line)
                return
            verdict, name, reason = found.groups()
            text = "\n".join(since_result) if verdict == "FAILED" else reason
            self.record(name, Result(verdict, text))
            since_result.clear()

        return self.launch(label, command, hear), "\n".join(since_result)

    def tally(self, names: list[str]) -> Findings:
        """Reports on these tests. Raises Unfinished while any has no result."""
        results = {name: result for name in names if (result := self.result(name))}
        passed = sum(result.verdict == "ok" for result in results.values())
        yield f"{passed} of {len(names)} passed."
        skipped: dict[str, list[str]] = {}
        for name, result in results.items():
            if result.verdict == "FAILED":
                yield Failed(quote(f"`{name}` failed", result.text))
            elif result.verdict == "skip":
                skipped.setdefault(result.text, []).append(name)
        for reason, tests in skipped.items():
            others = f" and {len(tests) - 1} more" if tests[1:] else ""
            yield Skipped(f"`{tests[0]}`{others}: {reason}")
        if len(results) < len(names):
            raise Unfinished(f"{len(names) - len(results)} have yet to run.")
        if not names:
            raise Failed("No test was found.")
