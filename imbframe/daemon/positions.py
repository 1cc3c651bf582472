"""A daemon's place in its topics: as its state has it, and as its group's offsets have it."""

import logging
import secrets
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from math import inf
from time import time
from typing import Self

from imbframe.daemon.settings import Settings
from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster, Partition
from imbframe.io.kafka.errors import Acl
from imbframe.io.kafka.metadata import MetadataPoller
from imbframe.io.kafka.offsets import FOREIGN, Committed, GroupOffsets
from imbframe.io.kafka.source import Position, recreation_error
from imbframe.io.kafka.topics import describe_topic, end_offsets
from imbframe.io.state import StateFile

log = logging.getLogger(__name__)


@dataclass
class SavedPositions:
    """The state's section "daemon".

    Attributes:
        name: The deployment's name.
        role: The role that last claimed the group's offsets with this state, if any has.
        labels: Its labels topics.
        has_default: Whether a row whose label does not come gets a default one.
        lineage: A random name for this state and its copies.
        clock: The record time up to which the input has been read.
    """

    name: str | None = None
    role: str | None = None
    labels: list[str] = field(default_factory=list)
    has_default: bool = False
    lineage: str = field(default_factory=lambda: secrets.token_hex(8))
    clock: float = -inf
    positions: dict[Partition, Position] = field(default_factory=dict)

    @property
    def is_new(self) -> bool:
        return self.role is None

    @classmethod
    def load(cls, store: StateFile) -> Self:
        if not (saved := store.get("daemon")):
            return cls()
        # A position of format 1 ends before the leader epoch and the topic id.
        positions = {(t, p): Position(*rest) for t, p, *rest in saved["positions"]}
        plain = {name: value for name, value in saved.items() if name not in ("time", "positions")}
        if not isinstance(topic := plain.get("labels"), list):  # format 1 has at most one
            plain["labels"] = [topic] if topic else []
        return cls(**plain, positions=positions)

    def record_deployment(self, settings: Settings) -> None:
        """Record the deployment that has claimed this state."""
        self.name, self.role, self.labels = settings.group, settings.role, settings.labels
        self.has_default = settings.late_labels.default is not None

    def save(self, store: StateFile) -> None:
        """Write these to the store, for its next commit."""
        positions = [(*partition, *astuple(at)) for partition, at in self.positions.items()]
        store["daemon"] = vars(self) | {"time": time(), "positions": positions}


def published_positions(
    settings: Settings,
    saved: SavedPositions,
    committed: Mapping[Partition, Committed],
    metadata: MetadataPoller,
) -> dict[Partition, Position]:
    """The positions before which every message has had its answer, by the group's offsets."""
    takes_over = saved.role == "learner" and settings.publishes_answers
    published, ignored = {}, False
    for partition, found in committed.items():
        at, topic = found.position, metadata.topics.get(partition[0])
        if found.owner == FOREIGN and not (saved.is_new or takes_over):
            ignored = True
        elif topic and not recreation_error(partition, at, topic.id):
            # Without an id and an epoch, an offset beyond the end may be of an earlier topic.
            is_exact = at.topic_id and at.leader_epoch >= 0
            if is_exact or at.offset <= metadata.ends.high.get(partition, 0):
                published[partition] = at
    if ignored:
        log.warning(
            "Another program has changed the offsets of the group %s. That does not move the "
            "daemon, which goes on from its state: use `imbframe state seek`.",
            settings.offsets_group,
        )
    if takes_over:
        _require_answered(settings, saved, published)
    return published


def _require_answered(
    settings: Settings, saved: SavedPositions, published: Mapping[Partition, Position]
) -> None:
    for (topic, number), at in saved.positions.items():
        answered = published.get((topic, number), Position(0)).offset
        if topic in settings.input and at.last_offset >= answered:
            raise UserError(
                f"The learner has read {topic}[{number}] to offset {at.last_offset + 1}, but from "
                f"{answered} on it has not been answered. Leave the learner stopped, run a scorer "
                "until it has passed that offset, stop the scorer, and start with --role all again."
            )


def lost_group_offsets(
    settings: Settings, cluster: Cluster, offsets: GroupOffsets, partitions: list[Partition]
) -> tuple[dict[Partition, Committed], str]:
    """The scorers' offsets and, if they have none though they have answered, a message."""
    name = str(settings.output)
    # Before the offsets are read, since a scorer commits its first ones before it answers.
    output = describe_topic(cluster, Acl("Write", "topic", name))
    ends = end_offsets(cluster, [(name, number) for number in output.partitions]) if output else {}
    committed = offsets.read(partitions)
    if committed or not any(ends.values()):
        return committed, ""
    return committed, (
        f"The group {offsets.group} has no offsets, but {name} has had answers: the offsets have "
        "expired or been deleted. Set them with `imbframe state seek --role scorer`. Or, to go on "
        f'from the {settings.start} records, set on_lost_offsets = "skip".'
    )
