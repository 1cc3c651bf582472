"""The roles `all` and `learner`: read every partition, learn, and checkpoint."""

import logging
import weakref
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from time import time

import numpy as np
from confluent_kafka import Message

from imbframe.compiled import Floats
from imbframe.daemon.checkpoint import Checkpointer
from imbframe.daemon.decoder import parts_by_size, record_metadata
from imbframe.daemon.ownership import GroupOwnership, require_no_scorers
from imbframe.daemon.positions import SavedPositions
from imbframe.daemon.profile_publisher import ProfilePublisher
from imbframe.daemon.runtime import Runtime
from imbframe.daemon.scorer_offsets import ScorerOffsets
from imbframe.daemon.session import TRANSACTION_SECONDS, Session
from imbframe.daemon.shedding import SHEDDING_SECONDS, SheddingControl
from imbframe.daemon.snapshots import SnapshotPublisher
from imbframe.daemon.timer import POLL_SECONDS, Timer
from imbframe.engine.addition import adopt
from imbframe.engine.engine import Engine
from imbframe.engine.history import record_start
from imbframe.engine.labels.messages import NO_LATE_LABELS, LateLabels
from imbframe.errors import counted
from imbframe.io.kafka.errors import NotReady
from imbframe.io.kafka.merge import EventTimeMerger, TimedMessages, message_times
from imbframe.io.state import added_models
from imbframe.io.write_behind import WriteBehindStateFile

log = logging.getLogger(__name__)


