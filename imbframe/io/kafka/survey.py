"""Ask the cluster for its partitions and their ends, on a thread, so that no record waits."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster, Partition

log = logging.getLogger(__name__)

_PERIOD, _TIMEOUT = 1.0, 3.0
_ROUNDS_PER_LISTING = 5


@dataclass(frozen=True)
class Findings:
    clock: float  # as it stood before the brokers were asked
    ends: dict[Partition, int]  # of every partition that is wanted


class Survey:
    """`wanted` gives each topic's partitions, or None for all. `errand` runs after each round."""

    def __init__(
        self,
        cluster: Cluster,
        wanted: Mapping[str, list[int] | None],
        clock: Callable[[], float] = float,
        errand: Callable[[], None] = lambda: None,
    ) -> None:
        self._cluster, self._wanted, self._clock, self._errand = cluster, wanted, clock, errand
        self.partitions: list[Partition] = []
        self.findings = Findings(-float("inf"), {})
        self.reachable = True
        self._failure: UserError | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name="survey", daemon=True)

    @property
    def missing(self) -> list[str]:
        return sorted(self._wanted.keys() - {topic for topic, _ in self.partitions})

    def look(self, *, relist: bool = True) -> None:
        clock = self._clock()
        if relist:
            topics = self._cluster.topics(_TIMEOUT)
            for topic in self._wanted.keys() & topics.keys():
                for absent in sorted(set(self._wanted[topic] or ()) - set(topics[topic])):
                    raise UserError(f"partitions names {absent}, which {topic} does not have.")
            self.partitions = [
                (topic, partition)
                for topic, subset in self._wanted.items()
                for partition in topics.get(topic, ())
                if subset is None or partition in subset
            ]
        if self.partitions:
            futures = self._cluster.admin.list_offsets(
                {TopicPartition(*partition): OffsetSpec.latest() for partition in self.partitions},
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=_TIMEOUT,
            )
            ends = {(p.topic, p.partition): found.result().offset for p, found in futures.items()}
            for (topic, partition), end in ends.items():
                if end < 0:  # how the client reports one broker of several that does not answer
                    cause = f"the leader of {topic}[{partition}] is not answering"
                    raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE, cause))
            self.findings = Findings(clock, ends)

    def start(self) -> None:
        self._thread.start()

    def check(self) -> None:
        """Raise what the errand has raised."""
        if self._failure:
            raise self._failure

    def stop(self) -> bool:
        """Whether the thread has ended, which it may not while the cluster is away."""
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join(1)
        return not self._thread.is_alive()

    def _repeat(self) -> None:
        rounds = 0
        while not self._stop.wait(_PERIOD):
            rounds += 1
            try:
                unsure = not self.reachable or bool(self.missing)
                self.look(relist=unsure or rounds % _ROUNDS_PER_LISTING == 0)
                self._errand()
            except UserError as error:
                self._failure = error
                return
            except KafkaException as error:
                if self.reachable:
                    cause = error.args[0].str()
                    log.warning(
                        "Kafka at %s is failing: %s. Waiting.", self._cluster.brokers, cause
                    )
                self.reachable = False
            else:
                if not self.reachable:
                    log.info("Kafka answers again.")
                self.reachable = True
