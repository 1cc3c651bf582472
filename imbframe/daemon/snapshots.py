"""The two ends of the snapshot topic: the learner's publisher, and a scorer's consumer."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from time import monotonic, time

from confluent_kafka import Message

from imbframe.daemon.compacted import DeletionWatch, TopicFollower, retention_problem
from imbframe.daemon.runtime import Runtime
from imbframe.engine.predictor import Predictor, Snapshot, spec_of
from imbframe.io.kafka.signing import Refused
from imbframe.io.kafka.sink import Sink
from imbframe.io.kafka.snapshots import UNTRAINED, SnapshotCodec

log = logging.getLogger(__name__)

_REPUBLISH_SECONDS = 3600.0  # where the topic's retention cannot be read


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
        self._snapshots = SnapshotCodec(
            settings.snapshot_topic, settings.group, settings.snapshot_key
        )
        self._republish_interval = inf if config else _REPUBLISH_SECONDS
        if problem := retention_problem(settings.snapshot_topic, config):
            log.warning("%s Meanwhile, the learner republishes it in time.", problem)
            retention = int(config.get("retention.ms", -1)) / 1000
            self._republish_interval = min(
                retention / 3 if retention > 0 else inf, _REPUBLISH_SECONDS
            )
        self._version, self._published_at, self._layout = -1, -inf, predictor().model.layout
        self._watch = DeletionWatch(runtime.cluster, settings.snapshot_topic)

    def is_due(self, *, last: bool = False) -> bool:
        """Whether to publish now. With `last`, a changed model ignores `snapshot_interval`."""
        age = monotonic() - self._published_at
        model = self._predictor().model
        if model.version != self._version or model.layout is not self._layout:
            wait = 0.9 * self._runtime.settings.snapshot_interval
            if last or not self._version or age >= wait:
                return True
        return age >= self._republish_interval or self._watch.is_deleted

    def publish(self) -> None:
        self._version, self._published_at = self._predictor().model.version, monotonic()
        self._layout = self._predictor().model.layout
        self._watch.expect(0)
        snapshot = self._predictor().get_snapshot()
        parts = self._snapshots.publish(self._sink, snapshot, trained=self._version > 0)
        self._sink.when_acknowledged(partial(self._on_acknowledged, parts, time()))

    def check(self) -> None:
        self._watch.task.check()

    def stop(self) -> None:
        self._watch.task.stop()

    def _on_acknowledged(self, parts: int, timestamp: float) -> None:
        self._watch.expect(parts)
        self._runtime.health.metrics.timestamps["snapshot"] = timestamp


class SnapshotConsumer(TopicFollower):
    """Reads snapshots and builds their models on a thread, so that a swap is one assignment.

    Attributes:
        latest: The latest snapshot that could be loaded, if there has been one.
    """

    def __init__(self, runtime: Runtime) -> None:
        settings, self._specs, self._fitters = (
            runtime.settings,
            runtime.model_specs,
            runtime.fitters,
        )
        self._snapshots = SnapshotCodec(
            settings.snapshot_topic, settings.group, settings.snapshot_key
        )
        self.latest: Snapshot | None = None
        self._body = b""  # of the model in service
        self._candidates: list[tuple[bytes, float]] = []  # the latest two, with their timestamps
        self._untrained: list[tuple[bytes, float]] = []  # if the topic ends with one
        super().__init__(runtime, settings.snapshot_topic, "snapshot", "first snapshot")

    def _take(self, message: Message) -> None:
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

    def _at_end(self) -> None:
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
                spec = spec_of(state := SnapshotCodec.open(body), self._specs)
                self.latest = Snapshot.restore(
                    spec, state, None if spec.is_stream else self._fitters()
                )
            except Exception as cause:  # whatever is wrong with it, the model in service stays
                self._refuse(cause)
                return False
            self._body = body
            if self.latest.model.version and self.latest.model.name != earlier:
                log.info("The model is %s, version %d.", spec.name, self.latest.model.version)
        self._health.metrics.timestamps["snapshot"] = published
        return True
