"""The sampling of normal rows, by which a learner keeps up with more labels than it can learn."""

from dataclasses import replace
from typing import Any

import numpy as np

from imbframe.compiled import Bools
from imbframe.engine.rows import Rows


class LoadShedder:
    """Keeps every rare row and a weighted sample of the normal ones, until they fill a chunk.

    Attributes:
        ratio: The share of the normal rows that are kept.
    """

    def __init__(self, chunk: int, state: dict[str, Any] | None) -> None:
        self._chunk, self.ratio = chunk, 1.0
        self._parts = [Rows.from_arrays(state)] if state else []

    def add(self, rows: Rows, is_normal: Bools, rng: np.random.Generator) -> Rows | None:
        """Take a chunk's rows. Returns those that are to be learned now, if any are."""
        if self.ratio == 1 and not self._parts:
            return rows
        weights = np.where(is_normal, rows.weights / self.ratio, rows.weights)
        self._parts.append(
            replace(rows, weights=weights)[~is_normal | (rng.random(len(rows)) < self.ratio)]
        )
        if self.ratio < 1 and sum(map(len, self._parts)) < self._chunk:
            return None
        parts, self._parts = self._parts, []
        return Rows.concatenate(parts)

    def get_state(self) -> dict[str, Any] | None:
        return Rows.concatenate(self._parts).to_arrays() if self._parts else None
