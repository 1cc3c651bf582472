"""A scorer's copy of the profiles, against one engine that gets every record. No Kafka."""

from functools import partial
from zlib import crc32

import numpy as np
import pytest

from imbframe.daemon.shedding import SheddingControl
from imbframe.engine.fields.batch import Columns, Records
from imbframe.engine.predictor import Predictor, Snapshot
from imbframe.engine.replication.changes import ProfileChanges
from imbframe.engine.replication.replica import Replica
from imbframe.engine.rows import RecordMetadata
from imbframe.errors import UserError
from imbframe.io.kafka.profiles import CheckpointEnd, Generation, ProfileCodec, ProfileMessage
from imbframe.io.kafka.signing import Refused
from imbframe.packing import pack, unpack
from tests.support.planted import caused_payments, fixed_concept
from tests.support.raw import watch_features
from tests.support.records import answer, make_engine, published, unlabelled

PARTITIONS, WARM = 4, 1000
WINDOWS = ["count by card over 30d", "sum of amount by card over 1d", "count by terminal over 30d"]
SETTINGS = {"entity": ["card", "terminal"], "features": {"windows": WINDOWS}, "chunk": 500}
CODEC = ProfileCodec("name", "key")


class Split:
    """A learner, the partitions of its input, and the rows that it has published."""

    def __init__(self, records, **settings):
        self.records, self.read, self.published = records, 0, []
        self.learner = make_engine(has_scorers=True, **SETTINGS | settings)
        self.partitions = np.array([crc32(r["card"].encode()) % PARTITIONS for r in records])
        self.logs = [np.flatnonzero(self.partitions == p) for p in range(PARTITIONS)]
        self.learn(WARM)
        self.layout = self.learner.predictor.profile_layout
        self.changes = ProfileChanges(self.learner.stage.profiles, self.layout)
        self.checkpoint()
        self.snapshot = pack(self.learner.predictor.get_snapshot())

    def metadata(self, numbers):
        metadata = RecordMetadata.numbered(0, len(numbers))
        metadata.sources[:, 1] = self.partitions[numbers]
        metadata.sources[:, 2] = [self.logs[self.partitions[n]].searchsorted(n) for n in numbers]
        return metadata

    def learn(self, stop):
        numbers, self.read = np.arange(self.read, stop), stop
        self.learner.process(Records([self.records[n] for n in numbers]), self.metadata(numbers))

    def checkpoint(self):
        self.learner.save()
        generation = Generation("g", self.layout, self.learner.keyed)
        sent = (
            CODEC.encode(ProfileMessage(0, generation, read()))
            for read in self.changes.take(20_000)
        )
        offsets = {(0, p): int(log.searchsorted(self.read)) for p, log in enumerate(self.logs)}
        self.published.append(([CODEC.decode(value).content for value in sent], offsets))


class Scorer:
    def __init__(self, split, since=0):
        self.split, self.applied, self.positions = split, since, {}
        self.predictor = Predictor(
            Snapshot.restore(split.learner.predictor.model.spec, unpack(split.snapshot))
        )
        self.replica = Replica(split.layout, split.learner.keyed)
        self.follow(len(split.published))

    def follow(self, stop):
        for checkpoint in self.split.published[self.applied : stop]:
            self.replica.apply(*checkpoint)
        self.applied = max(self.applied, stop)

    def assign(self, partition):
        self.replica.release([(0, partition)])
        self.positions[partition] = self.replica.offsets[0, partition]

    def take(self, partition, stop, *, is_replay=False):
        """The features of its records up to this offset, by their numbers."""
        numbers, found = self.split.logs[partition][self.positions[partition] : stop], []
        self.positions[partition] += len(numbers)
        derive = partial(
            self.replica.derive,
            self.predictor.stage,
            self.split.metadata(numbers),
            is_replay=is_replay,
        )
        batch = Records(unlabelled([self.split.records[n] for n in numbers]))
        self.outcome = self.predictor.process(
            batch, lambda *own: found.append(derive(*own)) or found[0]
        )
        names = self.predictor.stage.columns.names
        return {
            n: dict(zip(names, row, strict=True))
            for n, row in zip(numbers, found[0].derived.tolist(), strict=True)
        }


def of_one_engine(records):
    features = watch_features(engine := make_engine(**SETTINGS))
    answer(engine, records[:WARM])
    names = [name for name in engine.stage.input_names if "label" not in name]
    answer(engine, records[WARM:])
    return {name: np.array(features[name]) for name in names}


def is_of_card(name):
    return ("by card" in name or "since card" in name) and "by terminal" not in name


