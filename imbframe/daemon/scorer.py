"""The role `scorer`: share the input as a consumer group, and answer with the latest snapshot."""

import logging
from contextlib import ExitStack
from functools import partial
from time import monotonic, sleep, time

from confluent_kafka import Message

from imbframe.daemon import progress
from imbframe.daemon.decoder import decode, parts_by_size
from imbframe.daemon.heap import return_memory
from imbframe.daemon.positions import lost_group_offsets
from imbframe.daemon.replays import Replays, replay_start
from imbframe.daemon.runtime import Runtime
from imbframe.daemon.serving import ServedSnapshot
from imbframe.daemon.session import TRANSACTION_SECONDS, Session
from imbframe.daemon.timer import Timer
from imbframe.errors import UserError, counted
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.errors import NotReady, TransientError
from imbframe.io.kafka.group import GroupMember
from imbframe.io.kafka.offsets import SCORERS, Committed, GroupOffsets, committable, encode_offsets
from imbframe.io.kafka.sink import OffsetsRefused
from imbframe.io.kafka.source import Position
from imbframe.io.kafka.topics import start_offsets
from imbframe.io.threads import Closer, Task

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0
_LOOKUP_POLL_SECONDS = 0.01

# The group's offsets, and the first offset of each log.
type _Offsets = tuple[dict[Partition, Committed], dict[Partition, int]]


