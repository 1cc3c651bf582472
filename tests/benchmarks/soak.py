"""The long runs: `make soak [ONLY="kills cluster"]`. Fails if a record is lost."""

import logging
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path

import numpy as np

from imbframe.io.state import StateFile
from imbframe.packing import pack
from tests.benchmarks import bench_operations, bench_scorers
from tests.benchmarks.bench_profiles import send_payments
from tests.benchmarks.harness import heading, row
from tests.benchmarks.load import bodies, resident_megabytes, rig, shared_kafka
from tests.support.apache_kafka import apache_kafka
from tests.support.brokers import Traffic
from tests.support.chaos import FAILURES, await_answers, tally
from tests.support.crashes import kill_repeatedly
from tests.support.daemons import Deployment
from tests.support.failing_fleet import Fleet, run_with_kills
from tests.support.servers import until

MODELS = ("ecisd", "blend")


def kills(times=100):
    heading(
        f"{times} SIGKILLs at random moments",
        "Model",
        "Delivery",
        "Records",
        "Unanswered",
        "Repeated",
        "Different",
        "Learned",
        "Same final model",
    )
    for model, delivery in product(MODELS, ("at-least-once", "exactly-once")):
        with tempfile.TemporaryDirectory() as folder:
            site = Deployment(shared_kafka(), Path(folder), [], model=[model], delivery=delivery)
            found = kill_repeatedly(site, times, seed=0, rows_per_life=1000)
        row(f"`{model}`", delivery, *(f"{count:,}" for count in found[:5]), found.same_model)
        assert (found.unanswered, found.wrong, found.learned, found.same_model) == (
            0,
            0,
            found.records,
            True,
        )
        assert found.repeated == 0 or delivery == "at-least-once"


def cluster(rounds=2, rate=1000):
    deliveries, waits = ("at-least-once", "exactly-once"), defaultdict(list)
    with apache_kafka(3) as kafka, ExitStack() as stack:
        create, sites = {"out": {"partitions": 6}}, []
        for delivery in deliveries:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            sites.append(Deployment(kafka, folder, [], 6, create, delivery=delivery, chunk=1000))
        daemons = [site.start(process=True) for site in sites]
        with Traffic(kafka, [site.input for site in sites], rate) as traffic:
            for _, (name, fail) in product(range(rounds), FAILURES.items()):
                waits[name] += [await_answers(daemons) for _ in fail(kafka, sites[1].name)]
        counts = [tally(site, traffic.sent) for site in sites]
        rewinds = [int(daemon.metric("rewinds_total")) for daemon in daemons]
        for daemon in daemons:
            daemon.stop()
    title = "Three brokers: most seconds from their return to the next acknowledged answer"
    heading(title, "Failure", "Times", *deliveries)
    for name, seconds in waits.items():
        row(name, len(seconds), *np.max(seconds, axis=0).tolist())
    heading(f"Of its {traffic.sent:,} records", "Delivery", "Unanswered", "Repeated", "Rewinds")
    for delivery, count, rewound in zip(deliveries, counts, rewinds, strict=True):
        row(delivery, *count, rewound)
    assert (counts[0][0], counts[1]) == (0, (0, 0))


def random_kills(seconds=600, rate=300):
    """Both deliveries run at once, each as a learner and three scorers."""
    deliveries = "at-least-once", "exactly-once"
    with apache_kafka(3) as kafka, ExitStack() as stack:
        folders = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in deliveries]
        fleets = [
            stack.enter_context(closing(Fleet(kafka, *own)))
            for own in zip(folders, deliveries, strict=True)
        ]
        sent, killed = run_with_kills(kafka, fleets, seconds, rate, pause=12)
        verdicts = [own.verdict(sent) for own in fleets]
    columns = "Records", "Unanswered", "Repeated", "Counts checked", "Wrong counts", "Learned"
    heading(f"Random kills for {seconds} s: {dict(killed)}", "Delivery", *columns)
    for delivery, verdict in zip(deliveries, verdicts, strict=True):
        row(delivery, *(f"{count:,}" for count in verdict))
    assert {(own.unanswered, own.miscounted, own.learned) for own in verdicts} == {(0, 0, sent)}
    assert verdicts[1].answered_twice == 0


