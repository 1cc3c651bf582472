"""The policies by which a class is picked from its probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from imbframe.compiled import Floats
from imbframe.values.classes import class_key

CostMatrix = Mapping[Any, Mapping[Any, float]] | Sequence[Sequence[float]] | Floats


@dataclass(frozen=True)
class Cost:
    """Pick the class of least expected cost.

    `matrix[truth][prediction]` is a mapping by class, in which an error left out costs 1, or a
    square array over the sorted classes.
    """

    matrix: CostMatrix

    def __post_init__(self) -> None:
        if isinstance(self.matrix, Mapping):
            costs = np.array([cost for row in self.matrix.values() for cost in row.values()], float)
        else:
            costs = np.array(self.matrix, dtype=float)
            if costs.ndim != 2 or costs.shape[0] != costs.shape[1]:
                raise ValueError(f"a cost matrix must be square, not of shape {costs.shape}")
        if not (np.isfinite(costs) & (costs >= 0)).all():
            raise ValueError("costs must be finite and not negative")

    def over(self, labels: Sequence[Any]) -> Floats:
        """The matrix with its rows and columns in the order of `labels`."""
        costs = 1 - np.eye(len(labels))
        if isinstance(self.matrix, Mapping):
            index = {class_key(label): i for i, label in enumerate(labels)}
            for truth, row in self.matrix.items():
                for predicted, cost in row.items():
                    if class_key(truth) in index and class_key(predicted) in index:
                        costs[index[class_key(truth)], index[class_key(predicted)]] = cost
        elif len(labels) == len(self.matrix):
            rank = np.argsort(np.argsort(labels))
            costs = np.array(self.matrix, dtype=float)[np.ix_(rank, rank)]
        elif len(labels) > len(self.matrix):
            raise ValueError(
                f"the cost matrix is for {len(self.matrix)} classes but there are {len(labels)}: "
                "enlarge it, or give it as a mapping by class"
            )
        return costs


@dataclass(frozen=True)
class Budget:
    """Flag the most suspect rows, and at most `share` of all rows.

    To flag is to predict any class but `normal`, which by default is the commonest so far.
    """

    share: float
    normal: Any = None

    def __post_init__(self) -> None:
        if not 0 < self.share < 1:
            raise ValueError(f"a budget is a share above 0 and below 1, not {self.share}")


@dataclass(frozen=True)
class Threshold:
    """Flag a row when it is at least this probable that its class is not `normal`."""

    probability: float
    normal: Any = None

    def __post_init__(self) -> None:
        if not 0 <= self.probability <= 1:
            raise ValueError(f"a threshold is a probability, 0 to 1, not {self.probability}")


# "raw" leaves a model's scores as they are and picks the highest.
Policy = Literal["gmean", "raw"] | Cost | Budget | Threshold
