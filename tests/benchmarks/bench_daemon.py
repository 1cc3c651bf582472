"""The daemon's throughput beside the bare loop and Quix Streams; its latency; and its idle cost."""

import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

from tests.benchmarks.harness import heading, row
from tests.benchmarks.load import bodies, rig
from tests.support.daemons import QUICK_GROUP

ROWS, LATE = 500_000, 20_000
REPEATS = 3  # of the bare loop and the plain daemons, for their median; the variants run once
LOOPS = Path(__file__).with_name("loops.py")
QUIX = Path(__file__).parents[2] / ".bench/quix/bin/python"  # it pins an older Kafka client


def peer_rate(python, name, pool, rows):
    with rig() as site:
        site.send(pool, rows)
        site.producer.flush()
        with subprocess.Popen(
            [python, LOOPS, name, site.broker.address, site.input, site.output], cwd=site.folder
        ) as peer:
            try:
                return site.rate(lambda: peer.poll() is None)
            finally:
                peer.kill()


def daemon_rate(pool, labels=None, **settings):
    with rig() as site:
        site.send(pool, ROWS, labels=labels, delay=LATE)
        site.producer.flush()
        if settings.get("role") == "scorer":
            settings |= {"snapshots": site.broker.topic("snapshots"), "kafka": QUICK_GROUP}
            learner = site.daemon(
                **settings | {"role": "learner", "partitions": list(range(8))}
            ).await_ready()
            learner.await_metric("learned_rows_total", ROWS / 10)
            learner.stop()
        daemon = site.daemon(**settings, **({"labels": site.labels} if labels else {}))
        return site.rate(lambda: daemon.running)


def throughput():
    pool, untidy = bodies(ROWS)[0], bodies(ROWS, untidy=True)[0]
    late = bodies(ROWS, labelled=False)
    runs = {"bare loop": lambda: peer_rate(sys.executable, "bare", pool, ROWS)}
    if QUIX.exists():
        runs["Quix Streams, one River tree"] = lambda: peer_rate(QUIX, "quix", pool, ROWS // 5)
    else:
        print(f"Skipped Quix Streams: there is no {QUIX}.")
    for model in ("ecisd", "blend"):
        runs |= {
            f"`{model}`": lambda m=model: daemon_rate(pool, model=m),
            f"`{model}`, exactly once": lambda m=model: daemon_rate(
                pool, model=m, delivery="exactly-once"
            ),
            f"`{model}`, labels {LATE:,} late": lambda m=model: daemon_rate(*late, model=m),
            f"`{model}`, ten categories, 10% nulls": lambda m=model: daemon_rate(untidy, model=m),
            f"`{model}`, as a scorer": lambda m=model: daemon_rate(pool, model=m, role="scorer"),
        }
    heading("Throughput with 20 features", "", "Records a second", "Share of the bare loop")
    ceiling = None
    for name, run in runs.items():
        rate = float(np.median([run() for _ in range(1 if "," in name else REPEATS)]))
        ceiling = ceiling or rate
        row(name, rate, rate / ceiling)


def latency(rate, models, seconds=30):
    """Milliseconds from sending a record to reading its answer; then the idle share of a core."""
    pool, sent, received = bodies(rate * seconds)[0], [], {}
    # The embedded broker searches a partition's batches one by one, which many would slow down.
    with rig(partitions=2) as site, site.broker.reader(site.output, wait_ms=1) as reader:
        daemon = site.daemon(model=models).await_ready()

        def listen():
            while len(received) < len(pool) and daemon.running:
                messages, now = reader.poll(0.001), time.perf_counter()
                received.update((int(message.key()[2:]), now) for message in messages)

        def scrape():
            while listener.is_alive():
                daemon.get("/metrics")
                listener.join(5)

        (listener := threading.Thread(target=listen)).start()
        threading.Thread(target=scrape).start()
        start = time.perf_counter()
        while site.sent < len(pool):
            now = time.perf_counter()
            due = min(int((now - start) * rate), len(pool)) - site.sent
            sent += [now] * due
            site.send(pool, due)
            time.sleep(0.001)
        listener.join()
        before = daemon.metric("process_cpu_seconds_total")
        time.sleep(10)
        idle = (daemon.metric("process_cpu_seconds_total") - before) / 10
    waits = 1000 * (np.array([received[n] for n in range(len(pool))]) - sent)
    return *np.percentile(waits, [50, 99, 100]), 100 * idle


def latencies():
    heading(
        "Latency in ms, with a scrape every 5 s",
        "Models",
        "Records a second",
        "Median",
        "99th percentile",
        "Worst",
        "Idle, % of a core",
    )
    challengers = ["ecisd", "idesf", "adwebdo+fsldl+awelm"]
    for rate, models in ((5000, ["ecisd"]), (5000, ["blend"]), (2000, challengers)):
        row(", ".join(f"`{model}`" for model in models), f"{rate:,}", *latency(rate, models))


if __name__ == "__main__":
    throughput()
    latencies()
