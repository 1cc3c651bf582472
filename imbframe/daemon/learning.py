"""The roles `all` and `learner`: read every partition, learn, and checkpoint."""

import logging
from contextlib import ExitStack, suppress
from functools import partial
from time import monotonic, time
from typing import Any

import numpy as np
from confluent_kafka import Message

from imbframe.compiled import Floats
from imbframe.daemon.positions import SavedPositions, published_positions
from imbframe.daemon.runtime import Runtime
from imbframe.daemon.session import (
    POLL_SECONDS,
    TRANSACTION_SECONDS,
    Session,
    Timer,
    return_memory,
)
from imbframe.daemon.snapshots import SnapshotPublisher
from imbframe.engine.engine import Engine
from imbframe.engine.history import remember
from imbframe.engine.models.served import ServedModel
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.errors import Acl, Reason, TransientError
from imbframe.io.kafka.merge import EventTimeMerger
from imbframe.io.kafka.offsets import (
    Committed,
    GroupOffsets,
    OffsetCommitter,
    Owner,
    check_lineage,
    committable,
    encode_offsets,
    exclusive_group_metadata,
    scorers_are_active,
)
from imbframe.io.kafka.probes import probe_group
from imbframe.io.kafka.sink import OffsetsRefused
from imbframe.io.kafka.source import Position
from imbframe.io.state import StateFile

log = logging.getLogger(__name__)

_CHECKPOINT_SHARE = 0.02  # of the time that saving may take
_HANDOVER_SECONDS = 1.0  # no scorer joins, answers and leaves in less
_LONGEST_STRETCH = 300.0  # seconds between checkpoints to which that share may lead


