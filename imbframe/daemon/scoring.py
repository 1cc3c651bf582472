"""The role `scorer`: share the input as a consumer group, and answer with the latest snapshot."""

import logging
import secrets
from contextlib import ExitStack
from time import time

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaException,
    TopicPartition,
)

from imbframe.daemon.follower import Follower
from imbframe.daemon.session import (
    TRANSACTION_SECONDS,
    Equipment,
    Session,
    Timer,
    return_memory,
)
from imbframe.engine.contender import Contender
from imbframe.engine.scorer import Scorer
from imbframe.io.kafka.claim import SCORERS_MARK
from imbframe.io.kafka.sink import DeliveryFailed
from imbframe.io.kafka.source import Position, Source
from imbframe.io.kafka.survey import Survey

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0


class Scoring(Session):
    """Its only state is the group's offsets."""

    def __init__(self, equipment: Equipment, stack: ExitStack, follower: Follower) -> None:
        settings, cluster = equipment.settings, equipment.cluster
        super().__init__(equipment, stack, f"{settings.group}.scorer.{secrets.token_hex(8)}")
        self._follower, self.scorer = follower, Scorer(equipment.recipes[0])
        consumer = cluster.consumer(settings.group, member=True)
        self.source = Source(consumer, skip_lost=settings.on_lost_offsets == "skip")
        self._committed: list[TopicPartition] = []
        self._failure: Exception | None = None
        self._abandoned = False
        stack.callback(self._leave)
        self.survey = Survey(cluster, dict.fromkeys(settings.input))
        stack.callback(self.survey.stop)
        self.survey.look()
        self.report_missing_topics()
        self.survey.start()
        self.sink.start()

    @property
    def first(self) -> Contender:
        return self.scorer.first

    def not_ready(self) -> str:
        behind = "" if self._follower.caught_up.is_set() else "reading the latest snapshot"
        return super().not_ready() or behind

    def run(self) -> None:
        # Joining before the latest snapshot is in would answer real records with nulls.
        while self.survey.missing or not self._follower.caught_up.is_set():
            self._follower.stop.wait(0.05)
            self.vitals.pulse()
            if self.vitals.stop_asked:
                return
        self.source.consumer.subscribe(
            self.settings.input, self._on_assign, self._on_revoke, self._on_lost
        )
        self._loop(
            Timer(
                self._commit, TRANSACTION_SECONDS if self.sink.transactional else _COMMIT_SECONDS
            ),
            Timer(return_memory, self.settings.checkpoint_interval),
        )
        self._commit()

    def _step(self, timeout: float) -> None:
        messages = self.source.fetch(timeout)
        if self._failure:
            raise self._failure
        if (newest := self._follower.scorer) is not self.scorer:
            # An alert budget is this scorer's own, and no snapshot tops it up.
            newest.first.credit, self.scorer = self.first.credit, newest
        if messages:
            self.vitals.counts["records"] += len(messages)
            codec, numeric = self.equipment.codec, self.scorer.schema.numeric
            records, decoded, _ = self.desk.decode(codec, messages, numeric)
            self.desk.answer(decoded, self.scorer.process(records))
            self.source.take(messages)
        self.source.settle(self.source.ends)
        self.vitals.counts["lost_positions"] += len(self.source.restarted)
        self.source.restarted.clear()

    def _commit(self) -> None:
        positions = self.source.positions.items()
        offsets = [
            TopicPartition(*p, at.offset, SCORERS_MARK) for p, at in positions if at.offset >= 0
        ]
        unchanged = [(p, p.offset) for p in offsets] == [(p, p.offset) for p in self._committed]
        if unchanged and not self.sink.in_transaction:
            return
        if self.sink.transactional:
            self.sink.commit_transaction(offsets, self.source.consumer.consumer_group_metadata())
        else:
            self.sink.flush()  # an offset is committed only once its answer has been acknowledged
            try:
                if offsets:
                    self.source.consumer.commit(offsets=offsets, asynchronous=False)
            except KafkaException as error:  # at worst, the next owner repeats some answers
                log.info("Offsets were not committed: %s.", error.args[0].str())
                return
        self._committed = offsets
        self.vitals.counts["commits"] += 1
        self.vitals.moments["checkpoint"] = time()

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        assigned = [(p.topic, p.partition) for p in partitions]
        everything = [TopicPartition(*p) for p in {*assigned, *self.survey.partitions}]
        try:
            found = {(p.topic, p.partition): p.offset for p in consumer.committed(everything, 60)}
        except KafkaException as error:
            self._failure = error
            return
        # Once the group has begun, a partition without an offset is one that has been added.
        is_new = self.settings.start == "latest" and max(found.values()) < 0
        first = OFFSET_END if is_new else OFFSET_BEGINNING
        self.source.assign({p: Position(found[p] if found[p] >= 0 else first) for p in assigned})
        log.info("Answering %d partitions.", len(self.source.positions))

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        try:
            if not (self._abandoned or self._failure):
                self._commit()
        except Exception as error:  # raised through the client, it would cut the rebalance short
            self._failure = error
        self.source.release([(p.topic, p.partition) for p in partitions])

    def _on_lost(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """Another scorer may have these already, so nothing is committed for them."""
        self.source.release([(p.topic, p.partition) for p in partitions])
        if self.sink.in_transaction:
            self._failure = DeliveryFailed("The group took this scorer's partitions away.")

    def _leave(self) -> None:
        self._abandoned = True
        self.source.consumer.close()
