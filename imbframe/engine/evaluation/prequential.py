"""Run a file's rows through the engine in order, and pool each model's scores."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.answers import Outcome
from imbframe.engine.engine import Engine
from imbframe.engine.fields.batch import Columns, listed
from imbframe.engine.labels.classes import MAX_CLASSES, is_unlabelled
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.monitoring.rolling import Quality, confusion_matrix, measure
from imbframe.engine.rows import padded
from imbframe.engine.store import Store
from imbframe.engine.warm_up import warm_up
from imbframe.errors import UserError

SAMPLE_VALUES = 4_000_000  # scores kept for the ranking metrics


class Pool:
    """Counts of all that a model said, and a bounded sample of its scores, in stream order.

    When the sample is full, its largest class is halved, which leaves each pair's AUC unbiased.

    Attributes:
        steps: By class code, how many rows each sampled one stands for.
    """

    def __init__(self) -> None:
        self.confusion = np.zeros((MAX_CLASSES, MAX_CLASSES), np.int64)
        self.steps = np.ones(MAX_CLASSES, np.int64)
        self._parts: list[Floats] = []  # position, rank in its class, truth, answer, probabilities
        self._values = 0

    def add(self, truth: Ints, answers: Ints, proba: Floats) -> None:
        seen, ranks = self.confusion.sum(axis=1), np.empty(len(truth))
        for code in np.flatnonzero(np.bincount(truth)):
            own = truth == code
            ranks[own] = seen[code] + np.arange(own.sum())
        rows = np.column_stack([seen.sum() + np.arange(len(truth)), ranks, truth, answers, proba])
        self._parts.append(self._thinned(rows))
        self._values += self._parts[-1][:, 4:].size
        self.confusion += confusion_matrix(truth, answers, MAX_CLASSES)
        while self._values > SAMPLE_VALUES:
            rows = self._joined()
            self.steps[np.bincount(rows[:, 2].astype(np.int64)).argmax()] *= 2
            self._parts = [self._thinned(rows)]
            self._values = self._parts[0][:, 4:].size

    def sample(self) -> tuple[Ints, Ints, Ints, Floats]:
        """Each sampled row's position among the scored ones, truth, answer and probabilities."""
        rows = self._joined()
        position, _, truth, answers = rows[:, :4].astype(np.int64).T
        return position, np.ascontiguousarray(truth), answers, rows[:, 4:]

    def quality(self, labels: list[object]) -> Quality:
        _, truth, _, proba = self.sample()
        return measure(self.confusion[: len(labels), : len(labels)], truth, proba, labels)

    def _thinned(self, rows: Floats) -> Floats:
        return rows[rows[:, 1] % self.steps[rows[:, 2].astype(np.int64)] == 0]

    def _joined(self) -> Floats:
        width = max((part.shape[1] for part in self._parts), default=4)
        return np.concatenate([np.empty((0, width))] + [padded(p, width) for p in self._parts])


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
    """Predict each row before it is learned. With a `delay`, its label comes that many rows on.

    A row without a label has the `default` one, if that is given.
    """

    def __init__(
        self, model_specs: list[ModelSpec], delay: int = 0, default: object = None
    ) -> None:
        self._default = default
        self._store: Store = {}
        self.engine, self._delay = Engine(model_specs, self._store, late=delay > 0), delay
        self._pools = [Pool() for _ in model_specs]
        self._drifts: list[list[int]] = [[] for _ in model_specs]
        for contender, pool in zip(self.engine.contenders, self._pools, strict=True):
            contender.board.listener = pool.add
        self._due: deque[object] = deque()
        self.rows = 0

    def run(self, batches: Iterable[Columns]) -> Iterator[tuple[Columns, Outcome]]:
        """Yield each batch, perhaps in parts, with what became of its rows."""
        for contender in self.engine.contenders:
            warm_up(contender.recipe)
        label = self.engine.settings.label
        for batch in batches:
            if self._default is not None:
                given = listed(batch.values(label))
                filled = [self._default if is_unlabelled(value) else value for value in given]
                batch = batch.replacing({label: filled})
            while len(batch):
                # A part ends where the labels that are due would fill a chunk.
                room = self.engine.settings.chunk - self.engine.chunks.filled
                size = room + self._delay - len(self._due) if self._delay else len(batch)
                part, batch = batch[:size], batch[size:]
                yield part, self._step(part)
        self._deliver(len(self._due))
        self.engine.finish()

    def results(self) -> list[Result]:
        labels = self.engine.classes.labels
        return [
            Result(c.name, c.work.seconds, c.work.events["failed"], pool.quality(labels), pool, at)
            for c, pool, at in zip(self.engine.contenders, self._pools, self._drifts, strict=True)
        ]

    def learned(self) -> Store:
        """The state that a daemon can start from: the models, without the file's scores."""
        self.engine.save()
        return {n: s for n, s in self._store.items() if n == "engine" or n.startswith("model/")}

    def _step(self, batch: Columns) -> Outcome:
        settings, numbers = self.engine.settings, np.arange(self.rows, self.rows + len(batch))
        self.rows += len(batch)
        if self._delay:
            self._due.extend(listed(batch.values(settings.label)))
            unlabelled = batch.replacing(
                {settings.id: numbers, settings.label: [None] * len(batch)}
            )
            outcome = self.engine.process(unlabelled)
            self._deliver(len(self._due) - self._delay)
        else:
            outcome = self.engine.process(batch)
        if self.engine.chunks.refused or len(self.engine.classes.spellings) > 4 * MAX_CLASSES:
            raise UserError(
                f"The column {settings.label!r} has more than {MAX_CLASSES} different values. "
                "Is it the class? Name that with --label."
            )
        for contender, drifts in zip(self.engine.contenders, self._drifts, strict=True):
            drifts += [contender.board.scored] * (contender.work.events["drifts"] - len(drifts))
        return outcome

    def _deliver(self, count: int) -> None:
        if count > 0:
            settings, first = self.engine.settings, self.rows - len(self._due)
            labels = [self._due.popleft() for _ in range(count)]
            columns = {settings.id: np.arange(first, first + count), settings.label: labels}
            self.engine.take_labels(Columns(columns), np.zeros(count))
