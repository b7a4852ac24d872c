"""The shapes of a set of tables and the features that read them, checked in Python's terms."""

import json
import operator
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from ._formats import QUANTISED, row_bytes
from ._limits import list_within
from ._native import MAX_FEATURES, MAX_TABLES, POOL_MAX, POOL_MEAN, POOL_NONE, POOL_SUM

T = TypeVar("T")

POOLING_NAMES = {"sum": POOL_SUM, "mean": POOL_MEAN, "max": POOL_MAX, "none": POOL_NONE}

# Pickles and exported programs hold the text, so every version of it has to stay readable.
# Only tables that need the second are written in it.
_TEXT_VERSION, _TEXT_VERSION_WITH_FORMATS = 1, 2

# Among bytes, a float table starts on a cache line. Saved weights depend on this number.
_FLOAT_ALIGNMENT = 64

_brief = reprlib.Repr()
_brief.maxlist, _brief.maxstring = 30, 100


class Table(NamedTuple):
    rows: int
    width: int
    padding_id: int | None


class Feature(NamedTuple):
    table: int
    pooling: int


def whole_number(value: Any, name: str, low: int, high: int) -> int:
    """In [low, high). The binding would silently cut a larger one down to its C type."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}, and must be an integer") from None
    if not low <= number < high:
        raise ValueError(f"{name} is {number}, outside [{low}, {high})")
    return number


def skips_bad_ids(on_bad_index: str) -> bool:
    if on_bad_index not in ("error", "skip"):
        raise ValueError(f"on_bad_index is {on_bad_index!r}; use 'error' or 'skip'")
    return on_bad_index == "skip"


def read_names(names: Iterable[str], argument: str) -> list[str]:
    if isinstance(names, str | set | frozenset):
        raise TypeError(f"{argument} is a {type(names).__name__}; give a list, whose order counts")
    names = list_within(names, MAX_TABLES, argument)
    if not all(type(name) is str for name in names):
        raise TypeError(f"{argument} must hold strings, and is {names}")
    return names


def read_table_names(names: Iterable[str] | None, count: int) -> list[str]:
    names = read_names(map(str, range(count)) if names is None else names, "table_names")
    if len(names) != count or len(set(names)) != count:
        raise ValueError(f"table_names must be {count} different strings, one for each table")
    return names


def _unless_default(names: Iterable[str] | None, count: int) -> tuple[str, ...]:
    names = () if names is None else read_table_names(names, count)
    return () if are_default_names(names) else tuple(names)


def are_default_names(names: Iterable[str]) -> bool:
    return all(name == str(position) for position, name in enumerate(names))


def _label(names: Sequence[str], table: int) -> str:
    """As the C library's messages have it."""
    is_named = names and names[table] != str(table)
    return f'table "{names[table]}"' if is_named else f"table {table}"


def _one_each(value: T | Iterable[T], count: int, name: str, of_what: str) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value] * count
    values = list_within(value, MAX_FEATURES, name)
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} entries for {count} {of_what}")
    return values


def format_of_each(given: Any, count: int, name: str, read: Callable[[Any, str], str]) -> list[str]:
    """From one format for all tables, or one for each, as `read` spells them."""
    if isinstance(given, Mapping | set | frozenset):
        raise TypeError(f"{name} is a {type(given).__name__}; give a list, in the tables' order")
    listed = _one_each(given, count, name, "tables")
    return [read(given, name)] * count if listed[0] is given else [read(f, name) for f in listed]


def _read_table(label: str, shape: Any, padding_idx: Any) -> Table:
    try:
        rows, width = shape
    except (TypeError, ValueError):
        raise ValueError(f"{label} is {shape!r}, and must be (rows, width)") from None
    rows = whole_number(rows, f"{label}'s number of rows", 0, 2**62)
    width = whole_number(width, f"{label}'s width", 1, 2**31)
    if padding_idx is None:
        return Table(rows, width, None)
    padding_id = whole_number(padding_idx, f"{label}'s padding_idx", -rows, rows)
    return Table(rows, width, padding_id % rows)


def _read_pooling(pooling: Any) -> int:
    """A name, or a number as in any library's PoolingMode."""
    code = POOLING_NAMES.get(pooling) if isinstance(pooling, str) else pooling
    if code is None or code not in POOLING_NAMES.values():
        raise ValueError(f"pooling {pooling!r} is not supported; use sum, mean, max or none")
    return int(code)


