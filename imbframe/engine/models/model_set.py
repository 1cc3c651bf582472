"""The champion and the challengers."""

import logging
from collections.abc import Callable, Iterator
from contextlib import nullcontext

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.fields.layout import Layout
from imbframe.engine.labels.classes import ClassList
from imbframe.engine.models.challenger import Challenger
from imbframe.engine.models.promotion import champion_at_start, is_ready
from imbframe.engine.models.refit import Fitter
from imbframe.engine.models.saved_models import SavedModels
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.rows import DEFERRED, NULL, REQUESTED, Predictions, Rows
from imbframe.engine.store import Store
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.numerics.columns import stack_rows

log = logging.getLogger(__name__)

_REQUEST_ROWS = 500  # pending rows that the challengers predict at a time
_HANDOVER_SECONDS = 1.0  # for which a challenger that is to be promoted may finish its work


class ModelSet:
    """All of an engine's models, by name. The champion's predictions are the published ones.

    Args:
        specs: The first is the champion's, unless another has been promoted or it is not ready.
        fitters: Makes a `Fitter` for each batch learner. With it, challengers run in the
            background too, and a batch learner that fails to fit is not fatal.
        state: From `get_state`.

    Attributes:
        promotions: How often a challenger has taken over, since it was loaded.
    """

    def __init__(
        self,
        specs: list[ModelSpec],
        store: Store,
        fitters: Callable[[], Fitter] | None,
        state: Store,
    ) -> None:
        self._models = {
            spec.name: ServedModel(spec, fitters() if fitters and not spec.is_stream else None)
            for spec in specs
        }
        first, self._successor = champion_at_start(specs, store, state)
        if self._successor:
            log.warning("%s answers until %s has been trained.", first, self._successor)
        self.champion, self._saved = self._models[first], SavedModels(store)
        self._listed, self._is_background, self.promotions = specs[0].name, bool(fitters), 0
        self.challengers = {
            model.name: Challenger(model, first, background=self._is_background)
            for model in self
            if model is not self.champion
        }
        self._unrequested: list[tuple[Ints, Floats]] = []

    def __iter__(self) -> Iterator[ServedModel]:
        return iter(self._models.values())

    def __getitem__(self, name: str) -> ServedModel:
        return self._models[name]

    def with_challengers(
        self, published: Predictions, waits: Bools, *, is_trained: bool
    ) -> dict[str, Predictions]:
        """The champion's `published` predictions, and a placeholder for each challenger's."""
        predictions = {published.model: published}
        for name in self.challengers:
            predictions[name] = Predictions.null(name, len(waits))
            predictions[name].codes[:] = (
                np.where(waits, REQUESTED, DEFERRED) if is_trained else NULL
            )
        return predictions

    def request_predictions(self, keys: Ints, X: Floats) -> None:
        """Have the challengers predict pending rows; `collect_predictions` returns the results."""
        self._unrequested.append((keys, X))
        if sum(len(keys) for keys, _ in self._unrequested) >= _REQUEST_ROWS:
            self.flush_requests()

    def flush_requests(self) -> None:
        if parts := self._unrequested:
            self._unrequested, keys = [], np.concatenate([keys for keys, _ in parts])
            X = stack_rows([X for _, X in parts], fill=np.nan)
            for challenger in self.challengers.values():
                challenger.request_predictions(keys, X)

    def collect_predictions(self) -> list[tuple[Ints, Predictions]]:
        return [done for each in self.challengers.values() for done in each.collect_predictions()]

    def set_layouts(self, layout_for: Callable[[ModelSpec], Layout]) -> None:
        """Tell the models what the columns hold in the rows that they are given from now on."""
        self.flush_requests()
        self.champion.layout = layout_for(self.champion.spec)
        for challenger in self.challengers.values():
            challenger.set_layout(layout_for(challenger.model.spec))

    def learn(
        self,
        chunk: Chunk,
        rows: Rows,
        classes: ClassList,
        blind_classes: list[int],
        history: Chunk | None,
    ) -> None:
        """Train every model on a chunk, which is made of `rows`. `history` is for replacements."""
        self.flush_requests()  # before training, so that challengers have no hindsight
        for challenger in self.challengers.values():
            challenger.test_then_train(chunk, rows, classes, blind_classes, history)
        champion = self.champion
        # A batch learner's scores may depend on how the rows were batched, so they are not reused.
        earlier = rows.predictions_of(champion.name)
        is_reusable = champion.spec.is_stream and (earlier.versions == champion.version).all()
        tolerates_failed_fits = self._is_background and not champion.spec.is_stream
        with champion.log_errors() if tolerates_failed_fits else nullcontext():
            scores = earlier.scores if is_reusable else None
            champion.learn(chunk, rows.numbers, classes, scores, history)

    def next_champion(self) -> Challenger | None:
        """The challenger that is to take over now, if one is. It has then finished its work."""
        is_auto = self.champion.spec.settings.promotion == "auto"

        def is_due(challenger: Challenger) -> bool:
            if self._successor:
                return challenger.model.name == self._successor and is_ready(
                    challenger.model, self.champion
                )
            return is_auto and challenger.comparison.is_won

        due = sorted(
            filter(is_due, self.challengers.values()),
            key=lambda own: -own.comparison.paired.gain()[0],
        )
        return next((own for own in due if own.await_idle(_HANDOVER_SECONDS) and is_due(own)), None)

    def promote(self, challenger: Challenger) -> None:
        """Swap that one with the champion. Its predictions must have been collected."""
        old, new = self.champion, challenger.model
        why = "has been trained" if self._successor else "has won the paired comparison"
        log.warning("%s %s, and takes over from %s as the champion.", new.name, why, old.name)
        challenger.finish_save(self._saved, 0)
        challenger.close()
        self._saved.forget_comparison(new)
        new.set_version(max(new.version, old.version + 1))  # that of the answers never goes back
        new.budget_tokens, self.champion, self._successor = old.budget_tokens, new, None
        others = {name: own for name, own in self.challengers.items() if own is not challenger}
        self.challengers = others | {
            old.name: Challenger(old, new.name, background=self._is_background)
        }
        for other in others.values():
            other.set_champion(new.name)
        self.promotions += 1

    def get_state(self) -> dict[str, str | None]:
        return {"first": self.champion.name, "listed": None if self._successor else self._listed}

    def test_challengers(self, chunk: Chunk, rows: Rows) -> None:
        self.flush_requests()
        for challenger in self.challengers.values():
            challenger.test(chunk, rows)

    def correct_labels(self, rows: Rows, old: Ints, new: Ints) -> None:
        """Correct the classes of rows in every model's metrics."""
        predictions = rows.predictions_of(self.champion.name)
        self.champion.metrics.correct_labels(rows.keys, old, new, predictions)
        self.champion.on_score(rows, new, predictions)
        for challenger in self.challengers.values():
            challenger.correct_labels(rows, old, new)

    def poll(self) -> None:
        """Pick up the results of background work."""
        with self.champion.log_errors():
            self.champion.poll()
        for challenger in self.challengers.values():
            challenger.poll()

    def load(self) -> None:
        if state := self._saved.read(self.champion):
            self.champion.set_state(state)
        for challenger in self.challengers.values():
            challenger.load(self._saved)

    def save(self, timeout: float) -> None:
        """Write the models. Each wait for a busy challenger takes at most `timeout` seconds."""
        self.flush_requests()
        for challenger in self.challengers.values():
            challenger.begin_save(self._saved, timeout)
        self._saved.write(self.champion.sections())
        for challenger in self.challengers.values():
            challenger.finish_save(self._saved, timeout)

    def close(self) -> None:
        for challenger in self.challengers.values():
            challenger.close()
