"""Ratings from MovieLens's ratings.csv, or made up."""

import codecs
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from delimited import DELIMITERS, Records

COLUMNS = ("userId", "movieId", "rating", "timestamp")
MAX_ROWS_BEFORE_HEADER = 10  # titles and notes

# "17.0" is 17, as data frames write it. "17.000" could be 17 or 17,000.
WHOLE_NUMBER = re.compile(r"([+-]?)0*([0-9]{1,19})([.,]00?)?")
# A comma is a decimal one, as no rating has thousands.
DECIMAL = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+-]?[0-9]+)?")


class Rating(NamedTuple):
    user: int
    movie: int
    stars: float
    time: int


def _name(field: str) -> str:
    return re.sub(r"[\s_\-]", "", field).lower()


NAMES = [_name(column) for column in COLUMNS]


def _whole_number(column: str, field: str) -> int:
    match = WHOLE_NUMBER.fullmatch(field)
    if not match or not 0 <= (number := int(match[1] + match[2])) < 2**63:
        raise ValueError(
            f"{column} is {field[:40]!r}, and must be a whole number in digits, below 2^63"
        )
    return number


def _stars(field: str) -> float:
    if not DECIMAL.fullmatch(field) or not 0 <= (stars := float(field.replace(",", "."))) <= 5:
        raise ValueError(f"rating is {field[:40]!r}, and must be a number from 0 to 5")
    return stars


def _find_columns(records: Records) -> tuple[str, list[str] | None]:
    """The delimiter, and the header if there is one. Reading then starts again at that record."""
    for skipped in range(MAX_ROWS_BEFORE_HEADER + 1):
        if not (fields := records.read(None)):
            break
        delimiter = records.seen_delimiter
        if len(fields) >= len(COLUMNS) and all(field[:1].isdigit() for field in fields[:2]):
            if skipped:  # a header of unknown names went by, and its order is anyone's guess
                break
            records.unread()
            return delimiter, None
        for delimiter in DELIMITERS:
            header = [_name(field) for field in records.split_again(delimiter)]
            if all(header.count(name) == 1 for name in NAMES):
                records.unread()
                return delimiter, header
    raise ValueError(f"expected a header that names each of {', '.join(COLUMNS)} once")


def _read_rows(records: Records, delimiter: str, header: list[str] | None) -> Iterator[Rating]:
    names = header or NAMES
    places = [names.index(name) for name in NAMES]
    while fields := records.read(delimiter):
        if not max(places) < len(fields) <= len(names):
            expected = f"the header has {len(names)}" if header else f"{len(names)} are expected"
            raise ValueError(f"line {records.line}: {len(fields)} fields, where {expected}")
        user, movie, stars, time = chosen = [fields[place] for place in places]
        try:
            yield Rating(
                _whole_number("userId", user),
                _whole_number("movieId", movie),
                _stars(stars),
                _whole_number("timestamp", time),
            )
        except ValueError as error:
            if list(map(_name, chosen)) != NAMES:  # the header, which joined files repeat
                raise ValueError(f"line {records.line}: {error}") from None


def read_ratings(path: Path) -> list[Rating]:
    """Takes every file that the C example takes. Without a header, the columns are MovieLens's."""
    data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    records = Records(data.decode("utf-16" if is_utf16 else "utf-8", errors="replace"))
    ratings = list(_read_rows(records, *_find_columns(records)))
    if not ratings:
        raise ValueError("the file holds a header and no ratings")
    return ratings


def generate_ratings() -> list[Rating]:
    """With something to learn: each user and movie has a bias and a taste."""
    rng = random.Random(1)
    users, movies = ([(rng.gauss(0, 0.6), rng.gauss(0, 0.8)) for _ in range(n)] for n in (300, 200))
    return [
        Rating(user, movie, 3.7 + bias + quality + taste * kind, rng.randrange(10**9))
        for user, (bias, taste) in enumerate(users)
        for movie, (quality, kind) in rng.sample(list(enumerate(movies)), 60)
    ]
