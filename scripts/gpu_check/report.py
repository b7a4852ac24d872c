"""Runs steps against one deadline, and keeps a Markdown report of them up to date on disk."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Command = Sequence[str | Path]


class Failed(Exception):
    """Ends a step. Its text goes into the report."""


class OutOfTime(Failed):
    """Ends a step whose command was killed at a deadline."""


class Skipped(Exception):
    """Ends a step that could not run."""


def table(rows: list[Row], columns: list[str]) -> str:
    def cell(value: object) -> str:
        return "" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)

    lines = [
        columns,
        ["---"] * len(columns),
        *([cell(row.get(c)) for c in columns] for row in rows),
    ]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


class Report:
    def __init__(self, path: Path, heading: str, seconds: float) -> None:
        self.path = path
        self.heading = heading
        self.deadline = time.monotonic() + seconds
        self.step_deadline = self.deadline
        self.steps: list[Row] = []

    def run(
        self, command: Command, stdin: str = "", outlasts_step: bool = False, **environment: str
    ) -> str:
        """Returns the command's stdout. At the deadline, it and its children are killed."""
        words = [str(word) for word in command]
        deadline = self.deadline if outlasts_step else self.step_deadline
        with subprocess.Popen(
            words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            env=os.environ | environment,
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(stdin, deadline - time.monotonic())
                kind, ending = Failed, f"exited with {process.returncode}"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                output, errors = process.communicate()
                kind, ending = OutOfTime, "ran out of time"
            except KeyboardInterrupt:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        if process.returncode != 0:
            log = output[-6000:] + errors[-6000:]
            raise kind(f"`{' '.join(words)}` {ending}:\n\n```\n{log}\n```")
        return output

    def step(self, work: Callable[[], Iterator[str]], seconds: float, is_optional: bool) -> None:
        """A step gets at most `seconds`, so that one that hangs leaves time for the others.

        What it has yielded stays in the report if it then fails.
        """
        began = time.monotonic()
        self.step_deadline = min(self.deadline, began + seconds)
        result = "passed"
        parts = []
        try:
            for part in work():
                parts.append(part)
        except Exception as error:  # even a fault in this script must not stop the later steps
            is_cut_short = is_optional and isinstance(error, OutOfTime)
            result = (
                "skipped"
                if isinstance(error, Skipped)
                else "unfinished"
                if is_cut_short
                else "FAILED"
            )
            parts.append(str(error) if isinstance(error, Failed | Skipped) else repr(error))
        name, text = work.__name__, "\n\n".join(parts)
        took = round(time.monotonic() - began)
        self.steps.append({"step": name, "result": result, "seconds": took, "text": text})
        print(f"== {name}: {result} in {took} s\n{text}\n", flush=True)
        sections = [f"## {step['step']}\n\n{step['text']}" for step in self.steps]
        self.path.write_text("\n\n".join([self.heading, self.summary(), *sections]) + "\n")

    def summary(self) -> str:
        return table(self.steps, ["step", "result", "seconds"])

    def has_failed(self) -> bool:
        return any(step["result"] == "FAILED" for step in self.steps)
