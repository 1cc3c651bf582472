"""Prequential (test-then-train) evaluation: a file's rows go through the engine in order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats
from imbframe.engine.answers import Outcome
from imbframe.engine.engine import Engine
from imbframe.engine.evaluation.delays import Delay, LabelSchedule
from imbframe.engine.evaluation.pool import Pool, ranked_classes
from imbframe.engine.fields.batch import Columns
from imbframe.engine.fields.event_time import FileClock
from imbframe.engine.labels.classes import MAX_CLASSES
from imbframe.engine.labels.id_index import NO_KEY, hash_ids
from imbframe.engine.labels.join import EXPIRY_INTERVAL
from imbframe.engine.labels.messages import NO_LATE_LABELS
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.monitoring.ranking import mean_average_precision
from imbframe.engine.monitoring.rolling import Quality
from imbframe.engine.rows import RecordMetadata
from imbframe.engine.store import Store
from imbframe.engine.warm_up import warm_up
from imbframe.errors import UserError
from imbframe.methods.numerics.columns import with_columns
from imbframe.values.columns import listed


@dataclass(frozen=True)
class Result:
    """How one model did on the whole file.

    Attributes:
        average_precision: The rare class's or, with more than two, the mean over the classes.
        terms: By code, the classes that count in the means over classes. None stands for all.
        drifts: Their positions among the scored rows.
    """

    model: str
    quality: Quality
    average_precision: float
    pool: Pool
    terms: Bools | None = None
    seconds: float = 0.0
    failures: int = 0
    drifts: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, model: str, pool: Pool, labels: list[Any], terms: Bools | None = None) -> Result:
        """The metrics of the rows in a pool."""
        quality, (_, truth, _, proba) = pool.quality(labels, terms), pool.sample()
        rows = truth, with_columns(proba, len(labels)), pool.weights()
        area = mean_average_precision(*rows, ranked_classes(quality, labels, terms))
        return cls(model, quality, area, pool, terms)


class PrequentialEvaluator:
    """Predict each row before it is learned.

    Args:
        delay: How late each label comes. A number is one of rows.
        clock: The rows' times, by which `max_age` and a timed delay apply.
        keeps_rows: Whether rows that have no label by the end are to wait in the saved state.
        ages_rows: Whether the engine is told the times. Without them, no row expires.

    Attributes:
        rows: How many have been read.
        times: Those of the latest batch, which are 0 without a clock.
    """

    def __init__(
        self,
        specs: list[ModelSpec],
        delay: int | Delay = 0,
        clock: FileClock | None = None,
        *,
        keeps_rows: bool = False,
        ages_rows: bool = True,
    ) -> None:
        self._store: Store = {}
        topics = ["file"] if delay or keeps_rows else []
        self.engine = engine = Engine(specs, self._store, label_topics=topics, is_history=True)
        self._delay = delay if isinstance(delay, Delay) else Delay(rows=int(delay))
        self._clock, self._keeps_rows, self._ages_rows = (
            clock,
            keeps_rows,
            ages_rows and bool(clock),
        )
        if self._delay.is_timed and not self._ages_rows:
            raise ValueError("a delay in time needs a clock that ages the rows")
        max_age = engine.settings.late_labels.max_age
        self.schedule = LabelSchedule(self._delay, max_age, engine.classes.default)
        self._pools = {spec.name: Pool() for spec in specs}
        self._drifts: dict[str, list[int]] = {spec.name: [] for spec in specs}
        for model in engine.models:
            model.metrics.listener = self._pools[model.name]
        self.rows, self.times = 0, np.zeros(1)

    def run(self, batches: Iterable[Columns]) -> Iterator[tuple[Columns, Outcome]]:
        """Yield each batch with its outcome."""
        for model in self.engine.models:  # so that no model's seconds include compiling
            warm_up(model.spec, late_labels=self.engine.join.waits)
        for batch, event_times in self._timed(batches):
            self.times = event_times
            times = event_times if self._ages_rows else np.zeros(len(batch))
            yield batch, self._step(self._without_labels(self._with_ids(batch), times), times)
        timely, corrections = self.schedule.remaining()
        self.engine.add_labels(timely)
        if self._ages_rows:
            self.engine.advance_watermark(self.times[-1])
        self.engine.add_labels(corrections)
        self.engine.trainer.finish()

    def results(self) -> list[Result]:
        """A label that was a class only for a while, without proving to be one, is no term."""
        terms = ~np.array(self.engine.trainer.admission.is_junk(), bool)
        return [
            replace(
                Result.of(model.name, self._pools[model.name], self.engine.classes.labels, terms),
                seconds=model.stats.seconds,
                failures=model.stats.counts["failed"],
                drifts=self._drifts[model.name],
            )
            for model in self.engine.models
        ]

    def learned(self) -> Store:
        """The state that a daemon can start from, without the file's scores."""
        self.engine.save()
        kept = (
            "engine",
            "model",
            "memory",
            "profiles",
            "reference",
            *("waiting", "shelf", "join") * self._keeps_rows,
        )
        return {name: own for name, own in self._store.items() if name.partition("/")[0] in kept}

    def _timed(self, batches: Iterable[Columns]) -> Iterator[tuple[Columns, Floats]]:
        """The batches with their times. Where rows age, they are cut at each `EXPIRY_INTERVAL`.

        Rows expire only there, so that batching changes no answer.
        """
        for batch, following in pairwise(chain(batches, [None])):
            assert batch is not None
            times = self._clock.times(batch, following) if self._clock else np.zeros(len(batch))
            cuts = range(
                EXPIRY_INTERVAL - self.rows % EXPIRY_INTERVAL,
                len(batch) * self._ages_rows,
                EXPIRY_INTERVAL,
            )
            for start, stop in pairwise([0, *cuts, len(batch)]):
                yield batch[start:stop], times[start:stop]

    def _with_ids(self, batch: Columns) -> Columns:
        """A row that is to wait needs an id, which its number serves as.

        It keeps its own if its label comes with it, or may come to the daemon.
        """
        if not (self._delay or self.engine.join.has_default):
            return batch
        name, ids = self.engine.settings.id, [f"\2{self.rows + n}" for n in range(len(batch))]
        if self._keeps_rows or not self._delay:
            own = listed(batch.values(name))
            ids = np.where(
                hash_ids(own) == NO_KEY, np.array(ids, object), np.fromiter(own, object)
            ).tolist()
        return batch.replacing({name: ids})

    def _without_labels(self, batch: Columns, times: Floats) -> Columns:
        """With a delay, the batch's labels go to the schedule."""
        if not self._delay:
            return batch
        settings = self.engine.settings
        keys = hash_ids(listed(batch.values(settings.id)))
        labels = self.engine.classes.read(batch.values(settings.label))[0]
        self.schedule.add(batch, self.rows, keys, labels, times)
        return batch.replacing({settings.label: [None] * len(batch)})

    def _step(self, batch: Columns, times: Floats) -> Outcome:
        engine, start = self.engine, self.rows
        self.rows += len(batch)
        metadata = RecordMetadata.numbered(start, len(batch))._replace(times=times)
        late = self.schedule.arriving(start, times) if self._delay else NO_LATE_LABELS
        outcome = engine.process(batch, metadata, late, np.inf if self._ages_rows else -np.inf)
        if self._ages_rows and not engine.join.has_default and self.rows % EXPIRY_INTERVAL == 0:
            # Labels of the last row's own time are yet to come.
            engine.advance_watermark(np.nextafter(times[-1], -np.inf))
        self._check_labels()
        for model in engine.models:
            drifts = self._drifts[model.name]
            drifts += [model.metrics.scored] * (model.stats.counts["drifts"] - len(drifts))
        return outcome

    def _check_labels(self) -> None:
        engine, admission = self.engine, self.engine.trainer.admission
        is_first = not admission.reviewed and len(engine.classes.spellings) > max(self.rows / 2, 99)
        is_mostly_junk = admission.reviewed > 2 * engine.trainer.rows_learned + 500
        has_too_many = admission.refused or is_first or is_mostly_junk
        if has_too_many and not engine.classes.fixed:
            raise UserError(
                f"The column {engine.settings.label!r} has more than {MAX_CLASSES} different "
                "values. Is it the class? Name that with --label."
            )
