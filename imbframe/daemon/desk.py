"""From messages to records, and from the engine's outcome to exactly one message for each."""

import logging
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep, time
from typing import Any

import numpy as np
from confluent_kafka import Message

from imbframe.daemon.settings import Settings
from imbframe.daemon.vitals import Vitals
from imbframe.engine.answers import Answers, Outcome
from imbframe.engine.batch import Batch, Columns, Records
from imbframe.engine.classes import label_text
from imbframe.engine.values import Faults
from imbframe.io.json_codec import JsonCodec, encode_answers
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.sink import Sink
from imbframe.io.kafka.source import partition_of
from imbframe.plugin import Codec, CodecUnavailable

log = logging.getLogger(__name__)

MAX_RECORD_BYTES = 8 << 20
_TIMED_ONE_IN = 16


class Desk:
    """Attributes:
    published: Messages below these offsets have had their answers, and get none again.
    """

    def __init__(self, settings: Settings, sink: Sink, vitals: Vitals) -> None:
        self._settings, self._sink, self._vitals = settings, sink, vitals
        self.published: dict[Partition, int] = {}
        self.waiting_for = ""
        self._quiet_until = 0.0

    def decode(
        self,
        codec: Codec,
        messages: list[Message],
        numeric: frozenset[str] = frozenset(),
        *,
        rejects: bool = True,
    ) -> tuple[Batch, list[Message], list[int]]:
        """The records, the messages that they are of, and the indices of the other messages.

        If it `rejects`, those become dead letters.
        """
        if isinstance(codec, JsonCodec) and max(map(len, messages)) <= MAX_RECORD_BYTES:
            # If that fails, find out which message it was, and why.
            with suppress(ValueError, TypeError, RecursionError, CodecUnavailable):
                payloads: list[Any] = list(map(Message.value, messages))
                return Columns(codec.decode_columns(payloads, numeric)), messages, []
        records, faults = [], {}
        for index, message in enumerate(messages):
            try:
                records.append(self._patiently(codec.decode, message.value()))
            except (ValueError, RecursionError) as error:
                faults[index] = str(error) or repr(error)
        if rejects:
            self.reject(messages, faults)
        decoded = [message for index, message in enumerate(messages) if index not in faults]
        return Records(records), decoded, list(faults)

    def answer(self, messages: list[Message], outcome: Outcome) -> None:
        """`messages` are those that were decoded, so the outcome's rows index them."""
        fresh = np.array(list(map(self._is_fresh, messages))) if self.published else None
        keys = list(map(Message.key, messages))
        for answers in outcome.answers:
            if fresh is not None:
                own = fresh[answers.rows]
                answers = Answers(
                    answers.rows[own], answers.said[own], answers.labels, answers.version
                )
            payloads = encode_answers(answers, outcome.ids, self._settings.model[0])
            topic = str(self._settings.output)
            self._sink.send(topic, payloads, answers.own(keys))
            self._count(answers)
        self.reject(messages, outcome.rejected)
        self._time(messages)

    def reject(self, messages: list[Message], faults: Faults) -> None:
        topic = self._settings.dead_letter_topic
        for index, reason in sorted(faults.items()):
            if self._is_fresh(message := messages[index]):
                self._sink.dead_letter(topic, message, reason)
                self._vitals.counts["dead_letters"] += 1
                if monotonic() > self._quiet_until:
                    self._quiet_until = monotonic() + 60
                    where = *partition_of(message), message.offset()
                    log.warning("%s[%d]@%d went to %s: %s.", *where, topic, reason)

    def forget_before(self, offsets: dict[Partition, int]) -> None:
        """Stop checking partitions that have been read past what was published."""
        self.published = {p: o for p, o in self.published.items() if offsets.get(p, 0) < o}

    def _is_fresh(self, message: Message) -> bool:
        return (message.offset() or 0) >= self.published.get(partition_of(message), 0)

    def _patiently(self, decode: Callable[[bytes], dict[str, Any]], payload: Any) -> dict[str, Any]:
        if payload is None:
            raise ValueError("it has no value")
        if len(payload) > MAX_RECORD_BYTES:
            raise ValueError(f"it is larger than {MAX_RECORD_BYTES >> 20} MiB")
        pause = 0.1
        while True:
            try:
                record = decode(payload)
            except CodecUnavailable as error:
                if not self.waiting_for:
                    log.warning("%s. Waiting.", error)
                self.waiting_for = str(error)
                self._vitals.pulse()
                sleep(pause := min(2 * pause, 2.0))
            except BaseException:
                self.waiting_for = ""
                raise
            else:
                self.waiting_for = ""
                return record

    def _count(self, answers: Answers) -> None:
        self._vitals.counts["answers"] += len(answers.rows)
        if not answers.is_null:
            counts = np.bincount(answers.said[:, 0].astype(np.int64)).tolist()
            for label, count in zip(answers.labels, counts, strict=False):
                self._vitals.predictions[label_text(label)] += count

    def _time(self, messages: list[Message]) -> None:
        """Each timed message stands for those after it, which waited no longer."""
        stamps = np.array([m.timestamp()[1] for m in messages[::_TIMED_ONE_IN]]) / 1000
        weights = np.minimum(len(messages) - _TIMED_ONE_IN * np.arange(len(stamps)), _TIMED_ONE_IN)
        self._vitals.observe_latency(np.maximum(time() - stamps, 0), weights * (stamps > 0))
