"""Converts text cells to typed values. Each column's type is inferred from its first rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np

from imbframe.errors import UserError
from imbframe.io.tables.columns import SAMPLE_ROWS, Batch, Column, Row, excerpt, to_column
from imbframe.io.tables.dates import date_orders, is_date, read_date
from imbframe.io.tables.numerals import decimal_marks, is_code, is_number, read_number
from imbframe.io.tables.options import TableOptions

BLANK = frozenset({"", "?", "<null>"})  # missing in any column; the last is KEEL's
MISSING = BLANK | {"na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-"}  # in lower case
BOOLEANS = {"true": True, "false": False}

_MAX_EXACT = 2**53  # a float holds every integer below this
_AS_NULL = {cell: "null" for word in MISSING for cell in (word, word.upper(), "NaN")}
_FLOATS = msgspec.json.Decoder(list[float | None])
_NUMBERS = msgspec.json.Decoder(list[int | float | None])


class Kind(Enum):
    """The type of a cell or of a column."""

    MISSING = auto()  # a column that is empty in the sample: later cells are typed one by one
    NUMBER = auto()
    BOOLEAN = auto()
    DATE = auto()
    CODE = auto()  # digits that are an identifier, such as the postcode 00701
    TEXT = auto()


def cell_kind(cell: str) -> Kind:
    """Infer the type of one stripped cell, without looking at its column."""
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
    """Infer a column's type: that of at least half its non-missing cells, or else text.

    The remaining cells may have only a few distinct values: three, or one for every ten cells.
    """
    numbers = _decode_numbers(cells, _NUMBERS, ".") or _decode_numbers(cells, _NUMBERS, ",")
    if numbers and numbers.count(None) < len(numbers):
        return Kind.NUMBER
    counts = Counter(map(str.strip, cells))
    distinct: dict[Kind, list[str]] = {kind: [] for kind in Kind}
    for cell in counts:
        distinct[cell_kind(cell)].append(cell)
    del distinct[Kind.MISSING]
    votes = Counter({kind: sum(counts[cell] for cell in seen) for kind, seen in distinct.items()})
    if not votes.total():
        return Kind.MISSING
    if votes[Kind.CODE] and all(cell.isdigit() for cell in distinct[Kind.NUMBER]):
        return Kind.CODE  # if 00701 is a postcode, so is 10115
    kind = max((Kind.NUMBER, Kind.BOOLEAN, Kind.DATE), key=votes.__getitem__)
    misfits = sum(len(seen) for other, seen in distinct.items() if other is not kind)
    fits = 2 * votes[kind] >= votes.total() and misfits <= max(3, votes.total() // 10)
    return kind if fits else Kind.TEXT


@dataclass(frozen=True)
class ColumnParser:
    """Parses the cells of one column. A cell that does not fit the column's type stays text."""

    name: str
    kind: Kind
    mark: str | None = "."  # the decimal mark, if it is known
    order: str | None = None  # of day, month and year, if it is known
    assume_point: bool = True  # if no mark is known, the point in 1.234 is a decimal point
    as_float: bool = False  # the column has fractions, so 2 is read as 2.0

    def parse_column(self, cells: Sequence[str], lines: Sequence[int]) -> Column:
        """Parse cells into an array if they are all numbers, and otherwise into a list."""
        numeric = self.kind in (Kind.NUMBER, Kind.MISSING)
        if numeric and (numbers := self._plain_numbers(cells)) is not None:
            return numbers
        return to_column(self.parse_cells(cells, lines))

    def parse_cells(self, cells: Sequence[str], lines: Any, unit: str = "line") -> list[Any]:
        """Parse each distinct cell once. `lines` and `unit` locate a cell in error messages."""
        values = dict.fromkeys(cells)
        try:
            for cell in values:
                values[cell] = self.parse_cell(cell.strip())
        except UserError as error:
            line = lines[cells.index(cell)]
            raise UserError(f"{unit} {line}, column {excerpt(self.name)}: {error}") from None
        return list(map(values.__getitem__, cells))

    def parse_cell(self, cell: str) -> Any:
        """Parse one stripped cell. A missing value becomes None."""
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
        usual = "." if self.assume_point and "," not in cell else None
        if (number := read_number(cell, self.mark or usual)) is None:
            return cell
        return float(number) if self.as_float and abs(number) < _MAX_EXACT else number

    def _plain_numbers(self, cells: Sequence[str]) -> Column | None:
        """Parse all cells at once, or return None unless each is a plain number or missing."""
        mark = self.mark or ("." if self.assume_point else None)
        numbers = _decode_numbers(cells, _FLOATS if self.as_float else _NUMBERS, mark)
        if numbers is None:
            return None
        if not self.as_float:
            return to_column(numbers)
        floats = np.array(numbers, dtype=np.float64)
        return None if (np.abs(floats) >= _MAX_EXACT).any() else floats


