"""A producer that knows for certain which of its messages have been acknowledged."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from math import inf
from time import monotonic, sleep
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster
from imbframe.io.kafka.errors import Acl, TransientError, classify, error_text
from imbframe.io.kafka.limits import DeliveryFailure, ProducerLimits
from imbframe.io.threads import Heartbeat, Task

_TRANSACTION_TIMEOUT_MS = 30_000
_STEP_SECONDS = 15.0  # for one step of a transaction; replacing a dead broker takes about 9
# Reported for messages that only shared the fate of another.
_SECONDARY = (
    KafkaError._PURGE_QUEUE,
    KafkaError._PURGE_INFLIGHT,
    KafkaError._INVALID_DIFFERENT_RECORD,
)
_REBALANCED = (
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.STALE_MEMBER_EPOCH,
)


class OffsetsRefused(TransientError):
    """The group's membership has changed, so the transaction must be aborted."""


class Sink:
    """A producer. After any failure but `OffsetsRefused`, it is of no more use.

    Args:
        transactional_id: With one, all that is sent between two commits is one transaction.
        retry_forever: Whether a message outside a transaction waits out an outage of any length.
    """

    def __init__(
        self,
        cluster: Cluster,
        limits: ProducerLimits,
        heartbeat: Heartbeat,
        transactional_id: str | None = None,
        *,
        retry_forever: bool = True,
    ) -> None:
        self.limits, self._heartbeat, self.transactional_id = limits, heartbeat, transactional_id
        self.in_transaction = False
        self._sent = self._acknowledged = self._flushed = 0  # messages so far
        self._callbacks: deque[tuple[int, Callable[[], None]]] = deque()
        self._refusals: list[DeliveryFailure] = []
        self._step: Task[None] | None = None
        # The callbacks hold no reference to this object, which the collector could not free.
        self._on_delivery = partial(_note_refusal, self._refusals)
        fixed: dict[str, Any] = {
            "on_delivery": self._on_delivery,
            "delivery.report.only.error": True,
            "throttle_cb": lambda event: limits.note_throttle(event.throttle_time),
            "batch.size": limits.batch_bytes,
        }
        defaults = {"message.timeout.ms": 0 if retry_forever else 30_000}
        if transactional_id:
            fixed["transactional.id"] = transactional_id
            defaults = {"transaction.timeout.ms": _TRANSACTION_TIMEOUT_MS}
        self.producer = cluster.producer(defaults, **fixed)

    @property
    def is_full(self) -> bool:
        """Whether the caller should flush, or commit, before it sends more."""
        # Only a flush lets a reduced limit grow again.
        done = self._flushed if self.limits.is_reduced else self._acknowledged
        return self._sent - done >= self.limits.max_in_flight

    @property
    def is_empty(self) -> bool:
        return self._sent == self._acknowledged

    def start(self) -> None:
        """End the transaction that an earlier holder of the id left open, and fence that off."""
        if self.transactional_id:
            self._transact("Starting transactions", self.producer.init_transactions)

    def send(
        self, topic: str, values: Sequence[bytes | None], keys: Sequence[Any], **options: Any
    ) -> None:
        if not values:
            return
        self._begin()
        self.limits.waiting_since = self.limits.waiting_since or monotonic()
        if "headers" in options:  # a delivery report does not have them, but their size counts
            extra = headers_size(options["headers"])
            options["on_delivery"] = partial(self._on_delivery, extra_bytes=extra)
        produce: Any = (
            partial(self.producer.produce, **options) if options else self.producer.produce
        )
        try:
            for value, key in zip(values, keys, strict=True):
                while True:
                    try:
                        produce(topic, value, key)
                        break
                    except BufferError:
                        self.poll(0.05)
                        self._heartbeat()
        except KafkaException as error:
            self.poll()  # a delivery report names the cause better
            raise self._failure(error.args[0], topic) from error
        self._sent += len(values)
        self.poll()

    def when_acknowledged(self, callback: Callable[[], None]) -> None:
        """Call this once all that has been sent so far is acknowledged, or committed."""
        self._callbacks.append((self._sent, callback))
        self._acknowledge(self._acknowledged)

    def poll(self, timeout: float = 0) -> None:
        self._poll_reports(self.producer.poll, timeout)

    def send_now(self) -> None:
        """Have what is queued sent now. The client waits for no fuller batch during a flush."""
        self._poll_reports(self.producer.flush, 0.002)

    def flush(self) -> None:
        """Return once everything has been acknowledged. An empty queue alone does not show that."""
        with self._adapting_max_in_flight():
            self._drain()

    def commit_transaction(
        self,
        offsets: list[TopicPartition],
        group: str,
        group_metadata: Any,
        last_check: Callable[[], None] = lambda: None,
    ) -> None:
        """Commit the messages and the group's offsets together, unless `last_check` raises."""
        self._begin()
        with self._adapting_max_in_flight():
            self._drain()
            if offsets:
                step = partial(self.producer.send_offsets_to_transaction, offsets, group_metadata)
                action = f"Committing the offsets of the group {group}"
                self._transact(action, step, Acl("Read", "group", group))
            last_check()
            self._transact("Committing a transaction", self.producer.commit_transaction)
        self.in_transaction = False
        self._acknowledge(self._sent)

    def abort_transaction(self) -> None:
        if self.in_transaction:
            self._transact("Aborting a transaction", self.producer.abort_transaction)
        self._callbacks.clear()
        self._refusals.clear()
        self._acknowledged = self._flushed = self._sent
        self.in_transaction = False

    def close(self) -> None:
        """Give up whatever has not been committed. This can block: see `Closer`."""
        self.producer.purge()
        if self._step:
            self._step.wait(inf)  # a client must not be closed during a call
        # If this fails, the next holder of the id or the broker's timeout aborts it.
        with suppress(KafkaException):
            if self.in_transaction:
                self.producer.abort_transaction(2)
        self.producer.close()

    @contextmanager
    def _adapting_max_in_flight(self) -> Iterator[None]:
        start, waiting = monotonic(), self._sent - self._acknowledged
        try:
            yield
        finally:
            self._flushed = self._sent
            self.limits.adapt_max_in_flight(waiting, monotonic() - start)

    def _drain(self) -> None:
        while self._poll_reports(self.producer.flush, 0.1):
            self._heartbeat()

    def _poll_reports(self, call: Callable[[float], int], timeout: float) -> int:
        """Take the delivery reports and errors that have come, and raise the first failure."""
        try:
            result = call(timeout)
        except (KafkaException, SystemError) as error:
            # A fatal error comes wrapped when a delivery report follows it in the same call.
            cause: BaseException = error
            while not isinstance(cause, KafkaException):
                if cause.__cause__ is None:
                    raise
                cause = cause.__cause__
            raise self._failure(cause.args[0]) from cause
        if self._refusals:
            raise self._failure(self._refusals[0].error)
        if not self.transactional_id:
            self._acknowledge(self._sent - len(self.producer))
        return result

    def _acknowledge(self, messages: int) -> None:
        if messages > self._acknowledged:
            self._acknowledged = messages
            self.limits.waiting_since = None if self.is_empty else monotonic()
        while self._callbacks and self._callbacks[0][0] <= self._acknowledged:
            self._callbacks.popleft()[1]()

    def _begin(self) -> None:
        if self.transactional_id and not self.in_transaction:
            try:
                self.producer.begin_transaction()
            except KafkaException as error:
                raise self._failure(error.args[0]) from error
            self.in_transaction = True

    def _transact(self, action: str, step: Callable[[float], None], *acls: Acl) -> None:
        """Run a step on a thread, since `send_offsets_to_transaction` can ignore its timeout."""
        start = monotonic()

        def seconds_left() -> float:
            return start + _STEP_SECONDS + self.limits.throttle_seconds - monotonic()

        while seconds_left() > 0:
            self._step = Task("transaction", partial(step, seconds_left()))
            if not self._step.wait(seconds_left() + 0.5, self._heartbeat):
                break
            try:
                return self._step.result()
            except KafkaException as failure:
                if (error := failure.args[0]).code() in _REBALANCED:
                    message = f"{action} failed: {error_text(error)}"
                    raise OffsetsRefused(message, "delivery", error.code()) from failure
                if not error.retriable():
                    raise self._failure(error, None, action, *acls) from failure
            sleep(0.1)
            self._heartbeat()
        raise TransientError(f"{action} got no answer within {monotonic() - start:.0f} s")

    def _failure(
        self, error: KafkaError, topic: str | None = None, action: str = "Publishing", *acls: Acl
    ) -> UserError | TransientError:
        """The exception for an error, or for the refusal that is behind it."""
        for refusal in self._refusals:
            if refusal.error.code() not in _SECONDARY:
                error, topic = refusal.error, refusal.topic
                break
        acls += (Acl("Write", "transactional id", str(self.transactional_id)),)
        if topic:
            action, acls = f"Publishing to {topic}", (*acls, Acl("Write", "topic", topic))
            refusals = [refusal for refusal in self._refusals if refusal.topic == topic]
            if change := self.limits.topics[topic].tighten(refusals):
                message = f"The topic {topic} refused a batch ({error_text(error)}), so {change}"
                return TransientError(message, "delivery")
        failure = classify(error, action, *acls)
        if isinstance(failure, TransientError):
            return TransientError(failure.reason.message, "delivery")
        return failure


def headers_size(headers: Sequence[tuple[str, Any]]) -> int:
    """Bytes on the wire, at most."""
    return sum(len(name.encode()) + len(value or b"") + 8 for name, value in headers)


def _note_refusal(
    refusals: list[DeliveryFailure],
    error: KafkaError | None,
    message: Message,
    extra_bytes: int = 0,
) -> None:
    if error:
        size = len(message) + len(message.key() or b"") + extra_bytes
        refusals.append(
            DeliveryFailure(str(message.topic()), error, size, message.key() is not None)
        )
