"""The daemon under test: on a thread, which starts at once, or as a process, to be killed."""

import json
import os
import sys
import threading
import uuid
from contextlib import suppress
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from imbframe.daemon.health import Health
from imbframe.daemon.run import run
from imbframe.daemon.settings import load_settings
from tests.support.servers import free_port, spawn, until

# So that a killed scorer's partitions move on soon.
QUICK_GROUP = {"session.timeout.ms": 4000, "heartbeat.interval.ms": 100}


def as_variables(settings):
    variables = {}
    for name, value in settings.items():
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        variables[f"IMBFRAME_{name.upper()}"] = json.dumps(value) if type(value) is dict else text
    return variables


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

    def await_unready(self, cause, timeout=60):
        """Wait until this is why it is not ready, and return what /readyz says."""

        def said():
            assert self.running, self.last_words
            with suppress(OSError):
                status, text = self.get("/readyz")
                is_cause = self.metric("not_ready", cause=cause) == 1
                return (
                    status == 503 and is_cause and self.get("/readyz")[1] == text and text.strip()
                )

        return until(said, timeout, f"being unready for {cause}")

    def await_ready(self, timeout=240):
        def ready():
            assert self.running, self.last_words
            with suppress(OSError):
                return self.get("/readyz")[0] == 200

        until(ready, timeout, "readiness")
        return self


class ThreadDaemon(Daemon):
    def __init__(self, **settings):
        self.port, self.health, self.last_words = free_port(), Health(), None
        loaded = load_settings(**{"metrics_port": self.port} | settings)
        self._thread = threading.Thread(target=self._run, args=(loaded,), daemon=True)
        self._thread.start()

    @property
    def running(self):
        return self._thread.is_alive()

    def stop(self):
        self.health.ask_to_stop()
        self._thread.join(60)
        assert not self.running
        assert self.last_words is None

    def failure(self):
        """Wait for it to end by itself, and return its error's message."""
        self._thread.join(60)
        assert isinstance(self.last_words, ValueError), repr(self.last_words)
        return str(self.last_words)

    def interrupt(self):
        self.health.ask_to_stop()

    def kill(self):
        self.interrupt()
        self._thread.join(30)

    def _run(self, settings):
        try:
            run(settings, self.health)
        except Exception as error:
            self.last_words = error


class ProcessDaemon(Daemon):
    """`imbframe run`, given its settings as variables, and logging to the file `log`."""

    def __init__(self, log, popen=None, module="imbframe", variables=None, python=None, **settings):
        self.port, self._log = free_port(), log
        variables = as_variables({"metrics_port": self.port} | settings) | (variables or {})
        with log.open("w") as file:
            command = [python or sys.executable, "-m", module, "run"]
            self.process = spawn(
                command, **{"env": os.environ | variables, "stderr": file} | (popen or {})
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

    def interrupt(self):
        self.process.kill()

    def kill(self):
        self.interrupt()
        self.process.wait()


class Deployment:
    """Topics and a state directory on a broker, and the daemons that are started on them."""

    def __init__(self, broker, directory, started, partitions=1, create=None, **settings):
        """`create` gives options for `Broker.create`, by "in", "out" and "dead"; False for none."""
        self.broker, self._directory, self._started = broker, directory, started
        self.name, self.state = f"site-{uuid.uuid4().hex[:8]}", directory / "state"
        self.input, self.output = f"{self.name}-in", f"{self.name}-out"
        self.profiles = f"{self.name}.profiles"
        self.dead_letters, self.snapshots = f"{self.output}.dead-letters", f"{self.name}.snapshots"
        options = {"in": {"partitions": partitions}, "out": {}, "dead": {}} | (create or {})
        for key, topic in (("in", self.input), ("out", self.output), ("dead", self.dead_letters)):
            if options[key] is not False:
                broker.create(topic, **options[key])
        self.settings = {"brokers": broker.address, "input": [self.input], "output": self.output}
        self.settings |= {"name": self.name, "state": self.state, "model": ["ecisd"], "chunk": 200}
        self.settings |= settings

    def launch(self, **settings):
        settings = self.settings | settings
        process = settings.pop("process", False)
        log = self._directory / f"daemon-{len(self._started)}.log"
        self._started.append(
            ProcessDaemon(log, **settings) if process else ThreadDaemon(**settings)
        )
        return self._started[-1]

    def start(self, **settings):
        return self.launch(**settings).await_ready()

    def send(self, records, producer=None, **options):
        self.broker.send(self.input, records, producer, **options)

    def answers(self, count=0):
        return self.broker.answers(self.output, count)

    def ids(self, count=0):
        return [answer["id"] for answer in self.answers(count)]

    def last_answers(self, count):
        """The last answer to each record, once so many records have one."""

        def complete():
            latest = {answer["id"]: answer for answer in self.answers()}
            return len(latest) >= count and list(latest.values())

        return until(complete, what=f"answers to {count} records")

    def run_through(self, records, total, **settings):
        """Send these, and run a daemon until the output has `total` answers."""
        self.send(records)
        daemon = self.start(**settings)
        self.answers(total)
        daemon.stop()
