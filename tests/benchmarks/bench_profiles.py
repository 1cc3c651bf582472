"""Profiles: their speed beside River and Quix Streams, and their cost with millions of entities."""

import logging
import sys
import time
from datetime import datetime, timedelta

import numpy as np
from river import feature_extraction, stats, utils

from imbframe.engine.fields.batch import Columns
from imbframe.engine.rows import RecordMetadata, Rows
from tests.benchmarks.bench_daemon import loop_rate
from tests.benchmarks.field_streams import field_streams
from tests.benchmarks.harness import PEERS_PYTHON, heading, row, timed
from tests.benchmarks.load import resident_megabytes, rig
from tests.support.records import make_engine

ROWS, CARDS, START = 200_000, 5000, 1_700_000_000
WINDOWS = [f"{of} by card over 1h" for of in ("count", "sum of amount", "mean of amount")]
ENTITIES = 10_000_000


def payments(cards, gap=0.25):
    rng = np.random.default_rng(0)
    times = START + gap * np.arange(len(cards))
    return {
        "card": [f"c{n}" for n in cards.tolist()],
        "amount": rng.lognormal(3, 1, len(cards)),
        "time": times,
    }


def own_rate(columns, **features):
    """Parsing, hashing and deriving, a thousand records at a time."""
    batch = Columns(columns | {"time": (1e6 * columns["time"]).astype("M8[us]")})
    engine = make_engine(chunk=1000, entity=["card"], features=features)
    engine.process(batch[:1000])
    engine.stage.set_groups(
        [g for g in engine.stage.proposed if g.use != "candidate"],
        set(engine.selector.wanted),
        1000,
    )

    def work():
        for start in range(1000, len(batch), 1000):
            X, numbers = (
                engine.schema.encode(batch[start : start + 1000]).X,
                start + np.arange(1000),
            )
            rows = Rows.parsed(X, numbers, numbers, RecordMetadata.numbered(start, 1000), numbers)
            engine.stage.derive(rows, np.ones(1000, bool))

    return (len(batch) - 1000) / timed(work)[0], len(engine.stage.columns.names)


def river_rate(columns, aggregates, *, is_timed):
    records = [
        (
            {"card": card, "amount": amount, "one": 1},
            {"t": datetime.fromtimestamp(at)} if is_timed else {},
        )
        for card, amount, at in zip(*(list(own)[:50_000] for own in columns.values()), strict=True)
    ]

    def work():
        for record, when in records:
            for aggregate in aggregates:
                aggregate.learn_one(record, **when)
                aggregate.transform_one(record)

    return len(records) / timed(work)[0]


def quix_rate(columns):
    """Of its windows alone: the time of the same application without them is taken off."""
    seconds = []
    for name in ("quix-windows", "quix-copy"):
        with rig() as site:
            for card, amount, at in zip(
                *(list(own)[:50_000] for own in columns.values()), strict=True
            ):
                site.producer.produce(
                    site.input,
                    b'{"amount":%f}' % amount,
                    card,
                    timestamp=int(1000 * (at - START + time.time() - 86_400)),
                )
            site.sent = 50_000
            seconds.append(1 / loop_rate(site, PEERS_PYTHON, name))
    return 1 / (seconds[0] - seconds[1])


def speed():
    columns, hour = (
        payments(np.random.default_rng(0).integers(CARDS, size=ROWS)),
        timedelta(hours=1),
    )
    rolling = [("one", stats.Sum), ("amount", stats.Sum), ("amount", stats.Mean)]
    exact = [
        feature_extraction.Agg(on, "card", utils.TimeRolling(of, period=hour)) for on, of in rolling
    ]
    fading = [stats.EWMean(factor) for factor in (0.5, 0.1, 0.03, 0.01)]
    decayed = [
        feature_extraction.Agg("amount", "card", of) for of in (*fading, stats.Count(), stats.Max())
    ]
    own_rate(payments(np.arange(3000) % 100), windows=WINDOWS)  # loads the kernels
    heading("Records a second", "aggregates", "imbframe", "peer", "its rate", "ratio")
    windows, _ = own_rate(columns, builders=["windows"], windows=WINDOWS)
    profiles, count = own_rate(columns, builders=["activity", "amounts"])
    title = "count, sum and mean by card over 1h"
    row(title, windows, "River", rate := river_rate(columns, exact, is_timed=True), windows / rate)
    if PEERS_PYTHON.exists():
        row(title, windows, "Quix Streams", rate := quix_rate(columns), windows / rate)
    rate = river_rate(columns, decayed, is_timed=False)
    row(f"{count} decayed ones, against River's 6", profiles, "River", rate, profiles / rate)

    heading("Records a second, by key", "keys", "profiles", "exact windows")
    for name, keys in {
        "5,000 cards": np.arange(ROWS) % CARDS,
        "one card": np.zeros(ROWS, int),
        "all new": np.arange(ROWS),
    }.items():
        choices = (
            {"builders": ["activity", "amounts"]},
            {"builders": ["windows"], "windows": WINDOWS},
        )
        row(name, *(own_rate(payments(keys), **features)[0] for features in choices))


