"""Derives the class weights of IDESF's balanced decision rule from out-of-bag predictions.

SMOTE balances a member's sample, but a full-grown tree still gives a rare class little more than
the space between its few rows. The members' votes therefore keep much of the original imbalance.
Dividing them by the priors that they imply removes it, as dividing calibrated probabilities by the
true priors maximises the mean recall.
"""

import numpy as np

from imbframe.compiled import Floats


def balanced_weights(oob_votes: Floats, n_rows: int) -> Floats:
    """Return a weight for each class, inverse to its share of the out-of-bag votes.

    `oob_votes` (classes,) is the sum of the members' probabilities over their out-of-bag rows. The
    shares are scaled to the `n_rows` training rows, and each class gets one more row (Laplace
    smoothing), so a class without votes has a finite weight. Equal shares give weights of 1.

    >>> balanced_weights(np.array([70.0, 10.0]), n_rows=8).tolist()
    [0.625, 2.5]
    """
    total = oob_votes.sum()
    if total == 0:  # every member drew every row
        return np.ones(len(oob_votes))
    counts = n_rows * oob_votes / total + 1
    weights: Floats = counts.mean() / counts
    return weights
