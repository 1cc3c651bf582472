"""Seeded records, and the engine's answers to them as plain values."""

import csv
import json

import numpy as np

from imbframe.engine.engine import Engine
from imbframe.engine.fields.batch import Records
from imbframe.engine.models.spec import model_specs
from imbframe.engine.rows import RecordMetadata
from imbframe.engine.settings import EngineSettings
from imbframe.io.answers import Origins, encode_answers
from imbframe.plugin.registry import Registry


def stream(rows, seed=0, share=0.1, start=0, features=3):
    """Records whose positives lie higher in every feature, and tend to be of the colour red."""
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < share
    X = (rng.normal(size=(rows, features)) + 2.5 * y[:, None] / np.sqrt(features)).round(4)
    colours = np.where(
        y & (rng.random(rows) < 0.5), "red", rng.choice(["red", "green", "blue"], rows)
    )
    return [
        {"id": f"r{start + i}", **{f"x{j}": v for j, v in enumerate(x)}, "colour": c, "label": t}
        for i, (x, c, t) in enumerate(
            zip(X.tolist(), colours.tolist(), y.astype(int).tolist(), strict=True)
        )
    ]


def unlabelled(records):
    return [{name: value for name, value in r.items() if name != "label"} for r in records]


def labels_of(records):
    return [{name: r[name] for name in ("id", "label", "_time") if name in r} for r in records]


def write_csv(path, records):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
    return path


def make_engine(
    store=None,
    *,
    late=False,
    registry=None,
    fitters=None,
    has_scorers=False,
    is_partial=False,
    **settings,
):
    models = model_specs(
        EngineSettings(**{"model": ["ecisd"], "chunk": 200} | settings),
        registry or Registry(installed=False),
    )
    topics = ["labels"] if late is True else late or ()
    options = {"label_topics": topics, "fitters": fitters, "has_scorers": has_scorers}
    options["is_partial"] = is_partial
    return Engine(models, {} if store is None else store, **options)


def answer(engine, records, sizes=None):
    """What would be published for each record: an answer as a dict, or a dead letter's reason."""
    results, start, sizes = [], 0, iter(sizes or ())
    while start < len(records):
        part = records[start : start + next(sizes, len(records))]
        times = np.array([record.get("_time", 0.0) for record in part])
        weights = np.array([record.get("_weight", 1.0) for record in part])
        metadata = RecordMetadata.numbered(start, len(part))._replace(times=times, weights=weights)
        fields = [{k: v for k, v in r.items() if k not in ("_time", "_weight")} for r in part]
        results += published(engine.process(Records(fields), metadata))
        start += len(part)
    return results


def without_origin(payload):
    """A message as a dict, without the place that an answer's record was read from."""
    return {
        k: v for k, v in json.loads(payload).items() if k not in ("topic", "partition", "offset")
    }


def published(outcome):
    found = [*outcome.rejected.items()]
    for answers in outcome.answers:
        payloads = encode_answers(answers, outcome.ids, Origins(*[outcome.ids] * 3))
        found += zip(answers.indices.tolist(), map(without_origin, payloads), strict=True)
    found.sort(key=lambda item: item[0])
    assert [row for row, _ in found] == list(range(len(outcome.ids)))
    return [result for _, result in found]


def give_labels(engine, labels, topic="labels"):
    times = np.array([label.get("_time", 0.0) for label in labels])
    late, faults = engine.join.read_labels(Records(labels), times, [topic] * len(labels))
    engine.add_labels(late)
    return faults
