"""The results of peers.py, as Markdown tables."""

import itertools
from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

Row = dict[str, Any]
# The quartiles in microseconds, by contender and then by the number of threads.
Times = dict[str, dict[int, list[float]]]

OURS = "densetbe"
OURS_STOCHASTIC = "densetbe, stochastic"
REMARKS = {OURS: "", OURS_STOCHASTIC: ", rounding stochastically"}
TIMED = {
    "forward": "forward",
    "adagrad": "whole step with row-wise Adagrad",
    "sgd": "whole step with SGD",
    "backward": "dense backward",
    "pack-forward": "forward through pack",
    "pack-sgd": "whole step through pack",
}
# What these time, against the plain modules alone.
PACKED = {"pack-forward": "forward", "pack-sgd": "sgd"}
QUANTISED = ("int8", "int4")  # which have a forward alone
TRAINING_STEPS = ("adagrad", "sgd")
# Each allocator's column of speed-ups. The times shown are the first's.
SPEEDUPS = {"tuned": "Speed-up", "default": "With the default allocator"}
MEAN = "Geometric mean"


def select(rows: list[Row], **wanted: object) -> list[Row]:
    return [row for row in rows if all(row.get(key) == value for key, value in wanted.items())]


def best_times(times: Times, most_threads: int) -> dict[str, list[float]]:
    """Each contender's, at whichever number of threads suits it."""
    return {
        title: min(
            (quartiles for threads, quartiles in by_threads.items() if threads <= most_threads),
            key=lambda quartiles: quartiles[1],
        )
        for title, by_threads in times.items()
    }


def speedup(times: Times, most_threads: int, ours: str = OURS) -> float:
    """Over the fastest peer, by medians."""
    medians = {title: median for title, (_, median, _) in best_times(times, most_threads).items()}
    peers = (median for title, median in medians.items() if title not in (OURS, OURS_STOCHASTIC))
    return min(peers) / medians[ours]


def _speedups(rows: list[Row], allocator: str, threads: int, ours: str = OURS) -> dict[str, float]:
    return {
        row["shape"]: speedup(row["results"], threads, ours)
        for row in select(rows, allocator=allocator)
    }


def _thread_counts(rows: list[Row]) -> list[int]:
    return sorted(rows[0]["results"][OURS])


def _titles(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(title for row in rows for title in row["results"]))


def _time(quartiles: list[float] | None) -> str:
    if quartiles is None:
        return ""
    low, median, high = quartiles
    return f"{median:,.0f} ±{50 * (high - low) / median:.0f}%"


def _mean(speedups: dict[str, float]) -> str:
    return f"**{geometric_mean(speedups.values()):.2f}**" if speedups else ""


def _worst(speedups: dict[str, float]) -> str:
    if not speedups:
        return ""
    shape = min(speedups, key=speedups.__getitem__)
    return f"{speedups[shape]:.2f} on `{shape}`"


def _markdown(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def _speed_table(rows: list[Row]) -> str:
    titles = _titles(rows)
    lines = []
    for threads in _thread_counts(rows):
        columns = [_speedups(rows, allocator, threads) for allocator in SPEEDUPS]
        for row in select(rows, allocator="tuned"):
            shape, best = row["shape"], best_times(row["results"], threads)
            times = [_time(best.get(title)) for title in titles]
            ratios = [f"{column[shape]:.2f}" if shape in column else "" for column in columns]
            lines.append([f"`{shape}`", str(threads), *times, *ratios])
        lines.append([MEAN, str(threads), *[""] * len(titles), *map(_mean, columns)])
    return _markdown(["Shape", "Threads", *titles, *SPEEDUPS.values()], lines)


def _memory_table(rows: list[Row]) -> str:
    titles = _titles(rows)
    lines = []
    for row in rows:
        peaks = row["results"]
        cells = [f"{peaks[title]:,.0f}" if title in peaks else "" for title in titles]
        share = f"{peaks[OURS] / peaks['FBGEMM']:.0%}" if peaks["FBGEMM"] > 0 else ""
        lines.append([f"`{row['shape']}`", str(row["threads"]), *cells, share])
    return _markdown(["Shape", "Threads", *titles, "Share of FBGEMM's"], lines)


def race_name(dtype: str, measure: str) -> str:
    return f"{dtype if dtype in QUANTISED else dtype.upper()} {TIMED[measure]}"


def _caption(dtype: str, measure: str) -> str:
    return f"{race_name(dtype, measure)}, µs:\n\n"


def _races(rows: list[Row]) -> Iterator[tuple[str, str, list[Row]]]:
    for dtype in dict.fromkeys(row["dtype"] for row in rows):
        for measure in TIMED:
            if some := select(rows, dtype=dtype, measure=measure):
                yield dtype, measure, some


def summary(setting: dict[str, str], rows: list[Row]) -> str:
    lines = []
    for dtype, measure, some in _races(rows):
        # FBGEMM's wheel has no threads, so one thread is the comparison of the kernels alone.
        for (ours, remark), threads in itertools.product(REMARKS.items(), _thread_counts(some)):
            if ours in _titles(some):
                tuned, default = (_speedups(some, each, threads, ours) for each in SPEEDUPS)
                cells = [_mean(tuned), _worst(tuned), _mean(default), _worst(default)]
                lines.append([race_name(dtype, measure) + remark, str(threads), *cells])
    header = ["Speed-up over the fastest peer", "Threads", MEAN, "Worst shape"]
    header += ["Mean with the default allocator", "Its worst shape"]
    machine = "; ".join(f"{name}: {value}" for name, value in setting.items())
    return f"{machine}.\n\n{_markdown(header, lines)}" if lines else f"{machine}."


def tables(rows: list[Row]) -> Iterator[str]:
    for dtype, measure, some in _races(rows):
        yield _caption(dtype, measure) + _speed_table(some)
    if some := select(rows, measure="memory"):
        yield f"{some[0]['dtype'].upper()} peak memory, MB:\n\n{_memory_table(some)}"


def has_table(page: str, dtype: str, measure: str) -> bool:
    return _caption(dtype, measure) in page


def read_speedups(
    page: str, dtype: str, measure: str, threads: int, column: str
) -> dict[str, float]:
    """By shape, from a page that holds the tables above."""
    _, caption, rest = page.partition(_caption(dtype, measure))
    if not caption:
        raise ValueError(f"the page has no table of the {race_name(dtype, measure)}")
    header, _, *lines = (
        [cell.strip(" `*") for cell in line.split("|")[1:-1]]
        for line in rest.split("\n\n")[0].splitlines()
    )
    return {line[0]: float(line[header.index(column)]) for line in lines if line[1] == str(threads)}
