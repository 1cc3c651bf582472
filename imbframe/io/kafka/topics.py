"""Admin requests about topics: their partitions, settings and offsets, and their creation."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import ConfigResource, OffsetSpec  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from imbframe.io.kafka.cluster import Cluster, Partition
from imbframe.io.kafka.errors import Acl, NotAuthorized, NotReady, TransientError, classified
from imbframe.io.threads import Closer

log = logging.getLogger(__name__)

TIMEOUT = 3.0  # seconds for a request
_RESULT_TIMEOUT = TIMEOUT + 1  # for its future, in case the client ignores the first
_NO_ID = "A" * 22  # the zero UUID, from brokers older than Kafka 2.8


class Replicas(NamedTuple):
    has_leader: bool
    in_sync: int
    assigned: int


@dataclass(frozen=True)
class TopicInfo:
    id: str  # differs once the topic is recreated; empty if the brokers have no ids
    partitions: dict[int, Replicas]

    def write_problems(self, name: str, min_in_sync: str | None) -> Iterator[NotReady]:
        """Why partitions take no writes, given the topic's `min.insync.replicas`.

        Where that is not known, any replica that is out of sync may be the cause.
        """
        for number, (has_leader, in_sync, assigned) in self.partitions.items():
            if not has_leader:
                yield NotReady("leader", f"{name}[{number}] has no leader")
            elif in_sync < min(int(min_in_sync or assigned), assigned):
                found = f"{name}[{number}] has {in_sync} of {assigned} replicas in sync"
                rule = f"is {min_in_sync}" if min_in_sync else "may need more"
                yield NotReady("replicas", f"{found}, and min.insync.replicas {rule}")


@dataclass(frozen=True)
class TopicSpec:
    """A topic to publish to, and how to create it. -1 is the brokers' default."""

    name: str
    partitions: int = -1
    replication_factor: int = -1
    config: Mapping[str, str] = field(default_factory=dict)


def describe_topic(cluster: Cluster, acl: Acl) -> TopicInfo | None:
    """The topic that `acl` names, or None if there is none.

    Raises `NotAuthorized` if the brokers say that the ACL's operation is not allowed.
    """
    with classified(f"Describing the topic {acl.name}", acl):
        try:
            describe = _describe if cluster.has_controller else _describe_without_controller
            return describe(cluster, acl)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            if error.args[0].code() == KafkaError._TIMED_OUT:
                # Admin requests go to one broker. Fresh metadata names another, if that is down.
                cluster.metadata(TIMEOUT, acl.name)
            raise


def _describe(cluster: Cluster, acl: Acl) -> TopicInfo:
    futures = cluster.admin.describe_topics(
        TopicCollection([acl.name]), include_authorized_operations=True, request_timeout=TIMEOUT
    )
    topic = futures[acl.name].result(_RESULT_TIMEOUT)
    acl.require_among(topic.authorized_operations)
    partitions = {
        p.id: Replicas(p.leader is not None, len(p.isr), len(p.replicas)) for p in topic.partitions
    }
    return TopicInfo(str(topic.topic_id).replace(_NO_ID, ""), partitions)


def _describe_without_controller(cluster: Cluster, acl: Acl) -> TopicInfo:
    topic = cluster.metadata(TIMEOUT, acl.name).topics[acl.name]
    if topic.error:
        raise KafkaException(topic.error)
    found = topic.partitions.values()
    return TopicInfo(
        "", {p.id: Replicas(p.leader >= 0, len(p.isrs), len(p.replicas)) for p in found}
    )


def topic_config(cluster: Cluster, topic: str) -> dict[str, str]:
    """The topic's settings; none without the optional ACL DescribeConfigs."""
    if not cluster.has_controller:
        return {}
    resource = ConfigResource("topic", topic)
    try:
        with classified(f"Reading the settings of {topic}", Acl("DescribeConfigs", "topic", topic)):
            futures = cluster.admin.describe_configs([resource], request_timeout=TIMEOUT)
            return {name: e.value for name, e in futures[resource].result(_RESULT_TIMEOUT).items()}
    except NotAuthorized:
        return {}


def start_offsets(cluster: Cluster, partitions: Iterable[Partition]) -> dict[Partition, int]:
    return _list_offsets(cluster, partitions, OffsetSpec.earliest())


def end_offsets(
    cluster: Cluster, partitions: Iterable[Partition], *, stable: bool = False
) -> dict[Partition, int]:
    """The high watermarks; if `stable`, the offsets at which open transactions begin."""
    level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
    return _list_offsets(cluster, partitions, OffsetSpec.latest(), level)


def offsets_at_time(
    cluster: Cluster, partitions: list[Partition], seconds: float
) -> dict[Partition, int]:
    """The first message that is no older, or else the partition's end."""
    ends = end_offsets(cluster, partitions, stable=True)
    with classified("Looking up offsets by time"):
        found = _ask(cluster, partitions, OffsetSpec.for_timestamp(max(int(1000 * seconds), 0)))
    return {p: offset if offset >= 0 else ends[p] for p, offset in found.items()}


def _list_offsets(
    cluster: Cluster, partitions: Iterable[Partition], *question: Any
) -> dict[Partition, int]:
    with classified("Looking up offsets"):
        found = _ask(cluster, partitions, *question)
    for (topic, number), offset in found.items():
        if offset < 0:  # how the client reports one broker of several that does not answer
            raise TransientError(f"The leader of {topic}[{number}] is not answering", "leader")
    return found


def _ask(
    cluster: Cluster,
    partitions: Iterable[Partition],
    spec: Any,
    level: IsolationLevel = IsolationLevel.READ_UNCOMMITTED,
) -> dict[Partition, int]:
    if not (asked := {TopicPartition(*partition): spec for partition in partitions}):
        return {}
    futures = cluster.admin.list_offsets(asked, isolation_level=level, request_timeout=TIMEOUT)
    return {(p.topic, p.partition): f.result(_RESULT_TIMEOUT).offset for p, f in futures.items()}


def create_topic(cluster: Cluster, spec: TopicSpec, *, dry_run: bool = False) -> None:
    """Create a topic that was missing. Another process may have done so meanwhile."""
    with classified(f"Creating the topic {spec.name}", Acl("Create", "topic", spec.name)):
        if cluster.has_controller:
            wanted = NewTopic(
                spec.name, spec.partitions, spec.replication_factor, config=dict(spec.config)
            )
            futures = cluster.admin.create_topics(
                [wanted], validate_only=dry_run, request_timeout=TIMEOUT, operation_timeout=TIMEOUT
            )
            try:
                futures[spec.name].result(_RESULT_TIMEOUT)
            except KafkaException as error:
                if error.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS:
                    return
                raise
        elif (
            not dry_run
        ):  # a producer's request for metadata creates it, with the brokers' defaults
            with Closer() as closer:
                closer.add((producer := cluster.producer({})).close)
                producer.list_topics(spec.name, timeout=TIMEOUT)
    if not dry_run:
        log.info("Created the topic %s.", spec.name)
