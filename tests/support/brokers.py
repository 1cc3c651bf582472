"""A client's view of a Kafka cluster and its topics."""

import json
import threading
import time
import uuid

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from tests.support.records import stream, without_origin
from tests.support.servers import until

_PRODUCER = {"compression.type": "lz4", "linger.ms": 1, "enable.idempotence": True}


class Broker:
    """Any Kafka cluster, by its address."""

    def __init__(self, address):
        self.address = address
        self.config = {"bootstrap.servers": address, "log_level": 0}
        self.config["reconnect.backoff.max.ms"] = 500
        self.reconnect()

    def topic(self, stem, partitions=1, **options):
        """Create a topic whose name no other test uses."""
        name = f"{stem}-{uuid.uuid4().hex[:8]}"
        self.create(name, partitions, **options)
        return name

    def create(self, name, partitions=1, on=None, **config):
        """`on` lists each partition's brokers. `config` has `_` for `.`."""
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        placement = {"replica_assignment": on} if on else {}
        wanted = NewTopic(name, len(on) if on else partitions, config=config, **placement)
        self.admin.create_topics([wanted])[name].result(30)
        until(lambda: self.partitions(name))

    def recreate(self, name, partitions=1):
        self.admin.delete_topics([name])[name].result(30)
        self.create(name, partitions)
        self.reconnect()

    def reconnect(self):
        """New clients. Old ones remember dead brokers, and count messages that a log has lost."""
        self.admin, self.producer = AdminClient(self.config), Producer(self.config | _PRODUCER)

    def partitions(self, topic):
        found = self.admin.list_topics(timeout=30).topics.get(topic)
        return found.partitions if found else {}

    def topic_config(self, topic):
        (found,) = self.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in found.result(30).items()}

    def delete_records(self, topic, before):
        """As retention does, in partition 0."""
        (done,) = self.admin.delete_records([TopicPartition(topic, 0, before)]).values()
        done.result(30)

    def committed(self, group, topic):
        """The group's offset in partition 0, with its metadata."""
        with Consumer(self.config | {"group.id": group}) as observer:
            return observer.committed([TopicPartition(topic, 0)], 30)[0]

    def members(self, group):
        found = self.admin.describe_consumer_groups([group])[group].result(30)
        return {member.member_id for member in found.members}

    def in_transaction(self):
        """A producer, for `send`, that has begun a transaction."""
        producer = Producer(self.config | {"transactional.id": uuid.uuid4().hex})
        producer.init_transactions(60)
        producer.begin_transaction()
        return producer

    def send(self, topic, records, producer=None, by="id", **options):
        """Records are dicts, keyed by the field `by`, or raw bytes. `_time` is the timestamp."""
        producer, failures = self.producer if producer is None else producer, []
        options["on_delivery"] = lambda error, _: error and failures.append(error)
        for record in records:
            value, key, stamp = record, None, {}
            if isinstance(record, dict):
                record = dict(record)
                stamp = {"timestamp": int(record.pop("_time") * 1000)} if "_time" in record else {}
                value, key = json.dumps(record), str(record.get(by))
            while len(producer) > 50_000:
                producer.poll(0.01)
            producer.produce(topic, value, **{"key": key} | stamp | options)
        assert (producer.flush(60), failures) == (0, [])

    def reader(self, topic, wait_ms=5):
        return Reader(self, topic, wait_ms)

    def read(self, topic, count=0):
        """All committed messages of the topic, once there are at least `count`."""
        with self.reader(topic) as reader:
            return reader.await_count(count)

    def answers(self, topic, count=0):
        return [without_origin(message.value()) for message in self.read(topic, count)]


class Traffic:
    """A context in which each of these topics gets the same records, whatever the brokers do.

    Attributes:
        sent: How many records each topic has had. All are acknowledged when the context ends.
    """

    def __init__(self, broker, topics, rate=500):
        options = {"message.timeout.ms": 0, "queue.buffering.max.messages": 0, "linger.ms": 20}
        self._producer = Producer(broker.config | _PRODUCER | options)
        self._topics, self._rate, self.sent, self._failures = topics, rate, 0, []
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._send)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, failure, *_):
        self._stop.set()
        self._thread.join()
        if failure:
            self._producer.purge()
        else:
            assert (self._producer.flush(120), self._failures) == (0, [])

    def _send(self):
        pool, start = stream(10_000), time.monotonic()
        while not self._stop.wait(0.02):
            for number in range(self.sent, int(self._rate * (time.monotonic() - start))):
                value = json.dumps(pool[number % len(pool)] | {"id": f"r{number}"})
                for topic in self._topics:
                    self._producer.produce(topic, value, f"r{number}", on_delivery=self._note)
                self.sent += 1
            self._producer.poll(0)

    def _note(self, error, _):
        self._failures += [error] if error else []


class Reader:
    def __init__(self, broker, topic, wait_ms):
        options = {"group.id": "tests", "enable.auto.commit": False, "enable.partition.eof": True}
        options |= {"fetch.wait.max.ms": wait_ms, "fetch.queue.backoff.ms": 10}
        self._consumer, self._topic = Consumer(broker.config | options), topic
        partitions = until(lambda: broker.partitions(topic))
        self._consumer.list_topics(topic, timeout=30)  # or it would pause before its first fetch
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
