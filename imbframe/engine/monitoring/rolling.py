"""A model's prequential metrics, over a window of the latest labelled rows."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score

from imbframe.compiled import Floats, Ints, kernel
from imbframe.engine.labels.classes import MAX_CLASSES, sorted_codes
from imbframe.engine.rows import Predictions
from imbframe.engine.store import PagedTable, Store
from imbframe.methods.base.validation import with_columns
from imbframe.metrics import geometric_mean, gmean, pair_aucs, polar_area

WINDOW, CLASS_ROWS, LONGEST_WINDOW = 10_000, 100, 200_000

_COLUMNS = "truth", "answer", "proba", "weight"


@dataclass(frozen=True)
class Quality:
    """Metrics of some scored rows. The arrays are by class code; NaN is undefined."""

    gmean: float
    auc: float
    aucarea: float
    rows: NDArray[Any]  # the sum of their weights
    recall: Floats
    precision: Floats
    pair_aucs: Floats


def confusion_matrix(y: Ints, predicted: Ints, classes: int, weights: Any = None) -> NDArray[Any]:
    """Counts as [true class, predicted class]."""
    return np.bincount(y * classes + predicted, weights, classes**2).reshape(classes, classes)


def measure(
    confusion: NDArray[Any], y: Ints, proba: Floats, labels: list[Any], weights: Any = None
) -> Quality:
    """The metrics of the rows that `confusion` counts, of which `y` and `proba` may be a sample."""
    order = sorted_codes(labels)
    columns = np.ascontiguousarray(with_columns(proba, len(labels))[:, order])
    pairs = pair_aucs(np.argsort(order)[y], columns, weights)
    with np.errstate(invalid="ignore"):
        recall = confusion.diagonal() / confusion.sum(axis=1)
        precision = confusion.diagonal() / confusion.sum(axis=0)
    auc = float(pairs.mean()) if len(pairs) else np.nan
    sizes = confusion.sum(axis=1)
    return Quality(geometric_mean(recall), auc, polar_area(pairs), sizes, recall, precision, pairs)


class RollingMetrics:
    """A ring buffer of the latest scored rows, and a confusion matrix. Any thread may read it.

    Attributes:
        confusion: Weighted counts since the engine was loaded.
        listener: Called with the true classes and the predictions of the rows that are scored.
    """

    def __init__(self, section: str) -> None:
        self._section = section
        self._ring = PagedTable(
            section,
            truth=np.zeros(LONGEST_WINDOW, np.int8),
            answer=np.zeros(LONGEST_WINDOW, np.int8),
            proba=np.zeros((LONGEST_WINDOW, 2)),
            weight=np.ones(LONGEST_WINDOW),
            key=np.zeros(LONGEST_WINDOW, np.int64),
        )
        self._lock = threading.Lock()
        self.scored = 0
        self.confusion = np.zeros((MAX_CLASSES, MAX_CLASSES))
        self.listener: Callable[[Ints, Predictions], None] | None = None

    def add(self, y: Ints, predictions: Predictions, keys: Ints, weights: Floats) -> None:
        """Score rows of the classes `y`, other than those with null predictions."""
        ring, rows = self._ring, (y, predictions.codes, predictions.probabilities, weights, keys)
        with self._lock:
            ring.widen("proba", predictions.probabilities.shape[1])
            slots = _append(tuple(ring.arrays.values()), rows, self.confusion, self.scored)
            ring.touch(slots)
            self.scored += len(slots)
        if self.listener and len(slots):
            is_scored = slice(None) if len(slots) == len(y) else predictions.codes >= 0
            self.listener(y[is_scored], predictions[is_scored])

    def correct_labels(self, keys: Ints, y: Ints) -> None:
        """Correct the classes of rows that are still in the ring buffer."""
        latest = dict(zip(keys.tolist(), y.tolist(), strict=True))
        slots = np.flatnonzero(np.isin(self._ring["key"], keys))
        with self._lock:
            self._ring["truth"][slots] = [latest[k] for k in self._ring["key"][slots].tolist()]
            self._ring.touch(slots)

    def window(self, classes: int) -> tuple[Ints, Ints, Floats, Floats]:
        """The window's true classes, predicted classes, probabilities and weights.

        It is the last 10,000 rows, extended back to hold 100 of each class in the ring buffer.
        """
        with self._lock:
            slots = np.arange(max(self.scored - LONGEST_WINDOW, 0), self.scored) % LONGEST_WINDOW
            y, start = self._ring["truth"][slots], len(slots) - WINDOW
            for code in np.flatnonzero(np.bincount(y)):
                own = np.flatnonzero(y == code)
                start = min(start, own[-CLASS_ROWS] if len(own) >= CLASS_ROWS else 0)
            y, predicted, proba, weights = (self._ring[n][slots[max(start, 0) :]] for n in _COLUMNS)
        known = np.maximum(y, predicted) < classes  # a class may be newer than the caller's list
        y, predicted = y[known].astype(np.int64), predicted[known].astype(np.int64)
        return y, predicted, with_columns(proba[known], classes), weights[known]

    def gmean(self, classes: int) -> float:
        y, predicted, _, weights = self.window(classes)
        return gmean(y, predicted, sample_weight=weights)

    def quality(self, labels: list[Any]) -> tuple[Quality, Floats]:
        """The window's metrics, and the average precision of each class."""
        y, predicted, proba, weights = self.window(len(labels))
        confusion = confusion_matrix(y, predicted, len(labels), weights)
        precisions = [
            average_precision_score(y == code, column, sample_weight=weights)
            if 0 < np.count_nonzero(y == code) < len(y)
            else np.nan
            for code, column in enumerate(proba.T)
        ]
        return measure(confusion, y, proba, labels, weights), np.array(precisions)

    def save(self, store: Store) -> None:
        store[self._section] = {"scored": self.scored}
        self._ring.save(store)

    def load(self, store: Store) -> None:
        if state := store.get(self._section):
            self.scored = state["scored"]
            self._ring.load(store)


@kernel
def _append(ring: Any, rows: Any, confusion: Floats, scored: int) -> Ints:
    """Copy the rows that have predictions to the ring buffer, and count them. Returns the slots."""
    ring_y, ring_predicted, ring_proba, ring_weights, ring_keys = ring
    y, predicted, proba, weights, keys = rows
    slots, count = np.empty(len(y), dtype=np.int64), 0
    for i in range(len(y)):
        if predicted[i] >= 0:
            slot = slots[count] = (scored + count) % LONGEST_WINDOW
            ring_y[slot], ring_predicted[slot] = y[i], predicted[i]
            ring_weights[slot], ring_keys[slot] = weights[i], keys[i]
            for c in range(ring_proba.shape[1]):
                ring_proba[slot, c] = proba[i, c] if c < proba.shape[1] else 0.0
            confusion[y[i], predicted[i]] += weights[i]
            count += 1
    return slots[:count]
