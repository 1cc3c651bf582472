"""Text cells become values, by a rule for each column that its first rows settle."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np

from imbframe.errors import UserError
from imbframe.io.tables.columns import SAMPLE_ROWS, Batch, Column, Row, excerpt, groups, pack
from imbframe.io.tables.dates import date_orders, is_date, read_date
from imbframe.io.tables.numerals import decimal_marks, is_code, is_number, read_number
from imbframe.io.tables.options import TableOptions

BLANK = frozenset({"", "?", "<null>"})  # missing in any column; the last is KEEL's
MISSING = BLANK | {"na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-"}  # in lower case
BOOLEANS = {"true": True, "false": False}

_EXACT = 2**53  # a float holds every integer below this
_AS_NULL = {cell: "null" for word in MISSING for cell in (word, word.upper(), "NaN")}
_WHOLES = msgspec.json.Decoder(list[int | None])
_REALS = msgspec.json.Decoder(list[float | None])
_NUMBERS = msgspec.json.Decoder(list[int | float | None])


class Kind(Enum):
    MISSING = auto()  # of a column: empty so far, so each later cell speaks for itself
    NUMBER = auto()
    BOOLEAN = auto()
    DATE = auto()
    CODE = auto()
    TEXT = auto()


def cell_kind(cell: str) -> Kind:
    """What a stripped cell looks like on its own."""
    if cell.lower() in MISSING:
        return Kind.MISSING
    if cell.lower() in BOOLEANS:
        return Kind.BOOLEAN
    if is_number(cell):
        return Kind.NUMBER
    if is_code(cell):
        return Kind.CODE
    return Kind.DATE if is_date(cell) else Kind.TEXT


def column_kind(cells: Sequence[str]) -> Kind:
    """The kind of at least half the cells that are not missing. One code makes them all text."""
    if (numbers := _decode(cells, _NUMBERS)) and numbers.count(None) < len(numbers):
        return Kind.NUMBER
    votes = Counter[Kind]()
    for cell, count in Counter(map(str.strip, cells)).items():
        votes[cell_kind(cell)] += count
    del votes[Kind.MISSING]
    if not votes:
        return Kind.MISSING
    if votes[Kind.CODE]:
        return Kind.CODE
    kind = max((Kind.NUMBER, Kind.BOOLEAN, Kind.DATE), key=votes.__getitem__)
    return kind if 2 * votes[kind] >= votes.total() else Kind.TEXT


@dataclass(frozen=True)
class Rule:
    """How the cells of one column are read. A cell that does not fit stays text."""

    name: str
    kind: Kind
    marks: str = "."  # the decimal marks that are possible
    order: str | None = None  # of day, month and year
    real: bool = False  # the column has fractions, so its 2 is 2.0

    def column(self, cells: Sequence[str], lines: Sequence[int]) -> Column:
        if self.kind is Kind.NUMBER and (numbers := self._plain_numbers(cells)) is not None:
            return numbers
        values = {}
        try:
            for cell in dict.fromkeys(cells):
                values[cell] = self.value(cell.strip())
        except UserError as error:
            line = lines[cells.index(cell)]
            raise UserError(f"line {line}, column {excerpt(self.name)}: {error}") from None
        return pack(list(map(values.__getitem__, cells)))

    def value(self, cell: str) -> Any:
        kind = self.kind
        if kind is Kind.TEXT or kind is Kind.CODE:
            return None if cell in BLANK else cell
        if cell.lower() in MISSING:
            return None
        if kind is Kind.MISSING:
            kind = cell_kind(cell)
        if kind is Kind.BOOLEAN:
            return BOOLEANS.get(cell.lower(), cell)
        if kind is Kind.DATE:
            return read_date(cell, self.order) or cell
        if (number := read_number(cell, self.marks)) is None:
            return cell
        return float(number) if self.real and abs(number) < _EXACT else number

    def _plain_numbers(self, cells: Sequence[str]) -> Column | None:
        """What `value` gives for each cell, in one call, when all are plain or missing."""
        if self.real and len(self.marks) > 1:
            return None
        decoder = _REALS if self.real else _NUMBERS if self.marks == "." else _WHOLES
        numbers = _decode(cells, decoder, comma=self.marks == ",")
        if numbers is None:
            return None
        if not self.real:
            return pack(numbers)
        reals = np.array(numbers, dtype=np.float64)
        return None if (np.abs(reals) >= _EXACT).any() else reals


def _decode(
    cells: Sequence[str], decoder: msgspec.json.Decoder[Any], *, comma: bool = False
) -> list[Any] | None:
    """Parse the cells as one JSON array. JSON's grammar suits: it refuses 007, inf and 1_000."""
    if comma:
        if "." in "".join(cells):
            return None
        cells = [cell.replace(",", ".") for cell in cells]
    for spelling in cells, map(_AS_NULL.get, cells, cells):
        try:
            numbers: list[Any] = decoder.decode(f"[{','.join(spelling)}]")
        except msgspec.DecodeError:
            continue
        if len(numbers) == len(cells):
            return numbers
    return None