class Learning(Session):
    """A session that learns.

    Its partitions are assigned, not balanced by a group: one model must see the whole stream, and
    so no rebalance can take rows away or be set off by a slow fit.
    """

    def __init__(self, runtime: Runtime, stack: ExitStack, store: StateFile) -> None:
        settings = runtime.settings
        if (reason := runtime.health.waiting_for) and reason.cause == "scorers":
            runtime.health.retry(partial(_require_no_scorers, runtime))  # before any model loads
        store.rollback()  # whatever a failed session has written since its last checkpoint
        self.store, self._saved = store, SavedPositions.load(store)
        self.engine = Engine(
            runtime.model_specs, store, late=bool(settings.labels), fitters=runtime.fitters
        )
        stack.callback(self.engine.close)
        super().__init__(runtime, stack)
        self._merge: EventTimeMerger | None = None
        if self.engine.late:
            self._merge = EventTimeMerger(self.source, settings.labels, self._saved.clock)
            self.metadata.clock = self._clock
        offsets = GroupOffsets(runtime.cluster, settings.offsets_group, await_transactions=False)
        owner = Owner(self._saved.lineage, runtime.process_id)
        self._committer = OffsetCommitter(offsets, owner, runtime.claimed)
        self.closer.add(self._committer.close)
        self._group_metadata: Any = None
        self._snapshots: SnapshotPublisher | None = None
        if settings.role == "learner":
            config = self.topic_configs[settings.snapshot_topic]
            self._snapshots = SnapshotPublisher(runtime, self.sink, self.engine, config)
            stack.callback(self._snapshots.stop)
        self._checkpoints = Timer(self._checkpoint_if_changed, settings.checkpoint_interval)
        self._take_over()
        self._checkpointed = self._fingerprint()

    @property
    def first(self) -> ServedModel:
        return self.engine.first

    def run(self) -> None:
        self._loop(
            Timer(self._housekeeping, POLL_SECONDS),
            self._checkpoints,
            Timer(self._end_transaction, TRANSACTION_SECONDS),
        )
        self._checkpoint(last=True)
        self._committer.finish(2.0)  # the checkpoint is what counts

    def _step(self, timeout: float) -> None:
        limit = self.runtime.limits.window
        if self._merge is None:
            messages = self.source.fetch(timeout, limit)
            self._forget_lost_logs()
            self._answer(messages, np.zeros(len(messages)))
            self.source.take(messages)
            self.source.skip_markers(self.source.ends)
        else:
            records, labels = self._merge.poll(timeout, limit)
            self._forget_lost_logs()
            self._answer(*records)
            self._label(*labels)
            self.engine.advance(self._merge.watermark())
        if self.source.losses:
            self.health.counts["lost_positions"] += self.source.losses
            self.source.losses = 0
            self._commit_answers()
            if not self.sink.transactional_id:
                # At once, or after a crash the old offset could pass new messages off as answered.
                self._committer.commit(self._offsets(), self.health.heartbeat)
            self._checkpoint()

    def _answer(self, messages: list[Message], times: Floats) -> None:
        if messages:
            self.health.counts["records"] += len(messages)
            records, decoded, faults = self._decode(
                self.runtime.codec, messages, self.engine.schema.numeric
            )
            outcome = self.engine.process(records, np.delete(times, [*faults]) if faults else times)
            if self.settings.answers:
                self.publisher.reject(messages, faults)
                self.publisher.answer(decoded, outcome)

    def _label(self, messages: list[Message], times: Floats) -> None:
        if messages:
            records, decoded, faults = self._decode(self.runtime.labels_codec, messages)
            self.publisher.reject(messages, faults)
            unusable = self.engine.take_labels(records, np.delete(times, [*faults]))
            self.publisher.reject(decoded, unusable)

    def _checkpoint_if_changed(self) -> None:
        earlier, self._checkpointed = self._checkpointed, self._fingerprint()
        snapshot_is_due = self._snapshots and self._snapshots.is_due()
        if earlier != self._checkpointed or self._committer.needs_renewal or snapshot_is_due:
            self._checkpoint()
            return_memory()

    def _checkpoint(self, *, last: bool = False) -> None:
        # 1. Every answer so far is acknowledged, or its transaction committed. Were the state saved
        #    first, a crash between the two would leave records unanswered for good.
        self._commit_answers()
        # 2. Models, waiting rows, metrics and positions change in one transaction, so a restart
        #    learns each row exactly once. Only this counts as the checkpoint's cost: a wait for
        #    the brokers is no reason to put the next one off.
        start = monotonic()
        self.engine.save(patience=5.0 if last else 0.02)
        remember(self.engine, self.store, time())
        self._save_positions()
        cost = monotonic() - start
        stretched = min(cost / _CHECKPOINT_SHARE, _LONGEST_STRETCH)
        self._checkpoints.period = max(self.settings.checkpoint_interval, stretched)
        self.health.moments["checkpoint"] = time()
        self.health.counts["checkpoint_seconds"] += cost  # type: ignore[assignment]
        # 3. The group's offsets follow, from the committer's thread; they may lag safely.
        self._committer.pending = self._offsets()
        # 4. Scorers get only a model that has been saved, so no restart can take a version back.
        if self._snapshots and self._snapshots.is_due(last=last):
            self._snapshots.publish()
            if last:
                self.sink.flush()

    def _end_transaction(self) -> None:
        if self.sink.in_transaction:
            self._commit_answers()

    def _commit_answers(self) -> None:
        if self.sink.transactional_id:
            self._commit_transaction()
        else:
            self.sink.flush()

    def _commit_transaction(self, expected: dict[Partition, Committed] | None = None) -> None:
        """With `expected`, only if the group's offsets are still those."""
        group, positions = self._committer.offsets, self._offsets()

        def check_unchanged() -> None:
            if expected is not None and group.read(self.source.positions) != expected:
                raise TransientError(f"The offsets of the group {group.group} moved", "scorers")
            if expected is None and self._committer.idle_seconds > _HANDOVER_SECONDS:
                self._committer.check_still_owner()  # scorers may have come and gone

        offsets = encode_offsets(positions, self._committer.owner)
        try:
            self.sink.commit_transaction(
                offsets, group.group, self._group_metadata, check_unchanged
            )
        except OffsetsRefused as error:
            raise scorers_are_active(group.group) from error
        self._committer.note_committed(positions)

    def _save_positions(self) -> None:
        # Those of partitions that are no longer read are kept, in case they are read again.
        self._saved.positions |= self.source.positions
        self._saved.clock = self._clock()
        self._saved.describe(self.settings)
        self._saved.save(self.store)

    def _take_over(self) -> None:
        """Find out where to read from and from where answers are due, and claim the group."""
        partitions, settings = self.metadata.partitions, self.settings
        # 1. Look for another owner before fencing anyone off. A broker fences a transaction that
        #    has timed out as it does a second daemon's, so only the offsets tell which it was.
        self.retry(self._committer.check_not_replaced)
        committed = self._read_own_offsets(self._committer.offsets)
        # 2. Once the earlier transactions have ended, the offsets say what has been answered.
        if self.sink.transactional_id:
            self.sink.start()
            self._group_metadata = exclusive_group_metadata(self.runtime.cluster, settings.group)
            stable = GroupOffsets(
                self.runtime.cluster, settings.offsets_group, await_transactions=True
            )
            self.closer.add(stable.close)
            committed = self._read_own_offsets(stable)
            self.retry(self._committer.check_not_replaced)  # by a commit that was under way
        self.retry(self.metadata.refresh)
        published = published_positions(settings, self._saved, committed, self.metadata)
        self.publisher.answered_to = published
        if not self._saved.positions and any(at.offset for at in published.values()):
            log.warning("The state is lost. Learning again, and answering only what is unanswered.")
        elif not self._saved.positions and settings.start == "latest":
            self._saved.positions = {p: Position(end) for p, end in self.first_ends.items()}
        self._follow(partitions)
        # 3. The lineage is on disk before any broker hears of it.
        self._saved.positions |= self.source.positions
        self._saved.save(self.store)
        # 4. The broker refuses this commit while scorers are in the group.
        if self.sink.transactional_id:
            self._commit_transaction(expected=committed)
        else:
            self._committer.commit(self._offsets(), self.health.heartbeat)
            self._committer.start()
        self._save_positions()
        if self._snapshots:
            self._snapshots.publish()
        version = self.first.version
        how = f"resuming at version {version}" if version else "with no model yet"
        log.info("%s reads %d partitions, %s.", settings.group, len(partitions), how)

    def _read_own_offsets(self, offsets: GroupOffsets) -> dict[Partition, Committed]:
        committed = self.retry(lambda: offsets.read(self.metadata.partitions))
        if self.settings.on_lost_state == "stop":
            check_lineage(committed, offsets.group, self._saved.lineage, is_new=self._saved.is_new)
        return committed

    def _follow(self, partitions: list[Partition]) -> None:
        self.source.assign({p: self._saved.positions.get(p, Position()) for p in partitions})

    def _housekeeping(self) -> None:
        self.sink.poll()
        self.engine.poll()
        if added := [p for p in self.metadata.partitions if p not in self.source.positions]:
            log.info("Now also reading %s.", ", ".join(f"{t}[{p}]" for t, p in added))
            self._follow(added)
        if self._merge:
            self._merge.note_ends(self.metadata.ends.clock, self.metadata.ends.high)
        self.publisher.forget_before(self.source.positions)

    def _forget_lost_logs(self) -> None:
        """Drop what was published of a log that has been replaced, or may have been."""
        published = self.publisher.answered_to
        for partition in self.source.moved & published.keys():
            at, end = self.source.positions.get(partition), published[partition]
            is_same_log = at and at.topic_id and at.topic_id == end.topic_id
            if not (is_same_log or (at and at.offset >= 0)):
                del published[partition]

    def _readiness(self) -> Reason | None:
        self._committer.check()
        if self._snapshots:
            self._snapshots.check()
        return super()._readiness()

    def _offsets(self) -> dict[Partition, Position]:
        """For each partition, the position before which all is answered."""
        self.publisher.forget_before(positions := self.source.positions)
        answered = {p: self.publisher.answered_to.get(p, at) for p, at in positions.items()}
        return committable(answered, self._committer.committed, self.metadata.topics)

    def _fingerprint(self) -> Any:
        """Changes whenever there is something to save."""
        waiting = self.engine.late.waiting.size if self.engine.late else 0
        versions = [contender.version for contender in self.engine.contenders]
        return list(self.source.positions.values()), versions, waiting

    def _clock(self) -> float:
        return float(self._merge.clock) if self._merge else -np.inf


def _require_no_scorers(runtime: Runtime) -> None:
    """Only to spare futile attempts: it is the broker that keeps the roles apart."""
    group, members = runtime.settings.offsets_group, set()
    with suppress(TransientError):
        members = probe_group(runtime.cluster, Acl("Read", "group", group))
    if members:
        raise scorers_are_active(group)
