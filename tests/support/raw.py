"""Raw payments, and the engine's answers and derived features when their labels come late."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from imbframe.cli.demo.payments import payments
from imbframe.engine.fields.batch import Records
from tests.support.records import labels_of, published, unlabelled


def raw_stream(rows, seed=0):
    """Payments of the first method of fraud: stolen cards."""
    return next(payments(3 * rows, rows, seed))


def delayed(records, delay):
    """Messages: each record without its label, and that label `delay` records later."""
    due = [[]] * delay + [[label] for label in labels_of(records)]
    return [
        m for record, own in zip(unlabelled(records), due, strict=False) for m in (record, *own)
    ]


def deliver(engine, messages):
    """Process records, and label messages among them, as one batch. Returns the answers."""
    is_label = np.array([message.keys() == {"id", "label"} for message in messages], bool)
    records = [m for m, own in zip(messages, is_label, strict=True) if not own]
    labels = [m for m, own in zip(messages, is_label, strict=True) if own]
    late, _ = engine.join.read_labels(Records(labels), np.zeros(len(labels)))
    late = replace(late, positions=np.cumsum(~is_label)[is_label])
    answers = published(engine.process(Records(records), late=late))
    assert not engine.stage.profiles.failures
    return answers


def watch_features(engine):
    """A dict that fills with each derived feature's values, from now on."""
    found, derive = defaultdict(list), engine.stage.derive

    def watched(*arguments):
        derived = derive(*arguments)
        for name, values in zip(engine.stage.columns.names, derived.T.tolist(), strict=True):
            found[name] += values
        return derived

    engine.stage.derive = watched
    return found
