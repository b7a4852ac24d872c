"""Finds the blocks of code in Markdown."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parents[2]

BLOCK = re.compile(
    r"^ *(?P<fence>`{3,}|~{3,})(?P<kind>[^\n]*)\n(?P<code>.*?)(?:^ *(?P=fence) *$|\Z)"
    r"|(?<=\n\n)(?P<indented>(?:(?: {4}|\t)[^\n]*\n)+)",
    re.M | re.S,
)


class Snippet(NamedTuple):
    place: str
    kind: str
    code: str


def _parts(kind, code):
    """What runs by itself: each command of a shell block, and each side of a diff of Python."""
    if kind == "sh":
        lines = re.split(r"(?<!\\)\n", code)
        return [(kind, line) for line in lines if line.strip() and line[0] != "#"]
    if kind == "diff":
        sides = [re.sub(rf"(?m)^[{other}].*\n", "", code) for other in "+-"]
        return [("python", re.sub(r"(?m)^.", "", side)) for side in sides]
    return [(kind, code)]


def find(name, text):
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start()) + 1
        kind = "indented" if block["indented"] else block["kind"].strip()
        parts = _parts(kind, textwrap.dedent(block["indented"] or block["code"]))
        for number, part in enumerate(parts, 1):
            yield Snippet(f"{name}:{line}" + f".{number}" * (len(parts) > 1), *part)


def in_the_docs():
    pages = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/**/*.md"))]
    return [each for page in pages for each in find(page.name, page.read_text())]