class CellReader:
    """Rows of text in, batches out. Every row has one cell for each name."""

    def __init__(
        self,
        names: list[str],
        rows: Iterator[Row],
        options: TableOptions,
        declared: Mapping[str, Kind],
        *,
        point_is_usual: bool = True,
    ) -> None:
        sample = list(islice(rows, SAMPLE_ROWS))
        self._rows = chain(sample, rows)
        lines, columns = _transpose(sample, len(names))
        kinds = [
            declared.get(name) or column_kind(cells)
            for name, cells in zip(names, columns, strict=True)
        ]
        marks = _marks(kinds, columns, options, point_is_usual)
        orders = _orders(kinds, columns, options)
        self._rules = [
            _with_fractions(Rule(*fields), cells, lines)
            for *fields, cells in zip(names, kinds, marks, orders, columns, strict=True)
        ]

    def batches(self, size: int) -> Iterator[Batch]:
        for rows in groups(self._rows, size):
            lines, columns = _transpose(rows, len(self._rules))
            yield {
                rule.name: rule.column(cells, lines)
                for rule, cells in zip(self._rules, columns, strict=True)
            }


def _transpose(rows: list[Row], width: int) -> tuple[list[int], list[list[str]]]:
    cells: list[str] = []
    for _, row in rows:
        cells += row
    return [line for line, _ in rows], [cells[index::width] for index in range(width)]


def _marks(
    kinds: list[Kind], columns: list[list[str]], options: TableOptions, point_is_usual: bool
) -> list[str]:
    """Each column's decimal mark: the one its cells prove, else the one the other columns do."""
    if options.decimal:
        return [options.decimal] * len(columns)
    proven = [
        _proven_marks(cells, point_is_usual) if kind is Kind.NUMBER else set()
        for kind, cells in zip(kinds, columns, strict=True)
    ]
    in_file = set[str]().union(*proven)
    return [
        "".join(sorted(own or in_file))
        or ("." if point_is_usual and "," not in "".join(cells) else ",.")
        for own, cells in zip(proven, columns, strict=True)
    ]


def _proven_marks(cells: list[str], point_is_usual: bool) -> set[str]:
    text = "".join(cells)
    if point_is_usual and "." in text and "," not in text and _decode(cells, _NUMBERS):
        return {"."}
    return decimal_marks(set(map(str.strip, cells)))


def _orders(kinds: list[Kind], columns: list[list[str]], options: TableOptions) -> list[str | None]:
    """Each column's date order: the one its cells prove, else the one the other columns do."""
    proven = [
        date_orders(set(map(str.strip, cells))) if kind is Kind.DATE else set()
        for kind, cells in zip(kinds, columns, strict=True)
    ]
    in_file = set[str]().union(*proven)
    return [
        options.date_order or (min(own or in_file) if own or len(in_file) == 1 else None)
        for own in proven
    ]


def _with_fractions(rule: Rule, cells: list[str], lines: list[int]) -> Rule:
    """Read the sample, which brings out any doubt before a row is delivered, and note fractions."""
    column = rule.column(cells, lines)
    real = float in map(type, column) if isinstance(column, list) else column.dtype == np.float64
    return replace(rule, real=real)
