"""Plugin models and the batch methods through each role of the daemon, beside the built-in ones."""

import sys
import time
from functools import partial

from tests.benchmarks.bench_daemon import latency
from tests.benchmarks.harness import PLUGINS_PYTHON, heading, row
from tests.benchmarks.load import bodies, rig

MODELS = [
    *("ecisd", "blend"),
    *("streaming-awelm", "awelm", "adwebdo+fsldl+awelm", "idesf"),
    *("lightgbm", "aue2", "learn-nie", "smote+logreg", "balanced-random-forest"),
]
FIRST_ROWS, ROWS = 10_000, 300_000  # learned beforehand, so that no answer is null; then timed
SECONDS = 10  # the most that a slow model is timed for
RATE = 2000  # records a second, while latency is measured


def train_then_send(site, pool, **settings):
    """Leave a state with a trained model, and a backlog."""
    site.send(pool, FIRST_ROWS)
    daemon = site.daemon(**settings).await_ready()
    daemon.await_metric("learned_rows_total", FIRST_ROWS)
    daemon.await_metric("model_version", 1, timeout=120)
    daemon.stop()
    site.send(pool, ROWS)
    site.producer.flush()


def start_and_rate(site, **settings):
    """The seconds until a daemon is ready, its records a second, and its latest fit's seconds."""
    began = time.perf_counter()
    daemon = site.daemon(**settings).await_ready()
    ready = time.perf_counter() - began
    counts = {}
    if settings["role"] == "learner":  # it has no answers, and a scrape is too dear to repeat often
        counts = {"done": lambda: FIRST_ROWS + daemon.metric("records_total"), "pause": 0.25}
    rate = site.rate(lambda: daemon.running, seconds=SECONDS, **counts)
    fit = daemon.metric("fit_seconds")
    daemon.stop()
    return ready, rate, fit


def measure(model, pool):
    settings = {"model": model, "python": PLUGINS_PYTHON}
    with rig() as site:
        train_then_send(site, pool, **settings)
        _, alone, fit = start_and_rate(site, role="all", **settings)
    with rig() as site:
        train_then_send(site, pool, role="learner", **settings)
        learner = start_and_rate(site, role="learner", **settings)[1]
        ready, scorer, _ = start_and_rate(site, role="scorer", **settings)
    waits = partial(
        latency, RATE, [model], seconds=20, idle_seconds=0, warm=FIRST_ROWS, python=PLUGINS_PYTHON
    )
    return alone, learner, scorer, fit, ready, waits()[1], waits(role="scorer")[1]


if __name__ == "__main__":
    heading(
        f"Records a second by role; and the 99th percentile of latency at {RATE:,} a second",
        *("Model", "`all`", "`learner`", "`scorer`", "A fit, s", "A scorer's start, s"),
        *("`all`, ms", "`scorer`, ms"),
    )
    records = bodies(FIRST_ROWS + ROWS)[0]
    for name in sys.argv[1:] or MODELS:
        row(f"`{name}`", *measure(name, records))
