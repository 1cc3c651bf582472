"""A bounded sample of labelled rows, on which features are judged and a new model starts."""

from dataclasses import replace
from typing import Any

import numpy as np

from imbframe.engine.rows import Rows

_VALUES, _MOST_ROWS, _FEWEST_ROWS = 400_000, 2000, 300  # of each label


class LabelledSample:
    """A uniform sample of each label's rows, weighted to stand for all of them."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        self._rates: dict[int, float] = dict(state["rates"]) if state else {}
        self._parts = [Rows.from_arrays(part) for part in state["parts"]] if state else []

    def add(self, rows: Rows, rng: np.random.Generator) -> None:
        labels, codes = np.unique(rows.label_ids, return_inverse=True)
        rates = np.array([self._rates.setdefault(label, 1.0) for label in labels.tolist()])[codes]
        kept = replace(rows, weights=rows.weights / rates, predictions={})
        self._parts.append(kept[rng.random(len(rows)) < rates])
        room = np.clip(
            _VALUES // (rows.X.shape[1] + rows.derived.shape[1]), _FEWEST_ROWS, _MOST_ROWS
        )
        room = room * 3 // max(len(self._rates), 3)
        sizes = np.bincount(np.concatenate([part.label_ids for part in self._parts]), minlength=1)
        if sizes.max() > 1.5 * room or len(self._parts) > 100:
            held, shares = self.rows(), np.where(sizes > 1.5 * room, room / np.maximum(sizes, 1), 1)
            self._rates = {
                i: rate * shares[min(i, len(sizes) - 1)] for i, rate in self._rates.items()
            }
            held.weights = held.weights / shares[held.label_ids]
            self._parts = [held[rng.random(len(held)) < shares[held.label_ids]]]

    def rows(self) -> Rows:
        return Rows.concatenate(self._parts or [Rows.empty()])

    def get_state(self) -> dict[str, Any]:
        rates = [(label, float(rate)) for label, rate in self._rates.items()]
        return {"rates": rates, "parts": [part.to_arrays() for part in self._parts]}
