"""A learner and scorers under load while they and the brokers are killed, and a check of it."""

import json
import threading
import time
from collections import Counter
from typing import NamedTuple

import numpy as np
from confluent_kafka import Producer

from imbframe.io.state import StateFile
from tests.support import echo
from tests.support.daemons import QUICK_GROUP, Deployment
from tests.support.planted import caused_payments
from tests.support.servers import until

PARTITIONS, CHUNK = 6, 500
_PRODUCER = {"message.timeout.ms": 0, "enable.idempotence": True, "partitioner": "murmur2"}


class Verdict(NamedTuple):
    records: int
    unanswered: int
    answered_twice: int
    counted: int  # answers that show their card's count
    miscounted: int
    learned: int


class Fleet:
    """One deployment, whose model echoes each card's exact count."""

    def __init__(self, kafka, folder, delivery, scorers=3):
        copies = {"topics": {"replication_factor": len(kafka.brokers)}}
        quick = {"checkpoint_interval": 0.5, "snapshot_interval": 1, "kafka": QUICK_GROUP}
        own = {
            "process": True,
            "variables": echo.install(folder),
            "delivery": delivery,
            "chunk": CHUNK,
        }
        self.started, create = [], {"out": {"partitions": PARTITIONS}}
        self.site = Deployment(
            kafka, folder, self.started, PARTITIONS, create, **echo.SETTINGS | copies | quick | own
        )
        self.daemons = [self._launch(number) for number in range(1 + scorers)]

    def kill(self, number):
        """0 is the learner. It is started again at once."""
        assert self.daemons[number].running, self.daemons[number].last_words
        self.daemons[number].kill()
        self.daemons[number] = self._launch(number)

    def verdict(self, records):
        """From the topics alone, but for the learner's count of its rows."""
        site, learner = self.site, self.daemons[0]
        sent, totals, counts = site.broker.read(site.input, records), Counter(), {}
        for message in sorted(sent, key=lambda own: own.offset()):
            totals[card := json.loads(message.value())["card"]] += 1
            counts[message.partition(), message.offset()] = totals[card]
        answers, places, deadline = [], set(), time.monotonic() + 180
        with site.broker.reader(site.output) as reader:
            while len(places) < len(counts) and time.monotonic() < deadline:
                answers += (found := [json.loads(own.value()) for own in reader.poll(0.2)])
                places.update((own["partition"], own["offset"]) for own in found)
            answers += [json.loads(message.value()) for message in reader.poll(1.0)]
        learner.await_ready()
        until(lambda: learner.metric("lag_records") == 0, 180, "the learner's end")
        assert all(own.running for own in self.daemons), [own.last_words for own in self.daemons]
        learner.stop()
        with StateFile(site.state) as state:
            trainer = state["engine"]["trainer"]
        learned = trainer["learned"] + (len(trainer["chunk"]["x"]) if trainer["chunk"] else 0)
        shown = [
            (echo.count_in(a), counts[a["partition"], a["offset"]]) for a in answers if a["version"]
        ]
        wrong = sum(found != expected for found, expected in shown)
        return Verdict(
            len(counts),
            len(counts.keys() - places),
            len(answers) - len(places),
            len(shown),
            wrong,
            learned,
        )

    def close(self):
        for daemon in self.started:
            daemon.kill()

    def _launch(self, number):
        return self.site.launch(role="scorer" if number else "learner")


def run_with_kills(kafka, fleets, seconds, rate, seed=0, pause=8.0):
    """Returns the number of records, and the kills of each kind. One broker is down at a time."""
    rng, kills, stop = np.random.default_rng(seed), Counter(), threading.Event()
    records, sent = caused_payments(int(rate * (seconds + 120)) + 4 * CHUNK, seed)[0], 0
    producer = Producer(kafka.config | _PRODUCER)

    def send():
        nonlocal sent
        start = time.monotonic()
        while not stop.wait(0.02):
            for record in records[sent : int(rate * (time.monotonic() - start))]:
                for fleet in fleets:
                    producer.produce(fleet.site.input, json.dumps(record), record["card"])
                sent += 1
            producer.poll(0)

    for daemon in (daemon for fleet in fleets for daemon in fleet.daemons):
        daemon.await_ready()
    (sender := threading.Thread(target=send)).start()
    try:
        deadline, kinds = time.monotonic() + seconds, []
        while time.monotonic() < deadline:
            time.sleep(rng.uniform(0.5, 1.5) * pause)
            kinds = kinds or rng.permutation(["broker", "learner", "scorer", "scorer"]).tolist()
            kills[kind := kinds.pop()] += 1
            if kind == "broker":
                kafka.heal()
                kafka.kill(broker := kafka.brokers[rng.integers(len(kafka.brokers))])
                time.sleep(rng.uniform(0, pause))
                kafka.start(broker)
            for fleet in fleets if kind != "broker" else ():
                fleet.kill(0 if kind == "learner" else int(rng.integers(1, len(fleet.daemons))))
    finally:
        stop.set()
        sender.join()
    assert producer.flush(120) == 0
    return sent, kills
