"""The Markdown report, which is whole and true on disk at every moment."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from journal import replace_text
from outcomes import Failed, Skipped, Target

Row = dict[str, Any]

FINISHED, FAILED, UNFINISHED = 0, 1, 3  # exit statuses; 2 is a refused command line


def table(rows: Sequence[Mapping[str, Any]], columns: Iterable[str] = ()) -> str:
    """By default with every column that a row has."""

    def cell(value: object) -> str:
        return "" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)

    names = list(columns or dict.fromkeys(key for row in rows for key in row))
    lines = [names, ["---"] * len(names), *([cell(row.get(n)) for n in names] for row in rows)]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


@dataclass
class Section:
    """One step's findings."""

    name: str
    state: str = "unfinished"  # and then "ended", or "skipped" as a whole
    seconds: float = 0
    has_failed: bool = False
    paragraphs: list[str] = field(default_factory=list)
    skips: list[str] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)

    def add(self, finding: str | Target | Failed | Skipped) -> None:
        if isinstance(finding, Target):
            self.targets.append(finding)
        elif isinstance(finding, Skipped):
            self.skips.append(str(finding))
            self.paragraphs.append(f"Skipped: {finding}")
        else:
            self.has_failed |= isinstance(finding, Failed)
            self.paragraphs.append(str(finding))

    @property
    def result(self) -> str:
        if self.has_failed:
            return "FAILED, and unfinished" if self.state == "unfinished" else "FAILED"
        if self.state == "ended":
            return "partly skipped" if self.skips else "passed"
        return self.state


class Report:
    def __init__(
        self, paths: Iterable[Path], heading: str, steps: Iterable[str], is_emulated: bool
    ) -> None:
        self._paths = list(paths)
        self._heading = heading
        self._is_emulated = is_emulated
        self.sections = {name: Section(name) for name in steps}

    def _names(self, *results: str) -> list[str]:
        return [name for name, section in self.sections.items() if section.result in results]

    def _failed(self) -> list[str]:
        return self._names("FAILED", "FAILED, and unfinished")

    def _unfinished(self) -> list[str]:
        return self._names("unfinished", "FAILED, and unfinished")

    def status(self) -> int:
        return FAILED if self._failed() else UNFINISHED if self._unfinished() else FINISHED

    def verdict(self) -> str:
        """One line, whose first word matches the status."""
        word = {FINISHED: "FINISHED", FAILED: "FAILED", UNFINISHED: "UNFINISHED"}[self.status()]
        missed = [s.name for s in self.sections.values() if any(not t.is_met for t in s.targets)]
        lists = {
            "Failed": self._failed(),
            "Left for the next call": self._unfinished(),
            "Skipped, or partly": self._names("skipped", "partly skipped"),
            "Missed a target": [] if self._is_emulated else missed,
        }
        passed = f"{len(self._names('passed'))} of {len(self.sections)} steps passed"
        details = [f"{what}: {', '.join(names)}." for what, names in lists.items() if names]
        where = ", on the emulator" if self._is_emulated else ""
        return " ".join([f"{word}: {passed}{where}.", *details])

    def _target_row(self, step: str, target: Target) -> Row:
        met = "emulated" if self._is_emulated else "yes" if target.is_met else "NO"
        figure = f"{target.figure:.2f}"
        return dict(step=step, measure=target.measure, figure=figure, target=target.aim, met=met)

    def summary(self) -> str:
        sections = self.sections.values()
        steps = [dict(step=s.name, result=s.result, seconds=round(s.seconds)) for s in sections]
        targets = [self._target_row(s.name, target) for s in sections for target in s.targets]
        skips = "\n".join(f"- Skipped in {s.name}: {why}" for s in sections for why in s.skips)
        parts = [self._heading, table(steps), table(targets) if targets else "", skips]
        return "\n\n".join(filter(None, parts))

    def write(self) -> None:
        parts = [self.summary(), self.verdict()]
        for section in self.sections.values():
            if section.paragraphs:
                parts += [f"## {section.name}", *section.paragraphs]
        for path in self._paths:
            replace_text(path, "\n\n".join(parts) + "\n")