@pytest.mark.long
@pytest.mark.parametrize("seed", range(6))
def test_the_cards_features_are_one_engines_through_moves_rewinds_and_new_scorers(seed):
    rng, records = np.random.default_rng(seed), caused_payments(4000, seed)[0]
    split, expected, found = Split(records), of_one_engine(records), []
    scorers, committed = [Scorer(split), Scorer(split)], [*split.published[0][1].values()]
    owners = [scorers[p % 2] for p in range(PARTITIONS)]
    for partition, owner in enumerate(owners):
        owner.assign(partition)
    while any(at < len(log) for at, log in zip(committed, split.logs, strict=True)):
        p, event = int(rng.integers(PARTITIONS)), rng.random()
        owner, stop = owners[p], owners[p].positions[p] + int(rng.integers(1, 60))
        if owner.positions[p] < committed[p]:
            owner.take(p, min(stop, committed[p]), is_replay=True)
        else:
            found += owner.take(p, stop).items()
        if event < 0.7:
            committed[p] = max(committed[p], owner.positions[p])
        elif event < 0.8:  # what it has not committed is answered again, by itself or another
            owner.replica.release([(0, p)])
            owners[p] = Scorer(split) if event < 0.71 else scorers[rng.integers(2)]
            owners[p].assign(p)
        if rng.random() < 0.3:
            ends = [log[at] for at, log in zip(committed, split.logs, strict=True) if at < len(log)]
            split.learn(int(rng.integers(split.read, min(ends, default=len(records)) + 1)))
            split.checkpoint()
        owner.follow(len(split.published) - int(rng.integers(3)))

    numbers, names = [number for number, _ in found], list(filter(is_of_card, expected))
    assert (len(set(numbers)), len(numbers) > 3000, len(names) > 20) == (3000, True, True)
    for name in names:
        np.testing.assert_array_equal(
            [own[name] for _, own in found], expected[name][numbers], name
        )
    # A terminal's count may lack other scorers' records, but holds none twice.
    every = np.array([r["terminal"] for r in records])
    is_read = np.arange(len(records)) < WARM
    for number, own in found:
        is_read[number] = True
        assert own[WINDOWS[2]] <= (every[is_read] == every[number]).sum()


def test_labels_and_other_entities_come_from_the_learner_and_the_answers_are_its_own():
    records = caused_payments(3001, share=0.1)[0]
    scorer = Scorer(split := Split(records))
    split.learn(3000)
    split.checkpoint()
    split.snapshot = pack(split.learner.predictor.get_snapshot())
    assert split.learner.predictor.profile_layout == split.layout
    scorer.predictor = Scorer(split).predictor
    scorer.follow(2)
    scorer.assign(partition := split.partitions[3000])
    scorer.take(partition, len(records))
    assert published(scorer.outcome) == answer(split.learner, unlabelled(records[3000:]))


def test_a_record_that_is_sent_twice_counts_once_in_a_scorer():
    records = caused_payments(WARM + 1)[0]
    scorer = Scorer(split := Split(records + records[-1:] * 2))
    scorer.assign(partition := split.partitions[WARM])
    counts = [own[WINDOWS[0]] for own in scorer.take(partition, 10**6).values()]
    assert counts == [sum(r["card"] == records[-1]["card"] for r in records)] * 3


def test_a_text_score_reaches_scorers():
    records = [
        r | {"note": f"a {r['label']} one, no. {r['age']}"} for r in caused_payments(WARM + 1)[0]
    ]
    scorer = Scorer(split := Split(records, features={"types": {"note": "text"}}))
    scorer.assign(partition := split.partitions[WARM])
    name, expected = "score of note for label fraud", watch_features(split.learner)
    split.learn(WARM + 1)
    assert scorer.take(partition, 10**6)[WARM][name] == expected[name][0] < -2


@pytest.mark.parametrize("key", ["card", "terminal", "id"])
def test_the_entity_that_keys_the_input_is_detected_and_remembered(key):
    records, metadata = caused_payments(2000)[0], RecordMetadata.numbered(0, 2000)
    metadata.sources[:, 1] = [crc32(r[key].encode()) % 3 for r in records]
    engine = make_engine(store := {}, has_scorers=True, **SETTINGS)
    engine.process(Records(records), metadata)
    engine.save()
    assert (
        engine.keyed
        == make_engine(store, has_scorers=True, **SETTINGS).keyed
        == [key] * (key != "id")
    )


def test_the_rows_of_the_last_sweep_hold_every_entity_and_none_that_was_evicted():
    records = [r | {"card": f"c{n // 2}"} for n, r in enumerate(caused_payments(6000)[0])]
    split, starts = Split(records, features={"max_entities": 400}), [0]
    for stop in range(WARM + 50, 6001, 50):
        split.learn(stop)
        starts += [len(split.published)] * split.changes.is_between_sweeps
        split.checkpoint()
    first, cards = (
        starts[-1 if split.changes.is_between_sweeps else -2],
        split.learner.stage.profiles.tables["card",],
    )
    number = [table.key for table in split.layout.tables].index(("card",))
    sent = {
        key
        for parts, _ in split.published[first:]
        for rows in parts
        if rows.table == number
        for key in rows.places.tolist()
    }
    assert set(cards.keys.tolist()) <= sent
    assert (len(starts) > 3, len(sent) < 1000, cards.evicted) == (True, True, 2600)
    assert len(Scorer(split).replica.tables["card",]) == 500