def _decode_numbers(
    cells: Sequence[str], decoder: msgspec.json.Decoder[Any], mark: str | None
) -> list[Any] | None:
    """Parse the cells as one JSON array, or return None. JSON rejects 007, inf and 1_000."""
    if mark != "." and "." in "".join(cells):
        return None
    if mark == ",":
        cells = [cell.replace(",", ".") for cell in cells]
    for array in _json_arrays(cells):
        try:
            numbers: list[Any] = decoder.decode(array)
        except msgspec.DecodeError:
            continue
        if len(numbers) == len(cells):
            return numbers
    return None


def _json_arrays(cells: Sequence[str]) -> Iterator[str]:
    """Yield the cells as a JSON array: verbatim, then with null for missing and 0.5 for .5."""
    yield f"[{','.join(cells)}]"
    array = f"[ {', '.join(map(_AS_NULL.get, cells, cells))}]"
    yield array.replace(" .", " 0.").replace("-.", "-0.")


class CellReader:
    """Converts rows of text cells to batches of typed columns.

    Every row must have one cell for each name. `declared` holds the types that the file states; the
    others are inferred from the first `SAMPLE_ROWS` rows.
    """

    def __init__(
        self,
        names: list[str],
        rows: Iterator[Row],
        options: TableOptions,
        declared: Mapping[str, Kind],
        *,
        assume_point: bool = True,
    ) -> None:
        sample = list(islice(rows, SAMPLE_ROWS))
        self._rows = chain(sample, rows)
        lines, columns = _transpose(sample, len(names))
        kinds = [
            declared.get(name) or column_kind(cells)
            for name, cells in zip(names, columns, strict=True)
        ]
        marks, orders = [], []
        for kind, cells in zip(kinds, columns, strict=True):
            marks.append(_detect_marks(cells, assume_point) if kind is Kind.NUMBER else set())
            orders.append(date_orders(map(str.strip, cells)) if kind is Kind.DATE else set())
        self._parsers = [
            _detect_floats(ColumnParser(name, kind, mark, order, assume_point), cells, lines)
            for name, kind, mark, order, cells in zip(
                names,
                kinds,
                _resolve(marks, options.decimal),
                _resolve(orders, options.date_order),
                columns,
                strict=True,
            )
        ]

    def batches(self) -> Iterator[Batch]:
        """Yield all rows, including those that the types were inferred from."""
        while rows := list(islice(self._rows, SAMPLE_ROWS)):
            lines, columns = _transpose(rows, len(self._parsers))
            yield {
                parser.name: parser.parse_column(cells, lines)
                for parser, cells in zip(self._parsers, columns, strict=True)
            }


def _transpose(rows: list[Row], width: int) -> tuple[list[int], list[list[str]]]:
    cells: list[str] = []
    for _, row in rows:
        cells += row
    return [line for line, _ in rows], [cells[index::width] for index in range(width)]


def _resolve(detected: list[set[str]], given: str | None) -> list[str | None]:
    """Choose each column's decimal mark or date order, or None where it is ambiguous.

    The user's option comes first, then what was detected in the column, then in the whole file.
    """
    in_file = set[str]().union(*detected)
    choices = [own or in_file for own in detected]
    return [given or (min(choice) if len(choice) == 1 else None) for choice in choices]


def _detect_marks(cells: list[str], assume_point: bool) -> set[str]:
    """Return the decimal marks that the cells show unambiguously."""
    text = "".join(cells)
    if "." not in text and "," not in text:
        return set()
    marks = decimal_marks(map(str.strip, cells))
    if _decode_numbers(cells, _NUMBERS, "."):
        return {"."} if assume_point else set(islice(marks, 1))
    return set(islice(marks, 1) if _decode_numbers(cells, _NUMBERS, ",") else marks)


def _detect_floats(parser: ColumnParser, cells: list[str], lines: list[int]) -> ColumnParser:
    """Set `as_float` from the sample. An ambiguous cell raises here, before any row is used."""
    column = parser.parse_column(cells, lines)
    found = float in map(type, column) if isinstance(column, list) else column.dtype == np.float64
    return replace(parser, as_float=found)
