"""The daemon's peers, each run as `python loops.py NAME BROKERS INPUT OUTPUT FEATURES`."""

import sys
from functools import partial

FEATURES = [f"x{j}" for j in range(int(sys.argv[5]))]
CONSUMER = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 10}


def bare(brokers, source, target):
    """The ceiling: consume, decode to a matrix, encode and produce, with no real model."""
    import msgspec
    import numpy as np
    from confluent_kafka import Consumer, Producer

    fields = [*((name, float) for name in FEATURES), ("id", str), ("label", int)]
    decode = msgspec.json.Decoder(msgspec.defstruct("Record", fields, gc=False)).decode
    answer = msgspec.defstruct("Answer", ["id", "prediction", "probabilities", "model", "version"])
    encode, weights = msgspec.json.Encoder().encode, np.ones(len(FEATURES))
    options = {"bootstrap.servers": brokers, "log_level": 0}
    consumer = Consumer(options | CONSUMER | {"group.id": target, "auto.offset.reset": "earliest"})
    producer = Producer(options | {"queue.buffering.max.messages": 1_000_000})
    consumer.subscribe([source])
    while True:
        messages = consumer.consume(1000, 0.01)
        if messages:
            records = [decode(message.value()) for message in messages]
            X = np.array([msgspec.structs.astuple(record)[:-2] for record in records])
            scores = (1 / (1 + np.exp(-X @ weights))).tolist()
            for message, record, p in zip(messages, records, scores, strict=True):
                value = encode(answer(record.id, int(p > 0.5), {"0": 1 - p, "1": p}, "bare", 1))
                producer.produce(target, value, message.key())
        producer.poll(0)


def quix(brokers, source, target):
    """Quix Streams with one of River's Hoeffding trees."""
    from river.tree import HoeffdingTreeClassifier

    tree = HoeffdingTreeClassifier()

    def answer(record):
        name, label = record.pop("id"), record.pop("label")
        proba = tree.predict_proba_one(record)
        tree.learn_one(record, label)
        best = max(proba, key=proba.get, default=None)
        return {
            "id": name,
            "prediction": best,
            "probabilities": {str(c): p for c, p in proba.items()},
        }

    app = quix_application(brokers, target)
    app.dataframe(app.topic(source)).apply(answer).to_topic(app.topic(target))
    app.run()


def quix_windows(brokers, source, target, *, has_windows=True):
    """The count, sum and mean of each key's amounts in the hour up to each record."""
    from quixstreams.dataframe.windows import Count, Mean, Sum

    app = quix_application(brokers, target)
    frame = app.dataframe(app.topic(source))
    if has_windows:
        aggregates = {"count": Count(), "sum": Sum("amount"), "mean": Mean("amount")}
        frame = frame.sliding_window(3_600_000).agg(**aggregates).current()
    frame.to_topic(app.topic(target))
    app.run()


def quix_application(brokers, group):
    from quixstreams import Application

    options = {"auto_offset_reset": "earliest", "consumer_extra_config": CONSUMER}
    return Application(brokers, consumer_group=group, loglevel="ERROR", **options)


if __name__ == "__main__":
    loops = {"bare": bare, "quix": quix, "quix-windows": quix_windows}
    loops["quix-copy"] = partial(quix_windows, has_windows=False)
    loops[sys.argv[1]](*sys.argv[2:5])