def test_a_scorer_without_its_learner_keeps_within_the_bound():
    records = [r | {"card": f"c{n // 2}"} for n, r in enumerate(caused_payments(6000)[0])]
    scorer = Scorer(Split(records, features={"max_entities": 400, "windows": WINDOWS[:1]}))
    for partition in range(PARTITIONS):
        scorer.assign(partition)
        assert {own[WINDOWS[0]] for own in scorer.take(partition, 10**6).values()} == {1, 2}
    assert max(len(table) for table in scorer.replica.tables.values()) == 500


def test_messages_hold_no_entitys_text_and_only_those_signed_and_well_formed_are_taken():
    split = Split(caused_payments(WARM)[0], entity_key="hunter2")
    generation, (rows, *_) = Generation("g", split.layout, ["card"]), split.published[0][0]
    values = [CODEC.encode(ProfileMessage(7, generation, own)) for own in split.published[0][0]]
    for text in (b"card-", b"terminal-", b"hunter2"):
        assert text not in b"".join([*values, split.snapshot])
    narrow = rows._replace(arrays={name: own[:, 1:] for name, own in rows.arrays.items()})
    wrong = {
        values[0][:-1] + bytes([values[0][-1] ^ 1]): "damaged",
        ProfileCodec("name", "other").encode(
            ProfileMessage(7, generation, CheckpointEnd(0, {}))
        ): "snapshot_key",
        CODEC.encode(ProfileMessage(7, generation, narrow)): "does not fit its layout",
    }
    for value, reason in wrong.items():
        with pytest.raises(Refused, match=reason):
            CODEC.decode(value)
    with pytest.raises(UserError, match="hashed with another entity_key"):
        Snapshot.restore(make_engine(**SETTINGS).models.champion.spec, unpack(split.snapshot))


@pytest.mark.long
def test_a_learner_that_samples_keeps_every_rare_row_and_its_probabilities():
    def learned(ratio):
        engine, seen = make_engine(model=["blend"], chunk=1000, has_scorers=True), []
        engine.process(Columns(fixed_concept(2000)))
        engine.trainer.shedder.ratio, learn = ratio, engine.models.learn
        engine.models.learn = lambda chunk, *rest: seen.append(chunk) or learn(chunk, *rest)
        engine.process(Columns(rows))
        engine.trainer.shedder.ratio = 1.0
        engine.process(Columns(last))
        y, weights = (
            np.concatenate([getattr(own, name) for own in seen]) for name in ("y", "weights")
        )
        is_rare = y == engine.classes.labels.index(1)
        assert is_rare.sum() == rows["label"].sum() + last["label"].sum()
        assert weights.sum() == pytest.approx(41_000, rel=0.05)
        answers = engine.process(Columns(probe | {"label": [None] * 20_000})).answers
        return len(y), np.concatenate([own.scores for own in answers])

    rows, last = fixed_concept(40_000, 1, start=2000), fixed_concept(1000, 2, start=50_000)
    probe = fixed_concept(20_000, 3, start=60_000)
    (every, whole), (few, sampled) = learned(1.0), learned(0.1)
    assert (every, few < 8000) == (41_000, True)
    assert sampled.mean() == pytest.approx(probe["label"].mean(), rel=0.2)
    errors = [np.mean((p - probe["label"]) ** 2) for p in (whole, sampled)]
    assert errors[1] < 1.1 * errors[0]


@pytest.mark.parametrize(
    ("backlog", "arriving", "samples"),
    [(5_000_000, 10_000, False), (0, 20_000, False), (0, 60_000, True)],
)
def test_rows_are_sampled_only_while_the_lag_would_grow_for_ever(backlog, arriving, samples):
    """A record takes 10 µs, and 30 more if it is learned."""
    control, read, lag, ratios, lags = SheddingControl(), 0, backlog, [], []
    for now in range(0, 4000, 10):
        lag += 10 * (arriving if now < 3000 else 1000)
        taken = min(lag, int(10 / (10e-6 + 30e-6 * control.ratio)))
        read, lag = read + taken, lag - taken
        ratios, lags = [*ratios, control.update(read, lag, now)], [*lags, lag]
    assert (min(ratios) < 1, ratios[-1]) == (samples, 1)
    assert max(lags[100:]) < 30 * arriving
