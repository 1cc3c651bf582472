"""The rows by which a doubtful label is tested: its own, and controls from about the same times."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from imbframe.compiled import Floats
from imbframe.engine.fields.layout import Layout
from imbframe.engine.labels.separability import is_separable
from imbframe.engine.rows import Rows
from imbframe.methods.numerics.columns import stack_rows

_FEWEST_ROWS, _TRIAL_ROWS = 4, 128  # of a label's trial; after the most, a new one begins
_CONTROLS = 256  # of a class, in one test
_KEPT_VALUES, _KEPT_ROWS = 100_000, 1024  # of a class's controls, though at least those of a test


class LabelSamples:
    """Keeps each unproven label's rows, and control rows of the known classes, by label id.

    Each row is its record's number, and then its features.
    Controls are matched by time, or any feature with a trend would seem to tell a label apart.
    """

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self._trials: dict[int, Floats] = dict(state["trials"]) if state else {}
        self._controls: dict[int, Floats] = dict(state["controls"]) if state else {}

    def add(self, rows: Rows, doubtful: Set[int], classes: Sequence[int]) -> list[int]:
        """Take a chunk. Returns the labels whose rows have grown by enough for another test."""
        self._trials = {i: own for i, own in self._trials.items() if i in doubtful}
        self._controls = {i: own for i, own in self._controls.items() if i in classes and doubtful}
        if not doubtful:
            return []
        table, due, present = np.column_stack([rows.numbers, rows.X]), [], rows.label_ids
        for label in sorted(doubtful & set(np.unique(present).tolist())):
            earlier = self._trials.get(label, table[:0])
            earlier = earlier if len(earlier) < _TRIAL_ROWS else table[:0]
            own = self._trials[label] = _joined(
                earlier, _spaced(table[present == label], _TRIAL_ROWS)
            )
            has_grown = int(3 * np.log2(len(own))) > int(3 * np.log2(max(len(earlier), 1)))
            due += [label] * (len(own) >= _FEWEST_ROWS and has_grown)
        room = int(np.clip(_KEPT_VALUES // table.shape[1], _CONTROLS, _KEPT_ROWS))
        count = _CONTROLS if due else 32 if doubtful & set(present.tolist()) else 4
        for label in classes:
            kept = _joined(
                self._controls.get(label, table[:0]), _spaced(table[present == label], count)
            )
            self._controls[label] = _thinned(kept, room)
        return due

    def proves(self, label: int, shares: Mapping[int, float], layout: Layout) -> bool:
        """Whether its rows differ from those of these classes, which have these `shares`."""
        own = self._trials[label]
        controls = [_nearest(self._controls[other], own[:, 0]) for other in shares]
        if min(map(len, controls)) < _FEWEST_ROWS:
            return False
        X, *others = (layout.visible(t[:, 1:], t[:, 0].astype(np.int64)) for t in (own, *controls))
        return is_separable(X, others, np.array([*shares.values()]) + 1e-9, layout.categorical)

    def get_state(self) -> dict[str, Any]:
        return {"trials": [*self._trials.items()], "controls": [*self._controls.items()]}


def _joined(earlier: Floats, later: Floats) -> Floats:
    return stack_rows([earlier, later], fill=np.nan)


def _spaced(table: Floats, most: int) -> Floats:
    return table[np.linspace(0, len(table) - 1, min(most, len(table))).astype(np.int64)]


def _thinned(table: Floats, room: int) -> Floats:
    """At most so many rows, without those that are closest together."""
    table = table[np.argsort(table[:, 0], kind="stable")]
    while len(table) > room:
        gaps = table[2::2, 0] - table[:-2:2, 0]
        table = np.delete(
            table,
            1 + 2 * np.argsort(gaps, kind="stable")[: min(len(table) - room, len(gaps) // 2)],
            axis=0,
        )
    return table


def _nearest(table: Floats, numbers: Floats) -> Floats:
    """The rows that are nearest to each of these record numbers, about `_CONTROLS` in all."""
    reach = max(_CONTROLS // (2 * len(numbers)), 1)
    rows = np.searchsorted(table[:, 0], numbers)[:, None] + np.arange(-reach, reach)
    return table[np.unique(rows[(rows >= 0) & (rows < len(table))])]
