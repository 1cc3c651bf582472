"""Publish messages, and know for certain when all of them have arrived."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster, Pulse

_KEPT_OF_OVERSIZED = 100_000  # bytes of a dead letter that is too large to send whole


class DeliveryFailed(UserError):
    """Something sent since the last commit has not arrived. Going back to there may help."""


def _failure(what: str, error: KafkaException) -> DeliveryFailed:
    return DeliveryFailed(f"{what} failed: {error.args[0].str()}.")


class Sink:
    """With a `transactional_id`, all that is sent between two commits is one transaction.

    Without, a `patient` sink waits out an outage of any length.
    """

    def __init__(
        self,
        cluster: Cluster,
        pulse: Pulse,
        transactional_id: str | None = None,
        *,
        patient: bool = True,
    ) -> None:
        self._pulse, self.transactional = pulse, transactional_id is not None
        self._failure: str | None = None
        self.in_transaction = False
        fixed: dict[str, Any] = {"on_delivery": self._failed, "delivery.report.only.error": True}
        defaults = {"message.timeout.ms": 0 if patient else 30_000}
        if transactional_id:
            fixed["transactional.id"] = transactional_id
            defaults = {"transaction.timeout.ms": 30_000}
        self.producer = cluster.producer(defaults, **fixed)

    def start(self) -> None:
        """End the transaction that an earlier holder of the id left open, and fence that off."""
        if self.transactional:
            self._transact(self.producer.init_transactions)

    def send(
        self, topic: str, values: Iterable[bytes], keys: Iterable[Any], **options: Any
    ) -> None:
        self._begin()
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
                        self._pulse()
        except KafkaException as error:
            self.poll()  # a delivery report names the cause better
            raise _failure(f"Publishing to {topic}", error) from error
        self.poll()

    def dead_letter(self, topic: str, message: Message, reason: str) -> None:
        """The message's own key, value and headers, and headers that say whence and why."""
        origin = {
            "imbframe.topic": message.topic(),
            "imbframe.partition": str(message.partition()),
            "imbframe.offset": str(message.offset()),
            "imbframe.reason": reason[:1000].encode(errors="replace"),
        }
        value: Any = message.value()
        try:
            own = list(message.headers() or ())
        except (UnicodeDecodeError, SystemError):  # the client cannot give names that are not UTF-8
            own = []
        try:
            self.send(topic, [value], [message.key()], headers=[*own, *origin.items()])
        except DeliveryFailed as failure:
            cause = failure.__cause__
            if not cause or cause.args[0].code() != KafkaError.MSG_SIZE_TOO_LARGE:
                raise
            headers = origin | {"imbframe.truncated": str(len(message))}
            self.send(topic, [(value or b"")[:_KEPT_OF_OVERSIZED]], [None], headers=headers)

    def poll(self, timeout: float = 0) -> None:
        self._serve(self.producer.poll, timeout)

    def hurry(self) -> None:
        """Have what is queued sent now. The client waits for no fuller batch during a flush."""
        self._serve(self.producer.flush, 0.002)

    def flush(self) -> None:
        """Return once everything has been acknowledged. An empty queue alone does not show that."""
        while self._serve(self.producer.flush, 0.25):
            self._pulse()

    def commit_transaction(self, offsets: list[TopicPartition], group: Any) -> None:
        self._begin()
        self.flush()
        if offsets:
            self._transact(partial(self.producer.send_offsets_to_transaction, offsets, group))
        self._transact(self.producer.commit_transaction)
        self.in_transaction = False

    def close(self) -> None:
        """Give up whatever has not been committed."""
        self.producer.purge()
        if self.in_transaction:
            try:
                self.producer.abort_transaction(2)
            except KafkaException:
                return  # the next holder of the id, or the broker's timeout, will abort it

    def _serve(self, call: Callable[[float], int], timeout: float) -> int:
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
            raise _failure("Publishing", cause) from cause
        if self._failure:
            raise DeliveryFailed(self._failure)
        return result

    def _begin(self) -> None:
        if self.transactional and not self.in_transaction:
            self._transact(lambda _: self.producer.begin_transaction())
            self.in_transaction = True

    def _transact(self, step: Callable[[float], None]) -> None:
        while True:
            try:
                return step(2.0)
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise _failure("The transaction", error) from error
            self._pulse()

    def _failed(self, error: KafkaError | None, message: Message) -> None:
        if error and not self._failure:
            self._failure = f"Publishing to {message.topic()} failed: {error.str()}."
