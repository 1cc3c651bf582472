"""Distribution shift between recent rows and earlier ones, which needs no labels."""

import numpy as np

from imbframe.compiled import Floats, Singles, kernel

_SAMPLE = 1000  # rows in each of the two samples
_RECENT_STEP, _REFERENCE_STEP = 5, 100  # one row in so many: the last 5,000 and the last 100,000


class ShiftMonitor:
    """A recent and a reference sample of a stream of rows. Any thread may call `distances`."""

    def __init__(self) -> None:
        self._samples = np.empty((2, _SAMPLE, 0), np.float32)
        self._seen = 0

    def add(self, X: Floats) -> None:
        if X.shape[1] != self._samples.shape[2]:
            self._seen, self._samples = 0, np.empty((2, _SAMPLE, X.shape[1]), np.float32)
        _sample(self._samples, X, self._seen)
        self._seen += len(X)

    def distances(self) -> Floats:
        """Each column's Kolmogorov–Smirnov distance, 0 to 1; missing counts as highest."""
        samples, seen = self._samples, self._seen
        if seen < 4 * _SAMPLE * _RECENT_STEP:
            return np.full(samples.shape[2], np.nan)
        sizes = _SAMPLE, min(seen // _REFERENCE_STEP, _SAMPLE)
        recent, reference = (np.sort(s[:n].T) for s, n in zip(samples, sizes, strict=True))
        gaps = []  # 3 times as fast as `scipy.stats.ks_2samp`, and a scrape delays the main loop
        for new, old in zip(recent, reference, strict=True):
            both = np.concatenate([new, old])
            shares = [np.searchsorted(side, both, "right") / len(side) for side in (new, old)]
            gaps.append(np.abs(shares[0] - shares[1]).max())
        return np.array(gaps)


@kernel
def _sample(samples: Singles, X: Floats, seen: int) -> None:
    for which, step in enumerate((_RECENT_STEP, _REFERENCE_STEP)):
        for i in range(-seen % step, len(X), step):
            for j in range(X.shape[1]):
                samples[which, (seen + i) // step % _SAMPLE, j] = X[i, j]
