"""Keep a scorer's model up to date with the learner's snapshots."""

import logging
import threading

from confluent_kafka import (
    OFFSET_BEGINNING,
    KafkaError,
    KafkaException,
    TopicPartition,
)

from imbframe.daemon.session import (
    POLL_SECONDS,
    Equipment,
)
from imbframe.engine.scorer import Scorer
from imbframe.io.kafka.snapshots import Refused, Snapshots

log = logging.getLogger(__name__)


class Follower:
    """Reads snapshots and builds their models on a thread, so that a swap is one assignment."""

    def __init__(self, equipment: Equipment) -> None:
        settings, self._recipe = equipment.settings, equipment.recipes[0]
        self._cluster, self._vitals = equipment.cluster, equipment.vitals
        self._snapshots = Snapshots(settings.snapshot_topic, settings.group, settings.snapshot_key)
        self._group = f"{settings.group}.snapshots"
        self._fitter = None if self._recipe.is_stream else equipment.fitters()
        self.scorer = Scorer(self._recipe)
        self.caught_up, self.stop = threading.Event(), threading.Event()
        threading.Thread(target=self._follow, name="snapshots", daemon=True).start()

    def _follow(self) -> None:
        topic = self._snapshots.topic
        while not self._topic_exists():
            if not self.caught_up.is_set():
                log.warning(
                    "There is no topic %s yet: answers are null until a learner runs.", topic
                )
            self.caught_up.set()
            if self.stop.wait(0.5):
                return
        options = {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 100}
        with self._cluster.consumer(self._group, options) as consumer:
            consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
            bodies: list[tuple[bytes, float]] = []
            while not self.stop.is_set():
                message = consumer.poll(POLL_SECONDS)
                if message is None:
                    continue
                if not (error := message.error()):
                    try:
                        if body := self._snapshots.assemble(message):
                            bodies = [*bodies[-1:], (body, message.timestamp()[1] / 1000)]
                    except Refused as cause:
                        self._refuse(cause)
                elif error.code() == KafkaError._PARTITION_EOF:
                    while bodies and not self._adopt(*bodies.pop()):
                        pass
                    bodies = []
                    self.caught_up.set()
                else:
                    log.warning("Reading %s: %s.", topic, error.str())

    def _topic_exists(self) -> bool:
        while not self.stop.is_set():
            try:
                return self._snapshots.topic in self._cluster.topics(3)
            except KafkaException:
                continue
        return False

    def _adopt(self, body: bytes, published: float) -> bool:
        try:
            self.scorer = Scorer(self._recipe, Snapshots.open(body), self._fitter)
        except Exception as cause:  # whatever is wrong with it, the model in service stays
            self._refuse(cause)
            return False
        if "snapshot" not in self._vitals.moments:
            log.info("Answering with version %d.", self.scorer.first.version)
        self._vitals.moments["snapshot"] = published
        return True

    def _refuse(self, cause: Exception) -> None:
        self._vitals.counts["snapshots_refused"] += 1
        if self._vitals.counts["snapshots_refused"].bit_count() == 1:
            log.error("A snapshot is refused: %s", cause)
