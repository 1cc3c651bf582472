"""`Blend` as a scikit-learn classifier: its members, and what it does when the concept changes."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.methods.awelm.stream import StreamingAWELM
from imbframe.methods.base.sklearn_private import Constraints, Interval
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.base.tags import STREAM_METHODS
from imbframe.methods.base.validation import Seed
from imbframe.methods.blend.ensemble import Ensemble
from imbframe.methods.decision import Policy
from imbframe.methods.decision.drift import Drift, DriftDetector, misranks
from imbframe.methods.decision.stage import widened
from imbframe.methods.ecisd import ECISD
from imbframe.methods.linear import WindowLogistic
from imbframe.methods.numerics.decay import retention
from imbframe.methods.numerics.stacking import validation_rows
from imbframe.methods.trees import WindowBoosting

_RACE_HALF_LIFE, _RACE_CLASS_ROWS = 1000.0, 20.0  # of the lead in a race
_RACE_OVER = 0.02  # a race ends when its start has faded to this


def default_members() -> dict[str, Any]:
    """Learners that fail in different ways, and forget at different speeds."""
    return {
        "ecisd": ECISD(n_estimators=10),
        "awelm": StreamingAWELM(weighting="w1"),
        "boosting": WindowBoosting(),
        "logistic": WindowLogistic(),
    }


class Blend(StreamClassifier):
    """Stream learners, weighted each chunk by how well they scored rows before learning them.

    When the concept changes, a second set of members races the first: a set that was put aside at
    an earlier drift, if it fits the new rows, or else a fresh one.

    Parameters
    ----------
    members : stream learners, as a list or a mapping by name; by default `default_members()`. Each
        has `partial_fit`, `predict_proba`, `classes_`, `get_state` and `set_state`, and is copied.
    n_concepts : how many past concepts are kept, in case they return.
    chunk_size : it learns at every this many rows.
    policy : how a class is picked: "gmean" (the default), `Cost`, `Budget`, `Threshold` or "raw".
    categorical : the indices or names of the columns that hold categories.
    random_state : the seed of all sampling, the members' too.

    Attributes
    ----------
    member_weights_ : each member's share of the weight, by name.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((5000, 2))
    >>> model = Blend(random_state=0).partial_fit(X, np.where(X[:, 0] > 0.95, "fraud", "ok"))
    >>> model.predict([[0.99, 0.5], [0.5, 0.5]]).tolist()
    ['fraud', 'ok']
    >>> list(model.member_weights_)
    ['ecisd', 'awelm', 'boosting', 'logistic']
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **StreamClassifier._parameter_constraints,
        "members": [Mapping, list, tuple, None],
        "n_concepts": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(
        self,
        members: Mapping[str, Any] | Sequence[Any] | None = None,
        *,
        n_concepts: int = 3,
        chunk_size: int = 1000,
        policy: Policy | None = None,
        categorical: Sequence[int | str] | None = None,
        random_state: Seed = None,
    ) -> None:
        self.members = members
        self.n_concepts = n_concepts
        self.chunk_size = chunk_size
        self.policy = policy
        self.categorical = categorical
        self.random_state = random_state

    @property
    def member_weights_(self) -> dict[str, float]:
        weights = self._teams[0].stack.weights + 1e-12  # all are 0 where no member has any skill
        return dict(zip(self._models, (weights / weights.sum()).tolist(), strict=True))

    def _start(self) -> None:
        self._models = _named(default_members() if self.members is None else self.members)
        self._teams = [self._new_team()]  # the one that answers, and in a race its rival
        self._retired: list[State] = []  # teams as they were when their concept ended
        self._detector = DriftDetector()
        self._lead, self._race = 0.0, 0.0  # the rival's excess error, and what is left of the race
        self._classes = 0
        self._said: Floats | None = None  # the leader's opinions of the chunk being learned

    def _new_team(self) -> Ensemble:
        return Ensemble(list(self._models.values()), self.categorical_, self.chunk_size, self._seed)

    def _scores(self, X: Floats) -> Floats:
        return self._teams[0].scores(X)

    def _rehearse(self, X: Floats) -> Floats:
        self._said = self._teams[0].opinions(X)
        return self._teams[0].stack.pool(self._said)

    def _learn(self, X: Floats, y: Ints, classes: int, rng: np.random.Generator) -> None:
        rows = validation_rows(y, rng)
        rows = rows[y[rows] < self._classes]  # nobody could have known a new class
        self._classes = classes
        drift = self._judge(X, y, rows, rng) if len(rows) else None
        self._said = None
        if drift is None:
            for team in self._teams:
                team.learn(X, y, self._labels, rng)
            return
        incumbent, after = self._teams[0], rows[drift.onset :]
        challenger = self._start_race(drift, X[after], y[after])
        onset = after[0] if drift.onset else 0
        incumbent.learn(X, y, self._labels, rng)
        challenger.learn(X[onset:], y[onset:], self._labels, rng)

    def _judge(self, X: Floats, y: Ints, rows: Ints, rng: np.random.Generator) -> Drift | None:
        """Score `rows` of a chunk before it is learned: weigh the members, and look for a drift."""
        said, scores = [], []
        for team in self._teams:
            rehearsed = self._said if team is self._teams[0] else None
            said.append(
                team.opinions(X.take(rows, axis=0)) if rehearsed is None else rehearsed[rows]
            )
            scores.append(team.stack.pool(said[-1]))
        if drift := self._detector.learn(scores[0], y[rows]):
            return drift  # the team is put aside as it was before
        for team, own in zip(self._teams, said, strict=True):
            team.stack.learn(own, y[rows], len(y), rng)
        if len(self._teams) > 1:
            self._judge_race(scores, y[rows], len(y))
        return None

    def _start_race(self, drift: Drift, X: Floats, y: Ints) -> Ensemble:
        """Pick a challenger by rows from after a drift, and decide who answers for now."""
        teams = [self._new_team().set_state(state) for state in self._retired]
        current, *errors = [
            misranks(widened(team.scores(X), self._classes)[:, drift.code], y == drift.code).mean()
            for team in [self._teams[0], *teams]
        ]
        if errors and min(errors) < (drift.usual + min(current, 0.5)) / 2:
            best = int(np.argmin(errors))
            challenger, leads = teams[best], True
            del self._retired[best]
        else:  # a fresh team is a poor one, and leads only if over half of the skill is gone
            challenger, leads = self._new_team(), bool(current > (drift.usual + 0.5) / 2)
        if self.n_concepts:
            self._retired = [*self._retired, self._teams[0].get_state()][-self.n_concepts :]
        self._teams = [challenger, self._teams[0]] if leads else [self._teams[0], challenger]
        self._lead, self._race = 0.0, 1.0
        return challenger

    def _judge_race(self, scores: list[Floats], y: Ints, elapsed: int) -> None:
        """Put first the team with the lower recent error, and drop the other when the race ends."""
        sizes = np.bincount(y)
        evidence = len(y) - sizes.max()
        own = [team_scores[np.arange(len(y)), y] for team_scores in scores]
        excess = np.sum(((1 - own[1]) ** 2 - (1 - own[0]) ** 2) / sizes[y])
        past = retention(float(elapsed), float(evidence), _RACE_HALF_LIFE, _RACE_CLASS_ROWS)
        self._lead, self._race = past * self._lead + float(evidence * excess), past * self._race
        if self._lead < 0:
            self._teams, self._lead = self._teams[::-1], -self._lead
        if self._race < _RACE_OVER:
            del self._teams[1]

    def _state(self) -> State:
        return {
            "members": list(self._models),
            "teams": [team.get_state() for team in self._teams],
            "retired": deepcopy(self._retired),
            "detector": self._detector.get_state(),
            "lead": self._lead,
            "race": self._race,
            "classes": self._classes,
        }

    def _restore(self, state: State) -> None:
        if list(state["members"]) != list(self._models):
            raise ValueError(
                f"the state is of members {state['members']}, not {list(self._models)}"
            )
        self._teams = [self._new_team().set_state(team) for team in state["teams"]]
        self._retired = deepcopy(list(state["retired"]))
        self._detector.set_state(state["detector"])
        self._lead, self._race, self._classes = state["lead"], state["race"], state["classes"]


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
        if missing := [
            verb for verb in ("predict_proba", *STREAM_METHODS) if not hasattr(model, verb)
        ]:
            raise ValueError(
                f"the member {name} ({model!r}) is not a stream learner: it has no "
                + " and no ".join(missing)
            )
    return named
