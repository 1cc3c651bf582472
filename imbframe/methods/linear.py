"""Logistic regression that follows a stream."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import ClassVar

import numpy as np

from imbframe.compiled import Floats
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.numerics.async_update import AsyncUpdate
from imbframe.methods.numerics.reservoir import RESERVOIR_CONSTRAINTS, DecayedReservoir
from imbframe.methods.numerics.softmax import fit_softmax, output_layer, softmax
from imbframe.methods.preprocessing.encoder import FeatureEncoder

_CLASS_ROWS = 30  # a half-life lasts for at least this many rows of a class
_RATIO = 3.0  # the most that the largest class outweighs the next
_PASSES = 12  # each fit starts from the last, so these add up


@dataclass(eq=False, repr=False)
class WindowLogistic(StreamClassifier):
    """Softmax regression, refitted each chunk on a decaying reservoir of every class.

    Parameters
    ----------
    C : float, default=2.0
        The inverse of the ridge penalty.
    window : int, default=600
        The most rows of a class in the reservoir.
    half_life : float, default=1200
        The rows of the stream after which a row counts half. A rare class decays more slowly.
    chunk_size : int, default=1000
        The number of rows that are learned at a time.
    policy : {"gmean", "raw"}, Cost, Budget or Threshold, default=None
        How `predict` picks a class. None is "gmean".
    categorical : sequence of int or str, default=None
        Indices or names of categorical columns, besides a DataFrame's text columns.
    random_state : int, RandomState or None, default=None
        The seed of all sampling.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted classes so far.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((3000, 2))
    >>> model = WindowLogistic(random_state=0).fit(X, X.sum(axis=1) > 1.7)
    >>> model.predict([[0.9, 0.95], [0.9, 0.2]]).tolist()
    [True, False]
    """

    C: float = 2.0
    _: KW_ONLY
    window: int = 600
    half_life: float = 1200

    _parameter_constraints: ClassVar[Constraints] = {
        **StreamClassifier._parameter_constraints,
        **RESERVOIR_CONSTRAINTS,
        "C": [Interval(Real, 0, None, closed="neither")],
    }

    def _start(self) -> None:
        self._encoder = FeatureEncoder(self.categorical_)
        self._window = DecayedReservoir(self.window, self.half_life, _CLASS_ROWS)
        self._beta = AsyncUpdate(np.zeros((0, self._encoder.width + 1)))  # the bias comes last

    def _learn_weighted(self, chunk: Chunk, classes: int, rng: np.random.Generator) -> None:
        self._encoder.learn(chunk.X)
        self._window.add(chunk, classes, rng)
        if new := classes - len(self._beta.get()):
            self._beta = AsyncUpdate(np.pad(self._beta.get(), ((0, new), (0, 0))))
        Z = self._encoder.transform(self._window.X, np.float32)
        weights, totals = self._window.weights(_RATIO)
        offsets = np.log(totals)
        self._beta.update(fit_softmax, Z, self._window.y, weights, offsets, 1 / self.C, _PASSES)

    def _scores(self, X: Floats) -> Floats:
        beta = self._beta.get()
        return softmax(output_layer(self._encoder.transform(X), beta[:, :-1].copy()) + beta[:, -1])

    def _state(self) -> State:
        return {
            "dense": self._encoder.get_state(),
            "window": self._window.get_state(),
            "beta": self._beta.get().copy(),
        }

    def _serving_state(self) -> State:
        return {
            "dense": self._encoder.get_state(serving_only=True),
            "beta": self._beta.get().copy(),
        }

    def _restore(self, state: State) -> None:
        self._encoder.set_state(state["dense"])
        self._window.set_state(state.get("window"))
        self._beta = AsyncUpdate(state["beta"].copy())
