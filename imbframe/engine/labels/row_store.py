"""The features and answers of waiting rows, in pages of the store with the busiest in memory."""

from collections import OrderedDict
from collections.abc import Iterator

import numpy as np

from imbframe.compiled import Ints
from imbframe.engine.rows import NO_ANSWER, Rows, concatenate, padded, take
from imbframe.engine.store import Store

_PAGE_BYTES, _CACHED_PAGES = 48 << 10, 1024


def rows_per_page(features: int) -> int:
    return int(np.clip(_PAGE_BYTES // (8 * (features + 3)), 4, 512))


class PagedRowStore:
    """Rows of two-dimensional arrays, by slot."""

    def __init__(self, store: Store, page_rows: int) -> None:
        self._store, self.page_rows = store, page_rows
        self._cache: OrderedDict[int, Rows] = OrderedDict()
        self._dirty: set[int] = set()

    def write(self, slots: Ints, rows: Rows) -> None:
        for number, which, places in self._by_page(slots):
            page = self._page(number)
            for name, array in rows.items():
                if name not in page:
                    page[name] = np.full((self.page_rows, 1), float(NO_ANSWER))
                target = page[name] = padded(page[name], array.shape[1], name)
                target[places] = padded(array[which], target.shape[1], name)
            for name in page.keys() - rows.keys() if "x" in rows else ():
                page[name][places, 0] = NO_ANSWER  # a model's answer to the slot's earlier row
            self._dirty.add(number)

    def read(self, slots: Ints) -> Rows:
        parts, order = [], []
        for number, which, places in self._by_page(slots):
            parts.append(take(self._page(number), places))
            order.append(which)
        return take(concatenate(parts), np.argsort(np.concatenate(order), kind="stable"))

    def flush(self) -> None:
        for number in sorted(self._dirty):
            self._store[f"shelf/{number}"] = self._cache[number]
        self._dirty.clear()

    def _by_page(self, slots: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        """Each page, the positions in `slots` that fall on it, and their places in it."""
        pages, places = np.divmod(slots, self.page_rows)
        order = np.argsort(pages, kind="stable")
        starts = np.flatnonzero(np.diff(pages[order], prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(slots)], strict=False):
            which = order[start:stop]
            yield int(pages[which[0]]), which, places[which]

    def _page(self, number: int) -> Rows:
        if number in self._cache:
            self._cache.move_to_end(number)
            return self._cache[number]
        if len(self._cache) == _CACHED_PAGES:
            oldest, page = self._cache.popitem(last=False)
            if oldest in self._dirty:
                self._store[f"shelf/{oldest}"] = page
                self._dirty.remove(oldest)
        page = self._cache[number] = self._store.get(f"shelf/{number}", {})
        return page
