"""Builds, tests, measures and tunes on this host's GPU 0, with no network, and writes a report.

A second call goes on from where the first one stopped.
"""

import argparse
import fcntl
import os
import sys
from pathlib import Path

import host
from builds import Build
from correctness import Tests
from journal import Journal
from logs import Logs
from nccl import Nccl
from options import REHEARSAL_SLOWDOWN, SECONDS, make_parser
from outcomes import Unfinished
from processes import Budget
from report import UNFINISHED, Report
from schedule import Step, take_steps
from timings import Timings
from work import Work

# The most valuable first. Each but the build is a method of Tests, Nccl or Timings.
STEPS = [
    "build",
    "quick",
    "timing",
    "cases",
    "graphs",
    "benchmark",
    "cuembed",
    "recommender",
    "sanitizer",
    "python",
    "sharded",
    "sparse_ddp",
    "sweep",
    "pytorch",
    "footprint",
    "training",
    "slow_cases",
]


class Refused(Exception):
    """The arguments cannot be used."""


def claim(folder: Path) -> None:
    """Until this process ends. Two checks would spoil each other's build, journal and timings."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Refused(f"another check is using {folder}") from None


def prepare_reports(chosen: argparse.Namespace, folder: Path) -> list[Path]:
    paths = [chosen.report] if chosen.report else []
    if chosen.out or not paths:
        paths.append((chosen.out or folder) / "report.md")
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
    return paths


def open_journal(chosen: argparse.Namespace, build: Build, digest: str) -> Journal:
    path = build.folder.with_name("journal.json")
    if chosen.fresh or not (build.folder / "CMakeCache.txt").exists():
        path.unlink(missing_ok=True)
    journal = Journal(path, digest)
    if chosen.retry:
        journal.drop_failures()
    return journal


def check(chosen: argparse.Namespace) -> int:
    slowdown = REHEARSAL_SLOWDOWN if chosen.emulated else 1
    budget = Budget(chosen.seconds or SECONDS * slowdown)
    budget.stop_at_signals()
    if chosen.ratings and (fault := host.fault_in_ratings(budget, chosen.ratings)):
        raise Refused(f"argument --ratings: {fault}")
    folder = host.SOURCE / "build" / ("gpu-rehearsal" if chosen.emulated else "gpu-check")
    try:
        claim(folder)
        reports = prepare_reports(chosen, folder)
    except OSError as error:
        raise Refused(f"cannot write {error.filename}: {error.strerror}") from error

    card = host.EMULATOR if chosen.emulated else host.find_card(budget)
    nvcc = host.describe_nvcc(budget)
    sources = host.digest_of_sources()
    commit = chosen.commit or host.ask(
        budget, "git", "-C", host.SOURCE, "describe", "--always", "--dirty"
    )
    build = Build(folder / "main", card, chosen.emulated)
    journal = open_journal(chosen, build, repr((sources, card, nvcc, host.settings())))
    logs = Logs(folder, chosen.out or folder, journal.is_resumed)
    heading = [
        "# GPU check\n",
        f"- Commit: {commit or 'unknown'} (digest of the sources: {sources})",
        f"- Card: {card.description}",
        f"- nvcc: {nvcc}",
        f"- Python: {host.describe_python()}",
    ]
    if journal.is_resumed:
        heading.append("- Resumed: it includes the results of earlier calls. --fresh drops them.")

    owners = Tests(build, chosen.ratings), Nccl(build), Timings(build, chosen.cuembed)
    steps = []
    for name in chosen.only:
        owner = next(owner for owner in owners if hasattr(owner, name))
        log = "timings" if hasattr(Timings, name) else "tests"
        run = build.first_programs if name == "build" else getattr(owner, name)
        steps.append(Step(run, Work(name, log, journal, logs, budget, slowdown)))
    report = Report(reports, "\n".join(heading), chosen.only, chosen.emulated)
    take_steps(steps, report)
    print(f"{report.summary()}\n\nThe report is in {reports[0]}\n{report.verdict()}")
    return report.status()


def main() -> int:
    parser = make_parser(__doc__, STEPS)
    try:
        return check(parser.parse_args())
    except Refused as refusal:
        parser.error(str(refusal))
    except Unfinished as cause:
        print(f"UNFINISHED: no step has begun. {cause}")
        return UNFINISHED


if __name__ == "__main__":
    sys.exit(main())
