"""Reads CSV and similar files: detects the delimiter, and splits lines into rows of equal width."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from imbframe.errors import UserError
from imbframe.io.tables.cells import CellReader
from imbframe.io.tables.columns import SAMPLE_ROWS, Line, ParsedFile, Row, excerpt, require_distinct
from imbframe.io.tables.header import LAYOUT_ROWS, find_start, usual_width
from imbframe.io.tables.options import TableOptions

_DELIMITERS = "\t;|,"  # a tie goes to the earlier: 1,5;2,5 is two cells, not three
_TOTALS = frozenset({"total", "totals", "total:", "grand total", "sum"})


def read_delimited(lines: Iterator[Line], options: TableOptions) -> ParsedFile:
    """Detect a delimited file's layout, and return its rows as lazy batches."""
    head = list(islice(lines, SAMPLE_ROWS))
    delimiter = options.separator or _find_delimiter(head)
    rows = _split(chain(head, lines), delimiter)
    sample = list(islice(rows, SAMPLE_ROWS))
    if not sample:
        raise UserError("every cell is empty. Check the program that wrote it.")
    start, has_header = find_start(sample, options.header)
    sample = sample[start:]
    header = sample[0][1] if has_header else None
    span = _used_columns(sample, header)
    titles = [header[index].strip() if header else "" for index in span]
    titles[0] = titles[0].removeprefix("# ")  # as numpy.savetxt writes a header
    names = [title or f"column{number}" for number, title in enumerate(titles, 1)]
    require_distinct(names)
    body = _reject_totals(_trim_rows(chain(sample, rows), span, header, delimiter))
    reader = CellReader(names, body, options, {}, assume_point=delimiter != ";")
    return ParsedFile(names, reader.batches(), label=None if has_header else names[-1])


def _split(lines: Iterator[Line], delimiter: str) -> Iterator[Row]:
    """Yield the non-empty rows. A space as the delimiter matches any run of whitespace."""
    for number, line in lines:
        if line.startswith(("# ", "#\n")) and delimiter not in line:
            continue
        if '"' in line:
            cells = _split_quoted(number, line, lines, delimiter)
        else:
            cells = line.split() if delimiter == " " else line.rstrip("\n").split(delimiter)
        if any(map(str.strip, cells)):
            yield number, cells


def _split_quoted(number: int, line: str, rest: Iterator[Line], delimiter: str) -> list[str]:
    """Split a row with quoted cells, which may continue on the lines of `rest`.

    Parsing is strict, because an unclosed quote would otherwise swallow the following rows.
    """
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
    """Return the delimiter that splits the most lines into the same number of cells."""

    def agreement(delimiter: str) -> tuple[int, int]:
        rows: list[Row] = []
        with suppress(UserError):  # quotes make no sense under a wrong delimiter
            rows.extend(islice(_split(iter(head), delimiter), LAYOUT_ROWS))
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


def _used_columns(sample: list[Row], header: list[str] | None) -> range:
    """Return the table's columns, without the empty ones that spreadsheets save around it."""
    used = [
        index
        for index in range(len(header) if header else usual_width(sample))
        if any(index < len(cells) and cells[index].strip() for _, cells in sample)
    ]
    return range(min(used) if header else 0, max(used, default=0) + 1)


def _trim_rows(
    rows: Iterable[Row], span: range, header: list[str] | None, delimiter: str
) -> Iterator[Row]:
    """Yield each row's cells in `span`. Skips the header, which concatenated files repeat."""
    start, stop = span.start, span.stop
    for number, cells in rows:
        if cells == header:
            continue
        if start or len(cells) != stop:
            if len(cells) < stop or any(map(str.strip, cells[:start] + cells[stop:])):
                raise UserError(
                    f"line {number}: {excerpt(delimiter.join(cells))} does not fit the table's "
                    f"{len(span)} columns: it has {len(cells)}. Fix or remove the line, quote "
                    f"cells that hold {delimiter!r}, or pass --delimiter."
                )
            cells = cells[start:stop]
        yield number, cells


def _reject_totals(rows: Iterable[Row]) -> Iterator[Row]:
    """Raise if only the last row starts with "Total". If others do too, it is a category."""
    totals: list[int] = []
    number = 0
    for number, cells in rows:
        if len(totals) < 2 and cells[0].strip().lower() in _TOTALS:
            totals.append(number)
        yield number, cells
    if totals == [number]:
        raise UserError(
            f"line {number}: the last row starts with {excerpt(cells[0])}, so it seems to add up "
            "the others. Remove it, or move it up if it is a record."
        )
