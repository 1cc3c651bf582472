"""The topics that a role reads and writes, and what is done about those that are missing."""

from collections.abc import Mapping

from imbframe.daemon.settings import Settings
from imbframe.errors import suggest
from imbframe.io.kafka.cluster import Cluster
from imbframe.io.kafka.errors import Acl, TransientError
from imbframe.io.kafka.topics import (
    TIMEOUT,
    TopicInfo,
    TopicSpec,
    create_topic,
    describe_topic,
    topic_config,
)

_COMPACTED = {"cleanup.policy": "compact", "segment.bytes": str(64 << 20)}


def read_topics(settings: Settings) -> dict[str, list[int] | None]:
    """The topics of records and labels, each with its partitions, or None for all."""
    if settings.role == "scorer":
        return dict.fromkeys(settings.input)
    records = dict.fromkeys(settings.input, settings.partitions or None)
    return records | dict.fromkeys(settings.labels)


def written_topics(settings: Settings, found: Mapping[str, TopicInfo]) -> list[TopicSpec]:
    """`found` holds the input topics, whose partitions the output's follow."""
    rules, specs = settings.topics, []
    copies = rules.replication_factor or -1
    if settings.publishes_answers:
        widest = max((len(found[t].partitions) for t in settings.input if t in found), default=-1)
        specs.append(
            TopicSpec(str(settings.output), rules.partitions or widest, copies, rules.output)
        )
    if settings.publishes_answers or settings.labels:
        specs.append(TopicSpec(settings.dead_letter_topic, -1, copies, rules.dead_letters))
    if settings.role == "learner":
        specs.append(TopicSpec(settings.snapshot_topic, 1, copies, _COMPACTED | rules.snapshots))
    return specs


def profile_topic(settings: Settings) -> TopicSpec:
    """Its segments roll hourly, since compaction leaves the newest alone."""
    config = _COMPACTED | {"segment.ms": "3600000"} | settings.topics.profiles
    return TopicSpec(settings.profile_topic, 1, settings.topics.replication_factor or -1, config)


def ensure_topic(cluster: Cluster, spec: TopicSpec, *, create: bool) -> dict[str, str]:
    """See that a topic exists and may be written to. Returns what can be known of its settings."""
    acl = Acl("Write", "topic", spec.name)
    if not describe_topic(cluster, acl):
        if not create:
            message = f"The topic {spec.name!r} does not exist, and topics.create is false"
            raise TransientError(message, "topic")
        create_topic(cluster, spec)
        if not describe_topic(cluster, acl):
            raise TransientError(f"The brokers do not list {spec.name} yet", "starting")
    return topic_config(cluster, spec.name)


def missing_topic(cluster: Cluster, topic: str) -> str:
    """Sentences that name a missing topic, and one that may have been meant."""
    hint = suggest(topic, cluster.metadata(TIMEOUT).topics)
    return f"The topic {topic!r} does not exist.{hint}"
