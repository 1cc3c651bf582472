"""Defines the options that override what is detected from a file's content."""

import io
from dataclasses import dataclass
from typing import Literal, get_args

from imbframe.errors import UserError
from imbframe.values.dates import DateOrder
from imbframe.values.numerals import DecimalMark
from imbframe.values.parser import Parser

Format = Literal["csv", "tsv", "jsonl", "parquet", "arff", "keel"]

DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class TableOptions:
    """The options for reading a file. Each field matches a flag, and None means auto-detect."""

    format: Format | None = None
    delimiter: str | None = None
    decimal: DecimalMark | None = None
    header: bool | None = None
    date_order: DateOrder | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        for flag, value, choices in (
            ("--format", self.format, get_args(Format)),
            ("--decimal", self.decimal, get_args(DecimalMark)),
            ("--date-order", self.date_order, get_args(DateOrder)),
        ):
            if value is not None and value not in choices:
                raise UserError(f"{flag} is {value!r}. Use one of {', '.join(map(repr, choices))}.")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise UserError(
                f"--delimiter is {self.delimiter!r}. Use 'tab', 'space' or one character "
                "that is not a quote or a line end."
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise UserError(
                f"--encoding is {self.encoding!r}, which names no text encoding. "
                "Common ones are utf-8, utf-16 and cp1252."
            ) from None

    def parser(self, *, assume_point: bool = True) -> Parser:
        """What these options decide about the values."""
        return Parser(None, self.decimal, self.date_order, assume_point)

    @property
    def separator(self) -> str | None:
        """The delimiter as a character, or None if it must be detected."""
        if self.delimiter is None:
            return "\t" if self.format == "tsv" else None
        return DELIMITER_NAMES.get(self.delimiter, self.delimiter)
