"""The two ends of the snapshot topic: the learner's publisher, and a scorer's consumer."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic, time

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message, TopicPartition

from imbframe.daemon.runtime import Runtime
from imbframe.daemon.session import POLL_SECONDS
from imbframe.engine.predictor import Predictor, Snapshot, spec_of
from imbframe.io.kafka.errors import Acl, Reason, TransientError, consumer_event
from imbframe.io.kafka.sink import Sink
from imbframe.io.kafka.snapshots import UNTRAINED, Refused, Snapshots
from imbframe.io.kafka.topics import describe_topic, end_offsets, start_offsets
from imbframe.io.threads import PeriodicTask, Task

log = logging.getLogger(__name__)

_REPUBLISH_SECONDS = 3600.0  # where the topic's retention cannot be read
_WATCH_SECONDS = 5.0


def retention_problem(topic: str, config: Mapping[str, str]) -> str:
    """A sentence that says so, if the snapshot topic's settings let it delete the latest one."""
    if "delete" not in (policy := config.get("cleanup.policy", "")):
        return ""
    return (
        f"The topic {topic} has cleanup.policy={policy}, so retention can delete the latest "
        "snapshot while the learner is down. Set cleanup.policy=compact."
    )


class SnapshotPublisher:
    """Publishes the learner's model and schema when they change, and before retention is due."""

    def __init__(
        self,
        runtime: Runtime,
        sink: Sink,
        predictor: Callable[[], Predictor],
        config: Mapping[str, str],
    ) -> None:
        settings = runtime.settings
        self._runtime, self._sink, self._predictor = runtime, sink, predictor
        self._snapshots = Snapshots(settings.snapshot_topic, settings.group, settings.snapshot_key)
        self._republish_interval = inf if config else _REPUBLISH_SECONDS
        if problem := retention_problem(settings.snapshot_topic, config):
            log.warning("%s Meanwhile, the learner republishes it in time.", problem)
            retention = int(config.get("retention.ms", -1)) / 1000
            self._republish_interval = min(
                retention / 3 if retention > 0 else inf, _REPUBLISH_SECONDS
            )
        self._version, self._published_at, self._layout = -1, -inf, predictor().model.layout
        self._acknowledged: tuple[float, int] | None = None  # when it was published, and its parts
        self._deleted = -inf  # when the last snapshot that was found missing had been published
        self._watch = PeriodicTask("snapshot retention", self._look_for_deletion, _WATCH_SECONDS)

    def is_due(self, *, last: bool = False) -> bool:
        """Whether to publish now. With `last`, a changed model ignores `snapshot_interval`."""
        age = monotonic() - self._published_at
        model = self._predictor().model
        if model.version != self._version or model.layout is not self._layout:
            wait = 0.9 * self._runtime.settings.snapshot_interval
            if last or not self._version or age >= wait:
                return True
        return age >= self._republish_interval or self._deleted == self._published_at

    def publish(self) -> None:
        self._version, self._published_at = self._predictor().model.version, monotonic()
        self._layout = self._predictor().model.layout
        self._acknowledged, snapshot = None, self._predictor().get_snapshot()
        parts = self._snapshots.publish(self._sink, snapshot, trained=self._version > 0)
        self._sink.when_acknowledged(
            partial(self._on_acknowledged, self._published_at, parts, time())
        )

    def check(self) -> None:
        self._watch.check()

    def stop(self) -> None:
        self._watch.stop()

    def _on_acknowledged(self, published_at: float, parts: int, timestamp: float) -> None:
        self._acknowledged = published_at, parts
        self._runtime.health.timestamps["snapshot"] = timestamp

    def _look_for_deletion(self) -> None:
        """Notice if retention has deleted the last snapshot, so that it is published again."""
        cluster, partition = self._runtime.cluster, (self._snapshots.topic, 0)
        if acknowledged := self._acknowledged:
            with suppress(TransientError):
                start = start_offsets(cluster, [partition])[partition]
                if end_offsets(cluster, [partition])[partition] - start < acknowledged[1]:
                    self._deleted = acknowledged[0]


