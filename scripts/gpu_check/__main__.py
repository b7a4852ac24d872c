"""Builds, tests, measures and tunes on this host's GPU 0, with no network, and writes a report."""

import argparse
import hashlib
import os
import subprocess
import sys
from pathlib import Path

from report import Report
from steps import SOURCE, Steps

# Just under eight minutes. A rehearsal builds twice as much, often on few cores.
SECONDS = 470
REHEARSAL_SLOWDOWN = 8


def ask(*command: str) -> str:
    """The command's output, or nothing where it is missing or fails."""
    try:
        done = subprocess.run(
            command, cwd=SOURCE, capture_output=True, text=True, check=True, timeout=20
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip()


def describe_source(commit: str) -> str:
    """With a digest, which tells reports apart even where the tree came without its history."""
    digest = hashlib.sha256()
    for path in sorted([*SOURCE.glob("src/**/*.*"), *SOURCE.glob("include/**/*.h")]):
        digest.update(path.read_bytes())
    commit = commit or ask("git", "describe", "--always", "--dirty") or "unknown"
    return f"{commit} (digest of the sources: {digest.hexdigest()[:12]})"


def find_card() -> tuple[str, str]:
    """GPU 0's description, and its architecture for CMake."""
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # the order that nvidia-smi has
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    card = ask(
        "nvidia-smi",
        f"--id={first}",
        "--query-gpu=compute_cap,name,driver_version",
        "--format=csv,noheader",
    )
    if card.count(", ") != 2:
        return "unknown, as nvidia-smi gave no answer", "native"
    capability, name, driver = card.split(", ")
    return f"{name}, driver {driver}", capability.replace(".", "") + "-real"


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu_check", description=__doc__)
    parser.add_argument("--emulated", action="store_true", help="rehearse against the emulator")
    parser.add_argument("--report", type=Path, help="default: report.md in the build folder")
    parser.add_argument("--commit", default="", help="for a tree that has no .git")
    parser.add_argument("--only", default="", help="steps to run after the build, with commas")
    chosen = parser.parse_args()

    folder = SOURCE / "build" / ("gpu-rehearsal" if chosen.emulated else "gpu-check")
    path = chosen.report or folder / "report.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    card, architecture = (
        ("none: the figures are the emulator's", "90-real") if chosen.emulated else find_card()
    )
    nvcc = ask("nvcc", "--version").splitlines() or ["not on PATH"]
    source = describe_source(chosen.commit)
    heading = f"# GPU check\n\n- Commit: {source}\n- Card: {card}\n- nvcc: {nvcc[-1]}"
    slowdown = REHEARSAL_SLOWDOWN if chosen.emulated else 1
    report = Report(path, heading, SECONDS * slowdown)
    steps = Steps(report, folder, architecture, chosen.emulated)

    # Each step with the most seconds that it may take.
    plan = [
        (steps.build, 180),
        (steps.cases, 150),
        (steps.graphs, 30),
        (steps.python, 120),
        (steps.sanitizer, 60),
        (steps.benchmark, 90),
        (steps.pytorch, 80),
        (steps.sweep, 150),
        (steps.footprint, 30),
        (steps.training, 40),
        (steps.slow_cases, 180),
    ]
    # These may run out of time.
    optional = (steps.sweep, steps.footprint, steps.training, steps.slow_cases)
    names = [work.__name__ for work, _ in plan]
    wanted = {"build", *chosen.only.split(",")} if chosen.only else set(names)
    if not wanted <= set(names):
        parser.error("--only takes some of " + ",".join(names))
    steps.builds_ahead = "sweep" in wanted
    for work, seconds in plan:
        if work.__name__ in wanted:
            report.step(work, seconds * slowdown, is_optional=work in optional)
    print(f"{heading}\n\n{report.summary()}\n\nThe report is in {path}")
    return int(report.has_failed())


if __name__ == "__main__":
    sys.exit(main())
