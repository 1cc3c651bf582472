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
from imbframe.io.tables.columns import SAMPLE_ROWS, Batch, Column, Row, excerpt, pack
from imbframe.io.tables.dates import date_orders, is_date, read_date
from imbframe.io.tables.numerals import decimal_marks, is_code, is_number, read_number
from imbframe.io.tables.options import TableOptions

BLANK = frozenset({"", "?", "<null>"})  # missing in any column; the last is KEEL's
MISSING = BLANK | {"na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-"}  # in lower case
BOOLEANS = {"true": True, "false": False}

_EXACT = 2**53  # a float holds every integer below this
_AS_NULL = {cell: "null" for word in MISSING for cell in (word, word.upper(), "NaN")}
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
    """The kind of at least half the cells that are not missing, if few words are left over."""
    numbers = _decode(cells, _NUMBERS, ".") or _decode(cells, _NUMBERS, ",")
    if numbers and numbers.count(None) < len(numbers):
        return Kind.NUMBER
    counts = Counter(map(str.strip, cells))
    spellings: dict[Kind, list[str]] = {kind: [] for kind in Kind}
    for cell in counts:
        spellings[cell_kind(cell)].append(cell)
    del spellings[Kind.MISSING]
    votes = Counter({kind: sum(counts[cell] for cell in seen) for kind, seen in spellings.items()})
    if not votes.total():
        return Kind.MISSING
    if votes[Kind.CODE] and all(cell.isdigit() for cell in spellings[Kind.NUMBER]):
        return Kind.CODE  # if 00701 is a postcode, so is 10115
    kind = max((Kind.NUMBER, Kind.BOOLEAN, Kind.DATE), key=votes.__getitem__)
    strays = sum(len(seen) for other, seen in spellings.items() if other is not kind)
    fits = 2 * votes[kind] >= votes.total() and strays <= max(3, votes.total() // 10)
    return kind if fits else Kind.TEXT


@dataclass(frozen=True)
class Rule:
    """How the cells of one column are read. A cell that does not fit stays text."""

    name: str
    kind: Kind
    mark: str | None = "."  # the decimal mark, if it is known
    order: str | None = None  # of day, month and year, if it is known
    point_is_usual: bool = True  # with no mark known, 1.234 is taken at face value
    real: bool = False  # the column has fractions, so its 2 is 2.0

    def column(self, cells: Sequence[str], lines: Sequence[int]) -> Column:
        numeric = self.kind in (Kind.NUMBER, Kind.MISSING)
        if numeric and (numbers := self._plain_numbers(cells)) is not None:
            return numbers
        return pack(self.values(cells, lines))

    def values(self, cells: Sequence[str], lines: Any, unit: str = "line") -> list[Any]:
        values = dict.fromkeys(cells)
        try:
            for cell in values:
                values[cell] = self.value(cell.strip())
        except UserError as error:
            line = lines[cells.index(cell)]
            raise UserError(f"{unit} {line}, column {excerpt(self.name)}: {error}") from None
        return list(map(values.__getitem__, cells))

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
        usual = "." if self.point_is_usual and "," not in cell else None
        if (number := read_number(cell, self.mark or usual)) is None:
            return cell
        return float(number) if self.real and abs(number) < _EXACT else number

    def _plain_numbers(self, cells: Sequence[str]) -> Column | None:
        """What `value` gives for each cell, in one call, when all are plain or missing."""
        mark = self.mark or ("." if self.point_is_usual else None)
        numbers = _decode(cells, _REALS if self.real else _NUMBERS, mark)
        if numbers is None:
            return None
        if not self.real:
            return pack(numbers)
        reals = np.array(numbers, dtype=np.float64)
        return None if (np.abs(reals) >= _EXACT).any() else reals


def _decode(
    cells: Sequence[str], decoder: msgspec.json.Decoder[Any], mark: str | None
) -> list[Any] | None:
    """Parse the cells as one JSON array. JSON's grammar suits: it refuses 007, inf and 1_000."""
    if mark != "." and "." in "".join(cells):
        return None
    if mark == ",":
        cells = [cell.replace(",", ".") for cell in cells]
    for array in _arrays(cells):
        try:
            numbers: list[Any] = decoder.decode(array)
        except msgspec.DecodeError:
            continue
        if len(numbers) == len(cells):
            return numbers
    return None


def _arrays(cells: Sequence[str]) -> Iterator[str]:
    """The cells as they are, then with null for what is missing and 0.5 for .5."""
    yield f"[{','.join(cells)}]"
    array = f"[ {', '.join(map(_AS_NULL.get, cells, cells))}]"
    yield array.replace(" .", " 0.").replace("-.", "-0.")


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
        marks, orders = [], []
        for kind, cells in zip(kinds, columns, strict=True):
            marks.append(_proven_marks(cells, point_is_usual) if kind is Kind.NUMBER else set())
            orders.append(date_orders(map(str.strip, cells)) if kind is Kind.DATE else set())
        self._rules = [
            _with_fractions(Rule(name, kind, mark, order, point_is_usual), cells, lines)
            for name, kind, mark, order, cells in zip(
                names,
                kinds,
                _settle(marks, options.decimal),
                _settle(orders, options.date_order),
                columns,
                strict=True,
            )
        ]

    def batches(self) -> Iterator[Batch]:
        while rows := list(islice(self._rows, SAMPLE_ROWS)):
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


def _settle(proven: list[set[str]], given: str | None) -> list[str | None]:
    """Each column's convention: as given, else as its own cells prove, else as the others' do."""
    in_file = set[str]().union(*proven)
    choices = [own or in_file for own in proven]
    return [given or (min(choice) if len(choice) == 1 else None) for choice in choices]


def _proven_marks(cells: list[str], point_is_usual: bool) -> set[str]:
    text = "".join(cells)
    if "." not in text and "," not in text:
        return set()
    marks = decimal_marks(map(str.strip, cells))
    if _decode(cells, _NUMBERS, "."):
        return {"."} if point_is_usual else set(islice(marks, 1))
    return set(islice(marks, 1) if _decode(cells, _NUMBERS, ",") else marks)


def _with_fractions(rule: Rule, cells: list[str], lines: list[int]) -> Rule:
    """Read the sample, which brings out any doubt before a row is delivered, and note fractions."""
    column = rule.column(cells, lines)
    real = float in map(type, column) if isinstance(column, list) else column.dtype == np.float64
    return replace(rule, real=real)
