"""What a session of either role starts from, and what the exporter asks of it."""

import ctypes
import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from time import monotonic

from imbframe.daemon.desk import Desk
from imbframe.daemon.settings import Settings
from imbframe.daemon.vitals import Vitals
from imbframe.engine.contender import Contender
from imbframe.engine.models import Fitter
from imbframe.engine.recipe import Recipe
from imbframe.errors import suggest
from imbframe.io.kafka.cluster import Cluster
from imbframe.io.kafka.sink import Sink
from imbframe.io.kafka.source import Source
from imbframe.io.kafka.survey import Survey
from imbframe.plugin import Codec

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
TRANSACTION_SECONDS = 0.1


@dataclass(frozen=True)
class Equipment:
    """What lasts as long as the process."""

    settings: Settings
    recipes: list[Recipe]
    codec: Codec
    labels_codec: Codec
    cluster: Cluster
    vitals: Vitals
    fitters: Callable[[], Fitter]


class Timer:
    """Runs `work` every `period` seconds, or less often to keep within `share` of the time."""

    def __init__(self, work: Callable[[], None], period: float, share: float = 1.0) -> None:
        self._work, self._period, self._share = work, period, share
        self._next = monotonic() + period

    def poll(self) -> None:
        if (start := monotonic()) >= self._next:
            self._work()
            now = monotonic()
            self._next = now + max(self._period, (now - start) / self._share)


def return_memory() -> None:
    """glibc keeps the holes that fetched messages leave, and the process would grow for hours."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


class Session:
    """One stretch of reading and publishing. A failed delivery ends it, and a new one goes back
    to the last commit."""

    source: Source
    survey: Survey

    def __init__(self, equipment: Equipment, stack: ExitStack, transactional_id: str) -> None:
        self.equipment, self.settings, self.vitals = equipment, equipment.settings, equipment.vitals
        self.answers = self.settings.role != "learner"
        exactly_once = self.settings.delivery == "exactly-once" and self.answers
        transactional_id = equipment.cluster.transactional_id or transactional_id
        self.sink = Sink(
            equipment.cluster, self.vitals.pulse, transactional_id if exactly_once else None
        )
        stack.callback(self.sink.close)
        self.desk = Desk(self.settings, self.sink, self.vitals)
        topics = [self.settings.output] if self.answers else []
        topics += [self.settings.dead_letter_topic] if self.answers or self.settings.labels else []
        for topic in topics:
            equipment.cluster.ensure(str(topic), self.sink.producer)

    @property
    def first(self) -> Contender:
        raise NotImplementedError

    def run(self) -> None:
        """Work until asked to stop, and commit."""
        raise NotImplementedError

    def not_ready(self) -> str:
        if not self.survey.reachable:
            return "Kafka is not answering"
        if missing := self.survey.missing:
            return f"waiting for the topic {missing[0]}"
        return self.desk.waiting_for

    def report_missing_topics(self) -> None:
        for topic in self.survey.missing:
            hint = suggest(topic, self.equipment.cluster.topics(10))
            log.warning("The topic %r does not exist. Waiting for it.%s", topic, hint)

    def _loop(self, *timers: Timer) -> None:
        while not self.vitals.stop_asked:
            self._step(POLL_SECONDS / (4 if self.sink.in_transaction else 1))
            if not self.source.behind:  # under a backlog, answers go out in full batches
                self.sink.hurry()
            self.vitals.pulse()
            for timer in timers:
                timer.poll()

    def _step(self, timeout: float) -> None:
        """Answer the messages that are at hand, or that come within `timeout`."""
        raise NotImplementedError
