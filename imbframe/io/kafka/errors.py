"""The recovery policy: which of Kafka's errors are retried, and which need a person.

An error is transient unless it is known to be permanent, so an unforeseen one is waited out.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Literal, NamedTuple

from confluent_kafka import KafkaError, KafkaException

from imbframe.errors import UserError

# Why a daemon is not ready. These are the values of a label in Prometheus.
Cause = Literal[
    "starting",
    "stuck",
    "brokers",
    "topic",
    "leader",
    "replicas",
    "quota",
    "delivery",
    "fetch",
    "codec",
    "records",
    "snapshot",
    "profiles",
    "group",
    "scorers",
]

_RESOURCE_DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "topic",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "group",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "transactional id",
}
_PERMANENT = {
    *_RESOURCE_DENIED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.FENCED_INSTANCE_ID,
    KafkaError.GROUP_MAX_SIZE_REACHED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.OFFSET_METADATA_TOO_LARGE,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.UNSUPPORTED_ASSIGNOR,
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
    KafkaError.UNSUPPORTED_VERSION,
}


class NotReady(NamedTuple):
    """Why work cannot go on for now. The message has no full stop."""

    cause: Cause
    message: str


class TransientError(ConnectionError):
    """A failure that may pass, so the work is tried again after a backoff."""

    def __init__(self, message: str, cause: Cause = "brokers", code: int | None = None) -> None:
        super().__init__(f"{message}.")
        self.reason, self.code = NotReady(cause, message), code


class NotAuthorized(UserError):
    """An ACL is missing."""


class Acl(NamedTuple):
    """Permission for one operation on one resource."""

    operation: str
    resource: str  # "topic", "group" or "transactional id"
    name: str

    def __str__(self) -> str:
        return f"{self.operation} on the {self.resource} {self.name!r}"

    def require_among(self, authorized: Iterable[Enum] | None) -> None:
        """Raise if the brokers have listed the authorized operations, and this is not one."""
        names = {operation.name for operation in authorized or ()}
        if names and not names & {self.operation.upper(), "ALL"}:
            raise self.denied()

    def denied(self) -> NotAuthorized:
        return NotAuthorized(f"Not authorized: grant this client's principal the ACL {self}.")


def error_text(error: KafkaError) -> str:
    """The client's message, without the timings that would make each one differ."""
    return re.sub(r" \(after \d+ms.*", "", error.str()).rstrip(". ")


def classify(error: KafkaError, action: str, *acls: Acl) -> UserError | TransientError:
    """The exception to raise for a failed `action`, which needed these `acls`."""
    for acl in acls:
        if acl.resource == _RESOURCE_DENIED.get(error.code()):
            return acl.denied()
    message = f"{action} failed: {error_text(error)}"
    if error.code() in _PERMANENT:
        return UserError(f"{message}.")
    return TransientError(message, code=error.code())


def consumer_event(error: KafkaError, action: str, *acls: Acl) -> NotReady:
    """Raise for an error that a consumer reports, unless it is one that the client retries."""
    if error.code() == KafkaError._FATAL:  # here, `error.fatal()` is false even so
        raise UserError(f"{action} failed: {error_text(error)}.")
    if isinstance(failure := classify(error, action, *acls), UserError):
        raise failure
    return failure.reason


@contextmanager
def classified(action: str, *acls: Acl) -> Iterator[None]:
    """A context that passes the client's exceptions through `classify`."""
    try:
        yield
    except KafkaException as error:
        raise classify(error.args[0], action, *acls) from error
    except TimeoutError as error:  # of a future that the admin client never completed
        raise TransientError(f"{action} failed: the client did not return") from error
