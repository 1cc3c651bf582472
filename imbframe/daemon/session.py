"""What the sessions of all roles share: their Kafka clients, their loop and their readiness."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from confluent_kafka import Message

from imbframe.daemon.decoder import Decoded, decode
from imbframe.daemon.progress import ProgressMonitor
from imbframe.daemon.publisher import Publisher
from imbframe.daemon.runtime import Runtime
from imbframe.daemon.timer import POLL_SECONDS, Timer
from imbframe.daemon.topics import ensure_topic, missing_topic, read_topics, written_topics
from imbframe.engine.answers import Outcome
from imbframe.engine.engine import Engine
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.errors import NotReady, TransientError
from imbframe.io.kafka.metadata import MetadataPoller
from imbframe.io.kafka.sink import Sink
from imbframe.io.kafka.source import Source
from imbframe.io.kafka.topics import TopicSpec
from imbframe.io.threads import Closer
from imbframe.plugin import Codec

log = logging.getLogger(__name__)


TRANSACTION_SECONDS = 0.1


class Session:
    """One set of Kafka clients, and the reading and publishing that they do.

    A `TransientError` that is not retried in place ends it. The next one starts from the last
    commit, as a restarted process would.

    Attributes:
        initial_end_offsets: Those of the partitions at the start, for `start = "latest"`.
        topic_configs: What is known of the settings of the topics that are written.
    """

    def __init__(self, runtime: Runtime, stack: ExitStack) -> None:
        self.runtime, self.settings, self.health = runtime, runtime.settings, runtime.health
        settings, heartbeat = self.settings, self.health.heartbeat
        self.closer = stack.enter_context(Closer())
        self.metadata = MetadataPoller(runtime.cluster, read_topics(settings))
        stack.callback(self.metadata.stop)
        self.initial_end_offsets = self._await_input()
        self.topic_configs = {
            spec.name: self.ensure_topic(spec)
            for spec in written_topics(settings, self.metadata.topics)
        }

        transactional_id = settings.transactional_id(runtime.process_id)
        self.sink = Sink(runtime.cluster, runtime.limits, heartbeat, transactional_id)
        self.closer.add(self.sink.close)
        self.publisher = Publisher(settings, self.sink, self.health.metrics)
        skip_lost = settings.on_lost_offsets == "skip"
        self.source = Source(self.metadata, settings.offsets_group, heartbeat, skip_lost=skip_lost)
        self.closer.add(self.source.consumer.close)
        self._progress = ProgressMonitor(
            self.source, self.metadata, runtime.limits, list(self.topic_configs)
        )

    def start(self) -> Engine | None:
        """Load what `run` needs. Returns its engine, if any, which the caller must keep alive.

        A session's parts refer to each other, so only the garbage collector frees it, and a
        collection does nothing while another thread's is under way. An engine must not wait for it.
        """
        raise NotImplementedError

    def run(self) -> None:
        """Work until asked to stop, and commit."""
        raise NotImplementedError

    def retry[Result](self, work: Callable[[], Result]) -> Result:
        """Call `work`, which changes nothing when it fails, until it succeeds."""

        def attempt() -> Result:
            try:
                return work()
            except TransientError as error:
                error.reason = self.runtime.cluster.explain(error)
                raise

        return self.health.retry(attempt)

    def ensure_topic(self, spec: TopicSpec) -> dict[str, str]:
        """Wait until a topic can be written to. Returns what is known of its settings."""
        create = self.settings.topics.create
        config = self.retry(partial(ensure_topic, self.runtime.cluster, spec, create=create))
        self.runtime.limits.topics[spec.name].apply_config(config)
        return config

    def _await_input(self) -> dict[Partition, int]:
        """Wait until some input exists, and every partition to read has a leader."""

        def refresh() -> None:
            self.metadata.refresh()
            if not self.metadata.topics.keys() & set(self.settings.input):
                raise TransientError(f"Waiting for the topic {self.metadata.missing[0]}", "topic")

        self.retry(self.metadata.refresh)
        initial_end_offsets = self.metadata.ends.stable
        for topic in self.metadata.missing:
            log.warning("%s", self.retry(partial(missing_topic, self.runtime.cluster, topic)))
        if self.metadata.missing:
            self.retry(refresh)
        return initial_end_offsets

    def _loop(self, *timers: Timer) -> None:
        health = self.health
        self.metadata.start()
        health.streaming, health.waiting_for, health.probe = True, None, self._readiness
        health.update_readiness()
        while not health.stop_asked:
            self._step(POLL_SECONDS / (1 if self.sink.is_empty else 4))
            if self.sink.is_full:  # backpressure
                self._commit_answers()
            elif not self.source.behind:  # under a backlog, answers go out in full batches
                self.sink.send_now()
            health.heartbeat()
            for timer in timers:
                timer.poll()

    def _step(self, timeout: float) -> None:
        """Answer the messages that are at hand, or that come within `timeout`."""
        raise NotImplementedError

    def _commit_answers(self) -> None:
        """Return once every answer so far is acknowledged, or its transaction committed."""
        raise NotImplementedError

    def _decode(
        self, codec: Codec, messages: list[Message], numeric: frozenset[str] = frozenset()
    ) -> Decoded:
        decoded = self.health.retry(partial(decode, codec, messages, self.settings, numeric))
        self.health.metrics.counts["deletions"] += (
            len(messages) - len(decoded.indices) - len(decoded.faults)
        )
        return decoded

    def _answer(self, messages: list[Message], decoded: Decoded, outcome: Outcome) -> None:
        """Publish the outcome of these input messages, unless this role leaves that to scorers."""
        self.health.metrics.counts["records"] += len(messages)
        self.health.unusable.add(decoded, outcome)
        if self.settings.publishes_answers:
            self.publisher.reject(messages, decoded.faults)
            self.publisher.answer(decoded, outcome)

    def _readiness(self) -> NotReady | None:
        """Why the session is not ready, if it is not. Raises if one of its threads has died."""
        self.metadata.check()
        if self.sink.is_empty and not self._progress.unread():
            self.runtime.limits.waiting_since = None  # an earlier session's, and no longer due
        self.health.stalled_since, stall = self._progress.check()
        return self.metadata.problem or stall or self.health.unusable.reason
