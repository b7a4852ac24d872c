"""The command line."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

# Nine minutes, for a host that kills a command after ten. A rehearsal builds twice as much, often
# on few cores, and its kernels are far slower.
SECONDS = 540
REHEARSAL_SLOWDOWN = 8
FEWEST_SECONDS = 5

EPILOG = """exit status: 0 finished, 1 a step failed, 2 bad arguments, 3 unfinished: call it again.
docs/gpu-check.md is the manual."""


def _seconds(text: str) -> float:
    seconds = float(text)
    if not FEWEST_SECONDS <= seconds < math.inf:
        raise argparse.ArgumentTypeError(f"it must be at least {FEWEST_SECONDS}, and finite")
    return seconds


def _absolute(text: str) -> Path:
    return Path(text).expanduser().absolute()


def _cuembed(text: str) -> Path:
    root = _absolute(text)
    if not (root / "cuembed/include/embedding_lookup.cuh").is_file():
        raise argparse.ArgumentTypeError(f"{root} has no cuembed/include/embedding_lookup.cuh")
    return root


def make_parser(description: str | None, steps: Sequence[str]) -> argparse.ArgumentParser:
    def some_steps(text: str) -> list[str]:
        wanted = {"build", *text.split(",")} if text else set(steps)
        if not wanted <= set(steps):
            raise argparse.ArgumentTypeError("it takes some of " + ",".join(steps))
        return [step for step in steps if step in wanted]

    parser = argparse.ArgumentParser(prog="gpu_check", description=description, epilog=EPILOG)
    add = parser.add_argument
    add("--seconds", type=_seconds, metavar="N", help=f"this call's budget; default: {SECONDS}")
    add("--out", type=_absolute, metavar="DIR", help="for the report and the logs")
    add("--report", type=_absolute, metavar="FILE", help="default: report.md beside the logs")
    add("--ratings", type=_absolute, metavar="FILE", help="for the recommender, as MovieLens's")
    add("--cuembed", type=_cuembed, metavar="DIR", help="the root of a copy of NVIDIA's cuEmbed")
    add("--only", type=some_steps, default="", metavar="STEPS", help="to run after the build")
    add("--fresh", action="store_true", help="forget the results of earlier calls")
    add("--retry", action="store_true", help="run again what failed in earlier calls")
    add("--emulated", action="store_true", help="rehearse against the emulator")
    add("--commit", default="", help="for a tree that has no .git")
    return parser
