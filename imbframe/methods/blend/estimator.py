"""`Blend` as a scikit-learn classifier: its members, and what it does when the concept changes."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.methods.awelm.stream import StreamingAWELM
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.embedded import Embedded
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.base.tags import STREAM_METHODS
from imbframe.methods.blend.ensemble import Ensemble
from imbframe.methods.blend.long_share import LongShare
from imbframe.methods.decision.drift import Drift, DriftDetector
from imbframe.methods.ecisd import ECISD
from imbframe.methods.linear import WindowLogistic
from imbframe.methods.numerics.columns import with_columns
from imbframe.methods.numerics.decay import retention
from imbframe.methods.numerics.ranks import misranks
from imbframe.methods.numerics.stacking import validation_rows, with_new_member
from imbframe.methods.trees import LongBoosting, WindowBoosting

_COMPARISON_HALF_LIFE, _COMPARISON_CLASS_ROWS = 1000.0, 20.0  # of two ensembles' errors
_COMPARISON_OVER = 0.02  # the comparison ends when its first chunk has decayed to this


def default_members() -> dict[str, Any]:
    """The default members, which err in different ways and forget at different speeds."""
    return {
        "ecisd": ECISD(n_estimators=10),
        "awelm": StreamingAWELM(weighting="w1"),
        "boosting": WindowBoosting(),
        "logistic": WindowLogistic(),
        "long": LongBoosting(),
    }


@dataclass(eq=False, repr=False)
class Blend(StreamClassifier):
    """A stacked ensemble of stream learners, weighted by their recent out-of-sample scores.

    After a drift, an alternate set of members learns beside the first, and the one with the lower
    recent error predicts. It is a set saved at an earlier drift, if that fits the new rows, or
    else a fresh one. A `LongBoosting` among the members belongs to both sets, so no drift throws
    its memory away, and it gets a further share as far as that improves the top of the ranking.

    Parameters
    ----------
    members : list or mapping of stream learners, default=None
        Each has `partial_fit`, `predict_proba`, `classes_`, `get_state` and `set_state`, and is
        copied. None is `default_members()`.
    n_concepts : int, default=3
        How many past concepts are kept, in case they return.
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
    member_weights_ : dict of str to float
        Each member's share of the stacking weights, by name.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((5000, 2))
    >>> model = Blend(random_state=0).partial_fit(X, np.where(X[:, 0] > 0.95, "fraud", "ok"))
    >>> model.predict([[0.99, 0.5], [0.5, 0.5]]).tolist()
    ['fraud', 'ok']
    >>> list(model.member_weights_)
    ['ecisd', 'awelm', 'boosting', 'logistic', 'long']
    """

    members: Mapping[str, Any] | Sequence[Any] | None = None
    _: KW_ONLY
    n_concepts: int = 3

    _parameter_constraints: ClassVar[Constraints] = {
        **StreamClassifier._parameter_constraints,
        "members": [Mapping, list, tuple, None],
        "n_concepts": [Interval(Integral, 0, None, closed="left")],
    }

    @property
    def member_weights_(self) -> dict[str, float]:
        weights = self._ensembles[0].stack.weights + 1e-12  # all are 0 if no member has any skill
        shares = dict(zip(self._stacked, (weights / weights.sum()).tolist(), strict=True))
        extra = self._share.value if self._long else 0.0
        return {n: (1 - extra) * shares[n] + extra * (n == self._stacked[-1]) for n in self._models}

    def _start(self) -> None:
        self._models = _named(default_members() if self.members is None else self.members)
        long = [name for name, model in self._models.items() if type(model) is LongBoosting][:1]
        self._stacked = [name for name in self._models if name not in long] + long
        self._long = (
            Embedded(self._models[long[0]], self.categorical_, self._seed) if long else None
        )
        self._share = LongShare()
        self._ensembles = [self._new_ensemble()]  # the active one and, after a drift, its alternate
        self._past_concepts: list[State] = []  # ensembles as they were when their concept ended
        self._detector = DriftDetector()
        self._margin = 0.0  # the alternate's decayed error, less the active ensemble's
        self._remaining = 0.0  # decays from 1 while the two are compared
        self._classes = 0
        self._cached: Floats | None = None  # the active members' log probabilities of the chunk

    def _new_ensemble(self) -> Ensemble:
        short = [self._models[name] for name in self._stacked[: -1 if self._long else None]]
        return Ensemble(short, self._long, self.categorical_, self.chunk_size, self._seed)

    def _scores(self, X: Floats) -> Floats:
        return self._combined(self._ensembles[0].log_probas(X))

    def _scores_before_learning(self, X: Floats) -> Floats:
        self._cached = self._ensembles[0].log_probas(X)
        return self._combined(self._cached)

    def _combined(self, log_probas: Floats) -> Floats:
        stacked = self._ensembles[0].stack.pool(log_probas)
        return self._share.mix(stacked, log_probas[:, -1]) if self._long else stacked

    def _learn_weighted(self, chunk: Chunk, classes: int, rng: np.random.Generator) -> None:
        rows = validation_rows(chunk.y, rng)
        rows = rows[chunk.y[rows] < self._classes]  # no member can have predicted a new class
        self._classes = classes
        drift = self._validate(chunk, rows, rng) if len(rows) else None
        self._cached, self._drift_detected = None, drift is not None
        parts = dict.fromkeys(self._ensembles, chunk)
        if drift:
            old, after = self._ensembles[0], rows[drift.onset :]
            new = self._add_alternate(drift, chunk[after])
            parts = {old: chunk, new: chunk[after[0] if drift.onset else 0 :]}
        if self._long:  # first, since its work can go on beside the others'
            self._long.learn(chunk.X, chunk.y, self._labels, rng, chunk.weights, chunk.keys)
        for ensemble, part in parts.items():
            ensemble.learn(part, self._labels, rng)

    def _remembered(self) -> Chunk | None:
        return self._long.model._remembered() if self._long else None

    def _inherit(self, other: Any, columns: Ints, rng: np.random.Generator) -> None:
        assert self._long is not None
        self._long.model._inherit(other._long.model, columns, rng)
        self._share = LongShare(other._share.get_state())

    def _validate(self, chunk: Chunk, rows: Ints, rng: np.random.Generator) -> Drift | None:
        """Score `rows` before the chunk is learned, to detect a drift or reweight the members."""
        sample, log_probas, scores = chunk[rows], [], []
        for ensemble in self._ensembles:
            cached = self._cached if ensemble is self._ensembles[0] else None
            log_probas.append(ensemble.log_probas(sample.X) if cached is None else cached[rows])
            scores.append(ensemble.stack.pool(log_probas[-1]))
        if drift := self._detector.learn(scores[0], sample.y):
            return drift  # the ensemble is saved as it was before
        if self._long:
            represented = np.bincount(chunk.y) / np.maximum(
                np.bincount(sample.y, None, chunk.y.max() + 1), 1
            )
            weighted = replace(sample, weights=sample.weights * represented[sample.y])
            self._share.learn(scores[0], log_probas[0][:, -1], weighted)
        for ensemble, own in zip(self._ensembles, log_probas, strict=True):
            ensemble.stack.learn(Chunk(own, sample.y, sample.weights), len(chunk), rng)
        if len(self._ensembles) > 1:
            self._compare(scores, sample, len(chunk))
        return None

    def _add_alternate(self, drift: Drift, after: Chunk) -> Ensemble:
        """Choose a second ensemble by the rows after a drift, and decide which one predicts."""

        def error(model: Ensemble | Embedded) -> float:
            scores = with_columns(model.scores(after.X), self._classes)
            return float(misranks(scores[:, drift.code], after.y == drift.code).mean())

        past = [self._new_ensemble().set_state(state) for state in self._past_concepts]
        old, half_skill = self._ensembles[0], (drift.baseline + 0.5) / 2
        is_long_lost = self._long is not None and error(self._long) > half_skill
        for ensemble in past if is_long_lost else ():
            ensemble.stack.zero_weight(len(self._stacked) - 1)
        current, *errors = map(error, [old, *past])
        if errors and min(errors) < (drift.baseline + min(current, 0.5)) / 2:
            best = int(np.argmin(errors))
            new, is_active = past[best], True
            del self._past_concepts[best]
        else:  # fresh members are weak, so they predict only if over half of the skill is gone
            new, is_active = self._new_ensemble(), current > half_skill
        if self._long and is_long_lost:
            self._long.model.discount()
            self._share.reset_share()
            new.stack.zero_weight(len(self._stacked) - 1)
        if self.n_concepts:
            self._past_concepts = [*self._past_concepts, old.get_state()][-self.n_concepts :]
        self._ensembles = [new, old] if is_active else [old, new]
        self._margin, self._remaining = 0.0, 1.0
        return new

    def _compare(self, scores: list[Floats], sample: Chunk, elapsed: int) -> None:
        """Activate the ensemble with the lower recent Brier score, and in time drop the other."""
        y, totals = sample.y, np.bincount(sample.y, sample.weights)
        evidence = float(len(y) - np.bincount(y).max())
        active, alternate = ((1 - own[np.arange(len(y)), y]) ** 2 for own in scores)
        excess = np.sum(sample.weights * (alternate - active) / totals[y])
        past = retention(float(elapsed), evidence, _COMPARISON_HALF_LIFE, _COMPARISON_CLASS_ROWS)
        self._margin = past * self._margin + float(evidence * excess)
        self._remaining *= past
        if self._margin < 0:
            self._ensembles, self._margin = self._ensembles[::-1], -self._margin
        if self._remaining < _COMPARISON_OVER:
            del self._ensembles[1]

    def _state(self) -> State:
        return self._serving_state() | {
            "teams": [ensemble.get_state() for ensemble in self._ensembles],
            "long": self._long and self._long.get_state(),
            "retired": deepcopy(self._past_concepts),
        }

    def _serving_state(self) -> State:
        return {
            "members": list(self._models),
            "teams": [self._ensembles[0].get_state(serving_only=True)],
            "long": self._long and self._long.get_state(serving_only=True),
            "share": self._share.get_state(),
            "retired": [],
            "detector": self._detector.get_state(),
            "lead": self._margin,
            "race": self._remaining,
            "classes": self._classes,
        }

    def _with_long_member(self, state: State) -> State:
        """A state from before blends had one, in which it has no weight until it earns some."""
        members = len(state["members"])
        ensembles = {
            part: [own | {"stack": with_new_member(own["stack"], members)} for own in state[part]]
            for part in ("teams", "retired")
        }
        self._share.reset_share()
        return state | ensembles | {"members": list(self._models), "share": self._share.get_state()}

    def _restore(self, state: State) -> None:
        if self._long and list(state["members"]) == self._stacked[:-1]:
            state = self._with_long_member(state)
        if (members := list(state["members"])) != list(self._models):
            raise ValueError(f"the state is of members {members}, not {list(self._models)}")
        if self._long and state.get("long"):
            self._long.set_state(state["long"])
            self._long.model._labels = list(self._labels)
        self._share = LongShare(state.get("share"))
        self._ensembles = [self._new_ensemble().set_state(saved) for saved in state["teams"]]
        self._past_concepts = deepcopy(list(state["retired"]))
        self._detector.set_state(state["detector"])
        self._margin, self._remaining = state["lead"], state["race"]
        self._classes = state["classes"]


def _named(members: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
    """The members by name. Those of a list are named after their class: `window_forest_2`."""
    named = dict(members) if isinstance(members, Mapping) else {}
    for model in () if isinstance(members, Mapping) else members:
        name = stem = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(model).__name__).lower()
        copies = 1
        while name in named:
            copies += 1
            name = f"{stem}_{copies}"
        named[name] = model
    if not named:
        raise ValueError("members is empty: name at least one stream learner, or leave it None")
    for name, model in named.items():
        if missing := [m for m in ("predict_proba", *STREAM_METHODS) if not hasattr(model, m)]:
            raise ValueError(
                f"the member {name} ({model!r}) is not a stream learner: it has no "
                + " and no ".join(missing)
            )
    return named
