"""G-mean, AUC and AUCarea. Each is NaN when the truth holds fewer than two classes."""

import numpy as np
from numpy.typing import ArrayLike

from imbframe.compiled import Floats, Ints, Labels, inlined, kernel
from imbframe.values.missing import is_missing

Weights = ArrayLike | None  # a row of weight w counts as w rows


def gmean(y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: Weights = None) -> float:
    """The geometric mean of the recalls of the classes in `y_true`.

    >>> round(gmean([0, 0, 0, 1], [0, 0, 1, 1]), 3)
    0.816
    """
    truth, predicted = _classes("y_true", y_true), _classes("y_pred", y_pred)
    if len(truth) != len(predicted):
        raise ValueError(f"y_true has {len(truth)} rows but y_pred has {len(predicted)}")
    if len(truth) and (truth.dtype.kind in "biuf") != isinstance(
        predicted[0], np.number | np.bool_
    ):
        truth, predicted = truth.astype(object), predicted.astype(object)
        if isinstance(truth[0], str) != isinstance(predicted[0], str):
            raise ValueError("one of y_true and y_pred holds text and the other numbers")
    codes = np.unique(truth, return_inverse=True)[1]
    weights = read_weights(sample_weight, len(truth))
    with np.errstate(invalid="ignore"):
        recalls = np.bincount(codes, weights * (truth == predicted)) / np.bincount(codes, weights)
    return geometric_mean(recalls)


def auc(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    sample_weight: Weights = None,
) -> float:
    """The area under the ROC curve; with several classes, Hand and Till's mean over the pairs.

    `y_proba` is (rows, classes), with the columns in the order of `labels`, by default the sorted
    classes. With two classes it may be the score of the second alone.

    >>> auc([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    0.75
    """
    pairs = _pair_aucs_of(y_true, y_proba, labels, sample_weight)
    return float(pairs.mean()) if len(pairs) else np.nan


def aucarea(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    sample_weight: Weights = None,
) -> float:
    """The normalised area of the polar plot of the pairs' AUCs; with two classes, AUC squared.

    The arguments are those of `auc`.

    >>> aucarea([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    0.5625
    """
    return polar_area(_pair_aucs_of(y_true, y_proba, labels, sample_weight))


def geometric_mean(recalls: Floats) -> float:
    """G-mean from per-class recalls, of which NaN marks a class that is absent."""
    present = recalls[~np.isnan(recalls)]
    return float(np.prod(present ** (1 / len(present)))) if len(present) > 1 else np.nan


def pair_aucs(codes: Ints, scores: Floats, weights: Floats | None = None) -> Floats:
    """The AUC of each pair of classes present in `codes`, which index the columns of `scores`."""
    order = np.argsort(scores[np.arange(len(codes)), codes])  # numba takes seconds to compile it
    weights = np.ones(len(codes)) if weights is None else weights
    return sorted_pair_aucs(codes, scores, weights, order)


@kernel
def sorted_pair_aucs(codes: Ints, scores: Floats, weights: Floats, order: Ints) -> Floats:
    """`pair_aucs`, given the `order` of the rows by their own class's score."""
    rows, classes = scores.shape
    wins = np.zeros((classes, classes))  # [i, j]: pairs that column i ranks i above j; ties half
    sizes, values = np.zeros(classes), np.empty(rows)
    lowest = np.zeros(rows + 1)  # [n]: the weight of a class's n lowest scores
    for i in range(classes):
        count = 0
        for row in order:
            if codes[row] == i:
                values[count], lowest[count + 1] = scores[row, i], lowest[count] + weights[row]
                count += 1
        own, sizes[i] = values[:count], lowest[count]
        for row in range(rows if count else 0):
            if codes[row] != i:
                below = not_above = _count_below(own, scores[row, i], False)
                if below < count and own[below] == scores[row, i]:
                    not_above = _count_below(own, scores[row, i], True)
                won = sizes[i] - (lowest[below] + lowest[not_above]) / 2
                wins[i, codes[row]] += won * weights[row]
    aucs, count = np.empty(classes * classes), 0
    for i in range(classes):
        for j in range(i + 1, classes):
            if sizes[i] and sizes[j]:
                aucs[count] = (wins[i, j] + wins[j, i]) / (2 * sizes[i] * sizes[j])
                count += 1
    return aucs[:count]


@inlined
def _count_below(ordered: Floats, value: float, or_equal: bool) -> int:
    """A binary search without a branch to mispredict. `ordered` is not empty."""
    low, size = 0, len(ordered)
    while size > 1:
        half = size // 2
        low += half * (ordered[low + half] <= value if or_equal else ordered[low + half] < value)
        size -= half
    return low + (ordered[low] <= value if or_equal else ordered[low] < value)


@kernel
def polar_area(pairs: Floats) -> float:
    """AUCarea from the pairs' AUCs: (r1·r2 + … + rq·r1) / q."""
    area = 0.0
    for i in range(len(pairs)):
        area += pairs[i - 1] * pairs[i]
    return area / len(pairs) if len(pairs) else np.nan


def read_weights(sample_weight: Weights, rows: int) -> Floats:
    """Validated weights, which are all 1 for None."""
    if sample_weight is None:
        return np.ones(rows)
    weights = np.array(sample_weight, dtype=np.float64)
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but there are {rows} rows")
    if not (np.isfinite(weights) & (weights >= 0)).all() or (rows and not weights.any()):
        raise ValueError("sample_weight must be finite and not negative, and not all weights zero")
    return weights


def _classes(name: str, y: ArrayLike) -> Labels:
    """One class a row. Scores, missing values and one-hot rows would give a wrong number."""
    labels = np.asarray(y)
    if labels.ndim > 1 and labels.shape[1:] != (1,):
        raise ValueError(f"{name} has the shape {labels.shape}: give one class for each row")
    labels = labels.ravel()
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):  # NaN has become "nan"
        distinct = set(np.asarray(y, object).flat)
    else:
        distinct = set(labels.tolist()) if labels.dtype.kind in "fO" else set()
    for label in distinct:
        if not isinstance(label, str) and (is_missing(str(label)) or label in (np.inf, -np.inf)):
            raise ValueError(f"{name} holds {label}, which is no class: drop those rows")
        if isinstance(label, float) and not label.is_integer():
            raise ValueError(f"{name} holds {label}, which is a score and not a class")
    return labels


def _pair_aucs_of(
    y_true: ArrayLike, y_proba: ArrayLike, labels: ArrayLike | None, weights: Weights
) -> Floats:
    """`pair_aucs` of validated arguments, over the sorted classes."""
    truth, scores = _classes("y_true", y_true), np.asarray(y_proba, dtype=float)
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    if len(truth) != len(scores):
        raise ValueError(f"y_true has {len(truth)} rows but y_proba has {len(scores)}")
    if np.isnan(scores).any():
        raise ValueError("y_proba holds NaN")
    present, codes = np.unique(truth, return_inverse=True)
    if len(present) < 2:
        return np.empty(0)
    columns = (present if labels is None else np.ravel(labels)).tolist()
    if len(columns) != scores.shape[1] or not set(present.tolist()) <= set(columns):
        raise ValueError(
            f"y_proba has {scores.shape[1]} columns but the classes are {present.tolist()}: "
            "pass the class of each column as `labels`"
        )
    scores = np.ascontiguousarray(scores[:, [columns.index(c) for c in present.tolist()]])
    return pair_aucs(codes, scores, None if weights is None else read_weights(weights, len(truth)))
