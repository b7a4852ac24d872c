"""The one CMake build, of which each step asks for the targets that it needs."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass, replace
from pathlib import Path

import choices
from host import CORES, SOURCE, Card, describe_python
from journal import Result
from outcomes import Failed, Findings, Hopeless, Skipped
from processes import Command
from work import Work, quote

FOLDERS = {"plain_runner": "tests", "recommend": "examples"}  # the other programs are in bench


@dataclass
class Build:
    folder: Path
    card: Card
    is_emulated: bool

    @property
    def variants(self) -> list[str]:
        return choices.VARIANTS[:1] if self.is_emulated else choices.VARIANTS

    def target(self, name: str) -> str:
        return f"emulated_{name}" if self.is_emulated else name

    def _configure(self, cuembed: Path | None) -> Command:
        variants = (",".join(f"TBE_{word}" for word in each.split()) for each in self.variants)
        # Always all of them, so that no step's choice outlasts it in CMake's cache.
        options = {
            "TBE_CUDA": "ON",
            "TBE_BUILD_TESTS": "ON",
            "TBE_EMULATOR": "ON" if self.is_emulated else "OFF",
            "TBE_CUDA_VARIANTS": ";".join(variants),
            "TBE_CUEMBED": cuembed or "",
            "CMAKE_CUDA_ARCHITECTURES": self.card.architecture,
            "Python_EXECUTABLE": sys.executable,  # for Python.h, and headers that its wheels lend
        }
        flags = [f"-D{name}={value}" for name, value in options.items()]
        # Even beside make: Ninja starts more at once, and never trusts a half-written object.
        if shutil.which("ninja") and not (self.folder / "CMakeCache.txt").exists():
            flags.append("-GNinja")
        return Command(["cmake", "-S", SOURCE, "-B", self.folder, *flags])

    def _log_cmakes_trials(self, work: Work) -> None:
        """Why a compiler does not work is said only there. Newer CMakes write the second file."""
        for name in ("CMakeError.log", "CMakeConfigureLog.yaml"):
            path = self.folder / "CMakeFiles" / name
            for line in path.read_text(errors="replace").splitlines() if path.exists() else ():
                work.logs.write("build", name, line)

    def make(self, work: Work, targets: list[str], cuembed: Path | None = None) -> None:
        """The journal keeps no failure of a build, as the cure often lies outside the sources."""
        name = "build " + " ".join(targets)
        if work.result(name):
            return
        flags = ["-j", str(CORES), "--target", *targets]
        building = Command(["cmake", "--build", self.folder, *flags], patience=400)
        for command in self._configure(cuembed), building:
            ending = replace(work, log="build").launch(name, command)
            if ending.status:
                if command is not building:
                    self._log_cmakes_trials(work)
                raise Failed(quote(f"`{command}` {ending.how}", ending.tail))
        work.record(name, Result("ok", ""))

    def programs(self, work: Work, *names: str) -> list[Path]:
        """Builds them for the device under test, and returns their paths."""
        self.make(work, [self.target(name) for name in names])
        return [self.path(name) for name in names]

    def path(self, name: str) -> Path:
        is_for_tests = self.is_emulated or name.startswith("variant")
        folder = "tests" if is_for_tests else FOLDERS.get(name, "bench")
        return self.folder / folder / self.target(name)

    def python(self, work: Work, package: str, *modules: str, inputs: str = "") -> dict[str, str]:
        """Stages the package, and returns the environment in which Python finds it.

        The step starts afresh with another Python or PyTorch, or with other `inputs`.
        """
        for module in modules:
            if not importlib.util.find_spec(module):
                raise Skipped(f"{sys.executable} has no {module}.")
        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            raise Skipped(f"{sys.executable} has no Python.h, which the package is built with.")
        work.journal.set_inputs(work.step, describe_python() + inputs)
        self.make(work, [f"tbe_{package}"])
        path = filter(None, [str(self.folder / package), os.environ.get("PYTHONPATH")])
        return {"PYTHONPATH": os.pathsep.join(path), "PYTHONDONTWRITEBYTECODE": "1"}

    def first_programs(self, work: Work) -> Findings:
        """The build step: only what the first comparison and the first timing need."""
        if self.card.lack:
            raise Hopeless(f"There is no GPU to check: {self.card.lack}. --emulated needs none.")
        try:
            self.programs(work, "plain_runner", "speed")
        except Failed as failure:
            raise Hopeless(str(failure)) from failure
        yield f"For CUDA architecture {self.card.architecture}."
