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
from imbframe.daemon.desk import without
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
from imbframe.io.kafka.source import BATCH, Position, Source
from imbframe.io.kafka.survey import Survey
from imbframe.io.state import StateFile

log = logging.getLogger(__name__)

_CHECKPOINT_SHARE = 0.02  # of the time, at most
_RENEWAL_SECONDS = 600  # brokers forget offsets that nobody commits again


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
        self._committed: dict[Partition, int] = {}
        self._claimed, self._claimed_at = self._committed, monotonic()

        self._snapshots: Snapshots | None = None
        self._snapshot_version, self._snapshot_timer = 0, Timer(0)
        if settings.role == "learner":
            self._snapshots = Snapshots(
                settings.snapshot_topic, settings.group, settings.snapshot_key
            )
            cluster.ensure(settings.snapshot_topic, self.sink.producer, **_COMPACTED)
        self._begin(was=saved["role"] if saved else None)

    @property
    def first(self) -> Contender:
        return self.engine.first

    def run(self) -> None:
        checkpoints = Timer(self.settings.checkpoint_interval, _CHECKPOINT_SHARE)
        transactions, chores = Timer(TRANSACTION_SECONDS), Timer(POLL_SECONDS)
        saved = self._progress()
        while not self.vitals.stop_asked:
            self._step()
            if chores.due():
                self._do_chores()
                chores.done()
            if checkpoints.due():
                if saved != (saved := self._progress()) or self._claim_is_old():
                    self._checkpoint()
                    return_memory()
                checkpoints.done()
            elif self.sink.in_transaction and transactions.due():
                self._commit_answers()
                transactions.done()
        self._checkpoint(patience=5.0)
        if self.survey.stop():
            with suppress(KafkaException):  # the checkpoint is what counts
                self._renew_claim()

    def _step(self) -> None:
        if self._merge is None:
            # A batch that ends where a chunk does is answered in one piece.
            most = BATCH // 2 + (self.engine.chunks.room - BATCH // 2) % BATCH
            messages = self.source.fetch(self._pause(), most)
            self._forget_restarted()
            self._answer(messages, None)
            self.source.take(messages)
            self.source.settle(self.source.ends)
            return
        records, labels = self._merge.poll(self._pause())
        self._forget_restarted()
        self._answer(*records)
        self._label(*labels)
        self.engine.advance(self._merge.labelled_through())

    def _answer(self, messages: list[Message], times: Floats | None) -> None:
        if not messages:
            return
        self.vitals.counts["records"] += len(messages)
        records, faults = self.desk.decode(self.equipment.codec, messages)
        outcome = self.engine.process(
            records, None if times is None else np.delete(times, list(faults))
        )
        if self.answers:
            self.desk.reject(messages, faults)
            self.desk.answer(without(messages, faults), outcome)

    def _label(self, messages: list[Message], times: Floats) -> None:
        if messages:
            records, faults = self.desk.decode(self.equipment.labels_codec, messages)
            self.desk.reject(messages, faults)
            unusable = self.engine.take_labels(records, np.delete(times, list(faults)))
            self.desk.reject(without(messages, faults), unusable)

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
        self._committed = self._offsets()
        self.vitals.moments["checkpoint"] = time()
        self.vitals.counts["checkpoints"] += 1
        self.vitals.counts["checkpoint_seconds"] += monotonic() - start  # type: ignore[assignment]
        # 4. Scorers get only a model that has been saved, so no restart can take a version back.
        self._publish_snapshot()

    def _commit_answers(self) -> None:
        if self.sink.transactional:
            group = self._claim.consumer.consumer_group_metadata()
            self.sink.commit_transaction(self._claim.marked(self._offsets()), group)
            self._claimed_at = monotonic()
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

    def _publish_snapshot(self) -> None:
        version = self.first.version
        if self._snapshots and version != self._snapshot_version and self._snapshot_timer.due():
            self._snapshots.publish(self.sink, self.engine.snapshot())
            self._snapshot_version, self.vitals.moments["snapshot"] = version, time()
            self._snapshot_timer = Timer(0.9 * self.settings.snapshot_interval)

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
        self._claimed = self._committed = self._offsets()
        if self.sink.transactional:
            self._commit_answers()
        else:
            self._claim.commit(self._committed)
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
        self.vitals.pulse()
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
            # At once, or after a crash the old offset would pass new messages off as answered.
            self._committed = self._committed | {partition: 0}
            self._claim.commit({partition: 0})
            self.vitals.counts["lost_positions"] += 1

    def _renew_claim(self) -> None:
        """With transactions, they carry the offsets, and Kafka fences a second daemon itself."""
        if not self.sink.transactional:
            self._claim.verify()
            if (offsets := self._committed) != self._claimed or self._claim_is_old():
                self._claim.commit(offsets)
                self._claimed, self._claimed_at = offsets, monotonic()

    def _end_survey(self) -> None:
        if self.survey.stop():  # else its thread is still using the consumer
            self._claim.consumer.close()

    def _claim_is_old(self) -> bool:
        return monotonic() - self._claimed_at > _RENEWAL_SECONDS

    def _offsets(self) -> dict[Partition, int]:
        positions = self.source.positions.items()
        return {p: max(at.offset, self.desk.published.get(p, 0)) for p, at in positions}

    def _progress(self) -> Any:
        """Changes whenever there is something to save or to publish."""
        waiting = self.engine.late.waiting.size if self.engine.late else 0
        versions = [contender.version for contender in self.engine.contenders]
        unpublished = self._snapshots and self._snapshot_version != versions[0] and monotonic()
        return [at.offset for at in self.source.positions.values()], versions, waiting, unpublished

    def _clock(self) -> float:
        return float(self._merge.clock) if self._merge else -np.inf


_COMPACTED = {"cleanup.policy": "compact", "segment.bytes": str(64 << 20)}
