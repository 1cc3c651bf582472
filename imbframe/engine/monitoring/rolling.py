"""A model's prequential metrics, over a window of the latest labelled rows."""

import threading
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.engine.labels.classes import MAX_CLASSES, sorted_codes
from imbframe.engine.monitoring.ranking import average_precision, counts_by_score
from imbframe.engine.monitoring.window import estimated_classes, stand_for_many, window_start
from imbframe.engine.rows import Predictions, last_index_of
from imbframe.engine.store import PagedTable, Store
from imbframe.methods.numerics.columns import with_columns
from imbframe.metrics import geometric_mean, pair_aucs, polar_area

LONGEST_WINDOW = 200_000
_TERM_ROWS = 10  # of a class beyond the first two, with which it is a term of G-mean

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
    confusion: NDArray[Any],
    y: Ints,
    proba: Floats,
    labels: list[Any],
    weights: Any = None,
    terms: Bools | None = None,
) -> Quality:
    """The metrics of the rows that `confusion` counts, of which `y` and `proba` may be a sample.

    G-mean and the AUCs are over the classes that `terms` marks, by default all.
    """
    order, terms = sorted_codes(labels), np.ones(len(labels), bool) if terms is None else terms
    if not (is_term := terms[y]).all():
        y, proba, weights = (
            y[is_term],
            proba[is_term],
            None if weights is None else weights[is_term],
        )
    columns = np.ascontiguousarray(with_columns(proba, len(labels))[:, order])
    pairs = pair_aucs(np.argsort(order)[y], columns, weights)
    with np.errstate(invalid="ignore"):
        recall = confusion.diagonal() / confusion.sum(axis=1)
        precision = confusion.diagonal() / confusion.sum(axis=0)
    auc = float(pairs.mean()) if len(pairs) else np.nan
    sizes = confusion.sum(axis=1)
    return Quality(
        geometric_mean(recall[terms]), auc, polar_area(pairs), sizes, recall, precision, pairs
    )


class Listener(Protocol):
    def add(self, truth: Ints, predictions: Predictions, keys: Ints) -> None: ...

    def correct(self, keys: Ints, old: Ints, new: Ints, predicted: Ints) -> None: ...


