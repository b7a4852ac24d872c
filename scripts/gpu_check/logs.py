"""The commands' whole output, written line by line."""

import shutil
import threading
from pathlib import Path

NAMES = ("build", "tests", "timings")


class Logs:
    """The build folder keeps them from call to call, and the output folder gets a copy."""

    def __init__(self, folder: Path, out: Path, is_resumed: bool) -> None:
        self._folders = {folder.resolve(), out.resolve()}
        self._lock = threading.Lock()
        for name in NAMES:
            kept = folder / f"{name}.log"
            kept.open("a" if is_resumed else "w").close()
            if len(self._folders) > 1:
                shutil.copyfile(kept, out / kept.name)

    def write(self, name: str, label: str, line: str) -> None:
        """The label tells apart the commands that run at the same time."""
        with self._lock:
            for folder in self._folders:
                with (folder / f"{name}.log").open("a", encoding="utf-8") as file:
                    file.write(f"[{label}] {line}\n")
