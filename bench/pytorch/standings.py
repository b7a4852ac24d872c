"""The results of peers.py, as a file and as Markdown tables."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Row = dict[str, Any]

OURS = "densetbe"
TITLES = {OURS: "densetbe", "fbgemm": "FBGEMM", "per_table": "Per table", "stacked": "Stacked"}


def save(path: Path, setting: dict[str, str], rows: list[Row]) -> None:
    lines = ",\n".join(map(json.dumps, rows))
    path.write_text(f'{{"setting": {json.dumps(setting)}, "rows": [\n{lines}\n]}}\n')


def select(rows: list[Row], **wanted: object) -> list[Row]:
    return [row for row in rows if all(row.get(key) == value for key, value in wanted.items())]


def speedup(row: Row) -> float:
    """Over the fastest peer, by medians."""
    medians: dict[str, float] = {name: times[1] for name, times in row["results"].items()}
    ours = medians.pop(OURS)
    return min(medians.values()) / ours


def _time(quartiles: list[float] | None) -> str:
    if quartiles is None:
        return ""
    low, median, high = quartiles
    return f"{median:,.0f} ±{50 * (high - low) / median:.0f}%"


def _markdown(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def _speed_table(rows: list[Row]) -> str:
    lines = []
    for threads in sorted({row["threads"] for row in rows}):
        plain = select(rows, threads=threads, asked_for_huge_pages=False)
        huge = select(rows, threads=threads, asked_for_huge_pages=True)
        for row in plain:
            times = [_time(row["results"].get(name)) for name in TITLES]
            other = "".join(f"{speedup(each):.2f}" for each in select(huge, shape=row["shape"]))
            lines.append([f"`{row['shape']}`", str(threads), *times, f"{speedup(row):.2f}", other])
        means = [
            f"**{geometric_mean(map(speedup, some)):.2f}**" if some else ""
            for some in (plain, huge)
        ]
        lines.append(["Geometric mean", str(threads), *[""] * len(TITLES), *means])
    return _markdown(
        ["Shape", "Threads", *TITLES.values(), "Speed-up", "Peers on huge pages"], lines
    )


def _memory_table(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        peaks = row["results"]
        cells = [f"{peaks[name]:,.0f}" if name in peaks else "" for name in TITLES]
        share = f"{peaks[OURS] / peaks['fbgemm']:.0%}" if peaks["fbgemm"] > 0 else ""
        lines.append([f"`{row['shape']}`", str(row["threads"]), *cells, share])
    return _markdown(["Shape", "Threads", *TITLES.values(), "Share of FBGEMM's"], lines)


def _caption(dtype: str, measure: str) -> str:
    return f"{dtype.upper()} {measure}, µs:\n\n"


def read_speedups(
    page: str, dtype: str, measure: str, threads: int, column: str
) -> dict[str, float]:
    """By shape, from a page that holds the tables below."""
    _, caption, rest = page.partition(_caption(dtype, measure))
    if not caption:
        raise ValueError(f"the page has no table of the {dtype} {measure}")
    header, _, *lines = (
        [cell.strip(" `*") for cell in line.split("|")[1:-1]]
        for line in rest.split("\n\n")[0].splitlines()
    )
    return {line[0]: float(line[header.index(column)]) for line in lines if line[1] == str(threads)}


def tables(rows: list[Row]) -> Iterator[str]:
    for dtype in dict.fromkeys(row["dtype"] for row in rows):
        for measure in ("forward", "backward"):
            if some := select(rows, dtype=dtype, measure=measure):
                yield _caption(dtype, measure) + _speed_table(some)
        if some := select(rows, dtype=dtype, measure="memory"):
            yield f"{dtype.upper()} peak memory, MB:\n\n{_memory_table(some)}"
