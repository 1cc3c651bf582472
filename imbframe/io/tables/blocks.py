"""Reads a tidy block of CSV rows through DuckDB."""

import re
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from imbframe.io.tables.database import query
from imbframe.values.column_statistics import ColumnStatistics
from imbframe.values.columns import NamedColumns
from imbframe.values.numerals import MAX_EXACT
from imbframe.values.parser import Parser


class BlockReader:
    """DuckDB parses the columns whose `sample` is plain numbers, and gives the others as text.

    Args:
        odd_starts: A pattern of the first cells that mark a row as perhaps no record.
    """

    def __init__(
        self,
        parsers: dict[str, Parser],
        statistics: dict[str, ColumnStatistics],
        sample: dict[str, list[str]],
        delimiter: str,
        odd_starts: str,
    ) -> None:
        marks = {parser.usual_mark for parser in parsers.values() if parser.kind == "number"}
        mark = "," if marks <= {",", None} and delimiter != "," else "."
        plain = {
            name: statistics[name].numbers
            for name, parser in parsers.items()
            if parser.usual_mark == mark and is_plain(parser, statistics[name])
        }
        self._parsers, self._is_plain = parsers, [name in plain for name in parsers]
        words = {sample[n][i] for n in plain for i in np.flatnonzero(np.isnan(plain[n])).tolist()}
        types = {
            f"c{j}": "DOUBLE" if name in plain else "VARCHAR" for j, name in enumerate(parsers)
        }
        texts = [name for name in types if types[name] == "VARCHAR"]
        self._parameters = delimiter, mark, sorted({"", *words})
        self._options = (
            f"auto_detect = false, header = false, columns = {types}, quote = '\"', escape = '\"', "
            "delim = ?, decimal_separator = ?, nullstr = ?"
        ) + f", force_not_null = {texts}" * bool(texts)
        gap = re.escape(delimiter)
        self._odd_row = re.compile(rf'\n(?:[ \t"{gap}]+\n|[ "]*(?i:{odd_starts})[ "]*{gap})')

    def __call__(self, block: str) -> NamedColumns | None:
        """The block's typed columns, or None if it is not tidy."""
        with TemporaryFile() as file:
            file.write(block.encode())
            file.flush()
            try:
                sql = f"FROM read_csv('/dev/fd/{file.fileno()}', {self._options})"
                arrays = query(sql, *self._parameters)
                columns = list(map(_typed, self._parsers.values(), arrays, self._is_plain))
            except ValueError:
                return None
        starts_with_numbers = self._is_plain[0] and not np.ma.is_masked(arrays[0])
        if not starts_with_numbers and self._odd_row.search(f"\n{block}\n"):
            return None
        is_padded = '"' in block and '  "' in block  # DuckDB would keep such quotes
        return None if is_padded else dict(zip(self._parsers, columns, strict=True))


def is_plain(parser: Parser, stats: ColumnStatistics) -> bool:
    """Whether floats hold the sample exactly, and are what the parser would make of it."""
    if parser.kind != "number" or stats.numbers is None:
        return False
    is_same_mark = stats.plain_mark in (None, parser.usual_mark)
    return is_same_mark and not (np.abs(stats.numbers) >= MAX_EXACT).any()


def _typed(parser: Parser, array: Any, is_numeric: bool) -> Any:
    if not is_numeric:
        return parser.convert(array.tolist())
    numbers = np.ma.filled(array, np.nan)
    if (np.abs(numbers) >= MAX_EXACT).any():
        raise ValueError("a float has rounded a number")
    return parser.convert_floats(numbers)
