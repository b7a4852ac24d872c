"""A copy of the GPU check on a host whose driver, tools and programs are all fakes."""

import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(SOURCE / "scripts/gpu_check"))

# What the check and the fakes need of the real host. It has no make.
REAL_TOOLS = "as basename bash cc ld ln mkdir seq setsid sh sleep touch"
FAKE_TOOLS = "cmake compute-sanitizer ctest nvcc nvidia-smi"


@dataclass
class Call:
    status: int
    last_line: str
    report: str
    done: list[str]  # what the fakes did in this call

    def result(self, step):
        return self.report.split(f"\n| {step} | ")[1].split(" |")[0]


@dataclass
class FakeHost:
    root: Path
    calls: int = 0

    @property
    def out(self):
        """A new one for each call."""
        return self.root / f"out{self.calls}"

    def start(self, *arguments, **variables):
        self.calls += 1
        (self.root / "done").write_text("")
        (self.root / "stuck").write_text("")
        places = {"PATH": "bin", "LD_LIBRARY_PATH": "lib", "FAKE_HOST": ""}
        return subprocess.Popen(
            [sys.executable, self.root / "tree/scripts/gpu_check", "--out", self.out, *arguments],
            env={name: str(self.root / place) for name, place in places.items()} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A shell's background jobs ignore Ctrl-C, and the check would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def finish(self, process):
        last_line = process.communicate(timeout=60)[0].splitlines()[-1]
        report = self.out / "report.md"
        done = (self.root / "done").read_text().splitlines()
        return Call(
            process.returncode, last_line, report.read_text() if report.exists() else "", done
        )

    def check(self, *arguments, **variables):
        return self.finish(self.start(*arguments, **variables))

    def stuck_process(self):
        """Waits until a fake hangs and the check has logged that."""
        deadline = time.monotonic() + 30
        while not ((pid := (self.root / "stuck").read_text()) and "stuck in" in self.logs()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return int(pid)

    def logs(self):
        return "".join(path.read_text() for path in self.out.glob("*.log"))


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    code = '#include <stdlib.h>\nint cuInit(int flags) { return getenv("NO_GPU") ? 100 : 0; }'
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(command, input=code, text=True, check=True)
    return folder


@pytest.fixture
def host(tmp_path, driver):
    for part in ("scripts/gpu_check", "examples/ratings", "tests/programs"):
        shutil.copytree(SOURCE / part, tmp_path / "tree" / part)
    (tmp_path / "tree/tests/programs/gpu_programs.sh").write_text("")
    (tmp_path / "lib").symlink_to(driver)
    (tmp_path / "bin").mkdir()
    for name in REAL_TOOLS.split():
        os.symlink(shutil.which(name), tmp_path / "bin" / name)
    for name in FAKE_TOOLS.split():
        shutil.copy(Path(__file__).with_name("fake_program.sh"), tmp_path / "bin" / name)
    return FakeHost(tmp_path)
