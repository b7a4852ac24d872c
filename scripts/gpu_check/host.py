"""What the check finds out before it builds: the card, the tools, the sources and the ratings."""

import hashlib
import importlib.metadata
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import processes
from outcomes import Failed
from processes import Budget, Command, Ending

SOURCE = Path(__file__).resolve().parents[2]
CORES = len(os.sched_getaffinity(0))

# All that the check builds or runs.
SOURCES = "CMakeLists.txt pyproject.toml bench cmake examples include python src tests"
# Settings that change what is built, or how it runs.
VARIABLES = "CC CXX CUDACXX CUDAHOSTCXX CFLAGS CXXFLAGS CUDAFLAGS TBE_ISA TBE_EMULATOR_SEED"

# In a process of its own, as a broken driver can hang.
START_DRIVER = """
import ctypes, sys
try:
    error = ctypes.CDLL("libcuda.so.1").cuInit(0)
except OSError as cause:
    sys.exit(f"there is no NVIDIA driver: {cause}")
sys.exit(f"the driver does not start: cuInit gives error {error}" if error else 0)
"""


class Card(NamedTuple):
    description: str
    architecture: str  # for CMake
    lack: str = ""  # why there is none to use


EMULATOR = Card("none: the figures are the emulator's", "90-real")


def _run(budget: Budget, *words: str | Path) -> Ending:
    return processes.run(Command(words, patience=60), budget, lambda _: None)


def ask(budget: Budget, *words: str | Path) -> str:
    """The command's output, or nothing where it is missing or fails."""
    try:
        ending = _run(budget, *words)
    except Failed:
        return ""
    return "" if ending.status else ending.stdout.strip()


def find_card(budget: Budget) -> Card:
    """GPU 0."""
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # the order that nvidia-smi has
    started = _run(budget, sys.executable, "-c", START_DRIVER)
    if started.status:
        return Card("none", "", started.tail or f"a call of the driver {started.how}")
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    query = "--query-gpu=compute_cap,name,driver_version,uuid"
    card = ask(budget, "nvidia-smi", f"--id={first}", query, "--format=csv,noheader")
    if card.count(", ") != 3:
        return Card(f"GPU {first}, of which nvidia-smi says nothing", "native")
    capability, name, driver, uuid = card.split(", ")
    return Card(f"{name}, driver {driver}, {uuid}", capability.replace(".", "") + "-real")


def find_tool(name: str) -> str | None:
    """On PATH, or else in the CUDA Toolkit."""
    nvcc = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve()
    return shutil.which(name) or shutil.which(nvcc.with_name(name))


def describe_nvcc(budget: Budget) -> str:
    version = ask(budget, find_tool("nvcc") or "nvcc", "--version")
    return version.splitlines()[-1] if version else "not found"


def describe_package(name: str) -> str:
    """Its name and version, or nothing if it is not installed."""
    try:
        return f"{name} {importlib.metadata.version(name)}"
    except importlib.metadata.PackageNotFoundError:
        return ""


def describe_python() -> str:
    return ", ".join(filter(None, [sys.executable, describe_package("torch")]))


def digest_of(roots: Iterable[Path]) -> str:
    """Of the names and contents of these files and folders, wherever they lie."""
    digest = hashlib.sha256()
    for root in roots:
        for path in [root, *sorted(root.rglob("*"))]:
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(os.fsencode(path.relative_to(root)) + b"\0")
                digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:12]


def digest_of_sources() -> str:
    return digest_of([*(SOURCE / name for name in SOURCES.split()), Path(__file__).parent])


def settings() -> str:
    return " ".join(f"{name}={os.environ.get(name)}" for name in VARIABLES.split())


def _c_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def has_libcsv(budget: Budget) -> bool:
    """Without it, the recommender reads no file."""
    return bool(ask(budget, *_c_compiler(), "-E", "-include", "csv.h", "-x", "c", os.devnull))


def fault_in_ratings(budget: Budget, path: Path) -> str:
    """Why the recommender would refuse the file, from its own reader. That compiles in a second."""
    if not path.is_file():
        return f"{path} is no file"
    if not has_libcsv(budget):
        return ""  # the recommender's step says that it skips the file
    files = [file for file in SOURCE.glob("examples/ratings/*.c") if file.stem != "without_libcsv"]
    files.append(SOURCE / "tests/programs/read_ratings.c")
    flags = [f"-I{SOURCE}/examples", "-lcsv", "-lm"]
    with tempfile.TemporaryDirectory() as folder:
        reader = Path(folder, "read_ratings")
        try:
            ending = _run(budget, *_c_compiler(), *files, *flags, "-o", reader)
            ending = ending if ending.status else _run(budget, reader, path)
        except Failed as failure:
            return str(failure)
    fault = ending.tail.removeprefix("error: ") or f"the reader {ending.how}"
    return fault if ending.status else ""
