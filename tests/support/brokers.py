"""Brokers that speak Kafka's protocol on a local port, and a client's view of their topics."""

import ctypes
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import confluent_kafka
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

PRODUCE_REQUEST = 0


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, timeout=40, what="the condition"):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} did not come about in {timeout} s"
        time.sleep(0.02)
    return value


class Broker:
    """Any Kafka cluster, by its address."""

    def __init__(self, address):
        self.address = address
        self.config = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self.config)
        self.producer = Producer(self.config | {"compression.type": "lz4", "linger.ms": 1})

    def topic(self, stem, partitions=1):
        """Create a topic whose name no other test uses."""
        name = f"{stem}-{uuid.uuid4().hex[:8]}"
        self.create(name, partitions)
        return name

    def create(self, name, partitions=1):
        self.admin.create_topics([NewTopic(name, partitions)])[name].result(30)

    def send(self, topic, records, **options):
        """Records are dicts, keyed by their ids, or raw bytes. `_time` is a record's timestamp."""
        for record in records:
            value, key, stamp = record, None, {}
            if isinstance(record, dict):
                record = dict(record)
                stamp = {"timestamp": int(record.pop("_time") * 1000)} if "_time" in record else {}
                value, key = json.dumps(record), str(record.get("id"))
            while len(self.producer) > 50_000:
                self.producer.poll(0.01)
            self.producer.produce(topic, value, key, **stamp, **options)
        assert self.producer.flush(60) == 0

    def reader(self, topic, wait_ms=5):
        return Reader(self, topic, wait_ms)

    def read(self, topic, count=0):
        """All committed messages of the topic, once there are at least `count`."""
        with self.reader(topic) as reader:
            return reader.await_count(count)

    def answers(self, topic, count=0):
        return [json.loads(message.value()) for message in self.read(topic, count)]


class Reader:
    def __init__(self, broker, topic, wait_ms):
        options = {"group.id": "tests", "enable.auto.commit": False, "enable.partition.eof": True}
        options |= {"fetch.wait.max.ms": wait_ms, "fetch.queue.backoff.ms": 10}
        self._consumer, self._topic = Consumer(broker.config | options), topic
        partitions = broker.admin.list_topics(topic, timeout=30).topics[topic].partitions
        self._consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in partitions])
        self._behind, self.messages = set(partitions), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._consumer.close()

    def poll(self, timeout=0.02):
        """The messages that have come since the last call."""
        new = []
        for message in self._consumer.consume(10_000, timeout):
            if not (error := message.error()):
                self._behind.add(message.partition())
                new.append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                self._behind.discard(message.partition())
        return new

    def await_count(self, count, timeout=40):
        def complete():
            while new := self.poll():
                self.messages += new
            return len(self.messages) >= count and not self._behind

        until(complete, timeout, f"{count} messages on {self._topic}")
        return self.messages


class MockBroker(Broker):
    """librdkafka's mock cluster, with its controls for faults. It keeps 5 MiB a partition."""

    def __init__(self, brokers=1):
        package = Path(confluent_kafka.__file__).parent
        found = [*package.parent.glob("confluent_kafka.libs/librdkafka*")]
        self._lib = lib = ctypes.CDLL(str(next(iter(found or package.glob(".dylibs/librdkafka*")))))
        for name in ("conf_new", "new", "mock_cluster_new"):
            getattr(lib, f"rd_kafka_{name}").restype = ctypes.c_void_p
        lib.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        conf, error = ctypes.c_void_p(lib.rd_kafka_conf_new()), ctypes.create_string_buffer(512)
        lib.rd_kafka_conf_set(conf, b"log_level", b"0", error, ctypes.c_size_t(512))
        self._host = ctypes.c_void_p(lib.rd_kafka_new(0, conf, error, ctypes.c_size_t(512)))
        self._cluster = ctypes.c_void_p(lib.rd_kafka_mock_cluster_new(self._host, brokers))
        self._call("group_initial_rebalance_delay_ms", 0)
        super().__init__(self._call("cluster_bootstraps").decode())

    def close(self):
        self.producer.purge()
        self.producer = self.admin = None
        self._call("cluster_destroy")
        self._lib.rd_kafka_destroy(self._host)

    def create(self, name, partitions=1):
        self._call("topic_create", name.encode(), partitions, 1)
        for partition in range(partitions):
            self.set_leader(name, partition, 1)

    def set_down(self, broker=1):
        self._call("broker_set_down", broker)

    def set_up(self, broker=1):
        self._call("broker_set_up", broker)

    def set_leader(self, topic, partition, broker):
        self._call("partition_set_leader", topic.encode(), partition, broker)

    def set_coordinator(self, group, broker):
        self._call("coordinator_set", b"group", group.encode(), broker)

    def set_round_trip(self, milliseconds):
        self._call("broker_set_rtt", 1, milliseconds)

    def fail_produce_requests(self, *codes):
        errors = (ctypes.c_int * len(codes))(*codes)
        self._call(
            "push_request_errors_array", PRODUCE_REQUEST, ctypes.c_size_t(len(codes)), errors
        )

    def delete_records(self, topic, partition, before):
        self._call("partition_delete_records", topic.encode(), partition, ctypes.c_int64(before))

    def _call(self, name, *arguments):
        return getattr(self._lib, f"rd_kafka_mock_{name}")(self._cluster, *arguments)


@contextmanager
def full_broker(directory):
    """One with transactions, admin calls and retention: IMBFRAME_TEST_BROKERS, or noida-db."""
    if address := os.environ.get("IMBFRAME_TEST_BROKERS"):
        yield Broker(address)
        return
    port = free_port()
    command = [Path(sys.executable).with_name("noida-db"), "start", "--only", "kafka"]
    command += ["--host", "127.0.0.1", "--kafka-port", str(port), "--data-dir", directory]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            until(lambda: _listens(port), what="the broker's start")
            yield Broker(f"127.0.0.1:{port}")
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
