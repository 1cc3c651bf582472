"""A scorer's end of the topic of profiles."""

from dataclasses import dataclass, field

from confluent_kafka import Message

from imbframe.daemon.compacted import TopicFollower
from imbframe.daemon.runtime import Runtime
from imbframe.engine.replication.layout import ProfileRows
from imbframe.engine.replication.replica import Replica
from imbframe.engine.rows import topic_number
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.profiles import CheckpointEnd, ProfileCodec, ProfileMessage
from imbframe.io.kafka.signing import Refused
from imbframe.io.kafka.source import Position


@dataclass(eq=False)
class ReceivedProfiles:
    """One generation of the learner's profiles, as far as it has been read.

    Attributes:
        since: The number from which no message has been missed.
        next: That of the message to come.
        positions: Those in the input, as of the last commit; and `published` is when that was.
        is_complete: Whether it has had every row.
        pending: The rows since the last commit.
    """

    id: str
    replica: Replica
    since: int
    next: int
    positions: dict[Partition, Position] = field(default_factory=dict)
    published: float = float("nan")
    last_key: bytes | None = None
    is_complete: bool = False
    pending: list[ProfileRows] = field(default_factory=list)


class ProfileConsumer(TopicFollower):
    """Restores the learner's profiles on a thread, and then follows their changes."""

    def __init__(self, runtime: Runtime) -> None:
        settings = runtime.settings
        self._codec = ProfileCodec(settings.group, settings.snapshot_key)
        self._reading: ReceivedProfiles | None = None
        # The newest generations, of two layouts: a snapshot may still need the older.
        self._complete: list[ReceivedProfiles] = []
        self._has_caught_up = False
        super().__init__(runtime, settings.profile_topic, "profiles", "profiles")

    def find(self, layout: str) -> ReceivedProfiles | None:
        """The newest generation of this layout that is complete, once the topic has been read."""
        found = [own for own in self._complete if own.replica.layout.id == layout]
        return found[-1] if found and self._has_caught_up else None

    def _take(self, message: Message) -> None:
        if (value := message.value()) is None:
            self._complete = [own for own in self._complete if own.last_key != message.key()]
            return
        try:
            self._add(self._codec.decode(value), message)
        except (Refused, IndexError, MemoryError) as cause:
            self._refuse(cause)

    def _add(self, decoded: ProfileMessage, message: Message) -> None:
        number, generation, content = decoded.number, decoded.generation, decoded.content
        own = next(
            (o for o in (*self._complete, self._reading) if o and o.id == generation.id), None
        )
        if own is None:
            replica = Replica(generation.layout, generation.keyed)
            own = self._reading = ReceivedProfiles(generation.id, replica, number, number)
        if number < own.next:
            raise Refused("it has come before")
        own.since, own.next = own.since if number == own.next else number, number + 1
        if isinstance(content, CheckpointEnd):
            self._commit(own, content, message)
        elif own.is_complete:
            own.pending.append(content)
        else:  # nothing uses it yet, and all rows at once would double the memory
            own.replica.apply([content], {})

    def _commit(self, own: ReceivedProfiles, commit: CheckpointEnd, message: Message) -> None:
        offsets = {
            (topic_number(t), p): max(at.offset, 0) for (t, p), at in commit.positions.items()
        }
        pending, own.pending = own.pending, []

        own.replica.apply(pending, offsets)
        own.positions = commit.positions  # only now, so that no replay starts later than it must
        own.published, own.last_key = message.timestamp()[1] / 1000, message.key()
        if not own.is_complete and own.since <= commit.first:
            layout, own.is_complete = own.replica.layout.id, True
            others = [other for other in self._complete if other.replica.layout.id != layout]
            self._complete, self._reading = [*others[-1:], own], None

    def _at_end(self) -> None:
        self._has_caught_up = True
        self._wait_for_learner()
