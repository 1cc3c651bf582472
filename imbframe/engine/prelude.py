"""The stream's first records, kept whole until there are enough to infer the features from."""

from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.batch import Batch, flatten

PRELUDE = 1000
_LONGEST_TEXT = 1000


class Prelude:
    """It is no longer than a chunk, so there could have been no model to answer these with."""

    def __init__(self, chunk: int) -> None:
        self._size = min(chunk, PRELUDE)
        self.held: list[tuple[dict[str, Any], float]] = []

    @property
    def full(self) -> bool:
        return len(self.held) >= self._size

    def take(self, batch: Batch, rows: Ints, times: Floats) -> Ints:
        """Keep as many of these rows as there is room for, and return them."""
        rows = rows[: max(self._size - len(self.held), 1)]
        records = batch[: int(rows.max(initial=0)) + 1].records()
        self.held = self.held + [(_shortened(records[r]), float(times[r])) for r in rows.tolist()]
        return rows

    def release(self) -> tuple[list[dict[str, Any]], Floats]:
        held, self.held = self.held, []
        return [record for record, _ in held], np.array([time for _, time in held])


def _shortened(record: dict[str, Any]) -> dict[str, Any]:
    flat = flatten(record)
    if str not in map(type, flat.values()):
        return flat
    return {k: v[:_LONGEST_TEXT] if isinstance(v, str) else v for k, v in flat.items()}
