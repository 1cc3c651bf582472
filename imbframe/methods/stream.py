"""What all stream learners share: chunks, classes that appear late, the decision stage, state."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions

from imbframe.compiled import Bools, Floats, Ints, Labels
from imbframe.methods.decision import Budget, Cost, Decision, Policy, Threshold
from imbframe.methods.inputs import Seed, draw_seed, read_labels, read_mixed

State = dict[str, Any]  # named arrays and plain values, which may be nested


class StreamClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that learns at exactly every `chunk_size`-th row, however the rows arrive.

    Until the first chunk is full, it answers from a provisional model of the rows so far.
    Subclasses see classes as codes in the order of their first appearance.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "chunk_size": [Interval(Integral, 1, None, closed="left")],
        "policy": [StrOptions({"gmean", "raw"}), Cost, Budget, Threshold, None],
        "categorical": ["array-like", None],
        "random_state": ["random_state"],
    }
    chunk_size: int
    policy: Policy | None
    categorical: Sequence[int | str] | None
    random_state: Seed
    classes_: Labels
    _labels: list[Any]
    _decision: Decision

    def _start(self) -> None:
        """Set up a model that has learned nothing."""
        raise NotImplementedError

    def _learn(self, X: Floats, y: Ints, classes: int, rng: np.random.Generator) -> None:
        """Learn one chunk, whose codes are below `classes`."""
        raise NotImplementedError

    def _scores(self, X: Floats) -> Floats:
        """(rows, classes) scores that sum to 1. A row's must not depend on the other rows."""
        raise NotImplementedError

    def _rehearse(self, X: Floats) -> Floats:
        """`_scores` of the chunk that `_learn` gets next, for a model that can reuse that work."""
        return self._scores(X)

    def _state(self) -> State:
        raise NotImplementedError

    def _restore(self, state: State) -> None:
        """Take over what `_state` returned; `_start` has just been called."""
        raise NotImplementedError

    def _default_policy(self) -> Policy:
        return "gmean"

    def fit(self, X: Any, y: Any) -> Self:
        """Forget everything, then learn the rows in order, the last part of a chunk too."""
        if hasattr(self, "classes_"):
            del self.classes_
        self.partial_fit(X, y)
        if self.n_chunks_ and self._held:
            self._learn_chunk(*self._release())
            self.n_chunks_ += 1
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Take any number of further rows. `classes` may name classes that are yet to appear."""
        first = not hasattr(self, "classes_")
        if first:
            self._validate_params()
        X = read_mixed(self, X, reset=first)
        present, codes = read_labels(y, X)
        if first:
            self._seed, self.n_chunks_, self._held = draw_seed(self.random_state), 0, 0
            self._pending: list[tuple[Floats, Labels]] = []
        known = [present, *([] if first else [self.classes_])]
        known += [] if classes is None else [np.asarray(classes)]
        if len({isinstance(labels[0], str) for labels in known}) > 1:
            raise ValueError(f"y mixes text and numbers: {[k.tolist() for k in known]}")
        self.classes_ = np.unique(np.concatenate(known))

        y, start = present[codes], 0
        while len(y) - start >= (room := self.chunk_size - self._held):
            self._pending.append((X[start : start + room], y[start : start + room]))
            self._learn_chunk(*self._release())
            self.n_chunks_, start = self.n_chunks_ + 1, start + room
        if start < len(y):
            self._pending.append((X[start:].copy(), y[start:]))
            self._held += len(y) - start
            if not self.n_chunks_:
                self._learn_chunk(*self._gather())
        self._locate_classes()
        return self

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes) probabilities, in the order of `classes_`."""
        proba = self._decide(X)[0]
        result = np.zeros((len(proba), len(self.classes_)))
        result[:, self._columns] = proba
        return result

    def predict(self, X: Any) -> Labels:
        """The class that the policy picks, which for a rare class is not the most probable one."""
        codes = self._decide(X)[1]
        return self.classes_[self._columns[codes]]

    def get_state(self) -> State:
        """Everything learned, as named arrays and plain values that share no memory with it."""
        rows, labels = self._gather() if self._held else (np.empty((0, 0)), np.empty(0))
        names = getattr(self, "feature_names_in_", None)
        return {
            "classes": self.classes_.tolist(),
            "labels": list(self._labels),
            "feature_names": None if names is None else names.tolist(),
            "categorical": self.categorical_.copy(),
            "seed": self._seed,
            "chunks": self.n_chunks_,
            "pending": {"rows": rows.copy(), "labels": labels.tolist()},
            "decision": self._decision.get_state(),
            "model": self._state(),
        }

    def set_state(self, state: State) -> Self:
        """Continue from `get_state` of an estimator with the same parameters."""
        self._validate_params()
        self.classes_, self.categorical_ = np.array(state["classes"]), state["categorical"].copy()
        self.n_features_in_ = len(self.categorical_)
        if state["feature_names"] is not None:
            self.feature_names_in_ = np.array(state["feature_names"], dtype=object)
        self._seed, self.n_chunks_ = state["seed"], state["chunks"]
        rows, labels = state["pending"]["rows"].copy(), np.array(state["pending"]["labels"])
        self._pending, self._held = [(rows, labels)] if len(rows) else [], len(rows)
        self._reset()
        self._labels = list(state["labels"])
        self._locate_classes()
        self._decision.set_state(state["decision"])
        self._restore(state["model"])
        return self

    def _reset(self) -> None:
        self._labels = []
        self._decision = Decision(self.policy or self._default_policy())
        self._start()

    def _gather(self) -> tuple[Floats, Labels]:
        if len(self._pending) > 1:
            rows, labels = zip(*self._pending, strict=True)
            self._pending = [(np.concatenate(rows), np.concatenate(labels))]
        return self._pending[0]

    def _release(self) -> tuple[Floats, Labels]:
        chunk = self._gather()
        self._pending, self._held = [], 0
        return chunk

    def _learn_chunk(self, X: Floats, labels: Labels) -> None:
        if not self.n_chunks_:
            self._reset()
        ranks = np.searchsorted(self.classes_, labels)
        present = self.classes_[np.flatnonzero(np.bincount(ranks))].tolist()
        self._labels += [label for label in present if label not in self._labels]
        codes = {label: code for code, label in enumerate(self._labels)}
        y = np.array([codes.get(label, -1) for label in self.classes_.tolist()])[ranks]

        calibrated = not self._is_raw()
        if calibrated and self.n_chunks_:
            self._decision.learn(self._rehearse(X), y, self._labels)
        self._learn(X, y, len(self._labels), np.random.default_rng([self._seed, self.n_chunks_]))
        if calibrated and not self.n_chunks_:
            self._decision.learn(self._scores(X), y, self._labels, in_sample=True)

    def _locate_classes(self) -> None:
        self._columns = np.searchsorted(self.classes_, self._labels)

    def _is_raw(self) -> bool:
        return isinstance(self._decision.policy, str) and self._decision.policy == "raw"

    def _decide(self, X: Any) -> tuple[Floats, Ints]:
        if not hasattr(self, "classes_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call partial_fit")
        scores = self._scores(read_mixed(self, X, reset=False))
        if self._is_raw():
            return scores, scores.argmax(axis=1)
        return self._decision.decide(scores, credit=None)[:2]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags


class Embedded:
    """A copy of a stream classifier inside another, which does its validating and its chunking."""

    def __init__(self, model: StreamClassifier, categorical: Bools, seed: int) -> None:
        self._model: StreamClassifier = clone(model)
        self._model._validate_params()
        self._model.categorical_, self._model.n_features_in_ = categorical, len(categorical)
        self._model._seed = seed
        self._model._reset()

    def learn(self, X: Floats, y: Ints, labels: list[Any], rng: np.random.Generator) -> None:
        """Learn a chunk of any size, whose codes index `labels`."""
        self._model._labels = list(labels)
        self._model._learn(X, y, len(labels), rng)

    def scores(self, X: Floats) -> Floats:
        return self._model._scores(X)

    def get_state(self) -> State:
        return self._model._state()

    def set_state(self, state: State) -> None:
        self._model._restore(state)
