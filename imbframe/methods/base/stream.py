"""The base class of all stream learners."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from imbframe.compiled import Floats, Ints, Labels
from imbframe.methods.base.chunker import Chunk, Chunker
from imbframe.methods.base.inputs import (
    InputSchema,
    input_columns,
    input_schema,
    needs_sample,
    read_mixed,
)
from imbframe.methods.base.resampling import resample_by_weight
from imbframe.methods.base.sklearn_private import Constraints, Interval, StrOptions, validate_params
from imbframe.methods.base.validation import Seed, draw_seed, read_labels
from imbframe.methods.decision import Budget, Cost, Decision, Policy, Threshold
from imbframe.methods.numerics.columns import spread
from imbframe.metrics import read_weights

State = dict[str, Any]  # named arrays and plain values, which may be nested

_PROVISIONAL_GROWTH = 1.125  # the factor by which its rows grow before that model is refitted


@dataclass(eq=False, repr=False, kw_only=True)
class _CommonParameters:
    """The parameters of every stream learner, which one that is a dataclass inherits."""

    chunk_size: int = 1000
    policy: Policy | None = None
    categorical: Sequence[int | str] | None = None
    random_state: Seed = None


class StreamClassifier(_CommonParameters, ClassifierMixin, BaseEstimator):
    """A classifier that learns at exactly every `chunk_size`-th row, however the rows arrive.

    Until the first chunk is full, a provisional model predicts. It is refitted whenever the rows
    have grown by an eighth.

    A subclass writes `_start`, `_scores`, `_state`, `_restore`, and either `_learn` or
    `_learn_weighted`. It sees classes as codes into `_labels`, which lists them by the chunk in
    which they first appeared.
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "chunk_size": [Interval(Integral, 1, None, closed="left")],
        "policy": [StrOptions({"gmean", "raw"}), Cost, Budget, Threshold, None],
        "categorical": ["array-like", None],
        "random_state": ["random_state"],
    }
    classes_: Labels
    _labels: list[Any]
    # Set at each chunk by a model that detects drift itself. The decision stage then does not.
    _drift_detected: bool | None = None

    def _start(self) -> None:
        """Set up a model that has learned nothing."""
        raise NotImplementedError

    def _learn(self, X: Floats, y: Ints, classes: int, rng: np.random.Generator) -> None:
        """Learn one chunk, whose codes are below `classes`."""
        raise NotImplementedError

    def _learn_weighted(self, chunk: Chunk, classes: int, rng: np.random.Generator) -> None:
        """Learn one chunk with its weights. By default, `_learn` gets rows resampled by them."""
        chunk = resample_by_weight(chunk, rng)
        self._learn(chunk.X, chunk.y, classes, rng)

    def _scores(self, X: Floats) -> Floats:
        """(rows, classes) scores that sum to 1. A row's must not depend on the other rows."""
        raise NotImplementedError

    def _scores_before_learning(self, X: Floats) -> Floats:
        """`_scores` of the chunk that is learned next, for a model that can reuse that work."""
        return self._scores(X)

    def _state(self) -> State:
        raise NotImplementedError

    def _serving_state(self) -> State:
        """What `_restore` needs of `_state` in order to predict, though not to go on learning."""
        return self._state()

    def _remembered(self) -> Chunk | None:
        """A few rows of each class from its long memory, if it has one."""
        return None

    def _inherit(self, other: Any, columns: Ints, rng: np.random.Generator) -> None:
        """Take over the long memory of another, whose classes it knows.

        `columns` gives the index among its features of each of this one's, or −1.
        """

    def _restore(self, state: State) -> None:
        """Take over what `_state` returned; `_start` has just been called."""
        raise NotImplementedError

    def _default_policy(self) -> Policy:
        return "gmean"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget everything, then learn the rows in order, the last part of a chunk too.

        The parameters are those of `partial_fit`.
        """
        if hasattr(self, "classes_"):
            del self.classes_
        self.partial_fit(X, y, sample_weight=sample_weight)
        if self.n_chunks_ and (rest := self._buffer.pop(len(self._buffer))):
            self._fit_chunk(rest, list(self._label_ids))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Take any number of further rows, and learn each chunk that they fill.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The features, which may hold categories and missing values.
        y : array-like of shape (n_samples,)
            The labels.
        classes : array-like, default=None
            Classes to list in `classes_`, though they have yet to appear.
        sample_weight : array-like of shape (n_samples,), default=None
            A row of weight w counts as w rows, but as one towards `chunk_size` and in ageing
            others. A row of weight 0 is left out.
        """
        first = not hasattr(self, "classes_")
        if first:
            X = self._validate_first_fit(X, sample_weight)
        else:
            self._infer_types_again(X, sample_weight)
            X = read_mixed(self, X, reset=False, learn=True)
        ids = None if first or classes is not None else self._known_ids(y, len(X))
        weights = read_weights(sample_weight, len(X))
        if ids is None:
            present, codes = read_labels(y, X)
            self._add_classes(present, classes)
            ids = np.array([self._label_ids[label] for label in present.tolist()])[codes]
        rows = Chunk(X, ids, weights)
        rows = rows if sample_weight is None else rows[weights > 0]
        # The rows that stay in the buffer must not change with the caller's array.
        if (filling := len(rows) - (len(self._buffer) + len(rows)) % self.chunk_size) > 0:
            self._buffer.add(rows[:filling])
            rows = rows[filling:]
        self._buffer.add(Chunk(rows.X.copy(), rows.y, rows.weights))
        while chunk := self._buffer.pop(self.chunk_size):
            self._fit_chunk(chunk, list(self._label_ids))
        is_due = len(self._buffer) > _PROVISIONAL_GROWTH * self._provisional_rows
        if not self.n_chunks_ and is_due and (chunk := self._buffer.peek()):
            self._fit_chunk(chunk, list(self._label_ids), provisional=True)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes) probabilities, in the order of `classes_`."""
        proba = self._raw_scores(X)
        if self._decision.policy != "raw":
            proba = self._decision.probabilities(proba)
        return spread(proba, self._columns.tolist(), len(self.classes_))

    def predict(self, X: Any) -> Labels:
        """The class that the policy picks, which for a rare class is not the most probable one."""
        scores = self._raw_scores(X)
        return self.classes_[self._columns[self._decision.decide(scores, None)[1]]]

    def get_state(self, *, serving_only: bool = False) -> State:
        """Everything learned, as named arrays and plain values that share no memory with it.

        With `serving_only`, it lacks what is needed only to go on learning.
        """
        rows = self._buffer.peek() or Chunk(np.empty((0, 0)), np.empty(0, int), np.empty(0))
        names = getattr(self, "feature_names_in_", None)
        return {
            "classes": self.classes_.tolist(),
            "labels": list(self._labels),
            "feature_names": None if names is None else names.tolist(),
            "categorical": self.categorical_.copy(),
            "input": input_schema(self).get_state(),
            "seed": self._seed,
            "chunks": self.n_chunks_,
            "pending": {
                "rows": rows.X.copy(),
                "labels": np.array(list(self._label_ids))[rows.y].tolist(),
                "weights": rows.weights.copy(),
                "learned": self._provisional_rows,
            },
            "decision": self._decision.get_state(),
            "model": self._serving_state() if serving_only else self._state(),
        }

    def set_state(self, state: State) -> Self:
        """Continue from `get_state` of an estimator with the same parameters."""
        validate_params(self)
        self._clear_buffer()
        self.categorical_, pending = state["categorical"].copy(), state["pending"]
        self._input_schema = (
            InputSchema.from_state(state["input"], self.categorical_)
            if "input" in state
            else InputSchema.of_mask(self.categorical_, is_format_1=True)
        )
        self.n_features_in_ = len(self._input_schema.parsers)
        if state["feature_names"] is not None:
            self.feature_names_in_ = np.array(state["feature_names"], dtype=object)
        self._seed, self.n_chunks_ = state["seed"], state["chunks"]
        self._reset_model()
        self._labels, self._provisional_rows = list(state["labels"]), pending["learned"]
        self._add_classes(np.array(state["classes"]))
        ids = np.array([self._label_ids[label] for label in pending["labels"]], np.int64)
        weights = np.array(pending.get("weights", np.ones(len(ids))))  # format 1 has none
        self._buffer.add(Chunk(pending["rows"].copy(), ids, weights))
        self._decision.set_state(state["decision"])
        self._restore(state["model"])
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Kernels cannot take the read-only arrays that `joblib.load(mmap_mode="r")` gives."""
        is_read_only = "categorical_" in state and not state["categorical_"].flags.writeable
        super().__setstate__(deepcopy(state) if is_read_only else state)

    def _validate_first_fit(self, X: Any, sample_weight: Any = None) -> Floats:
        """Validate the parameters and the first rows, and start from nothing."""
        validate_params(self)
        rows = read_mixed(self, X, reset=True, sample_rows=self.chunk_size)
        self._clear_buffer()
        self._seed, self.n_chunks_ = draw_seed(self.random_state), 0
        if len(rows) < self.chunk_size and needs_sample(X, rows):
            self._input_schema.sample = [[] for _ in range(self.n_features_in_)]
            self._infer_types_again(X, sample_weight)
            return read_mixed(self, X, reset=False)
        return rows

    def _infer_types_again(self, X: Any, sample_weight: Any) -> None:
        """Until the first chunk is full, further rows may change what a column is taken to hold."""
        schema = input_schema(self)
        if schema.sample is None:
            return
        if self.n_chunks_:
            schema.sample = None
            return
        columns = input_columns(self, X, reset=False)
        is_kept = read_weights(sample_weight, len(columns[0].values)) > 0
        if (earlier := schema.extend_sample(columns, is_kept, self.chunk_size)) is not None:
            self.categorical_, self._provisional_rows = schema.categorical, 0
            if rows := self._buffer.pop(len(self._buffer)):
                self._buffer.add(Chunk(earlier, rows.y, rows.weights))

    def _clear_buffer(self) -> None:
        self._buffer = Chunker(Chunk.concatenate)  # the unfinished chunk, with ids for its labels
        self._label_ids: dict[Any, int] = {}  # in the order in which they were given
        self._labels, self._provisional_rows = [], 0

    def _reset_model(self) -> None:
        self._labels = []
        self._last_scored: list[tuple[bytes, Floats]] = []  # at most one chunk, and its scores
        self._decision = Decision(self.policy or self._default_policy())
        self._start()

    def _known_ids(self, y: Any, size: int) -> Ints | None:
        """Each label's id, if all are known: far quicker than validating them."""
        try:
            labels = y if isinstance(y, list) else y.tolist()
            ids = np.fromiter(map(self._label_ids.__getitem__, labels), np.int64)
        except AttributeError, KeyError, TypeError:
            return None
        return ids if len(ids) == size else None

    def _add_classes(self, *groups: Any) -> None:
        groups += (self.classes_,) if self._label_ids else ()
        known = [np.asarray(group) for group in groups if group is not None]
        if len({isinstance(labels[0], str) for labels in known}) > 1:
            raise ValueError(f"y mixes text and numbers: {[k.tolist() for k in known]}")
        self.classes_ = np.unique(np.concatenate(known))
        for label in self.classes_.tolist():
            self._label_ids.setdefault(label, len(self._label_ids))
        self._columns = np.searchsorted(self.classes_, self._labels)  # of the codes, in `classes_`

    def _fit_chunk(self, chunk: Chunk, labels: Sequence[Any], *, provisional: bool = False) -> None:
        """Learn a chunk of any size, whose `y` indexes `labels`, without validating it."""
        if not self.n_chunks_:
            self._reset_model()
        if len(self._labels) < len(labels):
            present = {labels[i] for i in np.flatnonzero(np.bincount(chunk.y)).tolist()}
            self._labels += sorted(present.difference(self._labels))
            self._add_classes(self._labels)
        codes = [self._labels.index(label) if label in self._labels else -1 for label in labels]
        chunk = replace(chunk, y=np.array(codes)[chunk.y])

        decides = self._decision.policy != "raw"
        scores = self._prequential_scores(chunk.X) if decides and self.n_chunks_ else None
        self._last_scored.clear()
        rng = np.random.default_rng([self._seed, self.n_chunks_])
        self._learn_weighted(chunk, len(self._labels), rng)
        if decides:
            self._decision.learn(
                self._scores(chunk.X) if scores is None else scores,
                *(chunk.y, self._labels, chunk.weights),
                in_sample=scores is None,
                drifted=self._drift_detected,
            )
        self.n_chunks_ += not provisional
        self._provisional_rows = len(chunk) if provisional else 0

    def _raw_scores(self, X: Any) -> Floats:
        if not hasattr(self, "classes_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call partial_fit")
        scores = self._scores(X := read_mixed(self, X, reset=False))
        if len(X) == self.chunk_size and self._decision.policy != "raw":
            self._last_scored[:] = [(X.tobytes(), scores)]
        return scores

    def _prequential_scores(self, X: Floats) -> Floats:
        """Those of the chunk that is learned next, which the caller has often just predicted."""
        known = [scores for rows, scores in self._last_scored if rows == X.tobytes()]
        return known[0] if known else self._scores_before_learning(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags
