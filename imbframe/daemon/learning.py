"""The roles `all` and `learner`: read every partition, learn, and checkpoint."""

import logging
import secrets
from contextlib import ExitStack, suppress
from dataclasses import astuple
from time import monotonic, time
from typing import Any

import numpy as np
from confluent_kafka import KafkaException, Message

from imbframe.compiled import Floats
from imbframe.daemon.session import (
    POLL_SECONDS,
    TRANSACTION_SECONDS,
    Equipment,
    Session,
    Timer,
    return_memory,
)
from imbframe.engine.contender import Contender
from imbframe.engine.engine import Engine
from imbframe.engine.history import remember
from imbframe.errors import UserError
from imbframe.io.kafka.claim import Claim
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.merge import Merge
from imbframe.io.kafka.snapshots import Snapshots
from imbframe.io.kafka.source import Position, Source
from imbframe.io.kafka.survey import Survey
from imbframe.io.state import StateFile

log = logging.getLogger(__name__)

_CHECKPOINT_SHARE = 0.02  # of the time, at most
_COMPACTED = {"cleanup.policy": "compact", "segment.bytes": str(64 << 20)}


class Learning(Session):
    """Its partitions are assigned, not balanced by a group: one model must see the whole stream,
    and so no rebalance can take rows away or be set off by a slow fit."""

    def __init__(self, equipment: Equipment, stack: ExitStack, store: StateFile) -> None:
        settings, cluster = equipment.settings, equipment.cluster
        store.rollback()  # whatever a failed session has written since its last checkpoint
        self.store, saved = store, store.get("daemon")
        self.engine = Engine(
            equipment.recipes, store, late=bool(settings.labels), fitters=equipment.fitters
        )
        stack.callback(self.engine.close)
        super().__init__(equipment, stack, settings.group)
        self._lineage = saved["lineage"] if saved else secrets.token_hex(8)
        self._saved = (
            {(t, p): Position(*rest) for t, p, *rest in saved["positions"]} if saved else {}
        )

        # The group of the daemon's own name is that of whoever answers, so roles can hand over.
        group = settings.group if self.answers else f"{settings.group}.learner"
        self.source = Source(cluster.consumer(group), skip_lost=settings.on_lost_offsets == "skip")
        stack.callback(self.source.consumer.close)
        self._merge: Merge | None = None
        if self.engine.late:
            self._merge = Merge(self.source, settings.labels, saved["clock"] if saved else -np.inf)
        wanted: dict[str, list[int] | None] = dict.fromkeys(
            settings.input, settings.partitions or None
        )
        wanted |= {settings.labels: None} if settings.labels else {}
        self.survey = Survey(cluster, wanted, self._clock, self._renew_claim)
        self._claim = Claim(cluster, group, self._lineage, self.vitals.token)
        stack.callback(self._end_survey)

        self._snapshots: Snapshots | None = None
        self._snapshot_version, self._next_snapshot = 0, 0.0
        if settings.role == "learner":
            self._snapshots = Snapshots(
                settings.snapshot_topic, settings.group, settings.snapshot_key
            )
            cluster.ensure(settings.snapshot_topic, self.sink.producer, **_COMPACTED)
        self._begin(was=saved["role"] if saved else None)
        self._checkpointed = self._progress()

    @property
    def first(self) -> Contender:
        return self.engine.first

    def run(self) -> None:
        self._loop(
            Timer(self._do_chores, POLL_SECONDS),
            Timer(
                self._checkpoint_if_changed, self.settings.checkpoint_interval, _CHECKPOINT_SHARE
            ),
            Timer(self._end_transaction, TRANSACTION_SECONDS),
        )
        self._next_snapshot = 0.0  # the scorers get the last model, however recent the one before
        self._checkpoint(patience=5.0)
        if self.survey.stop():
            with suppress(KafkaException):  # the checkpoint is what counts
                self._renew_claim()

    def _step(self, timeout: float) -> None:
        if self._merge is None:
            messages = self.source.fetch(timeout)
            self._forget_restarted()
            self._answer(messages, np.zeros(len(messages)))
            self.source.take(messages)
            self.source.settle(self.source.ends)
            return
        records, labels = self._merge.poll(timeout)
        self._forget_restarted()
        self._answer(*records)
        self._label(*labels)
        self.engine.advance(self._merge.labelled_through())

    def _answer(self, messages: list[Message], times: Floats) -> None:
        if messages:
            self.vitals.counts["records"] += len(messages)
            codec, numeric = self.equipment.codec, self.engine.schema.numeric
            records, decoded, faulty = self.desk.decode(
                codec, messages, numeric, rejects=self.answers
            )
            outcome = self.engine.process(records, np.delete(times, faulty) if faulty else times)
            if self.answers:
                self.desk.answer(decoded, outcome)

    def _label(self, messages: list[Message], times: Floats) -> None:
        if messages:
            records, decoded, faulty = self.desk.decode(self.equipment.labels_codec, messages)
            self.desk.reject(decoded, self.engine.take_labels(records, np.delete(times, faulty)))

    def _checkpoint_if_changed(self) -> None:
        earlier, self._checkpointed = self._checkpointed, self._progress()
        if earlier != self._checkpointed or self._claim.is_old or self._snapshot_is_due():
            self._checkpoint()
            return_memory()

    def _checkpoint(self, patience: float = 0.02) -> None:
        start = monotonic()
        # 1. Every answer so far is acknowledged, or its transaction committed. Were the state saved
        #    first, a crash between the two would leave records unanswered for good.
        self._commit_answers()
        # 2. Models, waiting rows, metrics and positions change in one transaction, so a restart
        #    learns each row exactly once.
        self.engine.save(patience)
        remember(self.engine, self.store, time())
        self._save_positions()
        # 3. The group's offsets follow, from the survey's thread; they may lag safely.
        self._claim.wanted = self._offsets()
        self.vitals.moments["checkpoint"] = time()
        self.vitals.counts["checkpoint_seconds"] += monotonic() - start  # type: ignore[assignment]
        # 4. Scorers get only a model that has been saved, so no restart can take a version back.
        self._publish_snapshot()

    def _end_transaction(self) -> None:
        if self.sink.in_transaction:
            self._commit_answers()

    def _commit_answers(self) -> None:
        if self.sink.transactional:
            self._claim.commit(self._offsets(), self.sink)
        else:
            self.sink.flush()
        self.vitals.counts["commits"] += 1

    def _save_positions(self) -> None:
        # Those of partitions that are no longer read are kept, in case they are read again.
        positions = self._saved | self.source.positions
        self.store["daemon"] = {
            "name": self.settings.group,
            "role": self.settings.role,
            "lineage": self._lineage,
            "time": time(),
            "clock": self._clock(),
            "positions": [(*partition, *astuple(p)) for partition, p in positions.items()],
        }
        self.store.commit()

    def _snapshot_is_due(self) -> bool:
        is_newer = self.first.version != self._snapshot_version
        return bool(self._snapshots) and is_newer and monotonic() >= self._next_snapshot

    def _publish_snapshot(self) -> None:
        if self._snapshots and self._snapshot_is_due():
            self._snapshots.publish(self.sink, self.engine.snapshot())
            self._snapshot_version, self.vitals.moments["snapshot"] = self.first.version, time()
            self._next_snapshot = monotonic() + 0.9 * self.settings.snapshot_interval

    def _begin(self, *, was: str | None) -> None:
        """Find out where each partition is to be read from, and from where answers are due.

        `was` is the role that saved the state, if any has.
        """
        self.survey.look()
        self.report_missing_topics()
        partitions, relearn = self.survey.partitions, self.settings.on_lost_state == "relearn"
        # Before fencing anyone off. A broker fences a transaction that has timed out as it does
        # for a second daemon, so after a failure only the marks tell which it was.
        self._claim.verify(partitions if self.vitals.counts["claims"] else ())
        self._claim.published(partitions, adopt=relearn)
        self.sink.start()
        published = self._claim.published(partitions, adopt=relearn)
        self.survey.look(relist=False)
        ends = self.survey.findings.ends
        # An offset beyond the end is of an earlier topic of the same name.
        self.desk.published = {p: at for p, at in published.items() if at <= ends[p]}
        if not was and self.desk.published:
            log.warning("The state is lost. Learning again, and answering only what is unanswered.")
        elif not was and self.settings.start == "latest":
            self._saved = {p: Position(end) for p, end in self.survey.findings.ends.items()}
        elif was == "learner" and self.answers:
            for partition in (p for p in partitions if p[0] in self.settings.input):
                if self._saved.get(partition, Position()).last_offset >= published.get(
                    partition, 0
                ):
                    raise UserError(
                        f"Some of {partition[0]} that the learner has read has not been answered. "
                        "Let the scorers catch up, and then start with --role all."
                    )
        self._follow(partitions)
        self._save_positions()  # the lineage is on disk before any broker hears of it
        self._claim.wanted = self._offsets()
        self._claim.commit(self._claim.wanted, self.sink)
        self.vitals.counts["claims"] += 1
        self._publish_snapshot()
        self.survey.start()
        how = (
            f"resuming at version {self.first.version}"
            if self.first.version
            else "with no model yet"
        )
        log.info("%s reads %d partitions, %s.", self.settings.group, len(partitions), how)

    def _follow(self, partitions: list[Partition]) -> None:
        self.source.assign({p: self._saved.get(p) or Position() for p in partitions})

    def _do_chores(self) -> None:
        self.survey.check()
        self.sink.poll()
        self.engine.poll()
        if added := [p for p in self.survey.partitions if p not in self.source.positions]:
            log.info("Now also reading %s.", ", ".join(f"{t}[{p}]" for t, p in added))
            self._follow(added)
        if self._merge:
            self._merge.note_ends(self.survey.findings.clock, self.survey.findings.ends)
        self.desk.forget_before({p: at.offset for p, at in self.source.positions.items()})

    def _forget_restarted(self) -> None:
        while self.source.restarted:
            partition = self.source.restarted.pop()
            self.desk.published.pop(partition, None)
            self._claim.reset(partition)
            self.vitals.counts["lost_positions"] += 1

    def _renew_claim(self) -> None:
        """With transactions, they carry the offsets, and Kafka fences a second daemon itself."""
        if not self.sink.transactional:
            self._claim.renew()

    def _end_survey(self) -> None:
        if self.survey.stop():  # else its thread is still using the consumer
            self._claim.consumer.close()

    def _offsets(self) -> dict[Partition, int]:
        positions = self.source.positions.items()
        return {p: max(at.offset, self.desk.published.get(p, 0)) for p, at in positions}

    def _progress(self) -> Any:
        """Changes whenever there is something to save."""
        waiting = self.engine.late.waiting.size if self.engine.late else 0
        versions = [contender.version for contender in self.engine.contenders]
        return [at.offset for at in self.source.positions.values()], versions, waiting

    def _clock(self) -> float:
        return float(self._merge.clock) if self._merge else -np.inf
