"""What a step can tell the report, besides text.

A step is a generator. It yields a Failed or a Skipped for one of its parts and goes on, or raises
one to end. What it has yielded stays in the report either way.
"""

from collections.abc import Iterator
from dataclasses import dataclass


class Failed(Exception):
    """Something is wrong. The text goes into the report."""


class Hopeless(Failed):
    """A failure that every later step would repeat."""


class Skipped(Exception):
    """Something could not run. The text is the reason."""


class Unfinished(Exception):
    """The budget is spent, or the check was told to stop. A later call goes on from here."""


@dataclass
class Target:
    """A figure beside its aim. A miss is reported, and is no failure."""

    measure: str
    figure: float
    aim: str
    is_met: bool


Findings = Iterator[str | Target | Failed | Skipped]
