"""The results of peers.py in a JSON file, from which a run that was cut short can go on."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from standings import Row


@dataclass(frozen=True)
class Record:
    path: Path | None
    conditions: dict[str, Any]

    def write(self, rows: list[Row]) -> None:
        if self.path:
            # A run that is killed while it writes must keep its earlier shapes.
            draft = self.path.with_name(f"{self.path.name}.new")
            draft.write_text(json.dumps(self.conditions | {"rows": rows}) + "\n")
            draft.replace(self.path)

    def read(self) -> list[Row]:
        if not (self.path and self.path.exists()):
            return []
        saved = json.loads(self.path.read_text(), object_hook=_with_thread_counts)
        rows: list[Row] = saved.pop("rows")
        if saved != self.conditions:
            sys.exit(f"{self.path} was measured with other flags, packages or hardware")
        return rows


def _with_thread_counts(fields: dict[str, Any]) -> dict[str | int, Any]:
    """JSON turns them into strings."""
    return {int(key) if key.isdigit() else key: value for key, value in fields.items()}