def send_payments(site, cards, daemon=None):
    """With a `daemon`, no more than 300,000 are ahead of it."""
    rng = np.random.default_rng(site.sent)
    for part in np.array_split(cards, max(len(cards) // 100_000, 1)):
        amounts = rng.lognormal(3, 1, len(part))
        for number, (card, amount) in enumerate(
            zip(part.tolist(), amounts.tolist(), strict=True), site.sent
        ):
            body = b'{"id":%d,"card":"c%d","amount":%.2f,"label":%d}' % (
                number,
                card,
                amount,
                amount > 200,
            )
            site.producer.produce(site.input, body)
        site.sent += len(part)
        site.producer.poll(0)
        while daemon and site.answered() < site.sent - 300_000:
            assert daemon.running, daemon.last_words
            time.sleep(0.1)


def many_entities():
    """The daemon with `ecisd`, whose table is filled, then used at random, then overfilled."""
    heading(
        "Ten million cards",
        "after",
        "MB resident",
        "MB of state",
        "evictions",
        "seconds between checkpoints",
        "seconds each",
    )
    with rig(1) as site:
        daemon = site.daemon(
            model="ecisd", entity="card", features={"max_entities": ENTITIES}
        ).await_ready()

        def report(title, *more):
            daemon.await_metric("records_total", site.sent, 600)
            figures = (
                daemon.metric("state_bytes") / 2**20,
                daemon.metric("profile_evictions_total", key="card"),
            )
            row(title, resident_megabytes(daemon), *figures, *more or ("", ""))

        send_payments(site, np.arange(ENTITIES), daemon)
        report("ten million")
        rng, stamps, start = np.random.default_rng(0), {}, time.monotonic()
        for tick in range(1200):
            send_payments(site, rng.integers(ENTITIES, size=500))
            time.sleep(max(start + (tick + 1) / 10 - time.monotonic(), 0))
            if tick >= 600 and tick % 10 == 0:
                stamps[daemon.metric("checkpoint_timestamp_seconds")] = daemon.metric(
                    "checkpoint_seconds_total"
                )
        report(
            "two minutes at 5,000 a second",
            *(float(np.diff([*own]).mean()) for own in (stamps, stamps.values())),
        )
        send_payments(site, np.arange(ENTITIES, ENTITIES + 2_000_000), daemon)
        report("two million more")
        row("its peak", resident_megabytes(daemon, "VmHWM"), *[""] * 4)


def waiting_rows():
    """The records of sparkov, three times over, with no labels after the first 20,000."""
    if not (stream := field_streams().get("sparkov")):
        return
    heading("A million waiting rows", "derived features", "peak MB resident", "MB of state")
    lines = (
        stream.table.to_json(orient="records", lines=True, date_format="iso").encode().splitlines()
    )
    with rig(1) as site:
        daemon = site.daemon(labels=site.labels, entity=stream.entities).await_ready()
        site.send([line[1:] for line in lines], 20_000)
        pool = [line[1 : line.rindex(b",")] + b"}" for line in lines]
        for _ in range(10):
            site.send(pool, 100_000)
            daemon.await_metric("records_total", site.sent - 100_000, 600)
        daemon.await_metric("waiting_rows", 1_000_000, 600)
        built, peak = (
            daemon.metric("derived_features", use="built"),
            resident_megabytes(daemon, "VmHWM"),
        )
        daemon.stop()
        row(built, peak, (site.folder / "state/state.sqlite").stat().st_size / 2**20)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for part in sys.argv[1:] or ("speed", "waiting_rows", "many_entities"):
        globals()[part]()
