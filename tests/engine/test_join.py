"""The join, against a plain reference."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

from imbframe.engine.labels.classes import NO_LABEL, UNKNOWN
from imbframe.engine.labels.id_index import hash_ids
from imbframe.engine.labels.messages import LabelChanges, LateLabels
from imbframe.engine.labels.pending import PendingRows
from imbframe.engine.labels.slots import AMEND, INLINE, LEARN, PRESUME, RELABEL, SCORE
from imbframe.engine.rows import RecordMetadata, Rows
from imbframe.packing import pack, unpack
from tests.support.records import answer, give_labels, labels_of, make_engine, stream, unlabelled

MAX_AGE = 30


@dataclass
class Row:
    number: int
    content: int
    time: int
    label: int = NO_LABEL
    rank: float = 0
    waits: bool = True


class Reference:
    """Each row's label, and the rows that are scored, by the rules in the manual."""

    def __init__(self, default):
        self.default, self.rows, self.latest, self.early, self.scored = default, [], {}, {}, {}

    def record(self, key, content, label, time):
        if key not in self.latest or self.latest[key].content != content:
            self.latest[key] = Row(None, content, time)
        row = self.latest[key]
        if row.number is None:
            row.number = len(self.rows)
        self.rows.append(row)
        if label != NO_LABEL:
            self.label(key, label, INLINE)
        if key in self.early:
            self.label(key, *self.early.pop(key))

    def label(self, key, label, rank):
        if (row := self.latest.get(key)) is None:
            if rank >= self.early.get(key, (0, 0))[1]:
                self.early[key] = label, rank
        elif label == row.label or (label == UNKNOWN and row.label >= 0):
            row.rank = max(row.rank, rank)
        elif row.label == NO_LABEL and not row.waits and rank != INLINE:
            return
        elif row.label < 0 or rank >= row.rank:
            row.label, row.rank = label, rank
            row.waits &= self.default != NO_LABEL and label != UNKNOWN
            self._score(row)

    def expire(self, now):
        for row in self.rows:
            if row.waits and row.time <= now - MAX_AGE:
                row.waits = False
                if row.label == NO_LABEL and self.default != NO_LABEL:
                    row.label, row.rank = self.default, -np.inf
                self._score(row)

    def _score(self, row):
        if row.label >= 0 and not row.waits:
            self.scored[row.number] = row.label


class Observer:
    """What the join has asked to be scored and learned."""

    def __init__(self):
        self.scored, self.learned, self.presumed = {}, {}, set()
        self.known = {}  # the labels, as profiles are told them

    def note(self, changes):
        columns = changes.rows.X[:, :1].ravel(), changes.rows.label_ids, changes.previous
        for number, label, previous in zip(*(c.tolist() for c in columns), strict=True):
            assert self.known.get(number, -1) == max(previous, -1)
            self.known[number] = label

    def take(self, joined):
        if not (joined and joined.rows):
            return
        columns = joined.rows.X[:, 0], joined.rows.label_ids, joined.actions, joined.previous
        for number, label, action, previous in zip(*(c.tolist() for c in columns), strict=True):
            assert (number in self.scored) == bool(action & AMEND)
            if action & (SCORE | AMEND):
                self.scored[number] = label
            if action & (LEARN | RELABEL):
                assert self.learned.get(number) == (previous if action & RELABEL else None)
                self.learned[number] = label
            if action & PRESUME:
                self.presumed.add(number)


@pytest.mark.parametrize("default", [NO_LABEL, 0])
@pytest.mark.parametrize("seed", range(25))
def test_the_join_does_what_a_plain_reference_does(seed, default):
    """With repeats, reused ids, early labels, corrections, ranks, expiry and restarts."""
    rng, store, reference, observer = (
        np.random.default_rng(seed),
        {},
        Reference(default),
        Observer(),
    )
    join = PendingRows(2000, default, store)
    for now in range(150):
        size = rng.integers(1, 12)
        keys, times = hash_ids(rng.integers(0, 60, size).tolist()), np.full(size, float(now))
        labels = rng.choice([0, 0, 1, 1, 2, UNKNOWN], size)
        match rng.choice(["messages", "expire", "restart"], p=[0.75, 0.15, 0.1]):
            case "messages":
                is_record = rng.random(size) < rng.choice([0, 0.5, 1])
                labels[is_record & (rng.random(size) < 0.7)] = NO_LABEL
                ranks, X = rng.integers(0, 2, size), []
                numbers = len(reference.rows) + np.cumsum(is_record) - is_record
                for i, (key, label) in enumerate(zip(keys.tolist(), labels.tolist(), strict=True)):
                    if is_record[i]:
                        reference.record(key, rng.random() < 0.2, label, now)
                        X.append(reference.rows[-1].number)
                    else:
                        reference.label(key, label, ranks[i])
                at, metadata = np.flatnonzero(is_record), RecordMetadata.numbered(0, size)
                metadata = metadata._replace(times=times).take(at)
                X = np.array(X, float)[:, None]
                rows = Rows.parsed(X, labels[at], keys[at], metadata, numbers[at])
                late = LateLabels(keys, labels, ranks, times, numbers)[~is_record]
                entry = join.enter(rows, late, np.ones(len(at), bool))
                observer.note(join.changes(entry, rows))
                observer.take(join.complete(entry, rows, np.zeros(len(at), int)))
            case "expire":
                reference.expire(now)
                while len(slots := join.overdue(now - MAX_AGE)):
                    if expired := join.expire(slots, np.zeros(len(slots), bool)):
                        observer.note(LabelChanges.inline(expired[0].rows[expired[1]]))
                        observer.take(expired[0])
            case _:
                join.save()
                join = PendingRows(2000, default, store := unpack(pack(store)))
        rows = {row.number: row for row in reference.rows}
        labelled = {number: row.label for number, row in rows.items() if row.label >= 0}
        assert observer.known == labelled
        assert observer.scored == reference.scored
        assert observer.learned == dict.fromkeys(observer.presumed, default) | labelled
        assert join.size == sum(row.waits for row in rows.values())
    assert max(Counter(row.number for row in reference.rows).values()) > 1


@pytest.mark.long
@pytest.mark.parametrize("default", [None, 0])
@pytest.mark.parametrize("seed", range(3))
def test_neither_batching_nor_restarts_change_an_answer_under_untidy_labels(seed, default):
    rng, steps = np.random.default_rng(seed), []
    records = [r | {"_time": float(n)} for n, r in enumerate(stream(4000, seed))]
    for start in range(0, 4000, 400):
        part = [
            r if rng.random() < 0.3 else unlabelled([r])[0] for r in records[start : start + 400]
        ]
        near = [r for r in records[max(start - 400, 0) : start + 500] if rng.random() < 0.3]
        labels = [
            r | {"label": rng.choice([r["label"], 1, 7], p=[0.95, 0.04, 0.01]).item()} for r in near
        ]
        steps += [(answer, part + part[-30:]), (give_labels, labels_of(labels))]

    def run(size):
        settings = {"late_labels": {"default": default, "max_age": 1000, "max_rows": 700}}
        engine, answers = make_engine(store := {}, late=True, **settings), []
        for number, (step, messages) in enumerate(steps):
            while messages:
                count = size()
                found, messages = step(engine, messages[:count]), messages[count:]
                answers += found
                if count % 7 == 0:
                    engine.save()
                    engine = make_engine(store := unpack(pack(store)), late=True, **settings)
            engine.advance_watermark(200.0 * number)
        return answers

    assert run(lambda: rng.integers(1, 150)) == run(lambda: 1000)
