"""The storage of pending rows: pages in the store, behind a least-recently-used cache."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

import numpy as np

from imbframe.compiled import Ints
from imbframe.engine.rows import NULL, Arrays, from_format_1
from imbframe.engine.store import Store
from imbframe.methods.numerics.columns import padded

_PAGE_BYTES, _CACHED_PAGES = 48 << 10, 1024
_FEATURES = ("x", "derived")
_OTHER_COLUMNS = 10  # of a row's metadata and one model's prediction


def rows_per_page(features: int) -> int:
    return int(np.clip(_PAGE_BYTES // (8 * (features + _OTHER_COLUMNS)), 4, 512))


class PagedRowStore:
    """The matrices of `Rows.to_arrays`, with a row for each slot of the `IdIndex`."""

    def __init__(self, store: Store, page_rows: int) -> None:
        self._store, self.page_rows = store, page_rows
        self._cache: OrderedDict[int, Arrays] = OrderedDict()
        self._dirty: set[int] = set()

    def write(self, slots: Ints, arrays: Arrays) -> None:
        """Write whole rows or, without "x", only the given predictions."""
        matrices = {name: array for name, array in arrays.items() if array.ndim == 2}
        for number, positions, in_page in self._by_page(slots):
            page = self._page(number)
            _copy_rows(matrices, positions, page, in_page, self.page_rows)
            for name in page.keys() - matrices.keys() if "x" in matrices else ():
                page[name][in_page] = _fill(name)  # it was of the slot's earlier row
            if "x" in matrices and "derived" in page:
                _trim(page, np.shape(matrices.get("derived", [[]]))[1])
            self._dirty.add(number)

    def read(self, slots: Ints, names: Sequence[str] = ()) -> Arrays:
        """The matrices with these names, or all."""
        arrays: Arrays = {}
        for number, positions, in_page in self._by_page(slots):
            page = self._page(number)
            _copy_rows(
                {name: page[name] for name in names or page}, in_page, arrays, positions, len(slots)
            )
        return arrays

    def flush(self) -> None:
        for number in sorted(self._dirty):
            self._store[f"shelf/{number}"] = self._cache[number]
        self._dirty.clear()

    def _by_page(self, slots: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        """Each page's number, the positions in `slots` that fall on it, and their rows in it."""
        pages, in_page = np.divmod(slots, self.page_rows)
        order = np.argsort(pages, kind="stable")
        starts = np.flatnonzero(np.diff(pages[order], prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(slots)], strict=False):
            positions = order[start:stop]
            yield int(pages[positions[0]]), positions, in_page[positions]

    def _page(self, number: int) -> Arrays:
        if number in self._cache:
            self._cache.move_to_end(number)
            return self._cache[number]
        if len(self._cache) == _CACHED_PAGES:
            oldest, page = self._cache.popitem(last=False)
            if oldest in self._dirty:
                self._store[f"shelf/{oldest}"] = page
                self._dirty.remove(oldest)
        page = self._cache[number] = from_format_1(self._store.get(f"shelf/{number}", {}))
        return page


def _copy_rows(source: Arrays, rows: Ints, target: Arrays, to: Ints, target_rows: int) -> None:
    """Copy rows between matrices of one name. Either may predate a feature, a class or a model."""
    for name, matrix in source.items():
        if name not in target:
            target[name] = np.full((target_rows, matrix.shape[1]), _fill(name), matrix.dtype)
        values = matrix.take(rows, axis=0)
        if values.shape[1] != target[name].shape[1]:
            width = max(values.shape[1], target[name].shape[1])
            fill = np.nan if name in _FEATURES else 0
            values, target[name] = (padded(m, width, fill) for m in (values, target[name]))
        target[name][to] = values


def _fill(name: str) -> float:
    return np.nan if name in _FEATURES else NULL


def _trim(page: Arrays, width: int) -> None:
    """Narrow a page's derived features to this width, once none of its rows has more."""
    if page["derived"].shape[1] > width and np.isnan(page["derived"][:, width:]).all():
        page["derived"] = page["derived"][:, :width].copy()
        if not width:
            del page["derived"]
