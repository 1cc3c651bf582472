"""Selective labels: which predictions get a label, and what makes up for those that do not.

Rows fall into strata by their predicted class and its probability. Where only alerts are
investigated, the labelled rows are no sample of the stream, and whole strata have none.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.engine.labels.classes import MAX_CLASSES
from imbframe.engine.labels.pending import PendingRows
from imbframe.engine.labels.slots import DEFAULTED, FREE, UNSTORED, Slots
from imbframe.engine.rows import Predictions, Rows

EDGES = np.array([0.0, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 0.99, 0.997, 1.0])
_BANDS = len(EDGES) - 1
_UNPREDICTED, _AUDITED, _FIRST = 0, 1, 2  # the strata before those of the classes
_STRATA = _FIRST + MAX_CLASSES * _BANDS
_BLOCK = 256  # slots, whose rows are of about the same time
_SELECTIVE, _DEVIATIONS = 0.5, 5.0  # a relative propensity below which labels are, and by how much
_COVERED = 0.2  # the propensity from which a stratum's labelled rows can stand for the rest
_AUDIT_TRUST = 0.5  # the part of the unlabelled rows that audited ones stand for in training
_BLIND = 0.1  # the share of the rows, or of the alerts, that nothing stands for in blind metrics
_RECENT = 100_000  # records, over which the share of labelled ones is exported


class Coverage(NamedTuple):
    """How well labelled rows stand for the stream of their time.

    Attributes:
        metric_weights: For each row, the factor by which it does so in metrics.
        training_weights: The same for training, where imputed rows stand for the rest.
        unlabelled: The slots of rows for which nothing stands in training.
        unlabelled_weights: How many rows each of those stands for.
        blind_classes: The predicted classes for which too few rows are labelled to measure.
    """

    metric_weights: Floats
    training_weights: Floats
    unlabelled: Ints
    unlabelled_weights: Floats
    blind_classes: list[int]


def strata_of(predictions: Predictions, is_audited: Bools | None) -> Ints:
    strata = _strata(predictions.codes, predictions.probabilities)
    return strata if is_audited is None else np.where(is_audited, _AUDITED, strata)


def assess(rows: Rows, pending: PendingRows, normal: int) -> Coverage | None:
    """Compare labelled rows with all rows around them. None if they are a fair sample of those.

    Audited rows stand for the others that were predicted to be of the class `normal`.
    """
    table, slots = pending.table, pending.index.find(rows.keys)
    if not len(known := slots[slots >= 0]):
        return None
    around, shares, sizes = _rows_around(table, known)
    seen = np.bincount(table.stratum[known], minlength=_STRATA).astype(np.float64)
    rates = seen / np.maximum(sizes, 1e-9)
    best = rates[_FIRST:][seen[_FIRST:] >= min(30, len(known) / 10)].max(initial=0.0)
    due = best * sizes  # were all strata labelled as the best one is
    is_short = (seen < _SELECTIVE * due) & (due - seen > _DEVIATIONS * np.sqrt(due))
    if not is_short[_FIRST:].any():
        return None

    propensities = np.minimum(np.divide(seen, due, out=np.ones(_STRATA), where=due > 0), 1)
    is_covered = (propensities >= _COVERED) | (np.arange(_STRATA) < _FIRST)
    weights = np.where(is_covered, 1 / np.maximum(propensities, _COVERED), 1.0)
    weights[:_FIRST], missing = 1.0, np.where(is_covered, 0, due - seen)
    classes = (np.arange(_STRATA) - _FIRST) // _BANDS
    is_audited = (classes == normal) & bool(seen[_AUDITED])
    audited = np.eye(1, _STRATA, _AUDITED)[0] * missing[is_audited].sum() / max(seen[_AUDITED], 1)
    gaps = np.bincount(classes[_FIRST:], (missing * ~is_audited)[_FIRST:])
    blind = np.flatnonzero(gaps > _BLIND * np.bincount(classes[_FIRST:], due[_FIRST:]))

    imputed = np.where(
        is_covered, 0, (1 - propensities) * np.where(is_audited, 1 - _AUDIT_TRUST, 1)
    )
    shares = best * shares * imputed[table.stratum[around]]
    is_usable = (shares > 0) & (table.label[around] < 0) & (table.flags[around] & UNSTORED == 0)
    strata = np.where(slots >= 0, table.stratum[slots], _UNPREDICTED)
    factors = (weights + audited)[strata], (weights + _AUDIT_TRUST * audited)[strata]
    return Coverage(*factors, around[is_usable], shares[is_usable], blind.tolist())


def imputed_rows(
    coverage: Coverage, pending: PendingRows, model: str, most: int, rng: np.random.Generator
) -> Rows | None:
    """A sample of the unlabelled rows, each with a class code drawn from its own prediction.

    They teach a model only what it knew, so that it keeps that where no label says otherwise.
    """
    slots, weights = coverage.unlabelled, coverage.unlabelled_weights
    if not len(slots):
        return None
    marks = (np.arange(most) + rng.random()) * weights.sum() / most
    chosen, counts = np.unique(np.searchsorted(np.cumsum(weights), marks), return_counts=True)
    rows = pending.read(slots[np.minimum(chosen, len(slots) - 1)])
    if (predictions := rows.predictions_of(model)).is_null:
        return None
    cumulative = np.cumsum(predictions.probabilities, axis=1)
    codes = (cumulative < rng.random((len(rows), 1)) * cumulative[:, -1:]).sum(axis=1)
    rows = replace(rows, label_ids=codes, weights=rows.weights * counts * weights.sum() / most)
    return replace(rows[predictions.codes >= 0], predictions={})


def label_shares(table: Slots) -> dict[tuple[int, float], float]:
    """The share of rows with a label, by predicted class and the upper edge of their band.

    It is of the records just before the latest one that has a label.
    """
    is_labelled = (table.state != FREE) & (table.label >= 0) & (table.rank > DEFAULTED)
    latest = table.number[is_labelled].max(initial=0)
    is_recent = (table.state != FREE) & (table.number <= latest) & (table.number > latest - _RECENT)
    strata = table.stratum[is_recent]
    sizes, labelled = (np.bincount(strata, w, _STRATA) for w in (None, is_labelled[is_recent]))
    return {
        ((s - _FIRST) // _BANDS, EDGES[(s - _FIRST) % _BANDS + 1]): labelled[s] / sizes[s]
        for s in (_FIRST + np.flatnonzero(sizes[_FIRST:])).tolist()
    }


@kernel
def _strata(codes: Ints, probabilities: Floats) -> Ints:
    strata = np.full(len(codes), _UNPREDICTED)
    for i, code in enumerate(codes):
        if code >= 0:
            strata[i] = _FIRST + code * _BANDS
            for edge in EDGES[1:-1]:
                strata[i] += probabilities[i, code] > edge
    return strata


@kernel
def _rows_around(table: Slots, slots: Ints) -> tuple[Ints, Floats, Floats]:
    """The slots in the blocks of these, the share of each that is theirs, and its sum by stratum.

    A block's share is that of its labelled rows which are among these.
    """
    own, newest = np.zeros(len(table.key) // _BLOCK + 1), 0
    for slot in slots:
        own[slot // _BLOCK], newest = own[slot // _BLOCK] + 1, max(newest, table.number[slot])
    blocks, sizes, count = np.flatnonzero(own), np.zeros(_STRATA), 0
    around, shares = np.empty(len(blocks) * _BLOCK, np.int64), np.empty(len(blocks) * _BLOCK)
    for block in blocks:
        first, labelled, start = count, 0, int(block) * _BLOCK
        for slot in range(start, min(start + _BLOCK, len(table.key))):
            if table.state[slot] != FREE and table.number[slot] <= newest:
                around[count], count = slot, count + 1
                labelled += table.label[slot] >= 0
        for k in range(first, count):
            shares[k] = min(own[block] / max(labelled, 1), 1.0)
            sizes[table.stratum[around[k]]] += shares[k]
    return around[:count], shares[:count], sizes
