"""The publishing of each record's answer, or of its dead letter."""

import logging
from collections import Counter
from collections.abc import Mapping
from functools import partial
from itertools import compress
from time import monotonic, time
from typing import Any

import numpy as np
from confluent_kafka import Message

from imbframe.daemon.decoder import Decoded
from imbframe.daemon.process_metrics import ProcessMetrics
from imbframe.daemon.settings import Settings
from imbframe.engine.answers import Answers, Outcome
from imbframe.engine.fields.batch import Faults
from imbframe.engine.labels.classes import label_text
from imbframe.engine.rows import NULL
from imbframe.io.answers import encode_answers
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.dead_letters import dead_letter, origin_key
from imbframe.io.kafka.sink import Sink
from imbframe.io.kafka.source import Position, epoch_of, partition_of

log = logging.getLogger(__name__)

_TIMED_ONE_IN = 16


class Publisher:
    """Sends answers and dead letters, and counts them once they are acknowledged.

    Attributes:
        answered_to: Messages before these positions have had their answers, and get none again.
    """

    def __init__(self, settings: Settings, sink: Sink, metrics: ProcessMetrics) -> None:
        self._settings, self._sink, self._metrics = settings, sink, metrics
        self.answered_to: dict[Partition, Position] = {}
        self._quiet_until = 0.0

    def answer(self, decoded: Decoded, outcome: Outcome) -> None:
        """Publish the outcome of a batch of decoded messages."""
        messages, encode = (
            decoded.messages,
            partial(encode_answers, ids=outcome.ids, origins=decoded.origins),
        )
        topic, faults = str(self._settings.output), dict(outcome.rejected)
        limits = self._sink.limits.topics[topic]
        unanswered = (
            np.array(list(map(self._is_unanswered, messages)), bool) if self.answered_to else None
        )
        keys: list[Any] = list(map(Message.key, messages))
        if limits.needs_key and None in keys:
            keys = [origin_key(m) if k is None else k for m, k in zip(messages, keys, strict=True)]
        longest_key = max(map(len, filter(None, keys)), default=0)
        for answers in outcome.answers:
            if unanswered is not None:
                answers = answers[unanswered[answers.indices]]
            payloads = encode(answers)
            if longest_key + max(map(len, payloads), default=0) > limits.message_bytes:
                pairs = zip(payloads, answers.select(keys), strict=True)
                fits = np.array([len(p) + len(k or b"") <= limits.message_bytes for p, k in pairs])
                reason = f"its key and answer pass the {limits.message_bytes:,} bytes of {topic}"
                faults |= dict.fromkeys(answers.indices[~fits].tolist(), reason)
                payloads = encode(answers := answers[fits])
            self._sink.send(topic, payloads, answers.select(keys))
            self._count(answers)
        self.reject(messages, faults)
        self._observe_latency(
            messages if unanswered is None else list(compress(messages, unanswered))
        )

    def reject(self, messages: list[Message], faults: Faults) -> None:
        topic, sent = self._settings.dead_letter_topic, 0
        for index, reason in sorted(faults.items()):
            if self._is_unanswered(message := messages[index]):
                letter = dead_letter(message, reason, topic, self._sink.limits.topics[topic])
                self._sink.send(topic, [letter.value], [letter.key], headers=letter.headers)
                sent += 1
                if monotonic() > self._quiet_until:
                    self._quiet_until = monotonic() + 60
                    where = *partition_of(message), message.offset()
                    log.warning("%s[%d]@%d went to %s: %s.", *where, topic, reason)
        if sent:
            self._sink.when_acknowledged(partial(self._metrics.counts.update, dead_letters=sent))

    def prune_answered_to(self, positions: Mapping[Partition, Position]) -> None:
        """Stop checking partitions that have been read past what was published."""
        self.answered_to = {
            partition: end
            for partition, end in self.answered_to.items()
            if (at := positions.get(partition)) is None
            or _precedes(at.offset, at.leader_epoch, end)
        }

    def _is_unanswered(self, message: Message) -> bool:
        end = self.answered_to.get(partition_of(message))
        return end is None or not _precedes(message.offset() or 0, epoch_of(message), end)

    def _count(self, answers: Answers) -> None:
        classes: Counter[str] = Counter()
        if not answers.predictions.is_null:
            counts = np.bincount(answers.predictions.codes - NULL)[1:].tolist()
            classes.update(dict(zip(map(label_text, answers.labels), counts, strict=False)))
        bands = Counter(() if answers.bands is None else answers.bands.tolist())
        self._sink.when_acknowledged(
            partial(self._metrics.add_answers, len(answers.indices), classes, bands)
        )

    def _observe_latency(self, messages: list[Message]) -> None:
        """Each timed message stands for those after it, which waited no longer."""
        stamps = np.array([m.timestamp()[1] for m in messages[::_TIMED_ONE_IN]]) / 1000
        weights = np.minimum(len(messages) - _TIMED_ONE_IN * np.arange(len(stamps)), _TIMED_ONE_IN)
        self._metrics.observe_latency(np.maximum(time() - stamps, 0), weights * (stamps > 0))


def _precedes(offset: int, leader_epoch: int, end: Position) -> bool:
    """A lower offset of a later epoch was written after a truncation, and so is new."""
    return offset < end.offset and not 0 <= end.leader_epoch < leader_epoch
