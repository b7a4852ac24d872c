"""The library's limits, checked before Python converts or builds anything that is past one."""

from collections.abc import Iterable, Sized
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def check_count(count: int, limit: int, name: str) -> None:
    if count > limit:
        raise ValueError(f"{name} has {count} entries, past the limit of {limit}")


def list_within(values: Iterable[T], limit: int, name: str) -> list[T]:
    """Reads no more of an iterator than it takes to pass the limit."""
    if isinstance(values, Sized):
        check_count(len(values), limit, name)
    listed = list(islice(values, limit + 1))
    if len(listed) > limit:
        raise ValueError(f"{name} goes on past the limit of {limit} entries")
    return listed
