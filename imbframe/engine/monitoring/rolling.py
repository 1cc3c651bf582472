"""What one model said about the rows whose labels are known."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score

from imbframe.compiled import Floats, Ints, kernel
from imbframe.engine.labels.classes import MAX_CLASSES, sorted_codes
from imbframe.engine.rows import padded
from imbframe.engine.store import PagedTable, Store
from imbframe.metrics import geometric_mean, gmean, pair_aucs, polar_area

WINDOW, CLASS_ROWS, LONGEST_WINDOW = 10_000, 100, 200_000

Listener = Callable[[Ints, Ints, Floats], None]  # truth, answers and probabilities, by class code


@dataclass(frozen=True)
class Quality:
    """Metrics of some scored rows. The arrays are by class code; NaN is undefined."""

    gmean: float
    auc: float
    aucarea: float
    rows: Ints
    recall: Floats
    precision: Floats
    pair_aucs: Floats


def confusion_matrix(truth: Ints, answers: Ints, classes: int) -> Ints:
    """Counts as [truth, answer]."""
    cells = np.bincount(truth * classes + answers, minlength=classes**2)
    return cells.reshape(classes, classes)


def measure(confusion: Ints, truth: Ints, proba: Floats, labels: list[Any]) -> Quality:
    """The ranking metrics need only a sample of the rows that `confusion` counts."""
    order = sorted_codes(labels)
    columns = np.ascontiguousarray(padded(proba, len(labels))[:, order])
    pairs = pair_aucs(np.argsort(order)[truth], columns)
    with np.errstate(invalid="ignore"):
        recall = confusion.diagonal() / confusion.sum(axis=1)
        precision = confusion.diagonal() / confusion.sum(axis=0)
    auc = float(pairs.mean()) if len(pairs) else np.nan
    sizes = confusion.sum(axis=1)
    return Quality(geometric_mean(recall), auc, polar_area(pairs), sizes, recall, precision, pairs)


class RollingMetrics:
    """A ring of the last scored rows, and counts since it was made. Any thread may read it."""

    def __init__(self, section: str) -> None:
        self._section = section
        self._ring = PagedTable(
            section,
            truth=np.zeros(LONGEST_WINDOW, np.int8),
            answer=np.zeros(LONGEST_WINDOW, np.int8),
            key=np.zeros(LONGEST_WINDOW, np.int64),
            proba=np.zeros((LONGEST_WINDOW, 2)),
        )
        self._lock = threading.Lock()
        self.scored = 0
        self.confusion = np.zeros((MAX_CLASSES, MAX_CLASSES), np.int64)
        self.listener: Listener | None = None

    def add(self, truth: Ints, said: Floats, keys: Ints) -> None:
        """Score the rows for which the model had an answer."""
        ring = self._ring
        with self._lock:
            ring.widen("proba", said.shape[1] - 1)
            columns = ring["truth"], ring["answer"], ring["key"], ring["proba"]
            places = _enter(*columns, self.confusion, self.scored, truth, said, keys)
            ring.touch(places)
            self.scored += len(places)
        if self.listener and len(places):
            answered = said[:, 0] >= 0
            said = said.compress(answered, axis=0)
            self.listener(truth[answered], said[:, 0].astype(np.int64), said[:, 1:])

    def amend(self, keys: Ints, truth: Ints) -> None:
        """Correct the labels of rows that are still in the ring."""
        latest = dict(zip(keys.tolist(), truth.tolist(), strict=True))
        places = np.flatnonzero(np.isin(self._ring["key"], keys))
        with self._lock:
            self._ring["truth"][places] = [latest[k] for k in self._ring["key"][places].tolist()]
            self._ring.touch(places)

    def window(self, classes: int) -> tuple[Ints, Ints, Floats]:
        """The last 10,000 rows, stretched back to hold 100 of each class that the ring has."""
        with self._lock:
            places = np.arange(max(self.scored - LONGEST_WINDOW, 0), self.scored) % LONGEST_WINDOW
            truth, start = self._ring["truth"][places], len(places) - WINDOW
            for code in np.flatnonzero(np.bincount(truth)):
                own = np.flatnonzero(truth == code)
                start = min(start, own[-CLASS_ROWS] if len(own) >= CLASS_ROWS else 0)
            places = places[max(start, 0) :]
            truth, answers, proba = (self._ring[n][places] for n in ("truth", "answer", "proba"))
        known = np.maximum(truth, answers) < classes  # a class may be newer than the caller's list
        return truth[known].astype(np.int64), answers[known].astype(np.int64), proba[known]

    def gmean(self, classes: int) -> float:
        truth, answers, _ = self.window(classes)
        return gmean(truth, answers)

    def quality(self, labels: list[Any]) -> tuple[Quality, Floats]:
        """The window's metrics, and the average precision of each class."""
        truth, answers, proba = self.window(len(labels))
        quality = measure(confusion_matrix(truth, answers, len(labels)), truth, proba, labels)
        precisions = [
            average_precision_score(truth == code, column) if 0 < rows < len(truth) else np.nan
            for code, (rows, column) in enumerate(
                zip(quality.rows, padded(proba, len(labels)).T, strict=False)
            )
        ]
        return quality, np.array(precisions)

    def save(self, store: Store) -> None:
        store[self._section] = {"scored": self.scored}
        self._ring.save(store)

    def load(self, store: Store) -> None:
        if state := store.get(self._section):
            self.scored = state["scored"]
            self._ring.load(store)


@kernel
def _enter(
    truths: NDArray[np.int8],
    answers: NDArray[np.int8],
    ring_keys: Ints,
    proba: Floats,
    confusion: Ints,
    scored: int,
    truth: Ints,
    said: Floats,
    keys: Ints,
) -> Ints:
    """Write the answered rows into the ring's four arrays, count them, and return their places."""
    places, count = np.empty(len(truth), dtype=np.int64), 0
    for i in range(len(truth)):
        answer = np.int64(said[i, 0])
        if answer >= 0:
            place = places[count] = (scored + count) % LONGEST_WINDOW
            truths[place], answers[place], ring_keys[place] = truth[i], answer, keys[i]
            for c in range(proba.shape[1]):
                proba[place, c] = said[i, 1 + c] if 1 + c < said.shape[1] else 0.0
            confusion[truth[i], answer] += 1
            count += 1
    return places[:count]
