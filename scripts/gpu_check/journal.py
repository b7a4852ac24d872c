"""The results so far, kept on disk so that a later call can go on from them."""

import json
import threading
from pathlib import Path
from typing import Any, NamedTuple


class Result(NamedTuple):
    """Of one command or one test."""

    verdict: str  # ok, FAILED or skip
    text: str  # the output, the failure or the reason


def replace_text(path: Path, text: str) -> None:
    """A kill leaves the old file or the new one, and never a part."""
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
        path.write_text(text, encoding="utf-8")
        return
    draft = path.with_name(path.name + ".new")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


class Journal:
    """Results by step and by name. Any thread may add one."""

    def __init__(self, path: Path, digest: str) -> None:
        """It starts empty unless the file was written under the same digest."""
        self._path = path
        self._lock = threading.Lock()
        try:
            stored = json.loads(path.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            stored = {}
        self.is_resumed: bool = stored.get("digest") == digest
        self._state: dict[str, Any] = stored if self.is_resumed else {"digest": digest, "steps": {}}
        self._save()

    def _save(self) -> None:
        replace_text(self._path, json.dumps(self._state))

    def _page(self, step: str) -> dict[str, Any]:
        blank = {"inputs": "", "seconds": 0.0, "results": {}}
        page: dict[str, Any] = self._state["steps"].setdefault(step, blank)
        return page

    def get(self, step: str, name: str) -> Result | None:
        with self._lock:
            found = self._page(step)["results"].get(name)
        return Result(*found) if found else None

    def add(self, step: str, name: str, result: Result) -> None:
        with self._lock:
            self._page(step)["results"][name] = result
            self._save()

    def add_seconds(self, step: str, seconds: float) -> float:
        """Returns the step's time over all calls."""
        with self._lock:
            page = self._page(step)
            page["seconds"] += seconds
            self._save()
            return float(page["seconds"])

    def set_inputs(self, step: str, inputs: str) -> None:
        """For what matters to one step alone: a change drops only that step's results."""
        with self._lock:
            if self._page(step)["inputs"] != inputs:
                self._page(step).update(inputs=inputs, seconds=0.0, results={})

    def drop_failures(self) -> None:
        for page in self._state["steps"].values():
            results = page["results"].items()
            page["results"] = {name: result for name, result in results if result[0] != "FAILED"}
