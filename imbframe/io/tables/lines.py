"""A text stream that is read by the numbered line, or by the block of whole lines."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from itertools import islice
from typing import Any

from imbframe.errors import UserError
from imbframe.io.tables.columns import Line
from imbframe.values.column_statistics import SAMPLE_ROWS

_LONGEST_LINE, _BLOCK = 10_000_000, 2_000_000  # characters
_AHEAD = 3  # blocks


class Lines(Iterator[Line]):
    """A text's numbered lines, without byte-order marks, of which joined files have several."""

    def __init__(self, text: io.TextIOBase, pool: Executor | None) -> None:
        """Without a `pool`, as for a pipe, blocks are short and none is read ahead."""
        self._text, self._pool, self._number = text, pool, 0
        self._peeked: deque[Line] = deque()
        self._ahead: deque[tuple[Line, Future[Any]]] = deque()

    def __next__(self) -> Line:
        while self._ahead:  # a quoted cell has gone on past the end of its block
            number, block = self._ahead.pop()[0]
            self._peeked.extendleft(reversed(list(enumerate(io.StringIO(block), number))))
        return self._peeked.popleft() if self._peeked else self._read_line()

    def peek(self, count: int) -> list[Line]:
        lines = list(islice(self, count))
        self._peeked.extendleft(reversed(lines))
        return lines

    def blocks(self, read: Callable[[str], Any], scale: int) -> Iterator[tuple[Line, Any]]:
        """Each block of whole lines, with its first line's number; and what `read` makes of it.

        `scale` multiplies the size of a block.
        """
        while self._pool:
            while len(self._ahead) < _AHEAD and (block := self._read_block(scale))[1]:
                self._ahead.append((block, self._pool.submit(read, block[1])))
            if not self._ahead:
                return
            block, future = self._ahead.popleft()
            yield block, future.result()
        while lines := list(islice(self, SAMPLE_ROWS)):
            yield (lines[0][0], text := "".join(line for _, line in lines)), read(text)

    def _read_block(self, scale: int) -> Line:
        first = self._peeked[0][0] if self._peeked else self._number + 1
        texts = [self._peeked.popleft()[1] for _ in range(len(self._peeked))]
        texts.append(self._text.read(0 if texts else scale * _BLOCK).replace("\ufeff", ""))
        self._number += texts[-1].count("\n")
        with suppress(StopIteration):
            texts.append(self._read_line()[1])
        return first, "".join(texts)

    def _read_line(self) -> Line:
        if not (line := self._text.readline(_LONGEST_LINE)):
            raise StopIteration
        self._number += 1
        if len(line) == _LONGEST_LINE:
            raise UserError(
                f"line {self._number} reaches the limit of {_LONGEST_LINE:,} characters. "
                "Write one record on each line."
            )
        return self._number, line.removeprefix("\ufeff")
