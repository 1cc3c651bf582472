"""The demo's moving parts: an embedded broker, the real daemon as a process, and a feeder."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from threading import Thread

from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from prometheus_client.parser import text_string_to_metric_families

from imbframe.cli.demo.payments import payments
from imbframe.daemon.settings import PREFIX
from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster
from imbframe.io.kafka.embedded import embedded_broker
from imbframe.io.kafka.feed import Feeder
from imbframe.io.kafka.topics import TopicSpec, create_topic

MODELS = ("blend", "ecisd")
RATE = 3000  # records a second, slow enough to watch
_AHEAD = 5000  # records that may be unanswered: the broker keeps only 5 MiB a partition
_INPUT, _OUTPUT = "payments", "verdicts"

Metrics = dict[tuple[str, ...], float]  # by name, then the labels' values in the labels' order


@dataclass(frozen=True)
class Moment:
    answered: int  # counted on the output topic
    metrics: Metrics


class Stage:
    def __init__(self, cluster: Cluster, daemon: "subprocess.Popen[str]") -> None:
        self._cluster, self._daemon = cluster, daemon
        self.brokers, self.port, self._last_words = cluster.brokers, 0, ""
        self._feeder = Feeder(cluster, _INPUT, rate=RATE, partition=0)
        self._listener = Thread(target=lambda: [*map(self._hear, daemon.stderr or ())], daemon=True)

    def await_daemon(self, say: Callable[[str], None]) -> None:
        assert self._daemon.stderr is not None
        for line in self._daemon.stderr:
            message = self._hear(line)
            if found := re.search(r":(\d+)/metrics", message):
                self.port = int(found[1])
            elif message.startswith("Compiling"):
                say(message)
            elif " reads " in message:
                self._listener.start()
                return
        raise UserError(f"The daemon did not start: {self._last_words}")

    def play(self, rows: int) -> Iterator[Moment]:
        """Feed the stream, and yield how things stand a few times a second and at the end."""
        with self._cluster.consumer("demo") as reader:
            partitions = self._cluster.metadata(10, _OUTPUT).topics[_OUTPUT].partitions
            reader.assign([TopicPartition(_OUTPUT, p, OFFSET_BEGINNING) for p in partitions])
            progress, sent, answered = self._feeder.send(payments(rows)), 0, 0
            while answered < rows:
                frame = time.monotonic() + 0.2
                while time.monotonic() < frame:
                    feeding = sent < min(rows, answered + _AHEAD)
                    sent = next(progress) if feeding else sent
                    messages = reader.consume(1000, 0 if feeding else 0.02)
                    answered += sum(not message.error() for message in messages)
                if self._daemon.poll() is not None:
                    raise UserError(f"The daemon stopped: {self._last_words}")
                yield Moment(answered, self._scrape())

    def close(self) -> None:
        """Stop the daemon, and hear it out before its pipe is closed."""
        self._daemon.terminate()
        if self._listener.is_alive():
            self._listener.join()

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

    def _hear(self, line: str) -> str:
        self._last_words = json.loads(line)["message"] if line.startswith("{") else line.strip()
        return self._last_words


@contextmanager
def staged() -> Iterator[Stage]:
    with ExitStack() as stack:
        brokers = stack.enter_context(embedded_broker())
        state = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="imbframe-demo-")))
        cluster = Cluster(brokers, {})
        create_topic(cluster, TopicSpec(_INPUT))
        command = [sys.executable, "-m", "imbframe", "run", "--brokers", brokers]
        command += ["--input", _INPUT, "--output", _OUTPUT, "--state", str(state)]
        command += ["--metrics-port", "0", "--log-format", "json"]
        command += [f"--model={model}" for model in MODELS]
        # The user's own settings are for their own cluster.
        environment = {k: v for k, v in os.environ.items() if not k.startswith(PREFIX)}
        daemon = stack.enter_context(
            subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
        )
        stack.callback(daemon.terminate)  # in case the stage cannot be set
        yield stack.enter_context(closing(Stage(cluster, daemon)))
