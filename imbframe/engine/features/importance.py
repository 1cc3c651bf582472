"""Which features help, judged on rows that were held out in blocks, since neighbours are alike."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.embedded import Embedded
from imbframe.methods.numerics.decay import class_totals
from imbframe.methods.trees import WindowBoosting
from imbframe.methods.trees.kernels import BINS, Codes, bin_edges, bin_rows

_TREES = WindowBoosting(30, max_depth=4, window=10**6, half_life=np.inf)
_BLOCKS = 8  # of consecutive rows, with equal numbers of rare ones
_STEPS, _CONTENDERS = 24, 48  # of the forward selection; the columns left after its first step
_RIDGE, _LARGEST_STEP = 3.0, 2.0  # of a correction, in log odds
# What a candidate must gain: in nats; as a share of the loss; in standard errors; and as a multiple
# of what a present feature would.
_LEAST_GAIN, _LEAST_SHARE, _LEAST_T, _LEAST_LEAD = 6.0, 0.01, 2.0, 1.3
_COPY = 0.98  # a rank correlation


class HeldOutTrees:
    """Boosted trees on the present features, fitted to each half of the blocks for the other.

    Args:
        chunk: Rows in the stream's order. Their class is 1 if it is a rare one, and else 0.

    Attributes:
        gains: Each feature's share of the splits' gains.
    """

    def __init__(self, chunk: Chunk, categorical: Bools, rng: np.random.Generator) -> None:
        self._chunk, self._rng = chunk, rng
        self._blocks = np.cumsum(chunk.y) * _BLOCKS // (chunk.y.sum() + 1)
        self._folds = []
        for is_test in (self._blocks % 2 == 0, self._blocks % 2 == 1):
            trees, train = Embedded(_TREES, categorical, 0), chunk[~is_test]
            trees.learn(train.X, train.y, [0, 1], rng, train.weights)
            self._folds.append((is_test, trees))
        self.gains = np.mean([trees.model.feature_importances_ for _, trees in self._folds], axis=0)
        self._odds = self._log_odds(chunk.X)

    def helps(self, columns: Sequence[int]) -> bool:
        """Whether the loss rises by over a standard error when these features are shuffled."""
        X = self._chunk.X.copy()
        X[:, columns] = X[:, columns][self._rng.permutation(len(X))]
        rises = self._losses(self._log_odds(X)) - self._losses(self._odds)
        return bool(_t_statistics(class_totals(self._blocks, rises, _BLOCKS)) > 1)

    def select(self, candidates: Floats) -> list[int]:
        """Forward selection: the candidates that explain the trees' errors, best first.

        The present features compete, so that no mere copy of one is chosen.
        """
        present, y = self._chunk.X.shape[1] + 1, self._chunk.y
        odds = self._odds + np.log(y.mean() / (1 - y.mean()))
        bins = _binned(np.column_stack([self._odds, self._chunk.X, candidates]), y)
        columns, chosen = np.arange(len(bins)), list[int]()
        least = max(_LEAST_GAIN, _LEAST_SHARE * self._losses(odds).sum())
        for _ in range(_STEPS):
            by_block, steps = _corrections(bins, columns, self._blocks, y, expit(odds))
            gains, is_new = by_block.sum(axis=1), ~np.isin(columns, chosen) & (columns >= present)
            is_clear = (gains > least) & (_t_statistics(by_block) > _LEAST_T)
            worth = np.where(is_new, gains / _LEAST_LEAD * is_clear, gains)
            if not (is_new & (gains > least)).any() or worth.max() < least / _LEAST_LEAD:
                break
            best = int(worth.argmax())
            odds = odds + steps[best, self._blocks, bins[columns[best]]]
            if is_new[best] and not _is_copy(bins[columns[best]], bins[[*range(present), *chosen]]):
                chosen.append(int(columns[best]))
            columns = columns[np.argsort(-gains, kind="stable")[:_CONTENDERS]]
        return [column - present for column in chosen]

    def _log_odds(self, X: Floats) -> Floats:
        odds = np.empty(len(X))
        for is_test, trees in self._folds:
            odds[is_test] = logit(trees.scores(X[is_test])[:, 1].clip(1e-3, 1 - 1e-3))
        return odds

    def _losses(self, odds: Floats) -> Floats:
        losses: Floats = np.logaddexp(0, np.where(self._chunk.y, -odds, odds))
        return losses


def _t_statistics(by_block: Floats) -> Floats:
    errors = by_block.std(axis=-1, ddof=1) / np.sqrt(_BLOCKS)
    statistics: Floats = by_block.mean(axis=-1) / (errors + 1e-12)
    return statistics


def _is_copy(own: Codes, others: Codes) -> bool:
    """Whether a column orders the rows almost as one of the others does, or in reverse."""
    own_z, others_z = (b - b.mean(axis=-1, keepdims=True) for b in (own, others))
    norms = np.linalg.norm(own_z) * np.linalg.norm(others_z, axis=1)
    return bool((np.abs(others_z @ own_z) > _COPY * norms).any())


def _binned(X: Floats, y: Ints) -> Codes:
    """(columns, rows), by quantiles of both classes alike."""
    own = (np.flatnonzero(y == code) for code in (0, 1))
    rows = np.concatenate([at[np.linspace(0, len(at) - 1, 128).astype(np.int64)] for at in own])
    edges = bin_edges(np.sort(X[rows].T.copy(), axis=1), 0.5)
    return bin_rows(X, np.zeros(X.shape, np.uint8), np.zeros(X.shape[1], bool), edges)


@kernel
def _corrections(
    bins: Codes, columns: Ints, blocks: Ints, y: Ints, p: Floats
) -> tuple[Floats, Floats]:
    """For each column and block, a step function that is fitted to the other blocks' residuals.

    Returns (columns, blocks) falls in the loss, to second order, and (columns, blocks, bins) steps.
    """
    gains, steps = np.zeros((len(columns), _BLOCKS)), np.zeros((len(columns), _BLOCKS, BINS))
    for k, column in enumerate(columns):
        sums, own, others = np.zeros((_BLOCKS, BINS, 2)), bins[column], np.empty((BINS, 2))
        for i in range(len(y)):
            sums[blocks[i], own[i], 0] += y[i] - p[i]
            sums[blocks[i], own[i], 1] += p[i] * (1 - p[i])
        for block in range(_BLOCKS):
            for b in range(BINS):
                residual = weight = 0.0
                for other in range(_BLOCKS):
                    residual += sums[other, b, 0] * (other != block)
                    weight += sums[other, b, 1] * (other != block)
                others[b, 0], others[b, 1] = residual, weight
            _fit_steps(others, steps[k, block])
            for b, step in enumerate(steps[k, block]):
                gains[k, block] += step * (sums[block, b, 0] - step * sums[block, b, 1] / 2)
    return gains, steps


@kernel
def _fit_steps(sums: Floats, steps: Floats) -> None:
    """Newton steps for three ranges of the bins. Missing values, in bin 0, get none."""
    below = np.zeros((BINS + 1, 2))
    for b in range(1, BINS):
        below[b + 1, 0], below[b + 1, 1] = below[b, 0] + sums[b, 0], below[b, 1] + sums[b, 1]
    first = second = 1
    for _ in range(2):  # the best cut, then the best one beside it
        best, fixed = -1.0, second if first == 1 else first
        for cut in range(1, BINS):
            low, high = min(cut, fixed), max(cut, fixed)
            gain = 0.0
            for start, stop in ((1, low), (low, high), (high, BINS)):
                residual, weight = (
                    below[stop, 0] - below[start, 0],
                    below[stop, 1] - below[start, 1],
                )
                gain += residual**2 / (weight + _RIDGE)
            if gain > best:
                best, first, second = gain, low, high
    for start, stop in ((1, first), (first, second), (second, BINS)):
        step = (below[stop, 0] - below[start, 0]) / (below[stop, 1] - below[start, 1] + _RIDGE)
        steps[start:stop] = min(max(step, -_LARGEST_STEP), _LARGEST_STEP)
