import os
from itertools import count

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from tests.support.brokers import Broker, MockBroker, full_broker
from tests.support.daemons import Deployment

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _one_thread():
    """On the tests' small matrices, more threads only spin."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def mock(request):
    """A cluster of the test's own, whose faults it controls. Its parameter is its size."""
    broker = MockBroker(getattr(request, "param", 1))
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
