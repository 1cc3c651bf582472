"""A learning daemon's ownership of its group: its offsets, and the fencing of other owners."""

import logging
from contextlib import suppress
from typing import Any

from imbframe.daemon.positions import SavedPositions, published_positions
from imbframe.daemon.runtime import Runtime
from imbframe.daemon.session import Session
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.errors import TransientError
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
from imbframe.io.kafka.probes import has_members
from imbframe.io.kafka.sink import OffsetsRefused
from imbframe.io.kafka.source import Position
from imbframe.io.state import StateFile

log = logging.getLogger(__name__)

_HANDOVER_SECONDS = 1.0  # after so long without a commit, check that no scorer has committed


class GroupOwnership:
    """Claims a session's group, and keeps the group's offsets at what has been answered.

    The state says where reading resumes. The offsets say only which messages need no answer again.
    """

    def __init__(self, session: Session, saved: SavedPositions) -> None:
        self._session, self._saved, runtime = session, saved, session.runtime
        self._source, self._sink, self._publisher = session.source, session.sink, session.publisher
        self._cluster, self._group = runtime.cluster, session.settings.offsets_group
        offsets = GroupOffsets(self._cluster, self._group, await_transactions=False)
        owner = Owner(saved.lineage, runtime.process_id)
        self.committer = OffsetCommitter(offsets, owner, runtime.claimed)
        session.closer.add(self.committer.close)
        self._group_metadata: Any = None

    def claim(self, store: StateFile) -> None:
        """Find out where to read from and from where answers are due, and claim the group."""
        session, saved = self._session, self._saved
        settings, partitions = session.settings, session.metadata.partitions
        # 1. Look for another owner before fencing anyone off. A broker fences a transaction that
        #    has timed out as it does a second daemon's, so only the offsets tell which it was.
        session.retry(self.committer.check_not_replaced)
        committed = self._read_own_offsets(self.committer.offsets)
        # 2. Once the earlier transactions have ended, the offsets say what has been answered.
        if self._sink.transactional_id:
            self._sink.start()
            self._group_metadata = exclusive_group_metadata(self._cluster, settings.group)
            stable = GroupOffsets(self._cluster, self._group, await_transactions=True)
            session.closer.add(stable.close)
            committed = self._read_own_offsets(stable)
            session.retry(self.committer.check_not_replaced)  # by a commit that was under way
        session.retry(session.metadata.refresh)
        published = published_positions(settings, saved, committed, session.metadata)
        self._publisher.answered_to = published
        if not saved.positions and any(at.offset for at in published.values()):
            log.warning("The state is lost. Learning again, and answering only what is unanswered.")
        elif not saved.positions and settings.start == "latest":
            saved.positions = {p: Position(end) for p, end in session.initial_end_offsets.items()}
        self.assign(partitions)
        # 3. The lineage is on disk before any broker hears of it.
        saved.positions |= self._source.positions
        saved.save(store)
        store.commit()
        # 4. The broker refuses this commit while scorers are in the group.
        if self._sink.transactional_id:
            self._commit_transaction(expected=committed)
        else:
            self.commit_offsets()
            self.committer.start()

    def assign(self, partitions: list[Partition]) -> None:
        """Start reading partitions, each at its saved position."""
        self._source.assign({p: self._saved.positions.get(p, Position()) for p in partitions})

    def commit_answers(self) -> None:
        """Return once every answer so far is acknowledged, or its transaction committed."""
        if self._sink.transactional_id:
            self._commit_transaction()
        else:
            self._sink.flush()

    def commit_offsets(self) -> None:
        """Commit the group's offsets now, outside any transaction."""
        self.committer.commit(self.answered_positions(), self._session.health.heartbeat)

    def answered_positions(self) -> dict[Partition, Position]:
        """For each partition, the position before which all is answered."""
        self._publisher.prune_answered_to(positions := self._source.positions)
        answered = {p: self._publisher.answered_to.get(p, at) for p, at in positions.items()}
        return committable(answered, self.committer.committed, self._session.metadata.topics)

    def forget_replaced_logs(self) -> None:
        """Stop skipping answers in a partition whose log has been replaced, or may have been."""
        published = self._publisher.answered_to
        for partition in self._source.moved & published.keys():
            at, end = self._source.positions.get(partition), published[partition]
            is_same_log = at and at.topic_id and at.topic_id == end.topic_id
            if not (is_same_log or (at and at.offset >= 0)):
                del published[partition]

    def _commit_transaction(self, expected: dict[Partition, Committed] | None = None) -> None:
        """Commit answers and offsets. With `expected`, only if the group's are still those."""
        committer, positions = self.committer, self.answered_positions()

        def check_unchanged() -> None:
            if expected is not None and committer.offsets.read(self._source.positions) != expected:
                raise TransientError(f"The offsets of the group {self._group} moved", "scorers")
            if expected is None and committer.idle_seconds > _HANDOVER_SECONDS:
                committer.check_still_owner()  # scorers may have come and gone

        offsets, metadata = encode_offsets(positions, committer.owner), self._group_metadata
        try:
            self._sink.commit_transaction(offsets, self._group, metadata, check_unchanged)
        except OffsetsRefused as error:
            raise scorers_are_active(self._group) from error
        committer.note_committed(positions)

    def _read_own_offsets(self, offsets: GroupOffsets) -> dict[Partition, Committed]:
        committed = self._session.retry(lambda: offsets.read(self._session.metadata.partitions))
        if self._session.settings.on_lost_state == "stop":
            check_lineage(committed, self._group, self._saved.lineage, is_new=self._saved.is_new)
        return committed


def require_no_scorers(runtime: Runtime) -> None:
    """Raise if the group has members. Only a shortcut: the broker would refuse the claim."""
    group, is_taken = runtime.settings.offsets_group, False
    with suppress(TransientError):
        is_taken = has_members(runtime.cluster, group)
    if is_taken:
        raise scorers_are_active(group)
