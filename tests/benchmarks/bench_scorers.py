"""Scorers with profiles: their quality beside one daemon's, their start, and their throughput."""

import json
import subprocess
import sys
import time

import numpy as np

from tests.benchmarks import recorded_daemon
from tests.benchmarks.bench_profiles import send_payments
from tests.benchmarks.field_streams import card_streams
from tests.benchmarks.harness import heading, row, timed
from tests.benchmarks.load import resident_megabytes, rig
from tests.support.daemons import QUICK_GROUP
from tests.support.servers import until

RATE, ENTITIES, TRAINED = 1000, 1_000_000, 100_000
# A stream's months pass in minutes, so the intervals are a tenth of the defaults.
PROMPT = {"checkpoint_interval": 0.5, "snapshot_interval": 1, "kafka": QUICK_GROUP}


def start_feed(site, stream):
    """`imbframe feed`, keyed by card and paced by event time, at `RATE` on average."""
    table, path = stream.table, site.folder / "stream.parquet"
    table.to_parquet(path)
    speed = np.ptp(table["time"].to_numpy()) / np.timedelta64(1, "s") / (len(table) / RATE)
    options = {"brokers": site.broker.address, "topic": site.input, "labels": site.labels}
    options |= {"delay": stream.delay, "key": stream.entities[0], "speed": speed}
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [sys.executable, "-m", "imbframe", "feed", path, *flags]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL)


def first_scores(site, topic, count):
    """Each record's probability of the class 1, in its first answer."""
    scores = np.full(count, np.nan)
    with site.broker.reader(topic) as reader:

        def is_complete():
            while messages := reader.poll(0.2):
                for answer in (json.loads(own.value()) for own in messages):
                    if np.isnan(scores[answer["id"]]):
                        scores[answer["id"]] = (answer["probabilities"] or {}).get("1", 0)
            return not np.isnan(scores).any()

        until(is_complete, 600, "all answers")
    return scores


def compare_features(own, expected):
    """How many values both have built, and the share of those that are equal."""
    expected = expected[~expected.index.duplicated()].reindex(own.index)
    own, expected = (table[own.columns.intersection(expected.columns)] for table in (own, expected))
    count = int((own.notna().to_numpy() & expected.notna().to_numpy()).sum())
    return f"{count:,}", f"{(own.to_numpy() == expected.to_numpy()).sum() / count:.6f}"


def quality_of(stream):
    with rig() as site:

        def launch(role, **settings):
            (folder := site.folder / f"features-{role}").mkdir(exist_ok=True)
            settings |= {"module": recorded_daemon.__name__, "role": role, "labels": site.labels}
            variables = {"FEATURES_DIR": str(folder)}
            return site.daemon(entity=stream.entities, variables=variables, **PROMPT | settings)

        learner = launch("learner").await_ready()
        scorers, kills = [launch("scorer").await_ready() for _ in range(3)], 0
        with start_feed(site, stream) as feed:
            while time.sleep(25) or feed.poll() is None:
                assert all(own.running for own in (learner, *scorers))
                scorers.pop(0).kill()
                time.sleep(5)
                scorers, kills = [*scorers, launch("scorer")], kills + 1
        split = first_scores(site, site.output, len(stream.table))
        learner.await_metric("records_total", len(split), 600)
        for daemon in (learner, *scorers):
            daemon.kill()
        output = site.broker.topic("whole", site.partitions)
        daemon = launch("all", output=output, state=site.folder / "whole")
        whole = first_scores(site, output, len(split))
        daemon.stop()
        own, *others = (
            recorded_daemon.recorded(site.folder / f"features-{role}")
            for role in ("scorer", "all", "learner")
        )
    equal = [figure for other in others for figure in compare_features(own, other)]
    return kills, *map(stream.average_precision, (whole, split)), *equal


def quality():
    columns = "kills", "one daemon", "three scorers", "values beside the daemon's", "equal"
    heading("Average precision", "stream", *columns, "beside the learner's", "equal")
    for name, stream in card_streams().items():
        row(name, *quality_of(stream))


def start():
    heading(
        "A million cards", "model", "a daemon's restart, s", "a new scorer, s", "ratio", "its MB"
    )
    for model in ("ecisd", "blend"):
        with rig(1) as site:
            features = {"windows": ["count by card over 1d"]}
            settings = {"model": model, "entity": "card", "features": features}
            daemon = site.daemon(**settings).await_ready()
            send_payments(site, np.arange(ENTITIES), daemon)
            daemon.await_metric("records_total", ENTITIES, 600)
            daemon.stop()
            restart, daemon = timed(lambda: site.daemon(**settings).await_ready())  # noqa: B023
            daemon.stop()
            learner = site.daemon(**settings, role="learner").await_ready()
            learner.await_metric("profiles_timestamp_seconds", 1)
            ready, scorer = timed(lambda: site.daemon(**settings, role="scorer").await_ready())  # noqa: B023
            assert scorer.metric("profiles", key="card") == ENTITIES
            row(f"`{model}`", restart, ready, ready / restart, resident_megabytes(scorer))


def scorer_rate(stream, **settings):
    """Over a backlog, after a daemon and then a learner have had the first records."""
    table = stream.table[:345_000].assign(id=lambda own: np.arange(len(own)))
    lines = table.to_json(orient="records", lines=True, date_format="iso").encode().splitlines()
    with rig() as site:

        def send(part):
            for line, card in zip(lines[part], table[stream.entities[0]][part], strict=True):
                site.producer.produce(site.input, line, card)
            site.sent += len(lines[part])
            site.producer.flush()

        send(slice(TRAINED))
        learner = site.daemon(role="learner", **settings).await_ready()
        learner.await_metric("records_total", TRAINED, 600)
        learner.stop()
        scorer = site.daemon(role="scorer", **settings).await_ready()
        until(lambda: site.answered() == TRAINED)
        scorer.stop()
        send(slice(TRAINED, None))
        scorer, marks = site.daemon(role="scorer", **settings).await_ready(), []
        assert bool(scorer.metric("profiles")) == ("entity" in settings)
        for goal in (TRAINED + 20_000, site.sent):
            until(lambda: site.answered() >= goal, 600)  # noqa: B023
            marks.append((site.answered(), time.perf_counter()))
    return float(np.divide(*np.subtract(marks[1], marks[0])))


def throughput():
    heading("A scorer's records a second", "stream", "model", "no profiles", "profiles", "ratio")
    for name, stream in card_streams().items():
        for model in ("ecisd", "blend"):
            plain = scorer_rate(stream, model=model, features={"builders": ["arithmetic"]})
            full = scorer_rate(stream, model=model, entity=stream.entities)
            row(name, f"`{model}`", plain, full, full / plain)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("start", "throughput"):  # `quality` is a soak run
        globals()[part]()
