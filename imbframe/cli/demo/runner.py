"""Runs the demo: an embedded broker, the real daemon as a subprocess, and a producer."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import batched, chain, islice, pairwise
from pathlib import Path
from threading import Thread

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from imbframe.cli.children import run_module
from imbframe.cli.demo.payments import drifts, payments
from imbframe.daemon.settings import PREFIX
from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster
from imbframe.io.kafka.embedded import embedded_broker
from imbframe.io.kafka.feed import Feeder, Record, at_rate
from imbframe.io.kafka.topics import TopicSpec, create_topic

MODELS = ("blend", "ecisd")
RATE = 3000  # records a second, slow enough to watch
_MAX_LAG = 5000  # records that may be unanswered: the broker keeps only 5 MiB a partition
_INPUT, _OUTPUT = "payments", "verdicts"

Metrics = dict[tuple[str, ...], float]  # keyed by (metric name, *label values)


@dataclass(frozen=True)
class Status:
    """The demo's progress at one moment, with the metrics scraped from the daemon."""

    answered: int  # counted on the output topic
    metrics: Metrics


class DemoRunner:
    """Feeds payments to a running daemon, and follows its log, answers and metrics."""

    def __init__(self, cluster: Cluster, daemon: subprocess.Popen[str]) -> None:
        self._cluster, self._daemon = cluster, daemon
        self.brokers, self.port, self._last_log = cluster.brokers, 0, ""
        self._feeder = Feeder(cluster, _INPUT, pace=at_rate(RATE), partition=0)
        self._log = map(self._read_log, daemon.stderr or ())
        self._log_reader = Thread(target=lambda: list(self._log), daemon=True)

    def wait_until_ready(self, report: Callable[[str], None]) -> None:
        """Read the daemon's log until it starts consuming, and note its metrics port."""
        for message in self._log:
            if found := re.search(r":(\d+)/metrics", message):
                self.port = int(found[1])
            elif message.startswith("Compiling"):
                report(message)
            elif " reads " in message:
                self._log_reader.start()
                return
        raise UserError(f"The daemon did not start: {self._last_log}")

    def run(self, rows: int) -> Iterator[Status]:
        """Feed `rows` payments, and yield the status five times a second and at the end.

        Metrics can be ahead of the answers that have been read. The feed therefore waits at each
        drift for all answers, so that no status up to that row reflects the drift.
        """
        records = chain.from_iterable(payments(rows))
        with self._cluster.consumer("demo") as reader:
            partitions = self._cluster.metadata(10, _OUTPUT).topics[_OUTPUT].partitions
            reader.assign([TopicPartition(_OUTPUT, p, OFFSET_BEGINNING) for p in partitions])
            for start, stop in pairwise([*drifts(rows), rows]):
                for answered in self._feed(reader, records, stop - start):
                    if self._daemon.poll() is not None:
                        raise UserError(f"The daemon stopped: {self._last_log}")
                    yield Status(start + answered, self._scrape())

    def close(self) -> None:
        """Stop the daemon, and read its log to the end before the pipe is closed."""
        self._daemon.terminate()
        if self._log_reader.is_alive():
            self._log_reader.join()

    def _feed(self, reader: Consumer, records: Iterator[Record], count: int) -> Iterator[int]:
        """Send the next `count` records, and yield how many are answered, until all are."""
        batches = map(list, batched(islice(records, count), 500, strict=False))
        sent = answered = 0
        progress = self._feeder.send(batches)
        while answered < count:
            deadline = time.monotonic() + 0.2
            while answered < count and time.monotonic() < deadline:
                feeding = sent < min(count, answered + _MAX_LAG)
                sent = next(progress) if feeding else sent
                messages = reader.consume(1000, 0 if feeding else 0.02)
                answered += sum(not message.error() for message in messages)
            yield answered

    def _scrape(self) -> Metrics:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
        connection.close()
        return {
            (sample.name.removeprefix("imbframe_"), *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    def _read_log(self, line: str) -> str:
        """Return a log line's message, and keep it to report if the daemon exits."""
        self._last_log = json.loads(line)["message"] if line.startswith("{") else line.strip()
        return self._last_log


@contextmanager
def start_demo() -> Iterator[DemoRunner]:
    """Start an embedded broker and a daemon, and stop both when the context exits."""
    with ExitStack() as stack:
        brokers = stack.enter_context(embedded_broker())
        state = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="imbframe-demo-")))
        cluster = Cluster(brokers, {})
        create_topic(cluster, TopicSpec(_INPUT))
        command = ["run", "--brokers", brokers]
        command += ["--input", _INPUT, "--output", _OUTPUT, "--state", str(state)]
        command += ["--metrics-port", "0", "--log-format", "json"]
        command += [f"--model={model}" for model in MODELS]
        # The user's IMBFRAME_ variables are meant for their own cluster, not for the demo.
        environment = {k: v for k, v in os.environ.items() if not k.startswith(PREFIX)}
        daemon = stack.enter_context(
            run_module("imbframe", *command, env=environment, stderr=subprocess.PIPE, text=True)
        )
        stack.callback(daemon.terminate)  # in case DemoRunner's constructor raises
        yield stack.enter_context(closing(DemoRunner(cluster, daemon)))
