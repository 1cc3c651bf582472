"""Turn scores that sampling has inflated into probabilities at the stream's real class shares.

For each class, Platt's sigmoid is fitted as if the class were as common as all the others, which
gives a likelihood ratio. The shares are tracked apart, since they often move faster.
"""

from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints, inlined, kernel

BINS, REACH = 256, 16.0  # histograms of the log odds, from −REACH to REACH
_SCORE_HALF_LIFE, _SCORE_ROWS = 5000, 100  # in rows of the stream, and at least of the class
_SHARE_HALF_LIFE, _SHARE_ROWS = 2000, 30
_SLOPE_PRIOR, _OFFSET_PRIOR = 2.0, 0.1  # how firmly a score is taken at face value
_FLATTEST = 0.01  # a positive slope keeps the model's order


class Calibration:
    """Fading histograms of a model's out-of-sample scores, and the sigmoids fitted to them."""

    def __init__(self) -> None:
        self.histograms = np.zeros((0, 2, BINS))  # [class, whether it was the truth, bin]
        self.sigmoids = np.zeros((0, 2))  # slope and offset
        self.exposure = np.zeros((0, 2))  # rows of the class, and rows of the stream

    @property
    def shares(self) -> Floats:
        rates = (self.exposure[:, 0] + 0.1) / (self.exposure[:, 1] + 1)
        return np.asarray(rates / rates.sum())

    def learn(self, scores: Floats, y: Ints, *, in_sample: bool = False) -> None:
        """Add a chunk. In-sample scores flatter, so they set only the offsets, and are not kept."""
        self._widen(scores.shape[1])
        histograms = self.histograms.copy() if in_sample else self.histograms
        _count(histograms, self.exposure, scores, y)
        _fit(histograms, self.sigmoids, 1e9 if in_sample else _SLOPE_PRIOR)

    def probabilities(self, scores: Floats) -> Floats:
        return _apply(self.sigmoids, self.shares, scores)

    def quantile_bin(self, code: int, share: float) -> int:
        """The bin in which the lowest `share` of the recent scores for a class ends."""
        own = self.shares[code]
        sizes = np.maximum(self.histograms[code].sum(axis=1), 1e-300)
        mixture = np.array([1 - own, own]) / sizes @ self.histograms[code]
        return int(np.searchsorted(np.cumsum(mixture), share))

    def get_state(self) -> dict[str, Any]:
        return {name: array.copy() for name, array in vars(self).items()}

    def set_state(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name].copy() for name in vars(self)})

    def _widen(self, classes: int) -> None:
        if new := classes - len(self.sigmoids):
            rows = self.exposure[:, 1].max(initial=0)
            self.histograms = np.concatenate([self.histograms, np.zeros((new, 2, BINS))])
            self.sigmoids = np.concatenate([self.sigmoids, [[1.0, 0.0]] * new])
            self.exposure = np.concatenate([self.exposure, [[0.0, rows]] * new])


@inlined
def _log_odds(score: float) -> float:
    return float(np.log((score + 2e-7) / (abs(1 - score) + 2e-7)))


@inlined
def score_bin(score: float) -> int:
    return min(max(int((_log_odds(score) + REACH) * (BINS / (2 * REACH))), 0), BINS - 1)


@kernel
def _count(histograms: Floats, exposure: Floats, scores: Floats, y: Ints) -> None:
    rows = len(y)
    for c in range(len(histograms)):
        own = 0
        for i in range(rows):
            own += y[i] == c
        for side in range(2):
            age = min(rows / _SCORE_HALF_LIFE, (own if side else rows - own) / _SCORE_ROWS)
            retention = 0.5**age
            for b in range(BINS):
                histograms[c, side, b] *= retention
        for i in range(rows):
            histograms[c, int(y[i] == c), score_bin(scores[i, c])] += 1
        # Rows that were due and did not come are evidence too, or a vanished class would stay.
        due = rows * exposure[c, 0] / max(exposure[c, 1], 1.0)
        retention = 0.5 ** min(rows / _SHARE_HALF_LIFE, max(own, due) / _SHARE_ROWS)
        exposure[c, 0] = retention * exposure[c, 0] + own
        exposure[c, 1] = retention * exposure[c, 1] + rows


@kernel
def _fit(histograms: Floats, sigmoids: Floats, slope_prior: float) -> None:
    """Logistic regression by Newton's method, with both sides weighing as much as the smaller."""
    for c in range(len(histograms)):
        negatives = positives = 0.0
        for b in range(BINS):
            negatives += histograms[c, 0, b]
            positives += histograms[c, 1, b]
        evidence = min(negatives, positives)
        if evidence == 0:
            continue
        slope = offset = 0.0  # from here the steps approach the optimum without overshooting
        for _ in range(30):
            g_slope, g_offset = slope_prior * (slope - 1), _OFFSET_PRIOR * offset
            h_slope, h_both, h_offset = slope_prior, 0.0, _OFFSET_PRIOR
            for b in range(BINS):
                positive = histograms[c, 1, b] * (evidence / positives)
                weight = positive + histograms[c, 0, b] * (evidence / negatives)
                if weight > 1e-6:
                    z = (b + 0.5) * (2 * REACH / BINS) - REACH
                    p = 1 / (1 + np.exp(-slope * z - offset))
                    residual, curvature = weight * p - positive, weight * p * (1 - p)
                    g_slope, g_offset = g_slope + residual * z, g_offset + residual
                    h_slope, h_both = h_slope + curvature * z * z, h_both + curvature * z
                    h_offset += curvature
            step = (h_offset * g_slope - h_both * g_offset) / (h_slope * h_offset - h_both**2)
            step = min(step, slope - _FLATTEST)
            shift = min(max((g_offset - h_both * step) / h_offset, -2.0), 2.0)
            slope, offset = slope - step, offset - shift
            if abs(step) + abs(shift) < 1e-3:
                break
        sigmoids[c, 0], sigmoids[c, 1] = slope, offset


@kernel
def _apply(sigmoids: Floats, shares: Floats, scores: Floats) -> Floats:
    result = np.empty(scores.shape)
    for i in range(len(scores)):
        total = 0.0
        for c in range(len(shares)):
            log_ratio = sigmoids[c, 0] * _log_odds(scores[i, c]) + sigmoids[c, 1]
            against = (1 - shares[c]) * np.exp(min(-log_ratio, 300.0))
            result[i, c] = shares[c] / (shares[c] + against)
            total += result[i, c]
        for c in range(len(shares)):
            result[i, c] /= total
    return result