class LearnerSession(Session):
    """A session that feeds an `Engine` and, in the role `all`, publishes its answers.

    Its partitions are assigned, not balanced by a group: one model must see the whole stream, and
    so no rebalance can take rows away or be set off by a slow fit.
    """

    def __init__(self, runtime: Runtime, stack: ExitStack, store: WriteBehindStateFile) -> None:
        if (reason := runtime.health.waiting_for) and reason.cause == "scorers":
            runtime.health.retry(partial(require_no_scorers, runtime))
        super().__init__(runtime, stack)
        self.store, self._stack = store, stack
        self._merger: EventTimeMerger | None = None
        self._snapshots: SnapshotPublisher | None = None
        self._profiles: ProfilePublisher | None = None
        self._scorers: ScorerOffsets | None = None
        self._shedding = SheddingControl()

    def start(self) -> Engine:
        """Load the last checkpoint, and claim the group."""
        runtime, settings, store = self.runtime, self.settings, self.store
        store.rollback()  # whatever a failed session has written since its last checkpoint
        with added_models(settings.state) as added:
            adopt(store, added, settings)
            if added:
                store.commit()
        saved, specs = SavedPositions.load(store), runtime.model_specs
        engine = Engine(
            specs,
            store,
            label_topics=settings.labels,
            fitters=runtime.fitters,
            has_scorers=settings.role == "learner",
            is_partial=self._is_partial(),
        )
        self.engine: Engine = weakref.proxy(engine)
        self._stack.callback(self.engine.models.close)
        self._clock = saved.clock
        self._merge_if_needed()
        self._ownership = GroupOwnership(self, saved)
        if settings.role == "learner":
            config = self.topic_configs[settings.snapshot_topic]
            self._snapshots = SnapshotPublisher(
                runtime, self.sink, lambda: self.engine.serving, config
            )
            self._stack.callback(self._snapshots.stop)
            self._profiles = ProfilePublisher(self, self.engine, store, saved.lineage)
            self._stack.callback(self._profiles.stop)
        self._ownership.claim(store)
        self._checkpointer = Checkpointer(
            self, self.engine, store, saved, self._ownership, self._snapshots, self._profiles
        )
        record_start(engine, store, time())
        self._checkpointer.start()
        version = self.engine.models.champion.version
        how = f"resuming at version {version}" if version else "with no model yet"
        partitions = counted(len(self.source.positions), "partition")
        log.info("%s reads %s, %s.", settings.group, partitions, how)
        return engine

    def run(self) -> None:
        self._loop(
            Timer(self._housekeeping, POLL_SECONDS),
            self._checkpointer.timer,
            Timer(self._checkpointer.checkpoint_if_large, POLL_SECONDS),
            Timer(lambda: self.engine.trainer.check_coverage(), 1.0),
            Timer(self._end_transaction, TRANSACTION_SECONDS),
            Timer(self._shed_load, SHEDDING_SECONDS),
        )
        self._checkpointer.checkpoint(last=True)
        self._ownership.committer.finish(2.0)  # the checkpoint is what counts

    def _step(self, timeout: float) -> None:
        self._follow_scorers_if_needed()
        limit = self.runtime.limits.max_in_flight
        if self._merger is None:
            messages = self.source.fetch(timeout, limit)
            self._ownership.forget_replaced_logs()
            self._process((messages, message_times(messages)), NO_LATE_LABELS, -np.inf)
            self.source.mark_consumed(messages)
            self.source.skip_markers(self.source.ends)
        else:
            records, labels = self._merger.poll(timeout, limit)
            self._ownership.forget_replaced_logs()
            if (earlier := self._merger.pop_clock_reset()) is not None:
                self.engine.join.reset_clock(earlier)
            self._process(
                records, self._read_labels(*labels), watermark := self._merger.watermark()
            )
            if self.engine.join.waits and (
                self._has_caught_up() or not self.engine.join.has_default
            ):
                self.engine.advance_watermark(watermark)
        if self.source.losses:
            self.health.metrics.counts["lost_positions"] += self.source.losses
            self.source.losses = 0
            self._commit_answers()
            if not self.sink.transactional_id:
                # Commit now: after a crash, the stale offset would mark new messages as answered.
                self._ownership.commit_offsets()
            self._checkpointer.checkpoint()

    def _process(self, records: TimedMessages, late: LateLabels, watermark: float) -> None:
        """Take records and labels in the order of their times. At a tie, the record is first."""
        messages, times = records
        for part in parts_by_size(messages):
            decoded = self._decode(self.runtime.codec, messages[part], self.engine.schema.numeric)
            own_times = times[part][decoded.indices]
            metadata = record_metadata(decoded.origins, self.settings.input, own_times)
            count = (
                len(late)
                if part.stop in (None, len(times))
                else late.times.searchsorted(times[part.stop])
            )
            due, late = late[:count], late[count:]
            due = replace(due, positions=own_times.searchsorted(due.times, "right"))
            outcome = self.engine.process(decoded.records, metadata, due, watermark)
            self._answer(messages[part], decoded, outcome)
        if late:
            self.engine.add_labels(late)

    def _read_labels(self, messages: list[Message], times: Floats) -> LateLabels:
        late = NO_LATE_LABELS
        for part in parts_by_size(messages):
            decoded = self._decode(self.runtime.labels_codec, messages[part])
            self.publisher.reject(messages[part], decoded.faults)
            topics = decoded.origins.topics
            own, unusable = self.engine.join.read_labels(
                decoded.records, times[part][decoded.indices], topics
            )
            self.publisher.reject(decoded.messages, unusable)
            late += own
        return late

    def _has_caught_up(self) -> bool:
        """Whether every message has been taken that the brokers held when they were last asked."""
        ends, positions = self.metadata.ends.stable, self.source.positions
        return all(own.offset >= ends.get(partition, 0) for partition, own in positions.items())

    def _is_partial(self) -> bool:
        """Whether scorers answer partitions that this learner does not read."""
        settings, topics = self.settings, self.metadata.topics
        every = {
            number for name in topics.keys() & settings.input for number in topics[name].partitions
        }
        if is_partial := bool(
            settings.role == "learner" and settings.partitions and every - {*settings.partitions}
        ):
            log.warning(
                "This learner reads only some partitions, so it builds no features that need "
                "profiles. Without the setting partitions it would."
            )
        return is_partial

    def _follow_scorers_if_needed(self) -> None:
        if (
            self.settings.role == "learner"
            and not self._scorers
            and self.engine.stage.profiles.tables
        ):
            self._scorers = ScorerOffsets(self)
            self._merge_if_needed()

    def _shed_load(self) -> None:
        """Set the share of normal rows to learn by the lag, if no answer depends on it."""
        if self.settings.role == "learner":
            read = sum(max(at.offset, 0) for at in self.source.positions.values())
            lag = 0 if self.source.is_held else sum(self.source.available().values())
            self.engine.trainer.shedder.ratio = self._shedding.update(read, lag)

    def _merge_if_needed(self) -> None:
        """Start to merge by timestamp, once there are late labels, scorers or two partitions."""
        is_needed = self.engine.join.waits or self._scorers or len(self.metadata.partitions) > 1
        if is_needed and not self._merger:
            self._merger = merger = EventTimeMerger(self.source, self.settings.labels, self._clock)
            self.metadata.stream_time = lambda: float(merger.stream_time)

    def _end_transaction(self) -> None:
        if self.sink.in_transaction:
            self._commit_answers()

    def _commit_answers(self) -> None:
        self._ownership.commit_answers()

    def _housekeeping(self) -> None:
        self.sink.poll()
        self.engine.models.poll()
        self._checkpointer.poll()
        if added := [p for p in self.metadata.partitions if p not in self.source.positions]:
            log.info("Now also reading %s.", ", ".join(f"{t}[{p}]" for t, p in added))
            self._ownership.assign(added)
        self._merge_if_needed()
        if self._merger:
            self._merger.note_ends(self.metadata.ends.stream_time, self.metadata.ends.high)
        self.publisher.prune_answered_to(self.source.positions)

    def _readiness(self) -> NotReady | None:
        self._ownership.committer.check()
        for part in (self._snapshots, self._profiles, self._scorers):
            if part:
                part.check()
        return super()._readiness()
