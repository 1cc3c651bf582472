"""Where the engine keeps its state, and large arrays that save only the pages that changed."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from imbframe.compiled import Ints
from imbframe.errors import UserError

# Named sections, each of plain values and arrays, nested at will. The daemon's is a file, whose
# changes all take effect at its next commit; a dict does for a single run.
Store = MutableMapping[str, Any]

PAGE = 1024


def model_section(name: str) -> str:
    return f"model/{name}"


def model_names(sections: Iterable[str]) -> list[str]:
    """Those of the models that have one of these sections."""
    return [own.removeprefix("model/") for own in sections if own.startswith("model/")]


class Unsavable(UserError):
    """A section holds something other than plain values and arrays."""


class Overlay(MutableMapping[str, Any]):
    """A store that reads another, and keeps its own changes in memory."""

    def __init__(self, base: Mapping[str, Any]) -> None:
        self._base, self._names = base, set(base)
        self._changed: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._changed[name] if name in self._changed else self._base[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._names.add(name)
        self._changed[name] = value

    def __delitem__(self, name: str) -> None:
        self._names.remove(name)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._names))

    def __len__(self) -> int:
        return len(self._names)


class PagedTable:
    """Named arrays with the same number of rows. `touch` marks written rows as needing a save."""

    def __init__(self, section: str, **arrays: Any) -> None:
        self._section, self.arrays = section, arrays
        self._dirty = np.zeros(-(-len(next(iter(arrays.values()))) // PAGE), dtype=bool)

    def __getitem__(self, name: str) -> Any:
        return self.arrays[name]

    def touch(self, rows: Ints) -> None:
        self._dirty[rows // PAGE] = True

    def widen(self, name: str, width: int) -> None:
        if (old := self.arrays[name]).shape[1] < width:
            self.arrays[name] = np.zeros((len(old), width), old.dtype)
            self.arrays[name][:, : old.shape[1]] = old

    def save(self, store: Store) -> None:
        for page in np.flatnonzero(self._dirty).tolist():
            rows = slice(page * PAGE, (page + 1) * PAGE)
            store[f"{self._section}/{page}"] = {n: a[rows].copy() for n, a in self.arrays.items()}
        self._dirty[:] = False

    def load(self, store: Store) -> None:
        for page in range(len(self._dirty)):
            for name, saved in store.get(f"{self._section}/{page}", {}).items():
                if saved.ndim == 2:
                    self.widen(name, saved.shape[1])
                place = self.arrays[name][page * PAGE :]
                place[tuple(slice(size) for size in saved.shape)] = saved
