"""Finds a delimited file's layout: its delimiter, its rows, and its header below any title."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from imbframe.errors import UserError, excerpt
from imbframe.io.tables.columns import Line, Row
from imbframe.values.column_statistics import ColumnStatistics, text_type

_DELIMITERS = "\t;|,"  # a tie goes to the earlier: 1,5;2,5 is two cells, not three
LAYOUT_ROWS = 100  # the delimiter and the header are detected from this many rows
_TITLE_ROWS = 30
_LABEL_NAMES = frozenset({"label", "class", "target"})


def split_rows(lines: Iterator[Line], more: Iterator[Line], delimiter: str) -> Iterator[Row]:
    """Yield the non-empty rows. A space as the delimiter matches any run of whitespace.

    A quoted cell that the `lines` leave open goes on in `more`.
    """
    for number, line in lines:
        if line.startswith(("# ", "#\n")) and delimiter not in line:
            continue
        if '"' in line:
            cells = _split_quoted(number, line, chain(lines, more), delimiter)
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


def find_delimiter(head: list[Line]) -> str:
    """Return the delimiter that splits the most lines into the same number of cells."""

    def agreement(delimiter: str) -> tuple[int, int]:
        rows: list[Row] = []
        with suppress(UserError):  # quotes make no sense under a wrong delimiter
            rows.extend(islice(split_rows(iter(head), iter(()), delimiter), LAYOUT_ROWS))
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


def used_columns(sample: list[Row], header: list[str] | None) -> range:
    """Return the table's columns, without the empty ones that spreadsheets save around it."""
    used = [
        index
        for index in range(len(header) if header else usual_width(sample))
        if any(index < len(cells) and cells[index].strip() for _, cells in sample)
    ]
    return range(min(used) if header else 0, max(used, default=0) + 1)


def usual_width(rows: list[Row]) -> int:
    """Return the most common number of cells in a row, preferring a width above one."""
    widths = Counter(len(cells) for _, cells in rows[:LAYOUT_ROWS])
    return max(widths, key=lambda width: (width > 1, widths[width], width))


def find_start(sample: list[Row], header: bool | None) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether it is a header."""
    width = usual_width(sample)
    rows = [[cell.strip() for cell in cells] for _, cells in sample[:LAYOUT_ROWS]]
    first = _below_captions(sample, width)
    if header is False:
        return first, False

    body = [cells for cells in rows[max(first + 1, len(rows) // 2) :] if len(cells) == width]
    statistics = (
        ColumnStatistics.of(list(cells)) for cells in zip(*(body or rows[-1:]), strict=True)
    )
    typed = [index for index, stats in enumerate(statistics) if stats.is_typed]
    start = _likeliest_header(rows, first, typed)
    cells = rows[start]
    words, values = _words_and_values(cells, typed)
    if header or _is_range_header(cells):
        return start, True
    names_label = not _LABEL_NAMES.isdisjoint(map(str.lower, cells))
    like_names = not values or names_label
    # Require far more words than values: mistaking a data row for a header would silently drop it.
    if words > 4 * values + 1 or (like_names and not _recurs_below(cells, body)):
        return start, True
    if not words:
        return first, False
    raise UserError(
        f"line {sample[start][0]}: {excerpt(', '.join(cells))} could be the header or a row, as "
        "it is like the rows below only in part. Pass --header or --no-header."
    )


def _below_captions(sample: list[Row], width: int) -> int:
    """Return the index of the first row that is not a caption.

    A caption is a single non-numeric cell, in a row that is narrower than the table or is followed
    by a blank line.
    """
    for index, (number, cells) in enumerate(sample[:-1][:_TITLE_ROWS]):
        filled = [cell.strip() for cell in cells if cell.strip()]
        apart = width > 2 and sample[index + 1][0] > number + 1
        phrase = len(filled) == 1 and text_type(filled[0]) != "number"
        if not (phrase and (len(cells) < width or apart)):
            return index
    return min(len(sample) - 1, _TITLE_ROWS)


def _likeliest_header(rows: list[list[str]], first: int, typed: list[int]) -> int:
    """Return the fullest all-text row above the data, else the first row over half full."""
    fullest = max(map(_n_filled, rows))
    top = range(first, min(len(rows), first + _TITLE_ROWS))
    text_rows = []
    for index in top:
        cells = rows[index]
        words, values = _words_and_values(cells, typed)
        if words and not values:
            text_rows.append(index)
        unnamed_index = not cells[0]
        is_data = 2 * values > len(typed) and _n_filled(cells) > 2  # "Year,2024" is a caption
        if is_data or _n_filled(cells) + unnamed_index >= fullest:
            break
    if text_rows:
        return max(text_rows, key=lambda index: _n_filled(rows[index]))
    return next((i for i in top if 2 * (_n_filled(rows[i]) + (not rows[i][0])) > fullest), first)


def _words_and_values(cells: list[str], typed: list[int]) -> tuple[int, int]:
    """Count a row's text cells and value cells in the number, date and boolean columns."""
    seen = Counter(text_type(cells[index]) for index in typed if index < len(cells))
    return seen["text"], seen.total() - seen["text"] - seen["missing"]


def _n_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _recurs_below(cells: list[str], body: list[list[str]]) -> bool:
    """Whether a text cell repeats in its column, as a category would and a header would not."""
    others = [row for row in body if row != cells]
    return any(
        any(cell == row[index] for row in others if index < len(row))
        for index, cell in enumerate(cells)
        if text_type(cell) == "text"
    )


def _is_range_header(cells: list[str]) -> bool:
    """Whether the row starts 0, 1, 2, 3, like the default column names of pandas."""
    names = [cell for cell in cells if cell]
    return len(names) > 4 and names[:-1] == [str(index) for index in range(len(names) - 1)]
