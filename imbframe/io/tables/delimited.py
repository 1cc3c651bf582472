"""CSV and its relatives: find the delimiter and the header, and split lines into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from imbframe.errors import UserError
from imbframe.io.tables.cells import CellReader, Kind, cell_kind, column_kind
from imbframe.io.tables.columns import SAMPLE_ROWS, Contents, Line, Row, excerpt, require_distinct
from imbframe.io.tables.options import TableOptions

_DELIMITERS = "\t;|,"  # a tie goes to the earlier: 1,5;2,5 is two cells, not three
_LAYOUT_ROWS = 100  # these decide the delimiter and the header
_TITLE_ROWS = 30


def read_delimited(lines: Iterator[Line], options: TableOptions) -> Contents:
    head = list(islice(lines, SAMPLE_ROWS))
    delimiter = options.separator or _find_delimiter(head)
    rows = _split(chain(head, lines), delimiter)
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        raise UserError("every cell is empty. Check the program that wrote it.")
    width = _usual_width(sample[:_LAYOUT_ROWS])
    start, has_header = _find_start([cells for _, cells in sample], width, options.header)
    sample = sample[start:]
    header = [cell.strip() for cell in sample[0][1]] if has_header else []
    width = len(header) or width

    # Spreadsheets save the empty columns around a table too.
    used = [
        index
        for index in range(width)
        if any(index < len(cells) and cells[index].strip() for _, cells in sample)
    ]
    titles = [header[index] if header else "" for index in used]
    titles[0] = titles[0].removeprefix("# ")  # as numpy.savetxt writes a header
    names = [title or f"column{index + 1}" for index, title in zip(used, titles, strict=True)]
    require_distinct(names)
    body = _fit(chain(sample, rows), used, sample[0][1] if has_header else None, delimiter)
    reader = CellReader(names, body, options, {}, point_is_usual=delimiter != ";")
    return Contents(names, reader.batches, label=None if has_header else names[-1])


def _split(lines: Iterator[Line], delimiter: str) -> Iterator[Row]:
    """Yield the rows that hold anything. A space as the delimiter stands for any run of blanks."""
    for number, line in lines:
        if line.startswith("#") and (line.count(delimiter) == 0):
            continue
        if '"' in line:
            cells = _split_quoted(number, line, lines, delimiter)
        else:
            cells = line.split() if delimiter == " " else line.rstrip("\n").split(delimiter)
        if any(map(str.strip, cells)):
            yield number, cells


def _split_quoted(number: int, line: str, rest: Iterator[Line], delimiter: str) -> list[str]:
    """Split one row, which may go on in `rest`. Strictly, or a stray quote would swallow rows."""
    lines = chain([line], (text for _, text in rest))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    with suppress(csv.Error):
        return next(reader)
    if reader.line_num == 1:
        unpadded = re.sub(rf'"[^\S{re.escape(delimiter)}]+(?={re.escape(delimiter)}|$)', '"', line)
        with suppress(csv.Error):
            return next(csv.reader([unpadded], reader.dialect))
    raise UserError(
        f"line {number}: a quoted cell in {excerpt(line)} does not end with a quote, or is over "
        f"{csv.field_size_limit():,} characters. Close the quote, and double any inside it."
    )


def _find_delimiter(head: list[Line]) -> str:
    """The delimiter that cuts the most lines into one same number of cells."""

    def agreement(delimiter: str) -> tuple[int, int]:
        rows: list[Row] = []
        with suppress(UserError):  # quotes make no sense under a wrong delimiter
            rows.extend(islice(_split(iter(head), delimiter), _LAYOUT_ROWS))
        widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
        return max(widths.values(), default=0), len(rows)

    scores = {delimiter: agreement(delimiter) for delimiter in _DELIMITERS}
    best = max(_DELIMITERS, key=lambda delimiter: scores[delimiter][0])
    agreeing, rows = scores[best]
    if 2 * agreeing >= rows and agreeing:
        return best
    spaced, rows = agreement(" ")
    if spaced > max(agreeing, 0.8 * rows):
        return " "
    return best if agreeing else ","


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows)
    return max(widths, key=lambda width: (width > 1, widths[width], width))


def _find_start(rows: list[list[str]], width: int, header: bool | None) -> tuple[int, bool]:
    """Return the index of the table's first row, below any title, and whether it is a header."""
    rows = [[cell.strip() for cell in cells] for cells in rows[:_LAYOUT_ROWS]]
    first = next(i for i, cells in enumerate(rows) if _filled(cells) > 1 or len(cells) >= width)
    if any(cell_kind(cell) is Kind.NUMBER for cells in rows[:first] for cell in cells):
        first = 0  # that may be a row cut short, which must be reported
    if header is False:
        return first, False

    body = [cells for cells in rows[max(first + 1, len(rows) // 2) :] if len(cells) == width]
    kinds = [column_kind(cells) for cells in zip(*body, strict=True)]
    typed = [index for index, kind in enumerate(kinds) if kind not in (Kind.TEXT, Kind.MISSING)]
    # Words above columns of numbers, dates or truth values give a header away.
    candidates: dict[int, tuple[int, int]] = {}
    for index, cells in enumerate(rows[:_TITLE_ROWS]):
        seen = Counter(cell_kind(cells[column]) for column in typed if column < len(cells))
        words = seen[Kind.TEXT]
        values = seen.total() - words - seen[Kind.MISSING]
        if words or not values:
            candidates[index] = words, values
        if 2 * values > len(typed) and len(cells) >= width and _filled(cells) > 2 * (width > 2):
            break
        if not values and _filled(cells) >= width:
            break
    start = max(candidates, key=lambda index: _filled(rows[index]), default=first)
    words, values = candidates.get(start, (0, 0))
    if not typed:
        return start, header or not _recurs(rows[start], body)
    if words > values:
        return start, True
    if not words:
        return first, header or _counts_up(rows[first])
    if header or _counts_up(rows[start]):
        return start, True
    raise UserError(
        f"{excerpt(', '.join(rows[start]))} could be the header or a row: it has both words and "
        "values above columns of values. Pass --header or --no-header."
    )


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _recurs(cells: list[str], body: list[list[str]]) -> bool:
    """Whether any of `cells` comes again in its column, as categories do and names do not."""
    return any(
        cell and cell == other
        for row in body
        if row != cells
        for cell, other in zip(cells, row, strict=False)
    )


def _counts_up(cells: list[str]) -> bool:
    """Whether the row starts 0, 1, 2, 3, as the names that pandas gives an array's columns do."""
    names = [cell for cell in cells if cell]
    return len(names) > 4 and names[:-1] == [str(index) for index in range(len(names) - 1)]


def _fit(
    rows: Iterable[Row], used: list[int], header: list[str] | None, delimiter: str
) -> Iterator[Row]:
    """Yield the `used` cells of each row but the header, which joined files repeat."""
    width = used[-1] + 1
    unused = sorted(set(range(width)) - set(used))
    for number, cells in rows:
        if cells == header:
            continue
        if len(cells) != width or unused:
            spare = cells[width:] + [cells[index] for index in unused if index < len(cells)]
            if len(cells) < width or any(map(str.strip, spare)):
                raise UserError(
                    f"line {number}: {excerpt(delimiter.join(cells))} has {len(cells)} cells "
                    f"where the table has {len(used)} columns. Mend or remove the line, quote "
                    f"cells that hold {delimiter!r}, or pass --delimiter."
                )
            cells = [cells[index] for index in used]
        yield number, cells
