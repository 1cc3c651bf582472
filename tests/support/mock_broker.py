"""librdkafka's mock cluster, for the faults that a real broker cannot be made to have."""

import ctypes
from pathlib import Path

import confluent_kafka

from tests.support.brokers import Broker

PRODUCE_REQUEST = 0


class MockBroker(Broker):
    """One broker that fails or delays requests on demand. It has no admin requests."""

    def __init__(self):
        package = Path(confluent_kafka.__file__).parent
        found = [*package.parent.glob("confluent_kafka.libs/librdkafka*")]
        self._lib = lib = ctypes.CDLL(str(next(iter(found or package.glob(".dylibs/librdkafka*")))))
        for name in ("conf_new", "new", "mock_cluster_new"):
            getattr(lib, f"rd_kafka_{name}").restype = ctypes.c_void_p
        lib.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        conf, error = ctypes.c_void_p(lib.rd_kafka_conf_new()), ctypes.create_string_buffer(512)
        lib.rd_kafka_conf_set(conf, b"log_level", b"0", error, ctypes.c_size_t(512))
        self._host = ctypes.c_void_p(lib.rd_kafka_new(0, conf, error, ctypes.c_size_t(512)))
        self._cluster = ctypes.c_void_p(lib.rd_kafka_mock_cluster_new(self._host, 1))
        super().__init__(self._call("cluster_bootstraps").decode())

    def close(self):
        self.producer.purge()
        self.producer = self.admin = None
        self._call("cluster_destroy")
        self._lib.rd_kafka_destroy(self._host)

    def create(self, name, partitions=1):
        self._call("topic_create", name.encode(), partitions, 1)

    def set_round_trip(self, milliseconds):
        self._call("broker_set_rtt", 1, milliseconds)

    def fail_produce_requests(self, *codes):
        errors = (ctypes.c_int * len(codes))(*codes)
        self._call(
            "push_request_errors_array", PRODUCE_REQUEST, ctypes.c_size_t(len(codes)), errors
        )

    def _call(self, name, *arguments):
        return getattr(self._lib, f"rd_kafka_mock_{name}")(self._cluster, *arguments)
