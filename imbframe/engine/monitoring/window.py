"""How far back the rolling metrics look, and what they make of rows that stand for many."""

from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints

WINDOW, CLASS_ROWS = 10_000, 100
_HEAVY_ROWS, _HEAVY_ERRORS = 600, 100
_CHANGE = 4.0  # standard deviations
_PRIOR_ERRORS = 3  # the weight of the probabilities, against the errors seen among heavy rows


def stand_for_many(weights: Floats) -> Bools:
    """Which rows are heavy, as audited ones are."""
    return weights > 4 * weights.min(initial=np.inf)


def window_start(y: Any, predicted: Any, weights: Floats, codes: Ints) -> int:
    """The first of the last 10,000 rows by weight, or an earlier one to hold 100 of these classes.

    Errors among heavy rows are rare and count for much. So the window then holds 600 such rows, and
    goes on back to hold 100 errors, for as long as the stream was as it is now.
    """
    start = len(y) - int(np.searchsorted(np.cumsum(weights[::-1]), WINDOW)) - 1
    starts = [start, *(_start_of(y == code, CLASS_ROWS) for code in codes if code in y)]
    if (is_heavy := stand_for_many(weights))[max(start, 0) :].any():
        errors = _start_of(is_heavy & (y != predicted), _HEAVY_ERRORS)
        first_heavy = int(is_heavy.argmax())
        starts.append(max(_start_of(is_heavy, _HEAVY_ROWS), first_heavy))
        starts.append(max(errors, first_heavy, _last_change(y, predicted, weights)))
    return max(min(starts), 0)


def estimated_classes(y: Ints, proba: Floats, weights: Floats, predicted: int) -> Floats:
    """The weight of each true class among heavy rows that have one prediction.

    It is a mean of the errors that were seen and of those that the probabilities expect, so that a
    sample too small to hold an error does not show a perfect recall.
    """
    seen, expected = np.bincount(y, weights, proba.shape[1]), weights @ proba
    evidence = np.maximum(proba.sum(axis=0), np.bincount(y, minlength=proba.shape[1]))
    totals = (evidence * seen + _PRIOR_ERRORS * expected) / (evidence + _PRIOR_ERRORS)
    totals[predicted] = max(weights.sum() - np.delete(totals, predicted).sum(), 0)
    return totals


def _start_of(is_wanted: Bools, count: int) -> int:
    rows = np.flatnonzero(is_wanted)
    return int(rows[-count]) if len(rows) >= count else 0


def _last_change(y: Any, predicted: Any, weights: Floats) -> int:
    """The row after the latest stretch in which true alerts came at another rate than since."""
    is_hit = (y == predicted) & (y != np.bincount(y, weights).argmax())
    blocks = (np.cumsum(weights[::-1]) // WINDOW).astype(np.int64)
    hits = np.bincount(blocks, is_hit[::-1])[:-1]
    since = np.cumsum(hits)[:-1] / np.arange(1, len(hits))
    changed = np.flatnonzero(np.abs(hits[1:] - since) > _CHANGE * np.sqrt(since + 1))
    return len(y) - int(np.searchsorted(blocks, changed[0] + 1)) if len(changed) else 0
