"""Confidence intervals for the difference of two models' metrics, by a paired block bootstrap.

The scored rows are cut into consecutive blocks, and whole blocks are resampled, the same ones for
every model. So rows that depend on each other, as in a burst of fraud, mostly stay together.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.monitoring import ranking

BLOCKS, FEWEST_BLOCKS, CONFIDENCE = 20, 5, 0.95
_RESAMPLES, _AT_A_TIME = 1000, 50
_BINS = 2000  # of scores, for all pairs of classes together


class Estimate(NamedTuple):
    """A metric's value, its value in each resample, and how many blocks hold evidence on it."""

    value: float
    replicates: Floats
    blocks: int


class Difference(NamedTuple):
    """One metric less another, and its confidence interval, which is NaN with too few blocks."""

    difference: float
    low: float
    high: float

    @property
    def is_significant(self) -> bool:
        return self.low > 0 or self.high < 0

    def __str__(self) -> str:
        interval = "no interval" if np.isnan(self.low) else f"{self.low:+.3f} to {self.high:+.3f}"
        return f"{self.difference:+.3f} ({interval})"


def estimate(sums: Floats, metric: Callable[[Floats], Floats], has_positives: Bools) -> Estimate:
    """Resample a metric that is a function of sums over rows.

    Args:
        sums: (blocks, ...): those of each block.
        metric: From (resamples, ...) to (resamples,).
    """
    size, rng = len(sums), np.random.default_rng(0)
    draws = rng.multinomial(size, np.full(size, 1 / size), (_RESAMPLES // _AT_A_TIME, _AT_A_TIME))
    replicates = np.concatenate([metric(np.tensordot(part, sums, 1)) for part in draws])
    return Estimate(float(metric(sums.sum(axis=0)[None])[0]), replicates, int(has_positives.sum()))


def estimate_ratio(parts: Floats, wholes: Floats, has_positives: Bools) -> Estimate:
    """Resample the ratio of two sums, which are given by block."""
    return estimate(np.column_stack([parts, wholes]), lambda s: ranking.ratio(*s.T), has_positives)


def estimate_ranking(
    truth: Ints, proba: Floats, weights: Floats, blocks: Ints, codes: list[int], has_rare: Bools
) -> tuple[Estimate, Estimate]:
    """Resample the average precision and the AUC, as means over the classes in `codes`.

    Beyond a bound, neighbouring scores are taken as tied. That is close enough for the spread.
    """
    classes = proba.shape[1]
    most = max(_BINS // (len(codes) * classes), 10)
    counts = np.zeros((BLOCKS, len(codes), classes, 2 * most + 1))
    for place, code in enumerate(codes):
        bins, _ = ranking.score_bins(proba[:, code], truth == code, most)
        np.add.at(counts[:, place], (blocks, truth, bins), weights)
    places = np.arange(len(codes))

    def average_precision(sums: Floats) -> Floats:
        own = sums[:, places, codes]
        return ranking.defined_mean(ranking.average_precision(own, sums.sum(axis=2) - own))

    def auc(sums: Floats) -> Floats:
        pairs = ranking.auc(sums[:, places, codes, None], sums)
        pairs[:, places, codes] = np.nan
        return ranking.defined_mean(pairs.reshape(len(sums), -1))

    return estimate(counts, average_precision, has_rare), estimate(counts, auc, has_rare)


def difference(other: Estimate, champion: Estimate) -> Difference:
    """`other` less `champion`, with Student's interval around that.

    With so few blocks, the resamples' own percentiles would be too narrow.
    """
    value, blocks = other.value - champion.value, min(other.blocks, champion.blocks)
    replicates = other.replicates - champion.replicates
    replicates = replicates[~np.isnan(replicates)]
    if blocks < FEWEST_BLOCKS or not len(replicates):
        return Difference(value, np.nan, np.nan)
    error = replicates.std() * np.sqrt(blocks / (blocks - 1))
    margin = float(stdtrit(blocks - 1, (1 + CONFIDENCE) / 2) * error)
    return Difference(value, max(value - margin, -1.0), min(value + margin, 1.0))
