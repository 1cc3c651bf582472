"""Opens a file, detects its format, and adds the file's name to any error."""

import gzip
import io
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import cast

from imbframe.errors import UserError
from imbframe.io.tables.arff import read_arff
from imbframe.io.tables.columns import ParsedFile
from imbframe.io.tables.delimited import DelimitedFile
from imbframe.io.tables.jsonlines import read_json_lines
from imbframe.io.tables.lines import Lines
from imbframe.io.tables.options import Format, TableOptions
from imbframe.io.tables.parquet import read_parquet
from imbframe.values.column_statistics import SAMPLE_ROWS
from imbframe.values.columns import NamedColumns, rebatch, row_count

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Other suffixes, such as .txt, .dat and .csv, are used too loosely to identify a format.
_SUFFIXES: dict[str, Format] = {
    ".arff": "arff",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
_JSON = re.compile(r'\s*(\[\s*(\{|$)|\{\s*("|\}|$))')
_ARFF = re.compile(r"\s*@(relation|attribute)\s", re.IGNORECASE)


class Table:
    """An open file, to be read once from start to end.

    Attributes:
        columns: The names, in order. For JSON Lines, the fields of the first records.
        parsers: By column, what has been decided about its values.
        label: The column that the format itself marks as the class, if any.
        categorical: The columns that the format declares nominal.
    """

    def __init__(self, name: str, file: io.BufferedReader, size: int, parsed: ParsedFile) -> None:
        self.columns, self.parsers = list(parsed.parsers), parsed.parsers
        self.label, self.categorical = parsed.label, parsed.categorical
        self._name, self._file, self._size, self._parsed = name, file, size, parsed
        self._rows_read = 0

    def batches(self, size: int) -> Iterator[NamedColumns]:
        """Yield the rows in file order, in batches of `size`. The last may be smaller."""
        if size < 1:
            raise ValueError(f"a batch holds at least one row, not {size}")
        with _wrap_errors(self._name):
            for batch in rebatch(self._parsed.batches, size):
                self._rows_read += row_count(batch)
                yield batch

    def progress(self) -> float | None:
        """Return the fraction of the file that has been read, or None if its size is unknown."""
        if (rows := self._parsed.rows) is not None:
            return self._rows_read / rows if rows else 1.0
        return min(self._file.tell() / self._size, 1.0) if self._size else None


@contextmanager
def open_table(path: Path, options: TableOptions = TableOptions()) -> Iterator[Table]:  # noqa: B008
    """Open `path`, or standard input for `-`. A broken or ambiguous file raises `UserError`."""
    piped = str(path) == "-"
    name = "standard input" if piped else str(path)
    with ExitStack() as stack:
        with _wrap_errors(name):
            file = _standard_input(stack) if piped else stack.enter_context(path.open("rb"))
            size = path.stat().st_size if not piped and file.seekable() else 0
            parsed = _read(file, options, stack, _format(path, options), on_disk=size > 0)
        yield Table(name, file, size, parsed)


def _standard_input(stack: ExitStack) -> io.BufferedReader:
    """Return standard input as a stream that supports `peek`, and is left open afterwards."""
    if isinstance(sys.stdin.buffer, io.BufferedReader):
        return sys.stdin.buffer
    reader: io.BufferedReader = io.BufferedReader(cast(io.RawIOBase, sys.stdin.buffer))
    stack.callback(reader.detach)
    return reader


def _format(path: Path, options: TableOptions) -> Format | None:
    return options.format or _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _read(
    file: io.BufferedReader,
    options: TableOptions,
    stack: ExitStack,
    form: Format | None,
    *,
    on_disk: bool,
) -> ParsedFile:
    stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
    magic = stream.peek(4)
    if magic.startswith(_WORKBOOKS):
        raise UserError("it is a workbook or a zip archive. Save the sheet as CSV, or unpack it.")
    if form == "parquet" or (form is None and magic.startswith(_PARQUET)):
        if on_disk and stream is file:
            return read_parquet(file.fileno(), options.parser())
        copy = stack.enter_context(TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy)  # its metadata is at its end
        copy.flush()
        return read_parquet(copy.fileno(), options.parser())

    text = io.TextIOWrapper(stream, options.encoding)
    stack.callback(text.detach)
    lines = Lines(text, stack.enter_context(ThreadPoolExecutor(2)) if on_disk else None)
    if not (filled := [line for _, line in lines.peek(SAMPLE_ROWS) if line.strip()]):
        raise UserError("it is empty. Check the program that wrote it.")
    first = next((line for line in filled if line.lstrip()[0] != "%"), "")  # as ARFF's comments
    if "\0" in first[:2]:
        raise UnicodeError  # UTF-16 with no byte-order mark decodes as UTF-8 with NULs
    if form in ("arff", "keel") or (form is None and _ARFF.match(first)):
        return read_arff(lines, options.parser())
    if form == "jsonl" or (form is None and _JSON.match(first)):
        return read_json_lines(lines, options.parser())
    return DelimitedFile(lines, options).parsed


@contextmanager
def _wrap_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except UnicodeError as error:
        cause = "it is not text in the expected encoding"
        if isinstance(error, UnicodeDecodeError):
            near = error.object[max(error.start - 12, 0) : error.end + 12]
            cause = f"{repr(near)[1:]} is not {error.encoding} text"
        raise UserError(
            f"{name}: {cause}. Save it as UTF-8, or pass --encoding: Excel writes cp1252 for "
            '"CSV" and utf-16 for "Unicode text".'
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{name}: its gzip data is damaged ({error}). Copy it again.") from None
    except OSError as error:
        raise UserError(f"{name}: {error.strerror}. Give the path of a readable file.") from None
