"""The inference of a column's parser, from statistics of a sample of its values."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from itertools import islice, repeat
from operator import contains
from typing import Any, Literal, get_args
from zlib import crc32

import numpy as np

from imbframe.values.columns import Column, listed
from imbframe.values.dates import DateOrder, date_orders, is_date, plain_dates
from imbframe.values.missing import is_missing
from imbframe.values.numerals import (
    BOOLEANS,
    DecimalMark,
    decimal_marks,
    is_code,
    is_number,
    plain_numbers,
)
from imbframe.values.parser import Kind, Parser
from imbframe.values.timestamps import from_compact_date
from imbframe.values.tokens import word_count

# A code is digits that identify something, such as the postcode 00701.
ValueType = Literal["missing", "number", "code", "date", "text"]

SAMPLE_ROWS = 1000  # from which a file's, a stream's or a DataFrame's parsers are first inferred
_TOLERATED = 0.02  # the share of other values that never changes a column's kind
CATEGORIES = 30  # how many values of a category a model tells apart
_DISTINCT = 128  # values of one type that are counted
_LONGEST = 200  # characters; no longer text is a number or a date
_SENTENCE_WORDS = 5  # fewer may be a name or an address
_INFINITE = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_TYPES: dict[Kind, tuple[ValueType, ...]] = {"number": ("number", "code"), "timestamp": ("date",)}


@lru_cache(maxsize=4096)
def text_type(text: str) -> ValueType:
    """The type of one stripped value, without a look at its column."""
    if is_missing(text) or _INFINITE.fullmatch(text):
        return "missing"
    if text.lower() in BOOLEANS or is_number(text):
        return "number"
    if is_code(text):
        return "code"
    with suppress(ValueError):
        datetime.fromisoformat(text)
        return "date"
    return "date" if is_date(text) else "text"


@dataclass
class ColumnStatistics:
    """What a sample of a column has shown. `add` keeps none of the values.

    Attributes:
        counts: The values that are not missing, by type.
        distinct: Hashes of the first distinct values, by type.
        marks: The decimal marks that some number shows beyond doubt.
        orders: The same for the order of day, month and year.
        widths: The lengths of the shortest and the longest whole number.
        plain_mark: The mark in a whole sample of plain numbers, even if it is only as in 1.234.
        sentences: How many values are text of several words.
        numbers: A whole sample's values, if they are all plain numbers or missing.
    """

    counts: dict[ValueType, int] = field(default_factory=dict)
    distinct: dict[ValueType, set[int]] = field(default_factory=dict)
    marks: set[DecimalMark] = field(default_factory=set)
    orders: set[DateOrder] = field(default_factory=set)
    widths: set[int] = field(default_factory=set)
    plain_mark: DecimalMark | None = None
    has_fractions: bool = False
    is_unix_time: bool = False
    sentences: int = 0
    numbers: Any = None

    @classmethod
    def of(cls, values: Column) -> ColumnStatistics:
        """Those of a whole sample. Plain numbers and dates are taken all at once."""
        stats, values = cls(), listed(values)
        types = set(map(type, values))
        numbers: Column | None = None
        if types <= {int, float, bool, type(None)}:
            numbers = values
        elif types == {str}:
            for mark in get_args(DecimalMark):
                if (numbers := plain_numbers(values, mark)) is not None:
                    is_marked = any(map(contains, values, repeat(mark)))
                    stats.marks.update(islice(decimal_marks(values if is_marked else ()), 1))
                    stats.plain_mark = mark if is_marked else None
                    break
            if numbers is None and plain_dates(values):
                dates = list(filter(None, values))
                stats._count("date", len(dates), map(_hash, dates[:_DISTINCT]))
                return stats
        with suppress(OverflowError):
            if numbers is not None:
                stats.numbers = np.asarray(numbers, np.float64)
                stats._add_numbers(stats.numbers)
                is_float = isinstance(numbers, np.ndarray) and numbers.dtype == np.float64
                stats.has_fractions |= is_float or stats.plain_mark is not None  # as in 2.0
                return stats
        for value, count in Counter(v for v in values if not isinstance(v, dict | list)).items():
            stats.add(value, count)
        return stats

    @property
    def size(self) -> int:
        return sum(self.counts.values())

    @property
    def cardinality(self) -> int:
        """How many distinct values there are, up to a bound."""
        return sum(map(len, self.distinct.values()))

    @property
    def is_typed(self) -> bool:
        """Whether the column holds numbers, dates or codes, rather than words."""
        return self.value_kind() in _TYPES or self.share("number") == 1

    def add(self, value: Any, count: int = 1) -> None:
        """Take one scalar into account."""
        text = str(value).strip()[:_LONGEST]
        value_type = "missing" if value is None else text_type(text)
        if value_type == "missing":
            return
        self._count(value_type, count, [_hash(text)])
        if value_type == "date":
            self.orders |= date_orders([text])
        elif value_type == "text":
            self.sentences += count * (word_count(text) >= _SENTENCE_WORDS)
        elif text.lower() not in BOOLEANS:
            digits = (text if isinstance(value, str) else text.removesuffix(".0")).lstrip("+-")
            self.has_fractions |= not digits.isdecimal()
            self.marks.update(decimal_marks([text] if isinstance(value, str) else ()))
            self._add_widths(len(digits))
            self.is_unix_time |= not (digits.isdecimal() and from_compact_date(float(digits)))

    def share(self, kind: Kind) -> float:
        """The share of the values that a parser of this kind can read."""
        types = _TYPES.get(kind, self.counts)
        return sum(self.counts.get(name, 0) for name in types) / max(self.size, 1)

    def value_kind(self) -> Kind | None:
        """What the column holds: numbers or dates if at least half do, and the rest are few.

        The rest may have three distinct values, or one for every ten rows.
        """
        if not self.size:
            return None
        is_padded = self.counts.get("code", 0) > _TOLERATED * self.size or len(self.widths) == 1
        if "code" in self.counts and is_padded and not self.has_fractions:
            return "category"  # if 00701 is a postcode, so is 10115
        kind = max(_TYPES, key=self.share)
        others = sum(len(seen) for name, seen in self.distinct.items() if name not in _TYPES[kind])
        is_typed = self.share(kind) >= 0.5 and others <= max(3, min(self.size, SAMPLE_ROWS) // 10)
        return kind if is_typed or self.share(kind) >= 1 - _TOLERATED else "category"

    def feature_kind(self) -> Kind | None:
        """The same, but a few values of mixed types, such as 1, 2 and A, are all categories."""
        kind = self.value_kind()
        is_few = self.cardinality <= min(CATEGORIES, max(self.size // 2, 3))
        return "category" if kind and is_few and self.share(kind) < 1 - _TOLERATED else kind

    def parser(self, kind: Kind | None, default: Parser) -> Parser:
        """A parser of this kind. What the sample does not show is as in `default`."""
        is_point = self.plain_mark == "." and default.assume_point
        points: set[DecimalMark] = {"."} if is_point else set()
        return replace(
            default,
            kind=kind,
            decimal=_only(self.marks or points, default.decimal),
            date_order=_only(self.orders, default.date_order),
            has_fractions=self.has_fractions,
            is_unix_time=self.is_unix_time or default.is_format_1,
        )

    def _count(self, value_type: ValueType, count: int, hashes: Any) -> None:
        self.counts[value_type] = self.counts.get(value_type, 0) + count
        seen = self.distinct.setdefault(value_type, set())
        seen.update(islice(dict.fromkeys(hashes), _DISTINCT - len(seen)))

    def _add_numbers(self, numbers: Any) -> None:
        if len(numbers := numbers[np.isfinite(numbers)]):
            self._count("number", len(numbers), map(hash, np.unique(numbers)[:_DISTINCT].tolist()))
            self.has_fractions = bool((numbers != np.rint(numbers)).any())
            self.is_unix_time = not all(map(from_compact_date, numbers))

    def _add_widths(self, width: int) -> None:
        self.widths = {min([width, *self.widths]), max([width, *self.widths])}


def infer_parsers(
    statistics: Mapping[str, ColumnStatistics], kinds: Mapping[str, Kind | None], given: Parser
) -> dict[str, Parser]:
    """A parser for each column of one table.

    A decimal mark or date order is the `given` one, or else what the column shows, or else what
    the other columns agree on.
    """
    own = {name: stats.parser(kinds[name], given) for name, stats in statistics.items()}
    marks = {p.decimal for p in own.values() if p.decimal and p.kind == "number"}
    orders = {p.date_order for p in own.values() if p.date_order and p.kind == "timestamp"}
    shared = replace(given, decimal=_only(marks, None), date_order=_only(orders, None))
    return {
        name: overridden(stats.parser(kinds[name], shared), given)
        for name, stats in statistics.items()
    }


def overridden(parser: Parser, given: Parser) -> Parser:
    """`parser` with the decimal mark and the date order of `given`, where that has them."""
    decimal, order = given.decimal or parser.decimal, given.date_order or parser.date_order
    return replace(parser, decimal=decimal, date_order=order)


def _only[Choice: str](shown: set[Choice], default: Choice | None) -> Choice | None:
    """The one that has been shown; `default` if none has; None if several have."""
    return default if not shown else min(shown) if len(shown) == 1 else None


def _hash(text: str) -> int:
    return crc32(text.encode(errors="replace")) & 0xFFFFF
