"""Ratings from MovieLens's ratings.csv, or made up."""

import codecs
import csv
import io
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

COLUMNS = ("userId", "movieId", "rating", "timestamp")

# "17.0" is 17, as data frames write it. "17.000" could be 17 or 17,000.
WHOLE_NUMBER = re.compile(r"\+?([0-9]{1,18})([.,]00?)?")
STARS = re.compile(r"\+?([0-4]?[.,][0-9]+|[0-5]|5[.,]0+)")


class Rating(NamedTuple):
    user: int
    movie: int
    stars: float
    time: int


def _name(field: str) -> str:
    return re.sub(r"[\s_\-\ufeff]", "", field).lower()


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for fields in reader:
        if any(stripped := [field.strip() for field in fields]):
            yield reader.line_num, stripped


def _read_rating(fields: list[str]) -> Rating:
    numbers = []
    for column, field in zip(COLUMNS, fields, strict=True):
        if not (match := (STARS if column == "rating" else WHOLE_NUMBER).fullmatch(field)):
            wanted = "a number from 0 to 5" if column == "rating" else "a whole number in digits"
            raise ValueError(f"{column} is {field[:40]!r}, and must be {wanted}")
        numbers.append(match[1].replace(",", "."))
    return Rating(int(numbers[0]), int(numbers[1]), float(numbers[2]), int(numbers[3]))


def _read_rows(records: Iterator[tuple[int, list[str]]], header: list[str]) -> Iterator[Rating]:
    places = [header.index(_name(column)) for column in COLUMNS]
    for line, fields in records:
        try:
            if len(fields) <= max(places) or any(fields[len(header) :]):
                raise ValueError(f"{len(fields)} fields, where the header has {len(header)}")
            yield _read_rating([fields[place] for place in places])
        except ValueError as error:
            if list(map(_name, fields)) != header:  # files that were joined repeat it
                raise ValueError(f"line {line}: {error}") from None


def read_ratings(path: Path) -> list[Rating]:
    data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    for delimiter in ",;\t|":
        records = _records(text, delimiter)
        for _, (_, fields) in zip(range(10), records, strict=False):  # a title may come first
            header = list(map(_name, fields))
            if all(header.count(_name(column)) == 1 for column in COLUMNS):
                return list(_read_rows(records, header))
    raise ValueError(f"expected a header that names each of {', '.join(COLUMNS)} once")


def generate_ratings() -> list[Rating]:
    """With something to learn: each user and movie has a bias and a taste."""
    rng = random.Random(1)
    users, movies = ([(rng.gauss(0, 0.6), rng.gauss(0, 0.8)) for _ in range(n)] for n in (300, 200))
    return [
        Rating(user, movie, 3.7 + bias + quality + taste * kind, rng.randrange(10**9))
        for user, (bias, taste) in enumerate(users)
        for movie, (quality, kind) in rng.sample(list(enumerate(movies)), 60)
    ]
