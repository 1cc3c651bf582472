"""The role `scorer`: share the input as a consumer group, and answer with the latest snapshot."""

import logging
from contextlib import ExitStack
from functools import partial
from time import monotonic, sleep, time

from imbframe.daemon import progress
from imbframe.daemon.decoder import parts_by_size
from imbframe.daemon.positions import lost_group_offsets
from imbframe.daemon.runtime import Runtime
from imbframe.daemon.session import TRANSACTION_SECONDS, Session, Timer, return_memory
from imbframe.daemon.snapshots import SnapshotConsumer
from imbframe.engine.predictor import Predictor
from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.errors import Reason, TransientError
from imbframe.io.kafka.group import GroupMember
from imbframe.io.kafka.offsets import SCORERS, Committed, GroupOffsets, committable, encode_offsets
from imbframe.io.kafka.sink import OffsetsRefused
from imbframe.io.kafka.source import Position
from imbframe.io.kafka.topics import start_offsets
from imbframe.io.threads import Closer, Task

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0
_LOOKUP_POLL_SECONDS = 0.01


class ScorerSession(Session):
    """A session that only answers. Its only state is the group's offsets."""

    def __init__(
        self, runtime: Runtime, stack: ExitStack, predictor: Predictor, snapshots: SnapshotConsumer
    ) -> None:
        super().__init__(runtime, stack)
        self.predictor, self._snapshots = predictor, snapshots
        group = self.settings.group
        self._offsets = GroupOffsets(runtime.cluster, group, await_transactions=True)
        self.closer.add(self._offsets.close)
        self._member = GroupMember(runtime.cluster, group, self._on_revoke, self._on_commit)
        self.closer.add(self._member.close)
        self._committed: dict[Partition, Position] = {}
        self._has_offsets: set[Partition] = set()  # when this session began
        # The offsets of partitions that are assigned but not read yet, as a thread fetches them.
        self._lookup: tuple[set[Partition], Task[dict[Partition, Committed]]] | None = None
        self._lookup_problem: Reason | None = None

    def start(self) -> None:
        self.sink.start()

    def run(self) -> None:
        # Joining before the latest snapshot is in would answer real records with nulls.
        while self._snapshots.latest is None:
            self.health.waiting_for = self._snapshots.waiting_for
            self.health.heartbeat()
            sleep(0.02)
        self._swap_model()
        with Closer() as closer:
            # A stable read of all partitions would wait for every other scorer's transactions.
            offsets = GroupOffsets(
                self.runtime.cluster, self.settings.group, await_transactions=False
            )
            closer.add(offsets.close)
            self.retry(partial(self._prepare_group, offsets))
        self._member.join(self.settings.input)
        period = TRANSACTION_SECONDS if self.sink.transactional_id else _COMMIT_SECONDS
        self._loop(
            Timer(self._commit_if_changed, period),
            Timer(return_memory, self.settings.checkpoint_interval),
        )
        self._member.await_commits(2.0)
        self._commit_if_changed()
        self._member.await_commits(2.0)

    def _prepare_group(self, offsets: GroupOffsets) -> None:
        """Give a new group its first offsets, so that a group without any has lost them."""
        settings, cluster = self.settings, self.runtime.cluster
        self.metadata.refresh()
        partitions = self.metadata.partitions
        committed, loss = lost_group_offsets(settings, cluster, offsets, partitions)
        if loss and settings.on_lost_offsets == "stop":
            raise UserError(loss)
        if not committed:
            starts = start_offsets(cluster, partitions)
            starts |= self.initial_end_offsets if settings.start == "latest" else {}
            ids = {name: topic.id for name, topic in self.metadata.topics.items()}
            first = {p: Position(starts[p], topic_id=ids[p[0]]) for p in partitions}
            offsets.commit(first, SCORERS, self.health.heartbeat)
            if loss:
                log.error("The offsets of the group %s are lost. Going on from the %s records.",
                          settings.group, settings.start)  # fmt: skip
                self.health.counts["lost_positions"] += 1
        self._has_offsets = set(committed or partitions)

    def _step(self, timeout: float) -> None:
        self._member.poll()
        self._read_new_partitions()
        timeout = _LOOKUP_POLL_SECONDS if self._lookup else timeout
        messages = self.source.fetch(timeout, self.runtime.limits.max_in_flight)
        self._swap_model()
        for part in parts_by_size(messages):
            decoded = self._decode(
                self.runtime.codec, messages[part], self.predictor.schema.numeric
            )
            self._answer(messages[part], decoded, self.predictor.process(decoded.records))
        self.source.mark_consumed(messages)
        self.source.skip_markers(self.source.ends)
        self.health.counts["lost_positions"] += self.source.losses
        self.source.losses = 0

    def _swap_model(self) -> None:
        if (latest := self._snapshots.latest) and latest.model is not self.predictor.model:
            self.predictor.swap(latest)

    def _read_new_partitions(self) -> None:
        """Fetch new partitions' offsets on a thread: an open transaction can block that call."""
        if self._lookup is None:
            if new := self._member.assignment - self.source.positions.keys():
                self._lookup = new, Task("offsets", partial(self._offsets.read, new))
            return
        partitions, task = self._lookup
        if not task.done:
            return
        self._lookup = None
        try:
            found = task.result()
        except TransientError as error:
            self._lookup_problem = Reason("group", error.reason.message)
            return
        self._lookup_problem = None
        if (partitions & self._has_offsets) - found.keys():
            raise TransientError(f"Offsets of the group {self.settings.group} have gone")
        for topic, number in sorted(partitions - found.keys()):
            log.warning(
                "The group has no offset for %s[%d]: reading from its start.", topic, number
            )
        starts = {p: found[p].position if p in found else Position() for p in partitions}
        self.source.assign(starts)
        self._committed = {p: at for p, at in self._committed.items() if p not in starts}
        log.info("Answering %d partitions.", len(self.source.positions))

    def _commit_if_changed(self) -> None:
        has_moved = self._has_moved() and not self._member.commits_in_flight
        if has_moved or self.sink.in_transaction:
            self._commit_answers()

    def _commit_answers(self) -> None:
        positions = self._committable_positions()
        offsets = encode_offsets(positions, SCORERS)
        if not self.sink.transactional_id:
            self.sink.flush()  # an offset is committed only once its answer has been acknowledged
            if offsets:
                self._member.commit(offsets)
            self._committed |= positions
            return
        try:
            self.sink.commit_transaction(offsets, self.settings.group, self._member.group_metadata)
        except OffsetsRefused:  # it crossed a rebalance
            self._rewind()
        else:
            self._committed |= positions
            self._on_commit(True)

    def _committable_positions(self) -> dict[Partition, Position]:
        known = {p: at for p, at in self.source.positions.items() if at.offset >= 0}
        return committable(known, self._committed, self.metadata.topics)

    def _has_moved(self) -> bool:
        return not self._committable_positions().items() <= self._committed.items()

    def _rewind(self) -> None:
        """Go back to the committed offsets, but stay in the group, so as to cause no rebalance."""
        self.sink.abort_transaction()
        self.source.release(list(self.source.positions))
        self._lookup, self._committed = None, {}
        self.health.counts["rewinds"] += 1

    def _on_commit(self, succeeded: bool) -> None:
        if succeeded:
            self.health.timestamps["checkpoint"] = time()
        else:
            self._committed = {}

    def _on_revoke(self, partitions: set[Partition], lost: bool) -> None:
        if not lost and (self._has_moved() or self.sink.in_transaction):
            self._commit_answers()
        elif lost and self.sink.in_transaction:  # another scorer may have answered these already
            self._rewind()
        self.source.release(partitions)
        self._lookup = None

    def _readiness(self) -> Reason | None:
        reason, member = super()._readiness(), self._member
        if (since := member.outside_since) and monotonic() - since > progress.STALL_SECONDS:
            self.health.stalled_since, cause = since, member.last_error or "it gets no assignment"
            message = f"This scorer cannot join the group {self.settings.group}: {cause}"
            return reason or Reason("group", message)
        is_waiting = member.assignment - self.source.positions.keys()
        return reason or (self._lookup_problem if is_waiting else None)