class RollingMetrics:
    """A ring buffer of the latest scored rows, and a confusion matrix. Any thread may read it.

    Attributes:
        confusion: Weighted counts since the engine was loaded, which only grow.
        retracted: Those of them that corrections have moved to another class.
        listener: Told of the rows that are scored, and of their corrections.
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
            is_biased=np.zeros(LONGEST_WINDOW, bool),
        )
        self._lock = threading.Lock()
        self.scored = self._weighted = 0  # rows so far, and those up to the last chunk's end
        # The predicted classes with too few labels to be measured, in the last chunk; and in the
        # unfinished one, or None unless its labels are selective.
        self._blind: list[int] = []
        self._blind_now: list[int] | None = None
        self.confusion, self.retracted = np.zeros((2, MAX_CLASSES, MAX_CLASSES))
        self.listener: Listener | None = None

    def add(self, y: Ints, predictions: Predictions, keys: Ints, weights: Floats) -> None:
        """Score rows of the classes `y`, other than those with no class or a null prediction."""
        ring, rows = self._ring, (y, predictions.codes, predictions.probabilities, weights, keys)
        with self._lock:
            ring.widen("proba", predictions.probabilities.shape[1])
            slots = _append(tuple(ring.arrays.values()), rows, self.confusion, self.scored)
            ring.touch(slots)
            self.scored += len(slots)
        if self.listener and len(slots):
            at = slice(None) if len(slots) == len(y) else (predictions.codes >= 0) & (y >= 0)
            self.listener.add(y[at], predictions[at], keys[at])

    def end_chunk(self, keys: Ints, factors: Floats, blind_classes: list[int]) -> None:
        """Weigh the rows since the last chunk by key, now that their propensities are known."""
        ring, slots = self._ring, self._slots(self._weighted, self.scored)
        with self._lock:
            if (factors != 1).any():
                by_key = dict(zip(keys.tolist(), factors.tolist(), strict=True))
                own = np.array([by_key.get(key, 1.0) for key in ring["key"][slots].tolist()])
                added = ring["weight"][slots] * (own - 1)
                np.add.at(self.confusion, (ring["truth"][slots], ring["answer"][slots]), added)
                ring["weight"][slots] += added
            ring["is_biased"][slots] = bool(blind_classes)
            ring.touch(slots)
            self._weighted, self._blind, self._blind_now = self.scored, blind_classes, None

    def set_unfinished(self, blind_classes: list[int] | None) -> None:
        """Unless that is None, the rows since the last chunk are selective and unweighted."""
        self._blind_now = blind_classes

    def correct_labels(self, keys: Ints, old: Ints, new: Ints, predictions: Predictions) -> None:
        """Move scored rows from their `old` classes to `new` ones."""
        ring, slots = self._ring, self._slots(0, self.scored)
        slots = slots[np.isin(ring["key"][slots], keys)]
        found = np.append(slots, -1)[last_index_of(ring["key"][slots], keys)]
        predicted = np.where(found >= 0, ring["answer"][found], predictions.codes)
        weights, is_scored = np.where(found >= 0, ring["weight"][found], 1.0), predicted >= 0
        with self._lock:
            ring["truth"][found[found >= 0]] = new[found >= 0]
            ring.touch(found[found >= 0])
            for counts, truth in ((self.retracted, old), (self.confusion, new)):
                np.add.at(counts, (truth[is_scored], predicted[is_scored]), weights[is_scored])
        if self.listener:
            self.listener.correct(*(own[is_scored] for own in (keys, old, new, predicted)))

    def window(self, is_active: Bools) -> tuple[Ints, Ints, Floats, Floats]:
        """The window's true classes, predicted classes, probabilities and weights.

        `window_start` says how far it goes back.
        """
        ring, is_blind = self._ring, bool(self._blind or self._blind_now)
        with self._lock:
            is_unweighted = self._blind_now is not None and not is_blind
            slots = self._slots(0, self._weighted if is_unweighted else self.scored)
            slots = slots if is_blind else slots[~ring["is_biased"][slots]]
            y, predicted, weights = (ring[name][slots] for name in ("truth", "answer", "weight"))
            start = window_start(y, predicted, weights, np.flatnonzero(is_active))
            y, predicted, proba, weights = (ring[name][slots[start:]] for name in _COLUMNS)
        known = np.maximum(y, predicted) < len(is_active)  # a class may be newer than that
        y, predicted = y[known].astype(np.int64), predicted[known].astype(np.int64)
        return y, predicted, with_columns(proba[known], len(is_active)), weights[known]

    def quality(self, labels: list[Any], is_active: Bools) -> tuple[Quality, Floats]:
        """The window's metrics, and the average precision of each class.

        Where labels are selective, what cannot be known is NaN.
        """
        y, predicted, proba, weights = self.window(is_active[: len(labels)])
        sizes = np.bincount(y, minlength=len(labels)) * is_active[: len(labels)]
        terms = sizes >= max(min(_TERM_ROWS, np.sort(np.append(sizes, 0))[-2:].min()), 1)
        is_heavy, unknown = stand_for_many(weights), np.full(len(labels), np.nan)
        confusion = confusion_matrix(y, predicted, len(labels), weights * ~is_heavy)
        for code in np.unique(predicted[is_heavy]):
            own = is_heavy & (predicted == code)
            confusion[:, code] += estimated_classes(y[own], proba[own], weights[own], code)
        quality = measure(confusion, y, proba, labels, weights, terms)
        if blind := self._blind_now or self._blind:
            precision = np.where(np.isin(np.arange(len(labels)), blind), np.nan, quality.precision)
            return replace(
                quality,
                gmean=np.nan,
                auc=np.nan,
                aucarea=np.nan,
                recall=unknown,
                precision=precision,
            ), unknown
        precisions = [
            average_precision(*counts_by_score(column, y == code, weights))
            for code, column in enumerate(proba.T)
        ]
        return quality, np.array(precisions)

    def _slots(self, start: int, stop: int) -> Ints:
        return np.arange(max(start, self.scored - LONGEST_WINDOW, 0), stop) % LONGEST_WINDOW

    def save(self, store: Store) -> None:
        store[self._section] = {
            "scored": self.scored,
            "weighted": self._weighted,
            "blind": self._blind,
        }
        self._ring.save(store)

    def load(self, store: Store) -> None:
        if state := store.get(self._section):
            self.scored, self._blind = state["scored"], state.get("blind", [])
            self._weighted = state.get("weighted", self.scored)
            self._ring.load(store)


@kernel
def _append(ring: Any, rows: Any, confusion: Floats, scored: int) -> Ints:
    """Copy the rows that have predictions to the ring buffer, and count them. Returns the slots."""
    ring_y, ring_predicted, ring_proba, ring_weights, ring_keys, ring_is_biased = ring
    y, predicted, proba, weights, keys = rows
    slots, count = np.empty(len(y), dtype=np.int64), 0
    for i in range(len(y)):
        if predicted[i] >= 0 and y[i] >= 0:
            slot = slots[count] = (scored + count) % LONGEST_WINDOW
            ring_y[slot], ring_predicted[slot] = y[i], predicted[i]
            ring_weights[slot], ring_keys[slot], ring_is_biased[slot] = weights[i], keys[i], False
            for c in range(ring_proba.shape[1]):
                ring_proba[slot, c] = proba[i, c] if c < proba.shape[1] else 0.0
            confusion[y[i], predicted[i]] += weights[i]
            count += 1
    return slots[:count]
