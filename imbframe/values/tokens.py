"""Free text as the hashes of its words, packed into a fixed number of floats."""

import re
from collections.abc import Sequence
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Floats, Ints, kernel
from imbframe.values.hashing import MULTIPLIER, as_code_points

TOKEN_BITS, TOKEN_COLUMNS = 17, 24
_PER_COLUMN = 3  # a float holds 53 bits exactly
_MASK = (1 << TOKEN_BITS) - 1
LONGEST_TEXT = 1000  # characters that are read
_WORD = re.compile(r"[^\W\d]+|[\u2e80-\u9fff]")
_FIRST_IDEOGRAPH, _LAST_IDEOGRAPH = 0x2E80, 0x9FFF
_SPACE, _LETTER, _DIGIT, _SYMBOL = range(4)


def word_count(text: str) -> int:
    """How many words a text has. An id such as 3f2a-b9 has one."""
    return (
        sum(bool(_WORD.search(word)) for word in text.split())
        + sum(_FIRST_IDEOGRAPH <= ord(character) <= _LAST_IDEOGRAPH for character in text) // 2
    )


def pack_tokens(texts: Sequence[str]) -> Floats:
    """(TOKEN_COLUMNS, texts): the first distinct tokens of each text, in any letter case.

    A token is a word, a symbol, an ideograph, or a number, of which only the length counts if it
    has over two digits.

    >>> a, b = unpack_tokens(pack_tokens(["Call 555 now, now!", "CALL 123  now ,!"]))
    >>> (a == b).all(), np.count_nonzero(a)
    (np.True_, np.int64(5))
    """
    folded = [normalize("NFKC", text[:LONGEST_TEXT]).casefold() for text in texts]
    return _pack(*as_code_points(folded))


@kernel
def unpack_tokens(columns: Floats) -> Ints:
    """(texts, tokens), padded with 0."""
    tokens = np.zeros((columns.shape[1], len(columns) * _PER_COLUMN), np.int64)
    for i in range(len(tokens)):
        for k in range(tokens.shape[1]):
            packed = columns[k // _PER_COLUMN, i]
            if packed > 0:
                tokens[i, k] = np.int64(packed) >> (k % _PER_COLUMN * TOKEN_BITS) & _MASK
    return tokens


@kernel
def _character_type(code: int) -> int:
    if code <= ord(" "):
        return _SPACE
    if ord("0") <= code <= ord("9"):
        return _DIGIT
    is_alphabet = ord("a") <= code <= ord("z") or 0xC0 <= code < 0x2000 or 0xAC00 <= code < 0xD7A4
    return _LETTER if is_alphabet else _SYMBOL


@kernel
def _pack(code_points: NDArray[np.uint32], lengths: Ints) -> Floats:
    columns, end = np.zeros((TOKEN_COLUMNS, len(lengths))), 0
    last_text = np.full(_MASK + 1, -1, np.int32)  # in which each token was seen
    for i, length in enumerate(lengths):
        at, end, count = end, end + length, 0
        while at < end and count < TOKEN_COLUMNS * _PER_COLUMN:
            start, own, word = at, _character_type(code_points[at]), 0
            while at == start or (
                at < end and own != _SYMBOL and _character_type(code_points[at]) == own
            ):
                word, at = (word + code_points[at]) * MULTIPLIER, at + 1
            if own == _DIGIT and at - start > 2:
                word = (start - at) * MULTIPLIER
            token = max(word >> 40 & _MASK, 1)
            if own != _SPACE and last_text[token] != i:
                columns[count // _PER_COLUMN, i] += token << (count % _PER_COLUMN * TOKEN_BITS)
                last_text[token], count = i, count + 1
    return columns
