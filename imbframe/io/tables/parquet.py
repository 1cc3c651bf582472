"""Reads Parquet files through DuckDB, a slice of rows at a time."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from imbframe.errors import UserError
from imbframe.io.tables.columns import ParsedFile, parse_strings, parsers_of, profiles_of
from imbframe.io.tables.database import query
from imbframe.values.column_statistics import SAMPLE_ROWS
from imbframe.values.columns import Column, NamedColumns, to_column, to_json_type
from imbframe.values.parser import Parser

_SLICE_CELLS = 8_000_000
_TEXT = re.compile(r"VARCHAR|DATE|TIMESTAMP[\w ]*")  # the types that are fetched as text
_ZONED = "TIMESTAMP WITH TIME ZONE"


def read_parquet(descriptor: int, given: Parser) -> ParsedFile:
    source = f"read_parquet('/dev/fd/{descriptor}')"
    names, types = (column.tolist() for column in _query(f"DESCRIBE FROM {source}")[:2])
    total = int(_query(f"SELECT count(*) FROM {source}")[0][0])
    casts = [f"#{number}{_cast(kind)}" for number, kind in enumerate(types, 1)]
    selection = f"SELECT {', '.join(casts) if '::' in ''.join(casts) else '*'} FROM {source}"
    texts = [name for name, kind in zip(names, types, strict=True) if _TEXT.fullmatch(kind)]
    parsers = dict.fromkeys(names, given)

    def batches() -> Iterator[NamedColumns]:
        step = max(_SLICE_CELLS // (len(names) + 10 * len(texts)), SAMPLE_ROWS)
        for start, stop in pairwise([*range(0, total, step), total]):
            rows = f" WHERE file_row_number BETWEEN {start} AND {stop - 1}" if total > step else ""
            batch = dict(zip(names, map(_column, _query(selection + rows), types), strict=True))
            if not start:
                parsers.update(parsers_of(profiles_of({n: batch[n] for n in texts}), given))
            numbers = range(start + 1, stop + 1)
            for name in texts:
                batch[name] = parse_strings(name, parsers[name], batch[name], numbers, "row")
            yield batch

    return ParsedFile(parsers, batches(), rows=total)


def _query(sql: str) -> list[Any]:
    try:
        return query(sql)
    except ValueError as error:
        cause = re.sub(r""" ?['"]/dev/fd/\d+['"]""", "", str(error))
        raise UserError(
            f"it cannot be read as Parquet ({cause!r}). If it is cut short, copy it again."
        ) from None


def _cast(kind: str) -> str:
    """DuckDB would need pytz for a zoned timestamp, and numpy would round a long whole number."""
    naive = f"::{kind.replace(_ZONED, 'TIMESTAMP')}" * (_ZONED in kind)
    is_text = _TEXT.fullmatch(kind) or re.fullmatch(r"DECIMAL\(\d+,0\)", kind)
    return naive + "::VARCHAR" * bool(is_text) + " || 'Z'" * (kind == _ZONED)


def _column(array: Any, kind: str) -> Column:
    if array.dtype.kind == "f" and not np.isinf(array).any():
        return np.ma.filled(array, np.nan).astype(np.float64, copy=False)
    if array.dtype.kind in "iu" and array.dtype != np.uint64 and not np.ma.is_masked(array):
        return np.asarray(array, np.int64)
    if array.dtype.kind in "iub" or _TEXT.fullmatch(kind):
        return array.tolist()
    if array.dtype == object and kind.startswith("DECIMAL") and kind.endswith(")"):
        return to_column([digits and int(digits) for digits in array.tolist()])
    cells = zip(np.ma.getdata(array), np.ma.getmaskarray(array), strict=True)
    return to_column(
        [None if null else to_json_type(v, in_utc=_ZONED in kind) for v, null in cells]
    )
