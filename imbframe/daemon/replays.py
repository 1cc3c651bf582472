"""A scorer's replays: records that it reads again for its profiles, without answering them."""

import logging
from collections.abc import Mapping
from itertools import compress

from confluent_kafka import Message

from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.source import Position, Source, partition_of, recreation_error

log = logging.getLogger(__name__)

_LONGEST_REPLAY = 2_000_000  # offsets of a partition, whose new records wait meanwhile


class Replays:
    """The partitions that have been answered further than the source has read them.

    Attributes:
        ends: By partition, the position up to which this scorer or another has answered.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self.ends: dict[Partition, Position] = {}

    @property
    def answered(self) -> dict[Partition, Position]:
        """How far each partition has been answered, whether or not it is being replayed."""
        return self._source.positions | self.ends

    def assign(
        self, answered: Mapping[Partition, Position], starts: Mapping[Partition, Position]
    ) -> None:
        """Read partitions from where they are answered, or replay them from their `starts`."""
        self.forget(set(answered))
        self.ends |= {partition: answered[partition] for partition in starts}
        self._source.assign({**answered, **starts})

    def split(self, messages: list[Message]) -> tuple[list[Message], list[Message]]:
        """The messages that have had their answers, and the others."""
        if not self.ends:
            return [], messages
        ends = {p: at.offset for p, at in self.ends.items() if p not in self._source.moved}
        is_answered = [(m.offset() or 0) < ends.get(partition_of(m), 0) for m in messages]
        unanswered = [m for m, own in zip(messages, is_answered, strict=True) if not own]
        return list(compress(messages, is_answered)), unanswered

    def end_finished(self) -> None:
        """End the replays that have caught up, or whose log was cut or replaced."""
        positions, moved = self._source.positions, self._source.moved
        self.ends = {
            p: end
            for p, end in self.ends.items()
            if p not in moved and (p not in positions or positions[p].offset < end.offset)
        }

    def forget(self, partitions: set[Partition]) -> None:
        self.ends = {p: at for p, at in self.ends.items() if p not in partitions}


def replay_start(
    partition: Partition, topic_id: str, first: int, profiled: Position, answered: Position
) -> Position | None:
    """Where a partition's replay starts, or None if the profiles lack no answered record.

    Args:
        first: The log's first offset.
        profiled: Where the learner's profiles end.
        answered: Where the answers end.
    """
    profiled = Position() if recreation_error(partition, profiled, topic_id) else profiled
    lowest = max(first, answered.offset - _LONGEST_REPLAY)
    if 0 <= profiled.offset < lowest < answered.offset:
        log.warning(
            "The learner is too far behind in %s[%d]: profiles lack some records.", *partition
        )
    start = profiled if profiled.offset >= lowest else Position(lowest)
    is_same_log = not recreation_error(partition, answered, topic_id)
    return start if start.offset < answered.offset and is_same_log else None
