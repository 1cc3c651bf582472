"""A daemon's committed offsets, which also say whose they are.

Their metadata names the state that made them and the process that holds it. That is how a daemon
learns that its state directory has been lost, or that a second daemon has its name.
"""

from collections.abc import Iterable
from time import monotonic

from confluent_kafka import TopicPartition

from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster, Partition
from imbframe.io.kafka.sink import Sink

_PREFIX = "imbframe:"
SCORERS_MARK = f"{_PREFIX}scorers"
_RENEWAL_SECONDS = 600  # brokers forget offsets that nobody commits again


class Claim:
    """Attributes:
    wanted: The offsets that `renew` commits.
    """

    def __init__(self, cluster: Cluster, group: str, lineage: str, process: str) -> None:
        # Uncommitted reads do not wait for the open transaction of a process that has died.
        self.consumer = cluster.consumer(group, {"isolation.level": "read_uncommitted"})
        self._group, self._lineage = group, f"{_PREFIX}{lineage}:"
        self._mark = self._lineage + process
        self._marked: set[Partition] = set()
        self.wanted: dict[Partition, int] = {}
        self._committed, self._committed_at = self.wanted, monotonic()

    @property
    def is_old(self) -> bool:
        return monotonic() - self._committed_at > _RENEWAL_SECONDS

    def published(self, partitions: Iterable[Partition], *, adopt: bool) -> dict[Partition, int]:
        """The offsets below which all answers are out. Another state's count only with `adopt`."""
        found = self._read(partitions)
        for _, mark in found.values():
            if not (adopt or mark == SCORERS_MARK or mark.startswith(self._lineage)):
                raise UserError(
                    f"A daemon named {self._group} has read these topics with another state "
                    "directory. If it still runs, give this one its own --name and --output. If "
                    'its state is lost, restore that, or set on_lost_state = "relearn".'
                )
        return {partition: offset for partition, (offset, _) in found.items()}

    def commit(self, offsets: dict[Partition, int], sink: Sink | None = None) -> None:
        """At once; with a transactional `sink`, in its transaction, which this ends."""
        if sink and sink.transactional:
            sink.commit_transaction(
                self._with_mark(offsets), self.consumer.consumer_group_metadata()
            )
        else:
            self._commit(offsets)
        self._committed, self._committed_at = offsets, monotonic()

    def renew(self) -> None:
        """See that no other daemon has taken over, and commit what is `wanted`, if that is due."""
        self.verify()
        if (offsets := self.wanted) != self._committed or self.is_old:
            self.commit(offsets)

    def reset(self, partition: Partition) -> None:
        """At once, or after a crash the old offset would pass new messages off as answered."""
        self.wanted = self.wanted | {partition: 0}
        self._commit({partition: 0})

    def verify(self, partitions: Iterable[Partition] = ()) -> None:
        """Raise if another has marked these, or any that this one has marked."""
        if any(mark != self._mark for _, mark in self._read({*self._marked, *partitions}).values()):
            raise UserError(
                f"A second daemon named {self._group} has started on these topics, so this one "
                "stops. Run only one, or give each its own --name and --output."
            )

    def _with_mark(self, offsets: dict[Partition, int]) -> list[TopicPartition]:
        return [TopicPartition(*p, max(offset, 0), self._mark) for p, offset in offsets.items()]

    def _commit(self, offsets: dict[Partition, int]) -> None:
        if offsets:
            done = self.consumer.commit(offsets=self._with_mark(offsets), asynchronous=False)
            self._marked |= {(p.topic, p.partition) for p in done if not p.error}

    def _read(self, partitions: Iterable[Partition]) -> dict[Partition, tuple[int, str]]:
        asked = [TopicPartition(*partition) for partition in partitions]
        self.consumer.poll(0)
        return {
            (p.topic, p.partition): (p.offset, p.metadata)
            for p in (self.consumer.committed(asked, timeout=10) if asked else ())
            if p.metadata and p.metadata.startswith(_PREFIX)
        }
