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
from imbframe.engine.fields.monitor import WINDOW
from imbframe.engine.labels.classes import MAX_CLASSES, NO_LABEL
from imbframe.engine.labels.id_index import NO_KEY, hash_ids
from imbframe.engine.labels.messages import NO_LATE_LABELS, LateLabels
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.monitoring.rolling import Quality
from imbframe.engine.rows import RecordMetadata
from imbframe.engine.store import Store
from imbframe.engine.warm_up import warm_up, warm_up_features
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
        self._due = NO_LATE_LABELS  # with their rows' times, and their positions in the file
        self.rows = 0

    def run(self, batches: Iterable[Columns]) -> Iterator[tuple[Columns, Outcome]]:
        """Yield each batch with its outcome."""
        for model in self.engine.models:
            warm_up(model.spec, late_labels=self.engine.join.waits)
        warm_up_features(self.engine.models.champion.spec)
        now = 0.0
        for batch, following in pairwise(chain(batches, [None])):
            assert batch is not None
            times = self._clock.times(batch, following) if self._clock else np.zeros(len(batch))
            yield batch, self._step(self._without_labels(batch, times), times)
            now = times[-1]
        self._deliver_rest(now)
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
        kept = (
            "engine",
            "model",
            "memory",
            "profiles",
            *("waiting", "shelf", "join") * self._keeps_rows,
        )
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
        positions = self.rows + self._delay + 1 + np.arange(len(batch))
        due = LateLabels(hash_ids(ids), labels, np.zeros(len(batch), np.int64), times, positions)
        self._due += due[labels != NO_LABEL]
        return batch.replacing({settings.id: ids, settings.label: [None] * len(batch)})

    def _step(self, batch: Columns, times: Floats) -> Outcome:
        engine, start = self.engine, self.rows
        self.rows += len(batch)
        metadata = RecordMetadata.numbered(start, len(batch))._replace(times=times)
        watermark = np.inf if self._clock else -np.inf
        outcome = engine.process(batch, metadata, self._arriving(start, times), watermark)
        if self._clock and not engine.join.has_default:
            engine.advance_watermark(times[-1])
        self._check_labels()
        for model in engine.models:
            drifts = self._drifts[model.name]
            drifts += [model.metrics.scored] * (model.stats.counts["drifts"] - len(drifts))
        return outcome

    def _arriving(self, start: int, times: Floats) -> LateLabels:
        """The labels that come among the rows from `start` on, which have these times.

        One that comes after `max_age` is too late or, with a default, corrects that.
        """
        count = int(np.searchsorted(self._due.positions, self.rows))
        due, self._due = self._due[:count], self._due[count:]
        now = times[np.maximum(due.positions - start - 1, 0)]
        is_late = now - due.times > self.engine.settings.late_labels.max_age
        arriving = replace(due, times=now, positions=due.positions - start)
        if not is_late.any():
            return arriving
        if self.engine.join.has_default:  # until the engine has given the default
            later = -(-due.positions // WINDOW) * WINDOW
            self._due += replace(due, times=np.full(count, np.inf), positions=later)[is_late]
            self._due = self._due[np.argsort(self._due.positions, kind="stable")]
            arriving = arriving[~is_late] + self._arriving(start, times)
            return arriving[np.argsort(arriving.positions, kind="stable")]
        return arriving[~is_late]

    def _deliver_rest(self, now: float) -> None:
        due, engine = self._due, self.engine
        is_late = (now - due.times > engine.settings.late_labels.max_age) | (due.times == np.inf)
        due = replace(due, times=np.full(len(due), now))
        engine.add_labels(due[~is_late])
        if self._clock:
            engine.advance_watermark(now)
        engine.add_labels(due[is_late])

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
