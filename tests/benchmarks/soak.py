"""The long runs: `make soak [ONLY="kills fleet endurance waiting"]`. Fails if a record is lost."""

import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

from imbframe.io.state import StateFile
from imbframe.packing import pack
from tests.benchmarks.harness import heading, row
from tests.benchmarks.load import bodies, resident_megabytes, rig
from tests.support.brokers import full_broker, until
from tests.support.crashes import kill_repeatedly
from tests.support.daemons import QUICK_GROUP, Deployment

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
        with tempfile.TemporaryDirectory() as folder, full_broker(Path(folder, "kafka")) as broker:
            site = Deployment(broker, Path(folder), [], model=[model], delivery=delivery)
            found = kill_repeatedly(site, times, seed=0, rows_per_life=1000)
        row(f"`{model}`", delivery, *(f"{count:,}" for count in found[:5]), found.same_model)
        assert (found.unanswered, found.wrong, found.learned, found.same_model) == (
            0,
            0,
            found.records,
            True,
        )
        assert found.repeated == 0 or delivery == "at-least-once"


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
            shared = {
                "model": model,
                "snapshots": site.broker.topic("snapshots"),
                "kafka": QUICK_GROUP,
            }
            site.daemon(
                **shared, role="learner", checkpoint_interval=2, snapshot_interval=2
            ).await_ready()
            scorers = [site.daemon(**shared, role="scorer").await_ready() for _ in range(3)]
            keys, swaps, start = [], {}, time.monotonic()
            for change in range(changes):
                while (elapsed := time.monotonic() - start) < 10 * (change + 1):
                    site.send(pool, int(elapsed * rate) - site.sent)
                    keys += [message.key() for message in reader.poll(0.05)]
                    published = scorers[0].metric("snapshot_timestamp_seconds")
                    if published == published:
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
    """Send `rows` more, never so far ahead that the broker drops any; return the seconds."""
    start, goal = time.perf_counter(), site.sent + rows
    while site.sent < goal:
        assert daemon.running, daemon.last_words
        if site.sent - site.answered() < 60_000:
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


if __name__ == "__main__":
    RUNS = {run.__name__: run for run in (kills, fleet, endurance, waiting)}
    for name in sys.argv[1:] or RUNS:
        RUNS[name]()
