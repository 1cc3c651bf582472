"""Resampling by weight, for a learner that takes no weights."""

from typing import Any

import numpy as np

from imbframe.methods.base.chunker import Chunk

_MOST_GROWTH = 10  # times as many rows as resampling may make


def resample_by_weight(chunk: Chunk, rng: np.random.Generator) -> Chunk:
    """Rows of weight 1, each repeated about as often as its weight says. No class is lost.

    >>> chunk = Chunk(np.zeros((3, 1)), np.array([0, 1, 2]), np.array([3.0, 1.0, 1e-9]))
    >>> resample_by_weight(chunk, np.random.default_rng(0)).y.tolist()
    [0, 0, 0, 1, 2]
    """
    if (chunk.weights == 1).all():
        return chunk
    totals: Any = np.cumsum(chunk.weights) * min(_MOST_GROWTH / chunk.weights.mean(), 1)
    copies = np.diff((totals + rng.random()).astype(np.int64), prepend=0)  # systematic sampling
    for code in np.setdiff1d(chunk.y, chunk.y[copies > 0]):
        copies[np.argmax(chunk.weights * (chunk.y == code))] = 1
    rows = np.repeat(np.arange(len(chunk)), copies)
    return Chunk(chunk.X[rows], chunk.y[rows], np.ones(len(rows)))
