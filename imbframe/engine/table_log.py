"""The saving of a large table whose rows change at random, at a cost that follows the changes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Ints
from imbframe.engine.store import Store

_PAGE, _ENTRY = 2048, 65_536  # rows

Arrays = dict[str, NDArray[Any]]


class TableLog:
    """A table in the store, as pages and a log of the rows that have changed.

    Each save appends those rows to the log, and rewrites as many rows in the stalest pages. An
    entry is deleted once all pages are newer, so the log stays smaller than the table.

    Attributes:
        header: Is saved with the table.
    """

    def __init__(self, section: str, store: Store) -> None:
        self._section, self._store = section, store
        self.header: dict[str, Any] = dict(store.get(section, {}))
        # The number of the save that last wrote each page, and the numbers in the log.
        self._pages: Ints = self.header.get("pages", np.zeros(0, np.int64))
        self._log = range(*self.header.get("log", (1, 1)))

    def save(self, arrays: Arrays, size: int, changed: Ints) -> None:
        is_most = 2 * len(changed) > size
        for start in range(0, 1 if is_most else len(changed), _ENTRY):
            self._save(arrays, size, changed if is_most else changed[start : start + _ENTRY])

    def _save(self, arrays: Arrays, size: int, changed: Ints) -> None:
        number, new_pages = self._log.stop, -(-size // _PAGE) - len(self._pages)
        self._pages = np.append(self._pages, np.full(new_pages, number - 1))
        count = -(-len(changed) // _PAGE)
        if is_whole := 2 * count > len(self._pages):
            count = len(self._pages)
        else:
            self._store[f"{self._section}/log/{number}"] = _bytes(arrays, changed) | {"": changed}
        stalest = np.argsort(self._pages, kind="stable")[:count]
        for page in stalest.tolist():
            rows = np.arange(page * _PAGE, min((page + 1) * _PAGE, size))
            self._store[f"{self._section}/page/{page}"] = _bytes(arrays, rows)
        self._pages[stalest] = number
        first = int(self._pages.min()) + 1
        for obsolete in range(self._log.start, first - is_whole):
            del self._store[f"{self._section}/log/{obsolete}"]
        self._log = range(first, number + 1)
        self._store[self._section] = self.header | {
            "pages": self._pages,
            "log": (first, number + 1),
        }

    def load(self, arrays: Arrays) -> None:
        """Fill these arrays. One that a page lacks has been all zeros there."""
        for page in range(len(self._pages)):
            for name, saved in self._store.get(f"{self._section}/page/{page}", {}).items():
                if name in arrays:
                    rows = saved.view(arrays[name].dtype)
                    arrays[name][page * _PAGE :][: len(rows)] = rows
        for number in self._log:
            entry = self._store[f"{self._section}/log/{number}"]
            for name in entry.keys() & arrays.keys():
                arrays[name][entry[""]] = entry[name].view(arrays[name].dtype)

    def delete(self) -> None:
        for name in [name for name in self._store if f"{name}/".startswith(f"{self._section}/")]:
            del self._store[name]


def _bytes(arrays: Arrays, rows: Ints) -> Arrays:
    return {name: array.take(rows, axis=0).view(np.uint8) for name, array in arrays.items()}
