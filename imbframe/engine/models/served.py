"""One model of the settings: what serves for it, what it has said, and what it has cost."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic, perf_counter
from typing import Any

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.models.pipeline import Learner
from imbframe.engine.models.refit import Fitter, ModelStats
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.monitoring.rolling import RollingMetrics
from imbframe.engine.rows import said, unsaid
from imbframe.engine.store import Store, Unsavable
from imbframe.errors import UserError

log = logging.getLogger(__name__)

APPRENTICESHIP = 10  # chunks for which a learner with more features trains before it takes over


class ModelError(UserError):
    """A model raised an exception."""


class ServedModel:
    """When features are added, a successor learns beside the serving learner, then replaces it."""

    def __init__(self, recipe: ModelSpec, fitter: Fitter | None = None) -> None:
        self.name, self.recipe, self._fitter = recipe.spec, recipe, fitter
        self.board = RollingMetrics(f"scores/{self.name}")
        self.work = ModelStats()
        self.serving: Learner | None = None
        self._successor: Learner | None = None
        self._earlier_updates = 0  # of the learners that have been replaced
        self.credit = 0.0  # the alerts that a budget has in hand
        self._complained = -float("inf")

    @property
    def version(self) -> int:
        """Grows whenever the model in service changes; 0 until there is one."""
        return self._earlier_updates + (self.serving.model.updates if self.serving else 0)

    @property
    def member_weights(self) -> dict[str, float]:
        pipeline = getattr(self.serving and self.serving.model, "pipeline", None)
        return dict(getattr(pipeline.classifier, "member_weights_", {})) if pipeline else {}

    def answer(self, X: Floats) -> tuple[Floats, Floats | None]:
        """What it says of each row, as `Rows` hold it; and its scores before calibration."""
        if not (self.serving and self.serving.ready and len(X)):
            return unsaid(len(X)), None
        with self._working():
            scores = self.serving.scores(X)
            proba, codes, self.credit = self.serving.decision.decide(scores, self.credit)
        return said(codes, proba), scores

    def learn(
        self, X: Floats, y: Ints, keys: Sequence[str], kinds: Bools, scores: Floats | None = None
    ) -> None:
        """Learn a chunk. `kinds` marks the categorical ones among all columns so far."""
        with self._working():
            self.serving = self.serving or self._hire(kinds)
            drifts = self.serving.decision.drifts
            self.serving.learn(X, y, keys, scores)
            self.work.events["drifts"] += self.serving.decision.drifts - drifts
            if len(kinds) > len(self.serving.categorical):
                heir = self._successor = self._successor or self._hire(kinds)
                heir.learn(X, y, keys)
                if heir.ready and heir.chunks >= APPRENTICESHIP:
                    self._earlier_updates = self.version
                    self.serving, self._successor = heir, None

    def poll(self) -> None:
        """Put background fits that have finished into service."""
        if self._fitter and self.serving:
            with self._working():
                self.serving.poll()

    @contextmanager
    def log_errors(self) -> Iterator[None]:
        """Count a failure of the model and go on, with a line in the log at most once a minute."""
        try:
            yield
        except (ModelError, Unsavable) as error:
            self.work.events["failed"] += 1
            if monotonic() - self._complained > 60:
                self._complained = monotonic()
                log.error("%s", error)

    def get_state(self, *, serving_only: bool = False) -> dict[str, Any]:
        heir = None if serving_only else self._successor
        return {
            "fingerprint": self.recipe.fingerprint,
            "version": self.version,
            "credit": self.credit,
            "serving": self.serving.get_state(serving_only=serving_only) if self.serving else None,
            "successor": heir.get_state() if heir else None,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.check(state)
        with self._working():
            self.serving, self._successor = (
                Learner.restored(saved, self.recipe, self.work, self._fitter) if saved else None
                for saved in (state["serving"], state["successor"])
            )
        self._earlier_updates += state["version"] - self.version
        self.credit = state["credit"]

    def check(self, state: dict[str, Any]) -> None:
        """Refuse state that was learned with other parameters."""
        if state["fingerprint"] != self.recipe.fingerprint:
            raise UserError(
                f"{self.name} was learned with {_brief(state['fingerprint'])}, but the settings "
                f"say {_brief(self.recipe.fingerprint)}. Restore those parameters, or give the new "
                'ones a name of their own: [parameters.NEW] with base = "...".'
            )

    def save(self, store: Store) -> None:
        with self._working():
            state = self.get_state()
        store[f"model/{self.name}"] = state
        self.board.save(store)

    def _hire(self, kinds: Bools) -> Learner:
        return Learner(self.recipe, kinds, self.work, self._fitter)

    @contextmanager
    def _working(self) -> Iterator[None]:
        start = perf_counter()
        try:
            with wrap_errors(self.name):
                yield
        finally:
            self.work.seconds += perf_counter() - start


@contextmanager
def wrap_errors(model: str) -> Iterator[None]:
    """Put the model's name on whatever it raises."""
    try:
        yield
    except Exception as error:
        log.debug("%s failed.", model, exc_info=True)
        raise ModelError(f"{model} failed: {type(error).__name__}: {error}") from error


def _brief(fingerprint: dict[str, Any]) -> str:
    return ", ".join(f"{base} {parameters}" for base, parameters in fingerprint.values())
