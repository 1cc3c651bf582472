"""The number that stands for a category, which is the same in every process."""

import re
from math import nan
from typing import Any
from unicodedata import normalize
from zlib import crc32

from imbframe.values.cache import BoundedCache
from imbframe.values.missing import BLANK
from imbframe.values.numerals import MAX_EXACT

_NUMERAL = re.compile(r"-?(0|[1-9]\d{0,15})(\.0+|\.\d{0,15}[1-9])?", re.ASCII)
_WHOLE = re.compile(r"-?\d+\.0+", re.ASCII)
_BOOLEANS = {"true": "1", "false": "0"}


def category_number(value: Any) -> float:
    """A number stands for itself, however it is written, and other text for a hash of it.

    >>> category_number("5411") == category_number(5411.0) != category_number("05411")
    True
    >>> category_number("Caf\\xe9 Nord") == category_number("CAFE\\u0301\\xa0NORD ")
    True
    """
    if value is None or (not isinstance(value, str) and not abs(value) >= MAX_EXACT):
        return nan if value is None else float(value)
    if not (text := _folded(value)):
        return nan
    if _NUMERAL.fullmatch(text) and abs(float(text)) < MAX_EXACT:
        return float(text)
    return _hash(text) + 0.5  # so that it equals no numeric code


def category_text(value: Any) -> str:
    """One spelling for all of a category's, which is empty if the value is missing."""
    text = "" if value is None or value != value else _folded(value)
    return text.partition(".")[0] if text.endswith("0") and _WHOLE.fullmatch(text) else text


def format_1_category_number(value: Any) -> float:
    """The hash that a state of format 1 has learned: of the text, in its own letter case."""
    text = _text(value)
    return nan if value is None or text in ("", "nan", "<NA>", "NaT") else _hash(text)


def _folded(value: Any) -> str:
    text = _text(value).casefold()
    return "" if text in BLANK else _BOOLEANS.get(text, text)


def _text(value: Any) -> str:
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        value = int(value)
    return normalize("NFKC", str(value)).strip()


def _hash(text: str) -> float:
    return float(crc32(text.encode(errors="replace")))


CATEGORY_NUMBERS = BoundedCache(category_number)
FORMAT_1_CATEGORY_NUMBERS = BoundedCache(format_1_category_number)
