"""Prequential (test-then-train) evaluation: a file's rows go through the engine in order."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.answers import Outcome
from imbframe.engine.engine import Engine
from imbframe.engine.fields.batch import Columns
from imbframe.engine.labels.classes import MAX_CLASSES
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.monitoring.rolling import Quality, confusion_matrix, measure
from imbframe.engine.rows import Predictions, RecordMetadata, stack_rows
from imbframe.engine.store import Store
from imbframe.engine.warm_up import warm_up
from imbframe.errors import UserError
from imbframe.values.columns import listed

SAMPLE_VALUES = 4_000_000  # scores kept for the ranking metrics


class Pool:
    """A model's confusion matrix over a whole file, and a bounded sample of its predictions.

    When the sample is full, its largest class is halved, which leaves each pair's AUC unbiased.

    Attributes:
        steps: By class code, how many rows each sampled one stands for.
    """

    def __init__(self) -> None:
        self.confusion = np.zeros((MAX_CLASSES, MAX_CLASSES), np.int64)
        self.steps = np.ones(MAX_CLASSES, np.int64)
        self._parts: list[
            Floats
        ] = []  # position, rank in its class, truth, prediction, probabilities
        self._values = 0

    def add(self, truth: Ints, predictions: Predictions) -> None:
        predicted, proba = predictions.codes, predictions.probabilities
        seen, ranks = self.confusion.sum(axis=1), np.empty(len(truth))
        for code in np.flatnonzero(np.bincount(truth)):
            own = truth == code
            ranks[own] = seen[code] + np.arange(own.sum())
        rows = np.column_stack([seen.sum() + np.arange(len(truth)), ranks, truth, predicted, proba])
        self._parts.append(self._subsampled(rows))
        self._values += self._parts[-1][:, 4:].size
        self.confusion += confusion_matrix(truth, predicted, MAX_CLASSES)
        while self._values > SAMPLE_VALUES:
            rows = self._all_rows()
            self.steps[np.bincount(rows[:, 2].astype(np.int64)).argmax()] *= 2
            self._parts = [self._subsampled(rows)]
            self._values = self._parts[0][:, 4:].size

    def sample(self) -> tuple[Ints, Ints, Ints, Floats]:
        """Each sampled row's position among those scored, class, prediction and probabilities."""
        rows = self._all_rows()
        position, _, truth, predicted = rows[:, :4].astype(np.int64).T
        return position, np.ascontiguousarray(truth), predicted, rows[:, 4:]

    def quality(self, labels: list[object]) -> Quality:
        _, truth, _, proba = self.sample()
        return measure(self.confusion[: len(labels), : len(labels)], truth, proba, labels)

    def _subsampled(self, rows: Floats) -> Floats:
        return rows[rows[:, 1] % self.steps[rows[:, 2].astype(np.int64)] == 0]

    def _all_rows(self) -> Floats:
        return stack_rows([np.empty((0, 4)), *self._parts])


@dataclass(frozen=True)
class Result:
    """How one model did on the whole file."""

    model: str
    seconds: float
    failures: int
    quality: Quality
    pool: Pool
    drifts: list[int]  # positions among the scored rows


class PrequentialEvaluator:
    """Predict each row before it is learned. With a `delay`, its label comes that many rows on."""

    def __init__(self, specs: list[ModelSpec], delay: int = 0) -> None:
        self._store: Store = {}
        self.engine, self._delay = Engine(specs, self._store, late_labels=delay > 0), delay
        self._pools = {spec.name: Pool() for spec in specs}
        self._drifts: dict[str, list[int]] = {spec.name: [] for spec in specs}
        for model in self.engine.models:
            model.metrics.listener = self._pools[model.name].add
        self._due: deque[object] = deque()  # the labels that are being delayed
        self.rows = 0

    def run(self, batches: Iterable[Columns]) -> Iterator[tuple[Columns, Outcome]]:
        """Yield each batch, perhaps in parts, with its outcome."""
        for model in self.engine.models:
            warm_up(model.spec)
        for batch in batches:
            while len(batch):
                # A part ends where the labels that are due would fill a chunk.
                room = self.engine.settings.chunk - len(self.engine.chunks)
                size = room + self._delay - len(self._due) if self._delay else len(batch)
                part, batch = batch[:size], batch[size:]
                yield part, self._step(part)
        self._deliver_labels(len(self._due))
        self.engine.finish()

    def results(self) -> list[Result]:
        results = []
        for model in self.engine.models:
            name, stats, pool = model.name, model.stats, self._pools[model.name]
            quality, drifts = pool.quality(self.engine.classes.labels), self._drifts[name]
            results.append(
                Result(name, stats.seconds, stats.counts["failed"], quality, pool, drifts)
            )
        return results

    def learned(self) -> Store:
        """The state that a daemon can start from: the models, without the file's scores."""
        self.engine.save()
        return {n: s for n, s in self._store.items() if n == "engine" or n.startswith("model/")}

    def _step(self, batch: Columns) -> Outcome:
        settings, numbers = self.engine.settings, np.arange(self.rows, self.rows + len(batch))
        metadata = RecordMetadata.numbered(self.rows, len(batch))
        self.rows += len(batch)
        if self._delay:
            self._due.extend(listed(batch.values(settings.label)))
            unlabelled = batch.replacing(
                {settings.id: numbers, settings.label: [None] * len(batch)}
            )
            outcome = self.engine.process(unlabelled, metadata)
            self._deliver_labels(len(self._due) - self._delay)
        else:
            outcome = self.engine.process(batch, metadata)
        if self.engine.chunks.refused or len(self.engine.classes.spellings) > 4 * MAX_CLASSES:
            raise UserError(
                f"The column {settings.label!r} has more than {MAX_CLASSES} different values. "
                "Is it the class? Name that with --label."
            )
        for model in self.engine.models:
            drifts = self._drifts[model.name]
            drifts += [model.metrics.scored] * (model.stats.counts["drifts"] - len(drifts))
        return outcome

    def _deliver_labels(self, count: int) -> None:
        if count > 0:
            settings, first = self.engine.settings, self.rows - len(self._due)
            labels = [self._due.popleft() for _ in range(count)]
            columns = {settings.id: np.arange(first, first + count), settings.label: labels}
            self.engine.process_labels(Columns(columns), np.zeros(count))