class SnapshotConsumer:
    """Reads snapshots and builds their models on a thread, so that a swap is one assignment.

    Attributes:
        latest: The latest snapshot that could be loaded, if there has been one.
        waiting_for: Why there is none yet.
    """

    def __init__(self, runtime: Runtime) -> None:
        settings, self._specs = runtime.settings, runtime.model_specs
        self._cluster, self._health, self._group = runtime.cluster, runtime.health, settings.group
        self._snapshots = Snapshots(settings.snapshot_topic, settings.group, settings.snapshot_key)
        self._acl = Acl("Read", "topic", settings.snapshot_topic)
        self._fitters = runtime.fitters
        self.latest: Snapshot | None = None
        self.waiting_for = Reason("starting", "Reading the latest snapshot")
        self._body = b""  # of the model in service
        self._candidates: list[tuple[bytes, float]] = []  # the latest two, with their timestamps
        self._untrained: list[tuple[bytes, float]] = []  # if the topic ends with one
        self._refusal = ""
        self._stop = threading.Event()
        self.task = Task("snapshots", self._follow)

    def stop(self) -> None:
        self._stop.set()

    def _follow(self) -> None:
        while not self._topic_exists():
            if self._stop.wait(0.5):
                return
        options = {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 100}
        with self._cluster.consumer(self._group, options) as consumer:
            consumer.assign([TopicPartition(self._acl.name, 0, OFFSET_BEGINNING)])
            while not self._stop.is_set():
                if (message := consumer.poll(POLL_SECONDS)) is None:
                    continue
                if not (error := message.error()):
                    self._add_part(message)
                elif error.code() == KafkaError._PARTITION_EOF:
                    self._load_latest()
                else:
                    acls = self._acl, Acl("Read", "group", self._group)
                    self.waiting_for = consumer_event(error, f"Reading {self._acl.name}", *acls)

    def _topic_exists(self) -> bool:
        try:
            if describe_topic(self._cluster, self._acl):
                return True
            self._wait_for_learner()
        except TransientError as error:
            self.waiting_for = self._cluster.explain(error)
        return False

    def _add_part(self, message: Message) -> None:
        self._untrained = []
        try:
            if body := self._snapshots.assemble(message):
                whole = body, message.timestamp()[1] / 1000
                if (message.key() or b"").startswith(UNTRAINED):
                    self._untrained = [whole]
                else:
                    self._candidates = [*self._candidates[-1:], whole]
        except Refused as cause:
            self._refuse(cause)

    def _load_latest(self) -> None:
        """Load the newest valid snapshot. An untrained one never replaces a trained model."""
        is_trained = self.latest and self.latest.model.version
        candidates = [*reversed(self._candidates), *([] if is_trained else self._untrained)]
        self._candidates, self._untrained = [], []
        if not any(self._load(*candidate) for candidate in candidates):
            self._wait_for_learner()

    def _load(self, body: bytes, published: float) -> bool:
        if body != self._body:
            earlier = self.latest.model.name if self.latest and self.latest.model.version else None
            try:
                spec = spec_of(state := Snapshots.open(body), self._specs)
                self.latest = Snapshot.restore(
                    spec, state, None if spec.is_stream else self._fitters()
                )
            except Exception as cause:  # whatever is wrong with it, the model in service stays
                self._refuse(cause)
                return False
            self._body = body
            if self.latest.model.version and self.latest.model.name != earlier:
                log.info("The model is %s, version %d.", spec.name, self.latest.model.version)
        self._health.timestamps["snapshot"] = published
        return True

    def _wait_for_learner(self) -> None:
        refusal = f". One was refused: {self._refusal}" if self._refusal else ""
        message = f"Waiting for the learner's first snapshot on {self._acl.name}{refusal}"
        self.waiting_for = Reason("snapshot", message)

    def _refuse(self, cause: Exception) -> None:
        self._refusal = str(cause).rstrip(".")
        self._health.counts["snapshots_refused"] += 1
        if self._health.counts["snapshots_refused"].bit_count() == 1:
            log.error("A snapshot is refused: %s", cause)
