"""Requests that try a permission or sample a topic, and change nothing on the cluster."""

from time import monotonic

from confluent_kafka import ConsumerGroupState, KafkaError, KafkaException, Message, TopicPartition

from imbframe.io.kafka.cluster import Cluster, Partition
from imbframe.io.kafka.errors import Acl, classified, classify
from imbframe.io.kafka.source import partition_of
from imbframe.io.kafka.topics import TIMEOUT, end_offsets, start_offsets
from imbframe.io.threads import Closer

_SAMPLE_MESSAGES, _SAMPLE_BYTES, _SAMPLE_SECONDS = 1000, 64 << 20, 10.0
_LONGEST_TIMEOUT_MS = 2**31 - 1


def probe_group(cluster: Cluster, acl: Acl) -> set[str]:
    """Raise unless the operation on the group is allowed. Returns its members' ids.

    Not for a running daemon: librdkafka aborts the process if a group's coordinator fails during
    an admin request to it.
    """
    if not cluster.has_controller:
        return set()
    with classified(f"Describing the group {acl.name}", acl):
        futures = cluster.admin.describe_consumer_groups(
            [acl.name], include_authorized_operations=True, request_timeout=TIMEOUT
        )
        group = futures[acl.name].result(TIMEOUT + 1)
    acl.require_among(group.authorized_operations)
    return {member.member_id for member in group.members}


def has_members(cluster: Cluster, group: str) -> bool:
    """Whether a broker lists the group as one with members."""
    if not cluster.has_controller:
        return False
    with classified("Listing groups"):
        listed = cluster.admin.list_consumer_groups(request_timeout=TIMEOUT).result(TIMEOUT + 1)
    idle = ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD
    return any(own.group_id == group and own.state not in idle for own in listed.valid)


def probe_transactional_id(cluster: Cluster, acl: Acl) -> None:
    """Raise unless transactions with this id are allowed.

    Starting them would fence off a daemon that is running. So this asks for a timeout of 24 days,
    which a broker refuses after it has checked the ACL, and before it changes anything.
    """
    options = {"transactional.id": acl.name, "transaction.timeout.ms": _LONGEST_TIMEOUT_MS}
    with Closer() as closer, classified("Starting transactions", acl):
        closer.add((producer := cluster.producer({}, **options)).close)
        try:
            producer.init_transactions(3 * TIMEOUT)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.INVALID_TRANSACTION_TIMEOUT:
                raise


def last_messages(cluster: Cluster, group: str, partitions: list[Partition]) -> list[Message]:
    """About a thousand of the latest messages. No offset is committed."""
    starts, ends = start_offsets(cluster, partitions), end_offsets(cluster, partitions, stable=True)
    unfinished = {p for p in partitions if starts[p] < ends[p]}
    each, messages, size = -(-_SAMPLE_MESSAGES // max(len(unfinished), 1)), [], 0
    with Closer() as closer:
        closer.add((consumer := cluster.consumer(group)).close)
        consumer.assign([TopicPartition(*p, max(starts[p], ends[p] - each)) for p in unfinished])
        deadline = monotonic() + _SAMPLE_SECONDS
        while unfinished and size < _SAMPLE_BYTES and monotonic() < deadline:
            for message in consumer.consume(100, 0.05):
                partition, error = partition_of(message), message.error()
                if error and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise classify(error, "Reading", Acl("Read", "topic", partition[0]))
                if partition in unfinished and not error:
                    messages.append(message)
                    size += len(message)
                if (message.offset() or 0) >= ends.get(partition, 0) - 1:
                    unfinished.discard(partition)
    return messages
