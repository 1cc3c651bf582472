"""A text stream that is read by the numbered line, or by the block of whole lines."""

import io
from collections import deque
from collections.abc import Iterator
from itertools import islice

from imbframe.errors import UserError
from imbframe.io.tables.columns import Line
from imbframe.values.profile import SAMPLE_ROWS

_LONGEST_LINE, _BLOCK = 10_000_000, 4_000_000  # characters


class Lines(Iterator[Line]):
    """Byte-order marks are dropped, of which joined files have several."""

    def __init__(self, text: io.TextIOBase, *, is_pipe: bool) -> None:
        self._text, self._is_pipe, self._number = text, is_pipe, 0
        self._peeked: deque[Line] = deque()

    def __next__(self) -> Line:
        if self._peeked:
            return self._peeked.popleft()
        if not (line := self._text.readline(_LONGEST_LINE)):
            raise StopIteration
        self._number += 1
        if len(line) == _LONGEST_LINE:
            raise UserError(
                f"line {self._number} reaches the limit of {_LONGEST_LINE:,} characters. "
                "Write one record on each line."
            )
        return self._number, line.removeprefix("\ufeff")

    def peek(self, count: int) -> list[Line]:
        lines = list(islice(self, count))
        self._peeked.extendleft(reversed(lines))
        return lines

    def blocks(self) -> Iterator[Line]:
        """Each block with the number of its first line. A pipe's are short, so none is held up."""
        while first := next(self, None):
            by_line = self._is_pipe or self._peeked
            text = "" if by_line else self._text.read(_BLOCK).replace("\ufeff", "")
            self._number += text.count("\n")
            rest = [line for _, line in islice(self, SAMPLE_ROWS - 1 if by_line else 1)]
            yield first[0], "".join([first[1], text, *rest])
