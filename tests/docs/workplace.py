"""Where a snippet runs, and the inputs that it finds there."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class Workplace:
    folder: Path
    environment: dict[str, str]
    build: Path | None
    python: str
    runs_slow: bool

    def run(self, *command, cwd=None, **variables):
        """The command's output. The runners' status 77 means skipped."""
        done = subprocess.run(
            command,
            cwd=cwd or self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
        )
        if done.returncode == 77:
            pytest.skip(done.stdout)
        assert done.returncode == 0, f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
        return done.stdout

    def shell(self, line, **options):
        return self.run("bash", "-e", "-o", "pipefail", "-c", line, **options)

    def need_build(self, code=""):
        if not self.build:
            pytest.skip("it needs --build")
        if "safetensors" in code and not (self.build / "tests/serve_batch").exists():
            pytest.skip("this build has no jansson")

    def need_emulator(self):
        self.need_build()
        if not (self.build / "emulated_package").exists():
            pytest.skip("this build has no CUDA emulator")

    def need_time(self):
        if not self.runs_slow:
            pytest.skip("it is slow: make test-full runs it")


def write_checkpoint(path, tables):
    header, end = {}, 0
    for name, table in tables.items():
        span = [end, end := end + table.nbytes]
        header[name] = {"dtype": "F32", "shape": table.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)  # as safetensors does, so that the tables can be mapped
    data = b"".join(table.tobytes() for table in tables.values())
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_ratings(path):
    rows = (f"{u},{(u + k) % 40},{1 + (u * k + k) % 5},{k}\n" for u in range(9) for k in range(30))
    path.write_text("userId,movieId,rating,timestamp\n" + "".join(rows))
