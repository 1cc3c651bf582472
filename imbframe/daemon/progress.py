"""Whether records wait while no answer is acknowledged, and why."""

from contextlib import suppress
from math import inf
from time import monotonic

from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.errors import Acl, NotReady, TransientError
from imbframe.io.kafka.limits import ProducerLimits
from imbframe.io.kafka.metadata import MetadataPoller
from imbframe.io.kafka.source import Source
from imbframe.io.kafka.topics import describe_topic, topic_config
from imbframe.io.threads import Task

STALL_SECONDS = 15.0  # longer than the cluster takes to replace a dead broker
_DIAGNOSIS_SECONDS = 5.0
_STALLED = "Records wait, and no answer is acknowledged"


class ProgressMonitor:
    """Watches the two places where a stream can stall: the fetch, and the delivery."""

    def __init__(
        self, source: Source, metadata: MetadataPoller, limits: ProducerLimits, written: list[str]
    ) -> None:
        self._source, self._metadata, self._limits = source, metadata, limits
        self._written = written
        self._positions: object = None
        self._read_at = monotonic()
        self._diagnosis: Task[NotReady] | None = None
        self._diagnosed_at = -inf
        self._unexplained = NotReady("delivery", f"{_STALLED} for {' or '.join(written)}")
        self._reason = self._unexplained

    def unread(self) -> list[Partition]:
        """The partitions with messages to read. None has while a limit holds back the merge."""
        if self._source.is_held:
            return []
        return [partition for partition, count in self._source.available().items() if count]

    def check(self) -> tuple[float | None, NotReady | None]:
        """Since when records have waited in vain, if they do; and if that is too long, why."""
        now, unread = monotonic(), self.unread()
        if not unread or self._positions != self._source.positions:
            self._positions, self._read_at = self._source.positions.copy(), now
        if (since := self._limits.waiting_since) is not None:
            self._poll_diagnosis(now - since)
            return since, self._reason if now - since > STALL_SECONDS else None
        if not unread:
            return None, None
        reason = NotReady("fetch", "Records wait on {}[{}], but none is fetched".format(*unread[0]))
        return self._read_at, reason if now - self._read_at > STALL_SECONDS else None

    def _poll_diagnosis(self, waited: float) -> None:
        """The producer retries in silence, so a thread asks the brokers what is wrong."""
        task, is_due = self._diagnosis, monotonic() - self._diagnosed_at > _DIAGNOSIS_SECONDS
        if task and task.done:
            self._reason, self._diagnosis = task.result(), None
        elif not task and waited > 0.8 * STALL_SECONDS and is_due:
            self._diagnosis, self._diagnosed_at = Task("diagnosis", self._diagnose), monotonic()

    def _diagnose(self) -> NotReady:
        for topic in self._written:
            with suppress(TransientError):
                if found := self._topic_problem(topic):
                    return NotReady(found.cause, f"{_STALLED}: {found.message}")
        if self._limits.throttle_seconds:
            return NotReady("quota", f"{_STALLED}: the brokers throttle this client for its quota")
        return self._unexplained

    def _topic_problem(self, name: str) -> NotReady | None:
        cluster = self._metadata.cluster
        if not (topic := describe_topic(cluster, Acl("Write", "topic", name))):
            return NotReady("topic", f"the topic {name} has been deleted")
        needed = topic_config(cluster, name).get("min.insync.replicas")
        return next(topic.write_problems(name, needed), None)