def rebalances(scorers=6, changes=12, rate=3000):
    heading(
        f"{scorers} exactly-once scorers, of which one stops or joins every 12 s",
        "Group protocol",
        "Records",
        "Unanswered",
        "Repeated",
        "Longest pause of a partition, s",
    )
    for protocol in ("classic", "consumer"):
        # Kafka's own interval, which the tests' brokers shorten.
        defaults = {"group_consumer_heartbeat_interval_ms": 5000}
        defaults |= {"group_consumer_session_timeout_ms": 45_000}
        with apache_kafka(3, **defaults) as kafka, tempfile.TemporaryDirectory() as folder:
            create, started = {"out": {"partitions": 12}}, []
            site = Deployment(kafka, Path(folder), started, 12, create, delivery="exactly-once")
            site.settings |= {"process": True, "chunk": 1000, "kafka": {"group.protocol": protocol}}
            site.start(role="learner")
            fleet = [site.start(role="scorer") for _ in range(scorers)]
            with (
                Traffic(kafka, [site.input], rate) as traffic,
                kafka.reader(site.output, 100) as reader,
            ):
                await_answers(fleet)
                answered_at, pause = {}, 0.0
                for change in range(changes):
                    if change % 2:
                        fleet.append(site.launch(role="scorer"))
                    else:
                        fleet.pop(0).process.terminate()
                    deadline = time.monotonic() + 12
                    while time.monotonic() < deadline:
                        partitions = {message.partition() for message in reader.poll(0.05)}
                        now = time.monotonic()
                        pause = max([pause, *(now - then for then in answered_at.values())])
                        answered_at |= dict.fromkeys(partitions, now)
            counts = tally(site, traffic.sent)
            assert all(scorer.running for scorer in fleet)
            for daemon in started:
                daemon.kill()
        row(f"`{protocol}`", f"{traffic.sent:,}", *counts, pause)
        assert counts == (0, 0)


def fleet(rate=3000, changes=9):
    heading(
        "Three scorers that are killed or stopped, and replaced, under load",
        "Model",
        "Records",
        "Unanswered",
        "Repeated",
        "Snapshots timed",
        "Slowest swap, s",
    )
    pool = bodies(100_000)[0]
    for model in MODELS:
        with rig(partitions=12) as site, site.broker.reader(site.output) as reader:
            shared = {"model": model}
            site.daemon(
                **shared, role="learner", checkpoint_interval=2, snapshot_interval=2
            ).await_ready()
            scorers = [site.daemon(**shared, role="scorer").await_ready() for _ in range(3)]
            keys, swaps, start = [], {}, time.monotonic()
            watched_since = time.time()  # an earlier snapshot was loaded at a start, not swapped in
            for change in range(changes):
                while (elapsed := time.monotonic() - start) < 10 * (change + 1):
                    site.send(pool, int(elapsed * rate) - site.sent)
                    keys += [message.key() for message in reader.poll(0.05)]
                    published = scorers[0].metric("snapshot_timestamp_seconds")
                    if published > watched_since:
                        swaps.setdefault(published, time.time() - published)
                leaving = 1 + change % 2  # the first stays, to time the swaps
                scorers[leaving].kill() if change % 3 else scorers[leaving].stop()
                scorers[leaving] = site.daemon(**shared, role="scorer")
            deadline = time.monotonic() + 60
            while len(set(keys)) < site.sent and time.monotonic() < deadline:
                keys += [message.key() for message in reader.poll(0.5)]
        missing = site.sent - len(set(keys))
        row(
            f"`{model}`",
            f"{site.sent:,}",
            missing,
            len(keys) - len(set(keys)),
            len(swaps),
            max(swaps.values()),
        )
        assert missing == 0


def keep_busy(site, daemon, pool, rows):
    """Send `rows` more, keeping a backlog but a bounded one; return the seconds."""
    start, goal = time.perf_counter(), site.sent + rows
    while site.sent < goal:
        assert daemon.running, daemon.last_words
        if site.sent - site.answered() < 200_000:
            site.send(pool, 20_000)
        else:
            time.sleep(0.05)
    return time.perf_counter() - start