class ScorerSession(Session):
    """A session that only answers. Its only lasting state is the group's offsets.

    With profiles, it reads each partition from where the learner's copy of them ends, and replays
    the records up to the group's offset without answering them.
    """

    def __init__(self, runtime: Runtime, stack: ExitStack, served: ServedSnapshot) -> None:
        super().__init__(runtime, stack)
        self.served = served
        stack.callback(lambda: served.release(self.source.positions))
        group = self.settings.group
        self._offsets = GroupOffsets(runtime.cluster, group, await_transactions=True)
        self.closer.add(self._offsets.close)
        self._member = GroupMember(runtime.cluster, group, self._on_revoke, self._on_commit)
        self.closer.add(self._member.close)
        self._committed: dict[Partition, Position] = {}
        self._has_offsets: set[Partition] = set()  # when this session began
        self._replays = Replays(self.source)
        # The offsets of partitions that are assigned but not read yet, as a thread fetches them.
        self._lookup: tuple[set[Partition], Task[_Offsets]] | None = None
        self._lookup_problem: NotReady | None = None

    def start(self) -> None:
        self.sink.start()

    def run(self) -> None:
        # Joining before the latest snapshot is in would answer real records with nulls.
        while reason := self.served.waiting_for:
            self.health.waiting_for = reason
            self.health.heartbeat()
            sleep(0.02)
            self.served.update()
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
                self.health.metrics.counts["lost_positions"] += 1
        self._has_offsets = set(committed or partitions)

    def _step(self, timeout: float) -> None:
        self._member.poll()
        self._read_new_partitions()
        timeout = _LOOKUP_POLL_SECONDS if self._lookup else timeout
        messages = self.source.fetch(timeout, self.runtime.limits.max_in_flight)
        if self.served.update():  # other profiles, which lack the latest records
            answered = self._replays.answered
            self._release(set(answered))
            self._replays.ends = answered
            return
        replayed, unanswered = self._replays.split(messages)
        self._replay(replayed)
        for part in parts_by_size(unanswered):
            decoded = self._decode(self.runtime.codec, unanswered[part], self._numeric)
            self._answer(unanswered[part], decoded, self.served.answer(decoded))
        self.source.mark_consumed(messages)
        self.source.skip_markers(self.source.ends)
        self._replays.end_finished()
        self.health.metrics.counts["lost_positions"] += self.source.losses
        self.source.losses = 0

    @property
    def _numeric(self) -> frozenset[str]:
        return self.served.predictor.schema.numeric

    def _replay(self, messages: list[Message]) -> None:
        """Put messages that have had their answers into the profiles."""
        for part in parts_by_size(messages):
            work = partial(decode, self.runtime.codec, messages[part], self.settings, self._numeric)
            self.served.replay(self.health.retry(work))

    def _read_new_partitions(self) -> None:
        """Fetch new partitions' offsets on a thread: an open transaction can block that call."""
        if self._lookup is None:
            if new := self._member.assignment - self.source.positions.keys():
                self._lookup = new, Task("offsets", partial(self._look_up, new))
            return
        partitions, task = self._lookup
        if not task.done:
            return
        self._lookup = None
        try:
            found, firsts = task.result()
        except TransientError as error:
            self._lookup_problem = NotReady("group", error.reason.message)
            return
        self._lookup_problem = None
        if (partitions & self._has_offsets) - found.keys():
            raise TransientError(f"Offsets of the group {self.settings.group} have gone")
        for topic, number in sorted(partitions - found.keys()):
            log.warning(
                "The group has no offset for %s[%d]: reading from its start.", topic, number
            )
        answered = {p: found[p].position if p in found else Position() for p in partitions}
        answered |= {p: at for p, at in self._replays.ends.items() if p in partitions}
        starts = {
            p: at for p in partitions if (at := self._replay_start(p, answered[p], firsts[p]))
        }
        self._replays.assign(answered, starts)
        self._committed = {p: at for p, at in self._committed.items() if p not in partitions}
        log.info("Answering %s.", counted(len(self.source.positions), "partition"))

    def _look_up(self, partitions: set[Partition]) -> _Offsets:
        firsts = start_offsets(self.runtime.cluster, partitions) if self.served.profiles else {}
        return self._offsets.read(partitions), dict.fromkeys(partitions, 0) | firsts

    def _replay_start(
        self, partition: Partition, answered: Position, first: int
    ) -> Position | None:
        """Where the learner's profiles end in a partition, if records since then have answers."""
        profiles, topic = self.served.profiles, self.metadata.topics.get(partition[0])
        if not (profiles and profiles.replica.needs_replay and topic):
            return None
        profiled = profiles.positions.get(partition, Position())
        return replay_start(partition, topic.id, first, profiled, answered)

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
        known = {p: at for p, at in self._replays.answered.items() if at.offset >= 0}
        return committable(known, self._committed, self.metadata.topics)

    def _release(self, partitions: set[Partition]) -> None:
        """Stop reading these, and forget how far they have been answered."""
        self.source.release(partitions)
        self.served.release(partitions)
        self._replays.forget(partitions)
        self._lookup = None

    def _has_moved(self) -> bool:
        return not self._committable_positions().items() <= self._committed.items()

    def _rewind(self) -> None:
        """Go back to the committed offsets, but stay in the group, so as to cause no rebalance."""
        self.sink.abort_transaction()
        self._release(set(self._replays.answered))
        self._committed = {}
        self.health.metrics.counts["rewinds"] += 1

    def _on_commit(self, succeeded: bool) -> None:
        if succeeded:
            self.health.metrics.timestamps["checkpoint"] = time()
        else:
            self._committed = {}

    def _on_revoke(self, partitions: set[Partition], lost: bool) -> None:
        if not lost and (self._has_moved() or self.sink.in_transaction):
            self._commit_answers()
        elif lost and self.sink.in_transaction:  # another scorer may have answered these already
            self._rewind()
        self._release(partitions)

    def _readiness(self) -> NotReady | None:
        reason, member = super()._readiness(), self._member
        if (since := member.outside_since) and monotonic() - since > progress.STALL_SECONDS:
            self.health.stalled_since, cause = since, member.last_error or "it gets no assignment"
            message = f"This scorer cannot join the group {self.settings.group}: {cause}"
            return reason or NotReady("group", message)
        is_waiting = member.assignment - self.source.positions.keys()
        return reason or (self._lookup_problem if is_waiting else None)
