"""The daemon under test: on a thread, which starts at once, or as a process, to be killed."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from imbframe.daemon.run import run
from imbframe.daemon.settings import load_settings
from imbframe.daemon.vitals import Vitals
from tests.support.brokers import free_port, until

# A rebalance on the mock takes the whole session timeout.
QUICK_GROUP = {"session.timeout.ms": 1500, "heartbeat.interval.ms": 100}


class Daemon:
    port = None

    def get(self, path):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def metric(self, name, **labels):
        """The sum of the samples of `imbframe_NAME` that have these labels; None if none has."""
        labels = {key.rstrip("_"): value for key, value in labels.items()}
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name in (name, f"imbframe_{name}") and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def await_metric(self, name, value, timeout=60, **labels):
        def reached():
            assert self.running, self.last_words
            return (self.metric(name, **labels) or 0) >= value

        until(reached, timeout, f"{name} {labels} = {value}")

    def await_ready(self, timeout=240):
        def ready():
            assert self.running, self.last_words
            with suppress(OSError):
                return self.get("/readyz")[0] == 200

        until(ready, timeout, "readiness")
        return self


class ThreadDaemon(Daemon):
    def __init__(self, **settings):
        self.port, self.vitals, self.last_words = free_port(), Vitals(), None
        loaded = load_settings(**{"metrics_port": self.port} | settings)
        self._thread = threading.Thread(target=self._run, args=(loaded,), daemon=True)
        self._thread.start()

    @property
    def running(self):
        return self._thread.is_alive()

    def stop(self):
        self.vitals.ask_to_stop()
        self._thread.join(60)
        assert not self.running
        assert self.last_words is None

    def failure(self):
        """Wait for it to end by itself, and return its error's message."""
        self._thread.join(60)
        assert isinstance(self.last_words, ValueError), repr(self.last_words)
        return str(self.last_words)

    def kill(self):
        self.vitals.ask_to_stop()
        self._thread.join(30)

    def _run(self, settings):
        try:
            run(settings, self.vitals)
        except Exception as error:
            self.last_words = error


class ProcessDaemon(Daemon):
    """`imbframe run`, given its settings as variables, and logging to the file `log`."""

    def __init__(self, log, popen=None, **settings):
        self.port, self._log = free_port(), log
        variables = {}
        for name, value in ({"metrics_port": self.port} | settings).items():
            text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
            variables[f"IMBFRAME_{name.upper()}"] = (
                json.dumps(value) if type(value) is dict else text
            )
        with log.open("w") as file:
            command = [sys.executable, "-m", "imbframe", "run"]
            self.process = subprocess.Popen(
                command, env=os.environ | variables, stderr=file, **(popen or {})
            )

    @property
    def running(self):
        return self.process.poll() is None

    @property
    def last_words(self):
        return self._log.read_text()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.last_words

    def failure(self):
        assert self.process.wait(120) == 1, self.last_words
        assert "Traceback" not in self.last_words
        return self.last_words.splitlines()[-1]

    def kill(self):
        self.process.kill()
        self.process.wait()


class Deployment:
    """Topics and a state directory on a broker, and the daemons that are started on them."""

    def __init__(self, broker, directory, started, partitions=1, **settings):
        self.broker, self._directory, self._started = broker, directory, started
        self.input, self.output = broker.topic("in", partitions), broker.topic("out")
        self.dead_letters, self.state = f"{self.output}.dead-letters", directory / "state"
        broker.create(self.dead_letters)
        self.settings = {"brokers": broker.address, "input": [self.input], "output": self.output}
        self.settings |= {"state": self.state, "model": ["ecisd"], "chunk": 200} | settings

    def launch(self, *, process=False, **settings):
        settings = self.settings | settings
        log = self._directory / f"daemon-{len(self._started)}.log"
        self._started.append(
            ProcessDaemon(log, **settings) if process else ThreadDaemon(**settings)
        )
        return self._started[-1]

    def start(self, **settings):
        return self.launch(**settings).await_ready()

    def send(self, records, **options):
        self.broker.send(self.input, records, **options)

    def answers(self, count=0):
        return self.broker.answers(self.output, count)