def restart_seconds(site, daemon, pool, **settings):
    """From starting the process again until it answers."""
    site.producer.flush()
    until(lambda: site.answered() >= site.sent)
    daemon.stop()
    site.send(pool, 1)
    start, _ = time.perf_counter(), site.daemon(**settings)
    until(lambda: site.answered() >= site.sent)
    return time.perf_counter() - start


def state_megabytes(site):
    """The file's size, and that of its sections other than the earlier models."""
    with StateFile(site.folder / "state", create=False, read_only=True) as state:
        live = sum(len(pack(state[name])) for name in state if not name.startswith("history"))
        return state.size() / 1e6, live / 1e6


def endurance(rows=20_000_000, parts=10):
    """The stream is 200,000 records over and over, so it drifts abruptly a hundred times."""
    heading(
        f"{rows:,} records, by tenths after the first: least – most",
        "Model",
        "Memory, MB",
        "Thousand records a second",
        "State file, MB",
        "Of that, not history, MB",
        "Checkpoints, % of time",
        "Restart, s",
    )
    pool = bodies(200_000)[0]
    for model in MODELS:
        with rig() as site:
            daemon, marks = site.daemon(model=model).await_ready(), []
            for _ in range(parts):
                seconds = keep_busy(site, daemon, pool, rows // parts)
                marks.append(
                    (
                        resident_megabytes(daemon),
                        rows / parts / seconds / 1000,
                        *state_megabytes(site),
                    )
                )
                print("  ", *np.round(marks[-1], 1), file=sys.stderr)
            elapsed = sum(rows / parts / mark[1] / 1000 for mark in marks)
            share = 100 * daemon.metric("checkpoint_seconds_total") / elapsed
            spans = [
                f"{min(values):.1f} – {max(values):.1f}" for values in zip(*marks[1:], strict=True)
            ]
            row(f"`{model}`", *spans, share, restart_seconds(site, daemon, pool, model=model))


def entities(rows=20_000_000, parts=20):
    """`blend` on payments whose cards come and go, so that the tables fill and stay full."""
    columns = "Memory, MB", "State file, MB", "Of that, not history, MB", "CPU µs a record"
    heading(f"{rows:,} payments", "Millions", "Cards", "Evictions", *columns)
    with rig() as site:
        daemon, spent = site.daemon(model="blend", entity="card").await_ready(), 0.0
        rng, size = np.random.default_rng(0), rows // parts
        for _ in range(parts):
            newest = (site.sent + np.arange(size)) // 4
            send_payments(site, newest - rng.exponential(50_000, size).astype(int), daemon)
            daemon.await_metric("records_total", site.sent, 600)
            counts = [daemon.metric(n, key="card") for n in ("profiles", "profile_evictions_total")]
            earlier, spent = spent, daemon.metric("process_cpu_seconds_total")
            sizes = resident_megabytes(daemon), *state_megabytes(site)
            row(site.sent // 10**6, *counts, *sizes, 1e6 * (spent - earlier) / size)


def waiting(rows=5_000_000):
    heading(
        f"{rows:,} rows waiting for labels",
        "Waiting",
        "Peak memory, MB",
        "State file, MB",
        "Restart, s",
    )
    with rig() as site:
        settings = {"labels": site.labels, "late_labels": {"max_rows": rows + 100_000}}
        daemon, pool = site.daemon(**settings).await_ready(), bodies(200_000, labelled=False)[0]
        keep_busy(site, daemon, pool, rows)
        daemon.await_metric("waiting_rows", rows)
        found = f"{daemon.metric('waiting_rows'):,.0f}", resident_megabytes(daemon, "VmHWM")
        seconds = restart_seconds(site, daemon, pool, **settings)
        row(*found, (site.folder / "state/state.sqlite").stat().st_size / 1e6, seconds)


def scorer_quality():
    bench_scorers.quality()


def promotion():
    logging.disable(logging.WARNING)
    bench_operations.promotion()


if __name__ == "__main__":
    RUNS = (
        "random_kills",
        "kills",
        "cluster",
        "rebalances",
        "fleet",
        "endurance",
        "entities",
        "waiting",
        "scorer_quality",
        "promotion",
    )
    for name in sys.argv[1:] or RUNS:
        globals()[name]()
