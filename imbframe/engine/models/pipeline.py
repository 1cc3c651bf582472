"""Pipelines: a model's estimators and decision stage, over a fixed set of features."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from time import perf_counter
from typing import Any
from zlib import crc32

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, kernel
from imbframe.engine.fields.layout import Feature, Layout
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.reasons.normal_rows import NormalRows
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.decision import Decision
from imbframe.methods.numerics.columns import with_columns
from imbframe.methods.preprocessing.outliers import clip_outliers
from imbframe.packing import pack


@dataclass
class ModelStats:
    """A model's timings and counters since the engine was loaded."""

    seconds: float = 0.0  # spent predicting and learning, apart from background fits
    fit_seconds: float = np.nan  # of the latest fit or chunk
    counts: Counter[str] = field(default_factory=Counter)  # fits by outcome, drifts and rows


class Pipeline(ABC):
    """Estimators that score rows, then a `Decision`.

    Attributes:
        features: Its own, which never change. Its methods take rows from `select`.
        categorical: Which of them are categories.
        class_names: The classes as of the last chunk.
        updates: How often the estimators that predict have changed; 0 while there are none.
        digest: A hash of its spec and of all that it has learned, in order.
        normal_rows: A sample of those that it has learned lately.
    """

    def __init__(self, spec: ModelSpec, features: list[Feature], stats: ModelStats) -> None:
        self._spec, self.features, self._stats = spec, features, stats
        self.categorical = np.array([is_category for _, is_category in features], bool)
        self._layout: Layout | None = None  # that which `select` was last given
        self.decision = Decision(spec.policy)
        self.class_names: list[str] = []
        self.chunks = self.updates = 0
        self.digest = _hashed([spec.fingerprint, spec.settings.seed, features])
        self.normal_rows = NormalRows(self.categorical)
        self._drift_detected: bool | None = None  # if the classifier has a detector of its own
        self._uncalibrated: Chunk | None = None  # a chunk that no estimator could score yet

    @property
    def is_trained(self) -> bool:
        return bool(self.decision.labels)

    @property
    def member_weights(self) -> dict[str, float]:
        """Those of an ensemble's members."""
        return {}

    def select(self, X: Floats, layout: Layout) -> tuple[Floats, Bools | None]:
        """Its own features of the rows that have any; and which rows those are, unless all."""
        if layout is not self._layout:
            self._layout, self._columns = layout, layout.columns_of(self.features)
        X, has_values = _select(with_columns(X, len(layout.features), np.nan), self._columns)
        return (X, None) if has_values.all() else (X[has_values], has_values)

    def scores(self, X: Floats) -> Floats:
        """Uncalibrated probabilities, with a column for each class."""
        return with_columns(self._scores(X), len(self.class_names))

    def learn(self, chunk: Chunk, class_names: Sequence[str], scores: Floats | None = None) -> None:
        """Train on the chunk, and calibrate on its `scores` from before, computed if not given."""
        try:
            if self.is_trained and scores is None:
                scores = self.scores(chunk.X)
        finally:  # a fit that cannot score must not keep the next one from being made
            self.class_names, self.chunks = list(class_names), self.chunks + 1
            sums = (crc32(own.ravel().data) for own in (chunk.X, chunk.y, chunk.weights))
            self.digest = _hashed([self.digest, *sums])
            self._train(replace(chunk, X=clip_outliers(chunk.X, self.categorical)))
        if self.is_trained and scores is not None:  # last, so it overlaps an `AsyncUpdate`
            drifted = self._drift_detected
            self.decision.learn(scores, chunk.y, class_names, chunk.weights, drifted=drifted)
        else:
            self._uncalibrated = chunk
        self.poll()
        normal = self.decision.normal_code() if self.is_trained else np.bincount(chunk.y).argmax()
        self.normal_rows.add(chunk.X, np.flatnonzero(chunk.y == normal))

    @property
    def id(self) -> str:
        """What tells it, as it now predicts, from any other model and from its other versions."""
        return _hashed([self.digest, self.updates])

    def inherit(self, other: Pipeline) -> None:
        """Take over what another, with other features, remembers of the stream's distant past."""
        return

    def poll(self) -> None:
        """Put a finished background fit into service, or raise what it raised."""
        if self.updates and (chunk := self._uncalibrated):
            self._uncalibrated, scores = None, self.scores(chunk.X)
            self.decision.learn(scores, chunk.y, self.class_names, chunk.weights, in_sample=True)

    def get_state(self, *, serving_only: bool = False) -> dict[str, Any]:
        return {
            "features": self.features,
            "keys": list(self.class_names),
            "chunks": self.chunks,
            "digest": self.digest,
            "normal_rows": self.normal_rows.get_state(serving_only=serving_only),
            "model": {"updates": self.updates} | self._state(serving_only=serving_only),
            "decision": self.decision.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.class_names, self.chunks = list(state["keys"]), state["chunks"]
        self.digest = state.get("digest") or _hashed(state["decision"])  # format 1 has none
        self.normal_rows = NormalRows(self.categorical, state.get("normal_rows"))
        self.decision.set_state(state["decision"])
        self._restore(state["model"])
        self.updates = state["model"]["updates"]

    def _seed(self, chunk_number: int) -> int:
        return (self._spec.settings.seed * 1_000_003 + chunk_number) % 2**31

    def _count_update(self, seconds: float) -> None:
        self.updates += 1
        self._stats.fit_seconds = seconds
        self._stats.counts["done"] += 1

    @abstractmethod
    def _scores(self, X: Floats) -> Floats: ...

    @abstractmethod
    def _train(self, chunk: Chunk) -> None: ...

    @abstractmethod
    def _state(self, *, serving_only: bool) -> dict[str, Any]: ...

    @abstractmethod
    def _restore(self, state: dict[str, Any]) -> None: ...


class IncrementalPipeline(Pipeline):
    """The pipeline of a stream learner, which is updated with each chunk."""

    def __init__(self, spec: ModelSpec, features: list[Feature], stats: ModelStats) -> None:
        super().__init__(spec, features, stats)
        self.estimators = spec.build(self.categorical, spec.settings.seed)

    @property
    def member_weights(self) -> dict[str, float]:
        return dict(getattr(self.estimators.classifier, "member_weights_", {}))

    def inherit(self, other: Pipeline) -> None:
        if isinstance(other, IncrementalPipeline) and self.updates and other.updates:
            columns = Layout(other.features).columns_of(self.features)
            rng = np.random.default_rng(self._seed(other.updates))
            self.estimators.inherit(other.estimators, columns, rng)

    def _scores(self, X: Floats) -> Floats:
        return self.estimators.finite_scores(X)

    def _train(self, chunk: Chunk) -> None:
        start, seed, estimators = perf_counter(), self._seed(self.updates), self.estimators
        if estimators.sampler is not None:  # a new one each chunk, so that it needs no state
            estimators.sampler = self._spec.build(self.categorical, seed).sampler
        rng = np.random.default_rng(seed)
        estimators.learn(chunk.X, chunk.y, self.class_names, rng, chunk.weights, chunk.keys)
        self._drift_detected = getattr(estimators.classifier, "_drift_detected", None)
        self._count_update(perf_counter() - start)

    def _state(self, *, serving_only: bool) -> dict[str, Any]:
        return self.estimators.get_state(serving_only=serving_only) if self.updates else {}

    def _restore(self, state: dict[str, Any]) -> None:
        if state["updates"]:  # format 1 has no labels here
            self.estimators.set_state({"labels": self.class_names} | state)


def _hashed(value: Any) -> str:
    return blake2b(pack(value), digest_size=8).hexdigest()


@kernel
def _select(X: Floats, columns: Ints) -> tuple[Floats, Bools]:
    """These columns, of which −1 is missing; and which rows have a value in any."""
    is_all = len(columns) == X.shape[1]
    for j in range(len(columns)):
        is_all &= columns[j] == j
    own, has_values = X if is_all else np.empty((len(X), len(columns))), np.zeros(len(X), np.bool_)
    for i in range(len(X)):
        for j in range(0 if is_all else len(columns)):
            own[i, j] = X[i, columns[j]] if columns[j] >= 0 else np.nan
        for j in range(len(columns)):
            if own[i, j] == own[i, j]:
                has_values[i] = True
                break
    return own, has_values
