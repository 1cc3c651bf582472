"""AWELM for streams: the sums behind its output weights add up over chunks, and can decay."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import ClassVar, get_args

import numpy as np

from imbframe.compiled import Floats, Ints, kernel
from imbframe.methods.awelm.network import draw_layer, hidden_layer
from imbframe.methods.awelm.ridge import solve_ridge, targets, weighted_sums
from imbframe.methods.awelm.weights import Weighting, class_weights, row_weights
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.sklearn_private import Constraints, Interval, StrOptions
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.numerics.blas import one_blas_thread
from imbframe.methods.numerics.decay import decay, sample_classes
from imbframe.methods.numerics.softmax import output_layer, softmax
from imbframe.methods.preprocessing.encoder import FeatureEncoder

_CLASS_SHARE = 0.02  # a class rarer than this decays as if it were this common
_ERROR_HALF_LIFE, _ERROR_ROWS = 3000.0, 30.0  # in rows of the stream, and at least of the class
_BY_CLASS = ("_grams", "_sums", "_betas", "_sizes", "_errors")
_SHARPNESS = 2.0  # logits for each unit of the network's output
_GAIN = 0.6  # of the batch machine's input weights: few rows a class call for smoother units


@dataclass(eq=False, repr=False)
class StreamingAWELM(StreamClassifier):
    """A weighted extreme learning machine that keeps decaying sums for each class, and no rows.

    The sums are kept at several half-lives, and those with the least recent error predict.

    Parameters
    ----------
    n_hidden : int, default=128
        The number of random sigmoid units.
    C : float, default=3.0
        The inverse of the ridge penalty, where a row of the second largest class weighs 1.
    half_lives : sequence of float, default=(700, 7000)
        In rows of the stream; `inf` forgets nothing. A rare class decays more slowly.
    weighting : {"adaptive", "minority", "w1", "w2", "none"}, default="adaptive"
        As for `AWELM`. Neighbours are sought within the chunk.
    max_class_rows : int or None, default=250
        A chunk is undersampled to this many rows of each class. None learns all rows.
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
    half_life_ : float
        The half-life in use.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(3000, 2))
    >>> model = StreamingAWELM(random_state=0).fit(X, np.hypot(*X.T) < 0.4)
    >>> model.predict([[0.1, 0.0], [1.0, 1.0]]).tolist()
    [True, False]
    """

    n_hidden: int = 128
    _: KW_ONLY
    C: float = 3.0
    half_lives: Sequence[float] = (700, 7000)
    weighting: Weighting = "adaptive"
    max_class_rows: int | None = 250

    _parameter_constraints: ClassVar[Constraints] = {
        **StreamClassifier._parameter_constraints,
        "n_hidden": [Interval(Integral, 1, None, closed="left")],
        "C": [Interval(Real, 0, None, closed="neither")],
        "half_lives": ["array-like"],
        "weighting": [StrOptions(set(get_args(Weighting)))],
        "max_class_rows": [Interval(Integral, 1, None, closed="left"), None],
    }

    @property
    def half_life_(self) -> float:
        return self.half_lives[self._best_half_life()]

    def _start(self) -> None:
        if not len(self.half_lives) or not all(life > 0 for life in self.half_lives):
            raise ValueError(f"half_lives must be one or more positive numbers: {self.half_lives}")
        lives, units = len(self.half_lives), self.n_hidden
        self._encoder = FeatureEncoder(self.categorical_)
        self._layer = np.empty((0, units), dtype=np.float32)
        # Each of these is indexed by half-life, then by class.
        self._grams = np.zeros((lives, 0, units, units))
        self._sums, self._betas = np.zeros((2, lives, 0, units))
        self._sizes, self._errors = np.zeros((2, lives, 0))

    @one_blas_thread()
    def _learn_weighted(self, chunk: Chunk, classes: int, rng: np.random.Generator) -> None:
        self._encoder.learn(chunk.X)
        if not len(self._layer):
            self._layer = draw_layer(self._encoder.width, self.n_hidden, rng)
            # Of a feature's one-hot columns, only one feeds a unit at a time.
            self._layer[:-1] *= _GAIN * np.sqrt(self._encoder.width / chunk.X.shape[1])
        self._widen(classes)
        sample = chunk[sample_classes(chunk.y, self.max_class_rows or len(chunk), rng)]
        Z = self._encoder.transform(sample.X)
        hidden = Chunk(hidden_layer(Z, self._layer), sample.y, sample.weights)
        self._update_errors(hidden, chunk.y)
        self._accumulate(hidden, self._border_factors(Z, sample.y), chunk)
        self._solve()

    def _widen(self, classes: int) -> None:
        if new := classes - self._sizes.shape[1]:
            for name in _BY_CLASS:
                array = getattr(self, name)
                room = np.zeros((len(array), new, *array.shape[2:]))
                setattr(self, name, np.concatenate([array, room], axis=1))

    def _update_errors(self, hidden: Chunk, chunk_y: Ints) -> None:
        """Update each half-life's squared hinge loss, on rows that it has not learned."""
        classes, y = self._sizes.shape[1], hidden.y
        past = decay(chunk_y, classes, _ERROR_HALF_LIFE, _ERROR_ROWS)[0]
        T, totals = targets(y, classes), np.bincount(y, hidden.weights, classes) + 1e-300
        for errors, beta in zip(self._errors, self._betas, strict=True):
            hinge = np.maximum(1 - T * output_layer(hidden.X, beta), 0)
            losses = hidden.weights * np.einsum("ij,ij->i", hinge, hinge)
            errors += (1 - past) * (np.bincount(y, losses, classes) / totals - errors)

    def _border_factors(self, Z: Floats, y: Ints) -> Floats:
        """A row's weight over that of its class, which `_solve` applies from the decayed sizes."""
        if self.weighting not in ("adaptive", "minority"):
            return np.ones(len(y))
        _, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
        return row_weights(Z, y, self.weighting) / class_weights(sizes, self.weighting)[codes]

    def _accumulate(self, hidden: Chunk, factors: Floats, chunk: Chunk) -> None:
        sizes = np.bincount(chunk.y, chunk.weights, self._sizes.shape[1])
        pasts = [
            decay(chunk.y, len(sizes), float(life), _CLASS_SHARE * life)[0]
            for life in self.half_lives
        ]
        for c in np.flatnonzero(sizes):
            own = hidden[hidden.y == c]
            scale = sizes[c] / own.weights.sum()  # undoes the sampling
            weights = factors[hidden.y == c] * own.weights * scale
            gram, total = weighted_sums(own.X, np.ones((len(own), 1)), weights)
            for life, past in enumerate(pasts):
                _decay_and_add(self._grams[life, c].ravel(), past[c], gram.ravel())
                _decay_and_add(self._sums[life, c], past[c], total.ravel())
                self._sizes[life, c] = past[c] * self._sizes[life, c] + sizes[c]

    def _solve(self) -> None:
        classes = self._sizes.shape[1]
        T = targets(np.arange(classes), classes)
        for life, sizes in enumerate(self._sizes):
            weights = class_weights(np.maximum(sizes, 1.0), self.weighting)
            weights /= weights[np.argsort(-sizes, kind="stable")[:2][-1]]
            gram = (weights @ self._grams[life].reshape(classes, -1)).reshape(self.n_hidden, -1)
            self._betas[life] = solve_ridge(gram, self._sums[life].T * weights @ T, self.C)

    def _best_half_life(self) -> int:
        return int(self._errors.sum(axis=1).argmin())

    def _scores(self, X: Floats) -> Floats:
        H = hidden_layer(self._encoder.transform(X), self._layer)
        return softmax(_SHARPNESS * output_layer(H, self._betas[self._best_half_life()]))

    def _state(self) -> State:
        arrays = {name[1:]: getattr(self, name).copy() for name in ("_layer", *_BY_CLASS)}
        return {"dense": self._encoder.get_state(), **arrays}

    def _serving_state(self) -> State:
        dense = self._encoder.get_state(serving_only=True)
        return self._state() | {"dense": dense, "grams": self._grams[:, :0].copy()}

    def _restore(self, state: State) -> None:
        if state["sums"].shape[::2] != (len(self.half_lives), self.n_hidden):
            raise ValueError("the state is of another n_hidden or number of half_lives")
        self._encoder.set_state(state["dense"])
        for name in ("_layer", *_BY_CLASS):
            setattr(self, name, state[name[1:]].copy())


@kernel
def _decay_and_add(kept: Floats, past: float, fresh: Floats) -> None:
    for i in range(len(kept)):
        kept[i] = past * kept[i] + fresh[i]