@dataclass(frozen=True)
class Spec:
    tables: tuple[Table, ...]
    features: tuple[Feature, ...]
    names: tuple[str, ...] = ()  # of the tables, unless they are "0", "1" and so on
    # Of each table, whose weights are then bytes. Empty where all have the weights' float type.
    formats: tuple[str, ...] = ()

    @classmethod
    def from_arguments(
        cls,
        shapes: Iterable[Sequence[int]],
        feature_table_map: Iterable[int] | None,
        pooling: object,
        padding_idx: object,
        table_names: Iterable[str] | None = None,
    ) -> "Spec":
        shapes = list_within(shapes, MAX_TABLES, "the list of tables")
        read = range(len(shapes)) if feature_table_map is None else feature_table_map
        read = list_within(read, MAX_FEATURES, "feature_table_map")
        if not shapes or not read:
            raise ValueError("there must be at least one table and one feature")
        paddings = _one_each(padding_idx, len(shapes), "padding_idx", "tables")
        names = _unless_default(table_names, len(shapes))
        labels = (_label(names, table) for table in range(len(shapes)))
        tables = tuple(map(_read_table, labels, shapes, paddings))
        poolings = _one_each(pooling, len(read), "the pooling", "features")
        features = tuple(
            Feature(
                whole_number(table, f"feature_table_map[{f}]", 0, len(tables)),
                _read_pooling(poolings[f]),
            )
            for f, table in enumerate(read)
        )
        spec = cls(tables, features, names)
        if len({feature.pooling == POOL_NONE for feature in features}) > 1:
            raise ValueError("pooling none cannot be mixed with sum, mean or max")
        if not spec.is_pooled and len(widths := sorted(set(spec.feature_widths))) > 1:
            raise ValueError(f"pooling none needs one width, and the features have {widths}")
        return spec

    @classmethod
    def from_text(cls, text: str) -> "Spec":
        version, *parts = json.loads(text)
        if version not in (_TEXT_VERSION, _TEXT_VERSION_WITH_FORMATS):
            raise ValueError(f"these tables were saved in format {version}, by a newer densetbe")
        formats = parts.pop() if version == _TEXT_VERSION_WITH_FORMATS else ()
        tables, features, *names = parts
        spec = cls(tuple(map(Table._make, tables)), tuple(map(Feature._make, features)))
        spec = replace(spec, formats=tuple(formats))
        return spec.named(names[0]) if names else spec

    def named(self, table_names: Iterable[str] | None) -> "Spec":
        return replace(self, names=_unless_default(table_names, len(self.tables)))

    def in_formats(self, formats: Sequence[str]) -> "Spec":
        is_plain = len(set(formats)) <= 1 and not set(formats) & set(QUANTISED)
        return replace(self, formats=() if is_plain else tuple(formats))

    @cached_property
    def text(self) -> str:
        version = _TEXT_VERSION_WITH_FORMATS if self.formats else _TEXT_VERSION
        parts = [version, self.tables, self.features, *filter(None, (self.names, self.formats))]
        return json.dumps(parts, separators=(",", ":"))

    @property
    def table_names(self) -> list[str]:
        return list(self.names or map(str, range(len(self.tables))))

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return [table[:2] for table in self.tables]

    def label(self, table: int) -> str:
        """What a message calls the table."""
        return _label(self.names, table)

    def find_table(self, table: int | str) -> int:
        """By its position or its name."""
        if not isinstance(table, str):
            return whole_number(table, "table", 0, len(self.tables))
        if table not in self._position_of:
            raise ValueError(
                f"no table is named {table!r}; they are {_brief.repr(self.table_names)}"
            )
        return self._position_of[table]

    @cached_property
    def _position_of(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.table_names)}

    @cached_property
    def is_pooled(self) -> bool:
        return bool(self.features[0].pooling != POOL_NONE)

    @cached_property
    def has_max(self) -> bool:
        """The tables' gradient then depends on their values."""
        return any(feature.pooling == POOL_MAX for feature in self.features)

    @cached_property
    def feature_widths(self) -> list[int]:
        return [self.tables[feature.table].width for feature in self.features]

    @cached_property
    def total_width(self) -> int:
        return sum(self.feature_widths)

    @cached_property
    def table_starts(self) -> list[int]:
        """In elements of the packed buffer, with its length at the end."""
        if not self.formats:
            return [0, *accumulate(table.rows * table.width for table in self.tables)]
        starts, end = [], 0
        for table, name in zip(self.tables, self.formats, strict=True):
            starts.append(end if name in QUANTISED else end + -end % _FLOAT_ALIGNMENT)
            end = starts[-1] + table.rows * row_bytes(name, table.width)
        return [*starts, end]

    def matrix_shape(
        self, table: int, packed_as: str | None = None, rows: int | None = None
    ) -> tuple[int, int]:
        """Of the table, or of so many of its rows: as numbers, or as the bytes of a format."""
        all_rows, width, _ = self.tables[table]
        return all_rows if rows is None else rows, row_bytes(
            packed_as, width
        ) if packed_as else width

    def check_table_shape(
        self,
        table: int,
        shape: Sequence[int],
        name: str,
        packed_as: str | None = None,
        rows: int | None = None,
    ) -> None:
        expected = self.matrix_shape(table, packed_as, rows)
        if tuple(shape) != expected:
            what = self.label(table) if rows is None else f"the choice from {self.label(table)}"
            form = f" as {packed_as} bytes" if packed_as else ""
            raise ValueError(f"{name} has shape {tuple(shape)}, and {what} is {expected}{form}")
