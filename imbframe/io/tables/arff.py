"""Reads Weka's ARFF format, dense or sparse, and KEEL's dialect of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import get_args

from imbframe.errors import UserError, excerpt, suggest
from imbframe.io.tables import columns
from imbframe.io.tables.columns import Line, ParsedFile, Row
from imbframe.values.column_statistics import SAMPLE_ROWS, text_type
from imbframe.values.dates import DateOrder
from imbframe.values.parser import Kind, Parser

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|[a-zA-Z]+)(.*)")
_CELL = re.compile(  # groups: a cell, its terminator, or the unparsable rest of the line
    rf"""\s*((?!['"\s])(?!\d+ +['"])[^,\t%]*|(?:\d+ +)?(?:{_QUOTED}))\s*(,|(?<=\t)|$|%.*)|(.+)"""
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_NUMERIC: dict[str, Kind] = dict.fromkeys(("numeric", "real", "integer"), "number")
_KINDS: dict[str, Kind] = {**_NUMERIC, "string": "category", "date": "timestamp"}


@dataclass(frozen=True)
class Attribute:
    """One column, as an @attribute line declares it."""

    name: str
    kind: Kind
    levels: tuple[str, ...] = ()  # the values of a nominal attribute
    pattern: str = ""  # a date's format, in Java's SimpleDateFormat notation


def read_arff(lines: Iterator[Line], given: Parser) -> ParsedFile:
    """Parse the header of an ARFF or KEEL file, and return its rows as lazy batches."""
    stripped = ((number, line.strip()) for number, line in lines)
    content = ((number, line) for number, line in stripped if line and line[0] != "%")
    attributes, label = _read_header(content)
    names = [attribute.name for attribute in attributes]
    kinds = {attribute.name: attribute.kind for attribute in attributes}
    rows = _parse_rows(content, attributes)
    sample = list(islice(rows, SAMPLE_ROWS))
    given = replace(given, date_order=given.date_order or _date_order(attributes))
    parsers = columns.parsers_of(
        columns.profiles_of(columns.transposed(names, sample)), given, kinds
    )
    parts = chain([sample], iter(lambda: list(islice(rows, SAMPLE_ROWS)), []))
    nominal = frozenset(attribute.name for attribute in attributes if attribute.levels)
    return ParsedFile(parsers, (columns.parse_rows(parsers, p) for p in parts), label, nominal)


def _read_header(lines: Iterator[Line]) -> tuple[list[Attribute], str]:
    """Read up to @data, and return the attributes and the name of the class."""
    attributes: list[Attribute] = []
    outputs: list[str] = []
    for number, line in lines:
        keyword = line.split()[0].lower()
        rest = line[len(keyword) :].strip()
        if keyword == "@data" and attributes:
            break
        if keyword == "@attribute":
            attributes.append(_parse_attribute(number, rest))
        elif keyword in ("@output", "@outputs"):
            outputs = [_unquote(name) for name in _split(number, rest)]
        elif keyword not in ("@relation", "@input", "@inputs"):
            raise UserError(
                f"line {number}: {excerpt(line)} is out of place. Declare each column with "
                "@attribute on a line of its own, then put @data above the rows."
            )
    else:
        raise UserError("it has no @data line, so it may be cut short. Put @data above the rows.")
    names = [attribute.name for attribute in attributes]
    columns.require_distinct(names)
    label = (outputs or names)[-1]
    if label not in names:
        raise UserError(
            f"@outputs names {excerpt(label)}, which no @attribute declares. "
            f"Name one that is declared.{suggest(label, names)}"
        )
    return attributes, label


def _parse_attribute(number: int, declaration: str) -> Attribute:
    if match := _ATTRIBUTE.fullmatch(declaration):
        name, kind = _unquote(match[1]), match[2]
        if kind.startswith("{"):
            levels = tuple(map(_unquote, _split(number, kind[1:-1])))
            is_numeric = set(map(text_type, levels)) == {"number"}
            return Attribute(name, "number" if is_numeric else "category", levels)
        if kind.lower() in _KINDS:
            return Attribute(name, _KINDS[kind.lower()], pattern=match[3])
    raise UserError(
        f"line {number}: the attribute {excerpt(declaration)} has no type that can be read. "
        f"Use {', '.join(_KINDS)} or {{a, b}}, and quote a name that holds spaces."
    )


def _date_order(attributes: list[Attribute]) -> DateOrder | None:
    """Return the order that all date patterns share, ignoring those that start with yyyy."""
    orders = {
        "".join(dict.fromkeys(re.findall("[dMy]", attribute.pattern))).lower()
        for attribute in attributes
        if attribute.kind == "timestamp" and not re.match(r"\W*(yyyy|$)", attribute.pattern)
    }
    return next((order for order in get_args(DateOrder) if orders == {order}), None)


def _parse_rows(lines: Iterator[Line], attributes: list[Attribute]) -> Iterator[Row]:
    width = len(attributes)
    defaults = [attribute.levels[0] if attribute.levels else "0" for attribute in attributes]
    for number, line in lines:
        if line[0] == "{":
            yield number, _parse_sparse(number, line, defaults)
            continue
        if _is_plain(line):
            cells = line.split("," if "," in line else None)
        else:
            cells = list(map(_unquote, _split(number, line)))
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise UserError(
                f"line {number}: {excerpt(line)} has {len(cells)} values where {width} attributes "
                "are declared. Write ? for a missing value, and quote one that holds a comma."
            )
        yield number, cells[:width]


def _parse_sparse(number: int, line: str, defaults: list[str]) -> list[str]:
    """Expand a row written as {index value, ...}. Cells that it omits take their `defaults`."""
    cells = defaults.copy()
    try:
        for entry in filter(None, _split(number, line[1 : line.rindex("}")])):
            index, cell = entry.split(maxsplit=1)
            cells[range(len(cells)).index(int(index))] = _unquote(cell)
    except ValueError:
        raise UserError(
            f"line {number}: {excerpt(line)} is not a sparse row. "
            f"Write {{index value, ...}} with indices from 0 to {len(cells) - 1}."
        ) from None
    return cells


def _is_plain(text: str) -> bool:
    """Whether `text` has no quotes, comments or tabs, so that `str.split` can parse it."""
    return not ("'" in text or '"' in text or "%" in text or "\t" in text)


def _split(number: int, text: str) -> list[str]:
    """Split at commas and tabs outside quotes, up to any comment. Cells keep their quotes."""
    if _is_plain(text):
        return list(map(str.strip, text.split(",")))
    cells, ends, rests = zip(*_CELL.findall(text), strict=True)
    if any(rests):
        raise UserError(
            f"line {number}: the quote at {excerpt(max(rests))} does not enclose one value. "
            "Close it, and put a backslash before any quote inside."
        )
    # The last match is the empty string at the end of the line. It is a cell only after a comma.
    return list(map(str.strip, cells if ends[-2] == "," else cells[:-1]))


def _unquote(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return cell
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])
