import os
from itertools import count

import pytest
from hypothesis import HealthCheck, settings

from tests.support.brokers import Broker, MockBroker, full_broker
from tests.support.daemons import ProcessDaemon, ThreadDaemon

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def mock():
    """A broker of the test's own, whose faults it controls."""
    broker = MockBroker()
    yield broker
    broker.close()


@pytest.fixture
def kafka(request):
    """The cluster of IMBFRAME_TEST_BROKERS, or else a mock."""
    address = os.environ.get("IMBFRAME_TEST_BROKERS")
    return Broker(address) if address else request.getfixturevalue("mock")


@pytest.fixture
def full_kafka(tmp_path):
    with full_broker(tmp_path / "broker") as broker:
        yield broker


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


@pytest.fixture
def deploy(request, tmp_path):
    started, numbers = [], count()

    def make(broker, **settings):
        directory = tmp_path / f"deployment-{next(numbers)}"
        directory.mkdir()
        return Deployment(broker, directory, started, **settings)

    # Set up first, so that they are torn down after the daemons.
    for name in {"mock", "kafka", "full_kafka"} & set(request.fixturenames):
        request.getfixturevalue(name)
    yield make
    for daemon in started:
        daemon.kill()
