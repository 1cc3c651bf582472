"""A model's results, pooled over a whole file."""

from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.labels.classes import MAX_CLASSES, sorted_codes
from imbframe.engine.monitoring.rolling import Quality, confusion_matrix, measure
from imbframe.engine.rows import Predictions
from imbframe.methods.numerics.columns import stack_rows

SAMPLE_VALUES = 4_000_000  # scores kept for the ranking metrics


class Pool:
    """A model's confusion matrix over a whole file, and a bounded sample of its predictions.

    When the sample is full, its largest class is halved, which leaves each pair's AUC unbiased.

    Attributes:
        steps: By class code, how many rows each sampled one stands for.
    """

    def __init__(self) -> None:
        self.confusion = np.zeros((MAX_CLASSES, MAX_CLASSES), np.int64)
        self.steps = np.ones(MAX_CLASSES, np.int64)
        # Position, rank in its class, truth, prediction, key, probabilities.
        self._parts: list[Floats] = []
        self._corrections: dict[float, int] = {}
        self._values = 0

    def add(
        self, truth: Ints, predictions: Predictions, keys: Ints, positions: Ints | None = None
    ) -> None:
        """Take scored rows. By default, their `positions` follow those of the earlier ones."""
        predicted, proba = predictions.codes, predictions.probabilities
        seen, ranks = self.confusion.sum(axis=1), np.empty(len(truth))
        for code in np.flatnonzero(np.bincount(truth)):
            own = truth == code
            ranks[own] = seen[code] + np.arange(own.sum())
        positions = seen.sum() + np.arange(len(truth)) if positions is None else positions
        rows = np.column_stack([positions, ranks, truth, predicted, keys, proba])
        self._parts.append(self._subsampled(rows))
        self._values += self._parts[-1][:, 5:].size
        self.confusion += confusion_matrix(truth, predicted, MAX_CLASSES)
        while self._values > SAMPLE_VALUES:
            rows = self._all_rows()
            self.steps[np.bincount(rows[:, 2].astype(np.int64)).argmax()] *= 2
            self._parts = [self._subsampled(rows)]
            self._values = self._parts[0][:, 5:].size

    def correct(self, keys: Ints, old: Ints, new: Ints, predicted: Ints) -> None:
        self.confusion += confusion_matrix(new, predicted, MAX_CLASSES)
        self.confusion -= confusion_matrix(old, predicted, MAX_CLASSES)
        self._corrections.update(zip(keys.astype(np.float64).tolist(), new.tolist(), strict=True))

    def sample(self) -> tuple[Ints, Ints, Ints, Floats]:
        """Each sampled row's position among those scored, class, prediction and probabilities."""
        rows = self._all_rows()
        position, _, truth, predicted = rows[:, :4].astype(np.int64).T
        for row in np.flatnonzero(np.isin(rows[:, 4], [*self._corrections])):
            truth[row] = self._corrections[rows[row, 4]]
        return position, np.ascontiguousarray(truth), predicted, rows[:, 5:]

    def weights(self) -> Floats:
        """How many rows each of the sample stands for, which a correction does not change."""
        return self.steps[self._all_rows()[:, 2].astype(np.int64)].astype(np.float64)

    def quality(self, labels: list[object], terms: Bools | None = None) -> Quality:
        _, truth, _, proba = self.sample()
        return measure(
            self.confusion[: len(labels), : len(labels)], truth, proba, labels, terms=terms
        )

    def _subsampled(self, rows: Floats) -> Floats:
        return rows[rows[:, 1] % self.steps[rows[:, 2].astype(np.int64)] == 0]

    def _all_rows(self) -> Floats:
        if len(self._parts) != 1:
            self._parts = [stack_rows([np.empty((0, 5)), *self._parts])]
        return self._parts[0]


def present_classes(quality: Quality, labels: list[Any], terms: Bools | None = None) -> list[int]:
    """The codes of the classes that have scored rows and are `terms`, sorted by label."""
    return [c for c in sorted_codes(labels) if quality.rows[c] and (terms is None or terms[c])]


def ranked_classes(quality: Quality, labels: list[Any], terms: Bools | None = None) -> list[int]:
    """The classes that average precision is of: the rarer of two, or else all."""
    codes = present_classes(quality, labels, terms)
    return [min(reversed(codes), key=lambda c: quality.rows[c])] if len(codes) == 2 else codes
