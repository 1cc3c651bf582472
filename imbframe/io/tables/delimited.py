"""Reads CSV and similar files.

DuckDB reads the rows, a block at a time. The first rows, which decide the layout and the types,
and any block that is untidy or broken, are split by `csv`, which knows their lines.
"""

import io
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice

from imbframe.errors import UserError, excerpt
from imbframe.io.tables import columns
from imbframe.io.tables.blocks import BlockReader, is_plain
from imbframe.io.tables.columns import ParsedFile, Row
from imbframe.io.tables.layout import find_delimiter, find_start, split_rows, used_columns
from imbframe.io.tables.lines import Lines
from imbframe.io.tables.options import TableOptions
from imbframe.values.column_statistics import SAMPLE_ROWS, text_type
from imbframe.values.columns import NamedColumns

_TOTAL = re.compile(r"totals?|total:|grand total|sum", re.IGNORECASE)


class DelimitedFile:
    """A file whose layout and parsers have been inferred from its first rows."""

    def __init__(self, lines: Lines, options: TableOptions) -> None:
        self._lines = lines
        self._delimiter = options.separator or find_delimiter(lines.peek(SAMPLE_ROWS))
        rows = split_rows(lines, lines, self._delimiter)
        if not (sample := list(islice(rows, SAMPLE_ROWS))):
            raise UserError("every cell is empty. Check the program that wrote it.")
        start, has_header = find_start(sample, options.header)
        self._header = header = sample[start][1] if has_header else None
        self._span = used_columns(sample[start:], header)
        titles = [header[index].strip() if header else "" for index in self._span]
        titles[0] = titles[0].removeprefix("# ")  # as numpy.savetxt writes a header
        names = [title or f"column{number}" for number, title in enumerate(titles, 1)]
        columns.require_distinct(names)
        self._totals: list[Row] = []
        self._last_row: Row | None = None
        sample = list(islice(self._trimmed(chain(sample[start:], rows)), SAMPLE_ROWS))
        self._cells = columns.transposed(names, sample)
        self._profiles = columns.profiles_of(self._cells)
        given = options.parser(assume_point=self._delimiter != ";")
        self._parsers = columns.parsers_of(self._profiles, given)
        self.parsed = ParsedFile(
            self._parsers, self._batches(sample), None if header else names[-1]
        )

    def _block_reader(self) -> Callable[[str], NamedColumns | None]:
        title = self._header[0].strip() if self._header else "total"
        is_numeric_header = text_type(title) == "number"  # a repeat of it would pass for a row
        if self._delimiter == " " or self._span.start or len(self._span) == 1 or is_numeric_header:
            return lambda _: None
        odd_starts = f"{_TOTAL.pattern}|{re.escape(title)}"
        return BlockReader(self._parsers, self._profiles, self._cells, self._delimiter, odd_starts)

    def _batches(self, sample: list[Row]) -> Iterator[NamedColumns]:
        # Each query costs DuckDB a fixed time for each column, so wide tables get larger blocks.
        scale, profiles = min(1 + len(self._span) // 100, 8), self._profiles
        plain = {
            name: parser.convert_floats(profiles[name].numbers)
            for name, parser in self._parsers.items()
            if is_plain(parser, profiles[name])
        }
        yield columns.parse_rows(self._parsers, sample, plain)
        for (number, block), batch in self._lines.blocks(self._block_reader(), scale):
            if batch:
                self._last_row = None if block.strip() else self._last_row
                yield batch
                continue
            own = enumerate(io.StringIO(block), number)
            rows = self._trimmed(split_rows(own, self._lines, self._delimiter))
            while part := list(islice(rows, SAMPLE_ROWS)):
                yield columns.parse_rows(self._parsers, part)
        if self._totals == [self._last_row]:  # if other rows start so too, it is a category
            raise UserError(
                f"line {self._totals[0][0]}: the last row starts with "
                f"{excerpt(self._totals[0][1][0])}, so it seems to add up the others. Remove it, "
                "or move it up if it is a record."
            )

    def _trimmed(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Each row's cells within the table. Skips the header, which joined files repeat."""
        start, stop = self._span.start, self._span.stop
        for number, cells in (row for row in rows if row[1] != self._header):
            if len(cells) < stop or any(map(str.strip, cells[:start] + cells[stop:])):
                raise UserError(
                    f"line {number}: {excerpt(self._delimiter.join(cells))} does not fit the "
                    f"table's {stop - start} columns: it has {len(cells)}. Fix or remove the line, "
                    f"quote cells that hold {self._delimiter!r}, or pass --delimiter."
                )
            self._last_row = number, cells[start:stop]
            if len(self._totals) < 2 and _TOTAL.fullmatch(cells[start].strip()):
                self._totals.append(self._last_row)
            yield self._last_row
