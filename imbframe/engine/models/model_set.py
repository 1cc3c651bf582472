"""The champion and the challengers."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.fields.layout import Layout
from imbframe.engine.labels.classes import ClassList
from imbframe.engine.models.challenger import Challenger
from imbframe.engine.models.refit import Fitter
from imbframe.engine.models.saved_models import SavedModels
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.rows import DEFERRED, NULL, Predictions, Rows, stack_rows
from imbframe.engine.store import Store
from imbframe.methods.base.chunker import Chunk

_REQUEST_ROWS = 500  # pending rows that the challengers predict at a time


class ModelSet:
    """All of an engine's models, by name. The champion's predictions are the published ones.

    Args:
        specs: The champion's, then the challengers'.
        fitters: Makes a `Fitter` for each batch learner. With it, challengers run in the
            background too, and a batch learner that fails to fit is not fatal.
    """

    def __init__(
        self, specs: list[ModelSpec], store: Store, fitters: Callable[[], Fitter] | None
    ) -> None:
        self._models = {
            spec.name: ServedModel(spec, fitters() if fitters and not spec.is_stream else None)
            for spec in specs
        }
        self.champion, self._saved = self._models[specs[0].name], SavedModels(store)
        self.challengers = {
            model.name: Challenger(model, background=bool(fitters))
            for model in self
            if model is not self.champion
        }
        self._tolerates_failed_fits = bool(fitters) and not self.champion.spec.is_stream
        self._unrequested: list[tuple[Ints, Floats]] = []

    def __iter__(self) -> Iterator[ServedModel]:
        return iter(self._models.values())

    def __getitem__(self, name: str) -> ServedModel:
        return self._models[name]

    def with_challengers(self, published: Predictions, rows_learned: int) -> dict[str, Predictions]:
        """The champion's `published` predictions, and a placeholder for each challenger's."""
        size, code = len(published.codes), DEFERRED if rows_learned else NULL
        deferred = {name: Predictions.null(name, size, code=code) for name in self.challengers}
        return {published.model: published} | deferred

    def request_predictions(self, keys: Ints, X: Floats) -> None:
        """Have the challengers predict pending rows; `collect_predictions` returns the results."""
        if self.challengers:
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

    def set_layout(self, layout: Layout) -> None:
        """Tell the models what the columns hold in the rows that they are given from now on."""
        self.flush_requests()
        self.champion.layout = layout
        for challenger in self.challengers.values():
            challenger.set_layout(layout)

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
        with champion.log_errors() if self._tolerates_failed_fits else nullcontext():
            scores = earlier.scores if is_reusable else None
            champion.learn(chunk, rows.numbers, classes, scores, history)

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
