"""What all stream learners share: chunks, classes that appear late, the decision stage, state."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from imbframe.compiled import Bools, Floats, Ints, Labels
from imbframe.methods.base.sklearn_private import Constraints, Interval, StrOptions, validate_params
from imbframe.methods.base.validation import Seed, draw_seed, read_labels, read_mixed, spread
from imbframe.methods.decision import Budget, Cost, Decision, Policy, Threshold

State = dict[str, Any]  # named arrays and plain values, which may be nested

_PROVISIONAL_GROWTH = 1.125  # or a first chunk that comes row by row would be learned 1,000 times


class StreamClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that learns at exactly every `chunk_size`-th row, however the rows arrive.

    Until the first chunk is full, it answers from a provisional model, which is refitted whenever
    the rows have grown by an eighth.
    Subclasses see classes as codes in the order of their first appearance.
    """

    _parameter_constraints: ClassVar[Constraints] = {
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
    _pending: list[tuple[Floats, Ints]]  # rows of the unfinished chunk, and indices in `classes_`
    _held: int  # how many those are
    _provisional: int  # how many the provisional model has learned
    _seed: int
    n_chunks_: int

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
            validate_params(self)
        X = read_mixed(self, X, reset=first)
        ranks = None if first or classes is not None else self._known_ranks(y, len(X))
        if ranks is None:
            ranks = self._meet_classes(*read_labels(y, X), classes)
        start = 0
        while len(X) - start >= (room := self.chunk_size - self._held):
            self._pending.append((X[start : start + room], ranks[start : start + room]))
            self._learn_chunk(*self._release())
            self.n_chunks_, start = self.n_chunks_ + 1, start + room
        if start < len(X):
            self._pending.append((X[start:].copy(), ranks[start:]))
            self._held += len(X) - start
            if not self.n_chunks_ and self._held > _PROVISIONAL_GROWTH * self._provisional:
                self._learn_chunk(*self._gather())
                self._provisional = self._held
        return self

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes) probabilities, in the order of `classes_`."""
        proba = self._raw_scores(X)
        if not self._is_raw():
            proba = self._decision.probabilities(proba)
        return spread(proba, self._columns, len(self.classes_))

    def predict(self, X: Any) -> Labels:
        """The class that the policy picks, which for a rare class is not the most probable one."""
        scores = self._raw_scores(X)
        codes = scores.argmax(axis=1) if self._is_raw() else self._decision.decide(scores, None)[1]
        return self.classes_[self._columns[codes]]

    def get_state(self) -> State:
        """Everything learned, as named arrays and plain values that share no memory with it."""
        rows, ranks = self._gather() if self._held else (np.empty((0, 0)), np.empty(0, int))
        names = getattr(self, "feature_names_in_", None)
        return {
            "classes": self.classes_.tolist(),
            "labels": list(self._labels),
            "feature_names": None if names is None else names.tolist(),
            "categorical": self.categorical_.copy(),
            "seed": self._seed,
            "chunks": self.n_chunks_,
            "pending": {
                "rows": rows.copy(),
                "labels": self.classes_[ranks].tolist(),
                "learned": self._provisional,
            },
            "decision": self._decision.get_state(),
            "model": self._state(),
        }

    def set_state(self, state: State) -> Self:
        """Continue from `get_state` of an estimator with the same parameters."""
        validate_params(self)
        self.categorical_ = state["categorical"].copy()
        self._set_classes(np.array(state["classes"]))
        self.n_features_in_ = len(self.categorical_)
        if state["feature_names"] is not None:
            self.feature_names_in_ = np.array(state["feature_names"], dtype=object)
        self._seed, self.n_chunks_ = state["seed"], state["chunks"]
        rows, labels = state["pending"]["rows"].copy(), state["pending"]["labels"]
        self._pending = [(rows, np.searchsorted(self.classes_, labels))] if len(rows) else []
        self._held, self._provisional = len(rows), state["pending"]["learned"]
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

    def _known_ranks(self, y: Any, size: int) -> Ints | None:
        """Each label's index in `classes_`, if all are there: far quicker than validating them."""
        try:
            labels = y if isinstance(y, list) else y.tolist()
            ranks = np.fromiter(map(self._ranks.__getitem__, labels), np.int64)
        except (AttributeError, KeyError, TypeError):
            return None
        return ranks if len(ranks) == size else None

    def _meet_classes(self, present: Labels, codes: Ints, foretold: Any) -> Ints:
        """Add to `classes_`, and return each row's index in it."""
        earlier = getattr(self, "classes_", None)
        known = [
            np.asarray(labels) for labels in (present, earlier, foretold) if labels is not None
        ]
        if len({isinstance(labels[0], str) for labels in known}) > 1:
            raise ValueError(f"y mixes text and numbers: {[k.tolist() for k in known]}")
        self._set_classes(np.unique(np.concatenate(known)))
        if earlier is None:
            self._seed, self.n_chunks_ = draw_seed(self.random_state), 0
            self._pending, self._held, self._provisional = [], 0, 0
        elif len(earlier) < len(self.classes_):
            moved = np.searchsorted(self.classes_, earlier)
            self._pending = [(rows, moved[ranks]) for rows, ranks in self._pending]
            self._provisional = 0
            self._locate_classes()
        return np.searchsorted(self.classes_, present)[codes]

    def _set_classes(self, classes: Labels) -> None:
        self.classes_ = classes
        self._ranks = {label: rank for rank, label in enumerate(classes.tolist())}

    def _gather(self) -> tuple[Floats, Ints]:
        if len(self._pending) > 1:
            rows, ranks = zip(*self._pending, strict=True)
            self._pending = [(np.concatenate(rows), np.concatenate(ranks))]
        return self._pending[0]

    def _release(self) -> tuple[Floats, Ints]:
        chunk = self._gather()
        self._pending, self._held, self._provisional = [], 0, 0
        return chunk

    def _learn_chunk(self, X: Floats, ranks: Ints) -> None:
        if not self.n_chunks_:
            self._reset()
        if len(self._labels) < len(self.classes_):
            present = self.classes_[np.flatnonzero(np.bincount(ranks))].tolist()
            self._labels += [label for label in present if label not in self._labels]
            self._locate_classes()
        y = self._class_codes[ranks]

        calibrated = not self._is_raw()
        if calibrated and self.n_chunks_:
            self._decision.learn(self._rehearse(X), y, self._labels)
        self._learn(X, y, len(self._labels), np.random.default_rng([self._seed, self.n_chunks_]))
        if calibrated and not self.n_chunks_:
            self._decision.learn(self._scores(X), y, self._labels, in_sample=True)

    def _locate_classes(self) -> None:
        """Map the models' codes to indices in `classes_`, and back."""
        self._columns = np.searchsorted(self.classes_, self._labels)
        self._class_codes = np.full(len(self.classes_), -1)
        self._class_codes[self._columns] = np.arange(len(self._columns))

    def _is_raw(self) -> bool:
        return isinstance(self._decision.policy, str) and self._decision.policy == "raw"

    def _raw_scores(self, X: Any) -> Floats:
        if not hasattr(self, "classes_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call partial_fit")
        return self._scores(read_mixed(self, X, reset=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags


class Embedded:
    """A copy of a stream classifier inside another, which does its validating and its chunking."""

    def __init__(self, model: StreamClassifier, categorical: Bools, seed: int) -> None:
        self._model: StreamClassifier = clone(model)
        validate_params(self._model)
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
