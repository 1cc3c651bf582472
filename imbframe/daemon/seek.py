"""Move a stopped deployment to another place in its topics."""

from contextlib import ExitStack
from datetime import UTC, datetime
from typing import NamedTuple

from imbframe.daemon.positions import SavedPositions
from imbframe.daemon.runtime import build_cluster
from imbframe.daemon.settings import Settings
from imbframe.daemon.topics import missing_topic, read_topics
from imbframe.errors import UserError, listing, suggest
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.errors import TransientError
from imbframe.io.kafka.metadata import MetadataPoller
from imbframe.io.kafka.offsets import SCORERS, GroupOffsets, Owner, check_lineage
from imbframe.io.kafka.source import Position
from imbframe.io.kafka.topics import offsets_at_time, start_offsets
from imbframe.io.state import StateFile
from imbframe.io.threads import Closer

Target = str | int | datetime  # "earliest", "latest", an offset or a time


class Move(NamedTuple):
    topic: str
    partition: int
    old: int | None
    new: int


def parse_target(text: str) -> Target:
    text = text.strip()
    if text.lower() in ("earliest", "latest"):
        return text.lower()
    if text.isdecimal():
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(
            f"{text!r} is no place in a topic. Give earliest, latest, an offset, or a time such "
            "as 2027-01-31T08:00Z."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def seek(
    settings: Settings, target: Target, topics: list[str], numbers: list[int], *, dry_run: bool
) -> list[Move]:
    """Move the partitions `numbers` of `topics`; an empty list stands for all."""
    with ExitStack() as stack:
        store, saved = None, SavedPositions()
        if settings.role != "scorer":
            store = stack.enter_context(StateFile(settings.state, create=False, read_only=dry_run))
            saved = SavedPositions.load(store)
            settings = _as_saved(settings, saved)
        settings.require("brokers", "input", "output" if settings.output else "name")
        cluster = build_cluster(settings, "seek")
        cluster.connect(settings.connect_timeout)
        metadata = MetadataPoller(cluster, _chosen(settings, topics, numbers))
        metadata.refresh()
        for topic in metadata.missing:
            raise UserError(missing_topic(cluster, topic))
        ids = {name: topic.id for name, topic in metadata.topics.items()}
        new = {p: Position(at, topic_id=ids[p[0]]) for p, at in _resolve(metadata, target).items()}

        offsets = GroupOffsets(cluster, settings.offsets_group, await_transactions=False)
        stack.enter_context(Closer()).add(offsets.close)
        committed = offsets.read(new)
        old = {p: found.position for p, found in committed.items()} | saved.positions
        if store is not None:
            has_default = saved.has_default or settings.late_labels.default is not None
            new = _keep_labels_aligned(settings, old, new, topics, has_default=has_default)
        if store is not None and settings.on_lost_state == "stop":
            check_lineage(committed, offsets.group, saved.lineage, is_new=False)
        if not dry_run:
            if store is not None and saved.is_new:  # before any broker hears of the lineage
                saved.save(store)
                store.commit()
            # The group's offsets say what has been answered, so a replay needs them moved too.
            _commit(offsets, new, SCORERS if store is None else Owner(saved.lineage, "seek"))
            if store is not None:
                saved.positions |= new
                if saved.is_new:
                    saved.record_deployment(settings)
                saved.save(store)
                store.commit()
    return [
        Move(*p, max(old[p].offset, 0) if p in old else None, at.offset) for p, at in new.items()
    ]


def _as_saved(settings: Settings, saved: SavedPositions) -> Settings:
    """The settings, with what the state knows in place of what was not given."""
    known = {
        "role": None if "role" in settings.model_fields_set else saved.role,
        "name": None if settings.is_named else saved.name,
        "labels": settings.labels or saved.labels,
        "input": settings.input or sorted({t for t, _ in saved.positions} - {*saved.labels}),
    }
    return settings.model_copy(update={name: value for name, value in known.items() if value})


def _chosen(
    settings: Settings, topics: list[str], numbers: list[int]
) -> dict[str, list[int] | None]:
    read = read_topics(settings)
    for topic in sorted(set(topics) - read.keys()):
        raise UserError(f"{settings.group} does not read {topic!r}.{suggest(topic, read)}")
    # The number of a partition of records says nothing of where their labels are.
    chosen = topics or (settings.input if numbers else read)
    return {topic: numbers or read[topic] for topic in chosen}


def _keep_labels_aligned(
    settings: Settings,
    old: dict[Partition, Position],
    new: dict[Partition, Position],
    named: list[str],
    *,
    has_default: bool,
) -> dict[Partition, Position]:
    """The moves that part no row from its label, for want of which it would get the default."""
    labels = settings.labels
    back = {p for p, at in new.items() if p in old and at.offset < old[p].offset}
    moves_labels = any(topic in labels for topic, _ in new)
    if labels and has_default and back and not moves_labels:
        raise UserError(
            f"Records that are replayed without their labels on {listing(labels)} would be "
            "learned as the default class. Seek all topics to a time instead."
        )
    return {p: at for p, at in new.items() if p[0] not in labels or p in back or p[0] in named}


def _resolve(metadata: MetadataPoller, target: Target) -> dict[Partition, int]:
    partitions, ends = metadata.partitions, metadata.ends.stable
    if isinstance(target, datetime):
        return offsets_at_time(metadata.cluster, partitions, target.timestamp())
    starts = start_offsets(metadata.cluster, partitions)
    if isinstance(target, str):
        return {p: (starts if target == "earliest" else ends)[p] for p in partitions}
    if len(partitions) > 1:
        raise UserError("An offset belongs to one partition. Name it with --topic and --partition.")
    (partition,) = partitions
    if not starts[partition] <= target <= ends[partition]:
        raise UserError(
            f"Partition {partition[1]} of {partition[0]} has the offsets from {starts[partition]} "
            f"to {ends[partition]}, and not {target}."
        )
    return {partition: target}


def _commit(offsets: GroupOffsets, positions: dict[Partition, Position], owner: Owner) -> None:
    try:
        offsets.commit(positions, owner, lambda: None)
    except TransientError as error:
        if error.reason.cause != "scorers":
            raise
        raise UserError(
            f"The group {offsets.group} has members. Stop the scorers first."
        ) from error
