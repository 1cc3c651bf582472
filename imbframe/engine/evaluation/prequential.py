"""Prequential (test-then-train) evaluation: a file's rows go through the engine in order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from imbframe.compiled import Floats
from imbframe.engine.answers import Outcome
from imbframe.engine.engine import Engine
from imbframe.engine.evaluation.pool import Pool
from imbframe.engine.fields.batch import Columns
from imbframe.engine.fields.event_time import FileClock
from imbframe.engine.labels.classes import MAX_CLASSES, NO_LABEL
from imbframe.engine.labels.id_index import NO_KEY, hash_ids
from imbframe.engine.labels.join import LateLabels
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.monitoring.rolling import Quality
from imbframe.engine.rows import RecordMetadata
from imbframe.engine.store import Store
from imbframe.engine.warm_up import warm_up
from imbframe.errors import UserError
from imbframe.values.columns import listed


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

    Args:
        clock: The rows' times, by which `max_age` applies. Without it, no row expires.
        keeps_rows: Whether rows that have no label by the end are to wait in the saved state.
    """

    def __init__(
        self,
        specs: list[ModelSpec],
        delay: int = 0,
        clock: FileClock | None = None,
        *,
        keeps_rows: bool = False,
    ) -> None:
        self._store: Store = {}
        topics = ["file"] if delay or keeps_rows else []
        self.engine = Engine(specs, self._store, label_topics=topics, is_history=True)
        self._delay, self._clock, self._keeps_rows = delay, clock, keeps_rows
        self._pools = {spec.name: Pool() for spec in specs}
        self._drifts: dict[str, list[int]] = {spec.name: [] for spec in specs}
        for model in self.engine.models:
            model.metrics.listener = self._pools[model.name]
        none = np.empty(0, np.int64)
        # The labels that are being delayed, with their rows' times; the times of unexpired rows.
        self._due, self._times = LateLabels(none, none, none, np.empty(0)), np.empty(0)
        self.rows = 0

    def run(self, batches: Iterable[Columns]) -> Iterator[tuple[Columns, Outcome]]:
        """Yield each batch, perhaps in parts, with its outcome."""
        for model in self.engine.models:
            warm_up(model.spec, late_labels=self.engine.join.waits)
        now = 0.0
        for batch, following in pairwise(chain(batches, [None])):
            assert batch is not None
            times = self._clock.times(batch, following) if self._clock else np.zeros(len(batch))
            records, start, now = self._without_labels(batch, times), 0, times[-1]
            if self._clock and self.engine.join.has_default:
                self._times = np.concatenate([self._times, times])
            while start < len(batch):
                part = slice(start, start + self._rows_until_update(records[start:], times[start:]))
                yield batch[part], self._step(records[part], times[part])
                start = part.stop
        self._deliver(np.full(len(self._due.keys), now))
        self.engine.trainer.finish()

    def results(self) -> list[Result]:
        """A label that was a class only for a while, without proving to be one, is no term."""
        results, terms = [], ~np.array(self.engine.trainer.admission.is_junk(), bool)
        for model in self.engine.models:
            name, stats, pool = model.name, model.stats, self._pools[model.name]
            quality, drifts = pool.quality(self.engine.classes.labels, terms), self._drifts[name]
            results.append(
                Result(name, stats.seconds, stats.counts["failed"], quality, pool, drifts)
            )
        return results

    def learned(self) -> Store:
        """The state that a daemon can start from, without the file's scores."""
        self.engine.save()
        kept = ("engine", "model", *("waiting", "shelf", "join") * self._keeps_rows)
        return {name: own for name, own in self._store.items() if name.partition("/")[0] in kept}

    def _without_labels(self, batch: Columns, times: Floats) -> Columns:
        """With a delay, the batch's labels join those that are due.

        A row's number then serves as its id, unless it may have to wait for the daemon's labels.
        """
        if not self._delay:
            return batch
        settings, ids = self.engine.settings, [f"\2{self.rows + n}" for n in range(len(batch))]
        if self._keeps_rows:
            own = listed(batch.values(settings.id))
            ids = np.where(
                hash_ids(own) == NO_KEY, np.array(ids, object), np.fromiter(own, object)
            ).tolist()
        labels = self.engine.classes.read(batch.values(settings.label))[0]
        self._due += LateLabels(hash_ids(ids), labels, np.zeros(len(batch), np.int64), times)
        return batch.replacing({settings.id: ids, settings.label: [None] * len(batch)})

    def _rows_until_update(self, records: Columns, times: Floats) -> int:
        """How many of these rows pass before labels and expiries may change the model."""
        join, learned = self.engine.join, np.zeros(len(times), np.int64)
        if not (self._delay or len(self._times)):
            return len(times)
        if self._delay:
            first = self._delay - len(self._due) + len(times)  # the row of the first delivery
            labels = np.concatenate(
                [np.full(min(max(first, 0), len(times)), NO_LABEL), self._due.labels[: len(times)]]
            )
        else:
            labels = self.engine.classes.read(records.values(self.engine.settings.label))[0]
        learned += np.cumsum(join.most_learned(labels[: len(times)]))
        learned += np.searchsorted(
            self._times, times - self.engine.settings.late_labels.max_age, "right"
        )
        room = self.engine.labels_until_update()
        return min(int(np.searchsorted(learned, room)) + 1, len(times))

    def _step(self, batch: Columns, times: Floats) -> Outcome:
        engine, start = self.engine, self.rows
        self.rows += len(batch)
        outcome = engine.process(
            batch, RecordMetadata.numbered(start, len(batch))._replace(times=times)
        )
        self._deliver(
            times[min(max(self._delay - start, 0), len(times)) :] if self._delay else times[:0]
        )
        self._expire(times[-1])
        self._check_labels()
        for model in engine.models:
            drifts = self._drifts[model.name]
            drifts += [model.metrics.scored] * (model.stats.counts["drifts"] - len(drifts))
        return outcome

    def _deliver(self, times: Floats) -> None:
        """Give the next labels that are due, at these times. One after `max_age` is too late."""
        due, self._due = self._due[: len(times)], self._due[len(times) :]
        is_late = times - due.times > self.engine.settings.late_labels.max_age
        for are_late in (False, True):
            if (rows := (due.labels != NO_LABEL) & (is_late == are_late)).any():
                if are_late:
                    self._expire(times[-1])
                self.engine.trainer.add_labels(replace(due, times=times)[rows])

    def _expire(self, now: float) -> None:
        if self._clock:
            self.engine.advance_watermark(now)
            cutoff = now - self.engine.settings.late_labels.max_age
            self._times = self._times[np.searchsorted(self._times, cutoff, "right") :]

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
