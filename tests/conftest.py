import os
from itertools import count

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from tests.support.apache_kafka import apache_kafka
from tests.support.brokers import Broker
from tests.support.daemons import Deployment
from tests.support.mock_broker import MockBroker
from tests.support.registry import apicurio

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
def mock():
    broker = MockBroker()
    yield broker
    broker.close()


@pytest.fixture(scope="session")
def own_kafka():
    """Apache Kafka with one broker, which the tests of one process share."""
    with apache_kafka() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def kafka(request):
    """The cluster of IMBFRAME_TEST_BROKERS, or else `own_kafka`."""
    address = os.environ.get("IMBFRAME_TEST_BROKERS")
    return Broker(address) if address else request.getfixturevalue("own_kafka")


@pytest.fixture(scope="session")
def registry():
    with apicurio() as server:
        yield server


@pytest.fixture
def deploy(request, tmp_path):
    started, numbers = [], count()

    def make(broker, **settings):
        directory = tmp_path / f"deployment-{next(numbers)}"
        directory.mkdir()
        return Deployment(broker, directory, started, **settings)

    if "mock" in request.fixturenames:  # set up first, so that it is torn down after the daemons
        request.getfixturevalue("mock")
    yield make
    for daemon in started:  # all at once, since each takes a moment
        daemon.interrupt()
    for daemon in started:
        daemon.kill()
