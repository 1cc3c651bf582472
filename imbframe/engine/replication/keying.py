"""Which entities key the input: those whose records each stay in one partition."""

from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.engine.features.stage import FeatureStage
from imbframe.engine.rows import Rows
from imbframe.values.hashing import MULTIPLIER

_REMEMBERED, _HALF_LIFE = 1 << 16, 10_000  # values of each field; and returns of them
_FEWEST_MOVES, _MOVING, _STAYING = 10, 0.02, 0.005  # the shares of returns in another partition


class KeyDetector:
    """Counts how often each entity comes back in another partition than it was last in.

    That holds however the keys are serialised. An entity is taken to stay until it has moved.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self._counts = {name: np.array(own, float) for name, own in state.get("counts", {}).items()}
        self._moving: set[str] = set(state.get("moving", ()))
        self._last: dict[str, Ints] = {}

    @property
    def keyed(self) -> list[str]:
        return sorted(self._counts.keys() - self._moving)

    def add(self, rows: Rows, stage: FeatureStage) -> None:
        partitions = rows.sources[:, 0] << 20 | rows.sources[:, 1]
        for name in (*stage.stream.entities, *stage.stream.identifiers):
            if name not in self._last:
                self._last[name] = np.full((_REMEMBERED, 2), -1)
                self._counts.setdefault(name, np.zeros(2))
            values = rows.X[:, stage.places[name][-1]].copy()
            _count_moves(self._last[name], self._counts[name], values, partitions)
            returns, moves = self._counts[name]
            if name in self._moving and moves < _STAYING * returns:
                self._moving.remove(name)
            elif moves > max(_FEWEST_MOVES, _MOVING * returns):
                self._moving.add(name)

    def get_state(self) -> dict[str, Any]:
        counts = {name: own.tolist() for name, own in self._counts.items()}
        return {"counts": counts, "moving": sorted(self._moving)}


@kernel
def _count_moves(last: Ints, counts: Floats, values: Floats, partitions: Ints) -> None:
    past = 0.5 ** (1 / _HALF_LIFE)
    for i, bits in enumerate(values.view(np.int64)):
        if values[i] == values[i]:
            own = last[((bits ^ bits >> 32) * MULTIPLIER >> 40) % len(last)]
            if own[0] == bits:
                counts[0] = past * counts[0] + 1
                counts[1] = past * counts[1] + (own[1] != partitions[i])
            own[0], own[1] = bits, partitions[i]
