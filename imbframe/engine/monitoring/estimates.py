"""Precision and recall from calibrated probabilities alone, while labels are on their way.

This is confidence-based performance estimation (CBPE). It holds while only the inputs change, and
cannot see a change in what they mean.
"""

from typing import NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.engine.labels.classes import MAX_CLASSES
from imbframe.engine.monitoring.rolling import LONGEST_WINDOW
from imbframe.engine.monitoring.window import CLASS_ROWS, WINDOW
from imbframe.engine.rows import Predictions

_BLOCK_ROWS = 1000


class Estimates(NamedTuple):
    """By class code. NaN is undefined."""

    mean_probability: Floats
    precision: Floats
    recall: Floats


class ExpectedConfusion:
    """The confusion matrix that the latest probabilities expect. Any thread may read it."""

    def __init__(self) -> None:
        self._blocks = np.zeros((LONGEST_WINDOW // _BLOCK_ROWS, MAX_CLASSES, MAX_CLASSES))
        self._rows = 0

    def add(self, predictions: Predictions) -> None:
        self._rows = _add(self._blocks, predictions.codes, predictions.probabilities, self._rows)

    def estimates(self, classes: int) -> Estimates:
        """Over the last 10,000 answers, or as many more as it takes to expect 100 of each class."""
        newest = (self._rows - 1) // _BLOCK_ROWS
        order = (newest - np.arange(len(self._blocks))) % len(self._blocks)
        totals = np.cumsum(self._blocks[order, :classes, :classes], axis=0)
        sizes = totals.sum(axis=2)
        is_present = sizes[min(WINDOW // _BLOCK_ROWS, len(sizes) - 1)] > 0
        is_enough = (sizes.sum(axis=1) > WINDOW - 0.5) & (sizes >= CLASS_ROWS)[:, is_present].all(1)
        confusion = totals[is_enough.argmax() if is_enough.any() else -1]
        confusion = confusion if self._rows >= _BLOCK_ROWS else confusion * np.nan
        hits, rows = confusion.diagonal(), confusion.sum(axis=1)
        with np.errstate(invalid="ignore"):
            return Estimates(rows / rows.sum(), hits / confusion.sum(axis=0), hits / rows)


@kernel
def _add(blocks: Floats, codes: Ints, proba: Floats, rows: int) -> int:
    for i, code in enumerate(codes):
        if code >= 0:
            block = blocks[rows // _BLOCK_ROWS % len(blocks)]
            if rows % _BLOCK_ROWS == 0:
                block[:] = 0.0
            for c in range(proba.shape[1]):
                block[c, code] += proba[i, c]
            rows += 1
    return rows
