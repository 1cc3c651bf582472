"""The daemon's peers, each run as `python loops.py NAME BROKERS INPUT OUTPUT [ARGUMENT...]`."""

import sys
import time
from datetime import datetime
from functools import partial

CONSUMER = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 10}


def bare(brokers, source, target, features):
    """The ceiling: consume, decode to a matrix, encode and produce, with no real model."""
    import msgspec
    import numpy as np
    from confluent_kafka import Consumer, Producer

    fields = [*((f"x{j}", float) for j in range(int(features))), ("id", str), ("label", int)]
    decode = msgspec.json.Decoder(msgspec.defstruct("Record", fields, gc=False)).decode
    answer = msgspec.defstruct("Answer", ["id", "prediction", "probabilities", "model", "version"])
    encode, weights = msgspec.json.Encoder().encode, np.ones(int(features))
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


def quix_payments(brokers, source, target, labels, amount):
    """Each card's count, sum and mean over a day, and a River tree that learns from late labels.

    Only the windows survive a restart: the tree and the waiting rows are in memory.
    """
    from quixstreams.dataframe.windows import Count, Last, Mean, Sum
    from river.tree import HoeffdingTreeClassifier

    tree, waiting, early_labels = HoeffdingTreeClassifier(), {}, {}

    def answer(window):
        row = {name: window[name] for name in ("amount", "count", "sum", "mean")}
        proba = tree.predict_proba_one(row)
        if (label := early_labels.pop(window["id"], None)) is None:
            waiting[window["id"]] = row
        else:
            tree.learn_one(row, label)
        return {"id": window["id"], "probabilities": {str(c): p for c, p in proba.items()}}

    def learn(message):
        if row := waiting.pop(message["id"], None):
            tree.learn_one(row, message["label"])
        else:
            early_labels[message["id"]] = message["label"]

    def milliseconds(record, *_):
        return int(1000 * datetime.fromisoformat(record["time"]).timestamp())

    app = quix_application(brokers, target)
    app.dataframe(app.topic(labels)).update(learn)
    own = {"id": Last("id"), "amount": Last(amount)}
    usual = {"count": Count(), "sum": Sum(amount), "mean": Mean(amount)}
    payments = app.dataframe(app.topic(source, timestamp_extractor=milliseconds))
    windows = payments.sliding_window(86_400_000).agg(**own, **usual).current()
    # Answers are stamped anew, or the broker would delete them as years old.
    answers = windows.apply(answer).set_timestamp(lambda *_: int(1000 * time.time()))
    answers.to_topic(app.topic(target))
    app.run()


def quix_application(brokers, group):
    from quixstreams import Application

    options = {"auto_offset_reset": "earliest", "consumer_extra_config": CONSUMER}
    return Application(brokers, consumer_group=group, loglevel="ERROR", **options)


if __name__ == "__main__":
    loops = {
        "bare": bare,
        "quix": quix,
        "quix-windows": quix_windows,
        "quix-payments": quix_payments,
    }
    loops["quix-copy"] = partial(quix_windows, has_windows=False)
    loops[sys.argv[1]](*sys.argv[2:])
