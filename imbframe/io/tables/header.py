"""Finds where a delimited table starts, below any title, and whether its first row is a header."""

from collections import Counter

from imbframe.errors import UserError
from imbframe.io.tables.cells import Kind, cell_kind, column_kind
from imbframe.io.tables.columns import Row, excerpt

LAYOUT_ROWS = 100  # the delimiter and the header are detected from this many rows
_TITLE_ROWS = 30
_LABEL_NAMES = frozenset({"label", "class", "target"})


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
    kinds = [column_kind(cells) for cells in zip(*(body or rows[-1:]), strict=True)]
    typed = [index for index, kind in enumerate(kinds) if kind not in (Kind.TEXT, Kind.MISSING)]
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
        phrase = len(filled) == 1 and cell_kind(filled[0]) is not Kind.NUMBER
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
    seen = Counter(cell_kind(cells[index]) for index in typed if index < len(cells))
    return seen[Kind.TEXT], seen.total() - seen[Kind.TEXT] - seen[Kind.MISSING]


def _n_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _recurs_below(cells: list[str], body: list[list[str]]) -> bool:
    """Whether a text cell repeats in its column, as a category would and a header would not."""
    others = [row for row in body if row != cells]
    return any(
        any(cell == row[index] for row in others if index < len(row))
        for index, cell in enumerate(cells)
        if cell_kind(cell) is Kind.TEXT
    )


def _is_range_header(cells: list[str]) -> bool:
    """Whether the row starts 0, 1, 2, 3, like the default column names of pandas."""
    names = [cell for cell in cells if cell]
    return len(names) > 4 and names[:-1] == [str(index) for index in range(len(names) - 1)]
