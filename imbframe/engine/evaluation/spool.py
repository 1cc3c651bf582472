"""Numbers for the rows of a file, kept in a temporary file so that memory stays bounded."""

import os
from collections import defaultdict
from tempfile import TemporaryFile

import numpy as np

from imbframe.compiled import Floats, Ints

PAGE_ROWS = 65_536


class RowSpool:
    """A matrix that is written by row number in any order, and then read a page at a time."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._parts: dict[int, list[tuple[int, int, int]]] = defaultdict(list)  # offset and shape
        self._width, self.page_rows = 0, PAGE_ROWS

    def write(self, rows: Ints, values: Floats) -> None:
        """Set these rows, in place of any earlier values."""
        pages, matrix = rows // self.page_rows, np.column_stack([rows % self.page_rows, values])
        self._width = max(self._width, values.shape[1])
        for page in np.unique(pages).tolist():
            part = matrix[pages == page].astype(np.float64, copy=False)
            self._parts[page].append((self._file.seek(0, os.SEEK_END), len(part), part.shape[1]))
            self._file.write(part.tobytes())

    def read(self, page: int, least_width: int = 0) -> Floats:
        """A page's rows, with NaN for what has not been written."""
        values = np.full((self.page_rows, max(self._width, least_width)), np.nan)
        for offset, height, width in self._parts.get(page, ()):
            self._file.seek(offset)
            part = np.frombuffer(self._file.read(8 * height * width)).reshape(height, width)
            values[part[:, 0].astype(np.int64), : width - 1] = part[:, 1:]
        return values

    @property
    def pages(self) -> list[int]:
        return sorted(self._parts)

    def close(self) -> None:
        self._file.close()
