"""The daemon's throughput beside the bare loop and Quix Streams; its latency; and its idle cost."""

import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import fastavro
import numpy as np

from tests.benchmarks.field_streams import card_streams
from tests.benchmarks.harness import PEERS_PYTHON, heading, row
from tests.benchmarks.load import bodies, cpu_seconds, rig, shaped_bodies
from tests.support.registry import JSON_SCHEMA, apicurio, avro_body, framed

ROWS, LATE = 500_000, 20_000
REPEATS = 5  # of the bare loop and the plain daemons, for their median; the variants run once
MODELS, QUIX_ROW = ("ecisd", "blend"), "Quix Streams, one River tree"
# Features, classes and rows. The tenth that is not timed must hold the first chunk.
SHAPES = [(3, 2, 300_000), (20, 20, 150_000), (200, 2, 50_000), (2000, 2, 15_000)]
LOOPS = Path(__file__).with_name("loops.py")


def loop_rate(site, python, name, *arguments):
    site.producer.flush()
    command = [python, LOOPS, name, site.broker.address, site.input, site.output, *arguments]
    with subprocess.Popen(command, cwd=site.folder) as peer:
        try:
            return site.rate(lambda: peer.poll() is None)
        finally:
            peer.kill()


def peer_rate(python, name, pool, rows, *arguments):
    with rig() as site:
        site.send(pool, rows)
        return loop_rate(site, python, name, *arguments)


def daemon_rate(pool, labels=None, rows=ROWS, *, delay=LATE, encode=bytes, keys=None, **settings):
    with rig() as site:
        site.send(pool, rows, labels=labels, delay=delay, encode=encode, keys=keys)
        site.producer.flush()
        if settings.get("role") == "scorer":
            learner = site.daemon(**settings | {"role": "learner", "partitions": [0]}).await_ready()
            learner.await_metric("learned_rows_total", ROWS / 10)
            learner.stop()
        daemon = site.daemon(**settings, **({"labels": site.labels} if labels else {}))
        return site.rate(lambda: daemon.running)


def throughput():
    pool, untidy = bodies(ROWS)[0], bodies(ROWS, untidy=True)[0]
    late = bodies(ROWS, labelled=False)
    plain = {"bare loop": lambda: peer_rate(sys.executable, "bare", pool, ROWS, "20")}
    if PEERS_PYTHON.exists():
        plain[QUIX_ROW] = lambda: peer_rate(PEERS_PYTHON, "quix", pool, ROWS // 5)
    else:
        print(f"Skipped Quix Streams: there is no {PEERS_PYTHON}.")
    plain |= {f"`{model}`": partial(daemon_rate, pool, model=model) for model in MODELS}
    # In turns, so that a slow spell of the machine falls on all alike.
    rounds = [[run() for run in plain.values()] for _ in range(REPEATS)]
    rates = dict(zip(plain, np.median(rounds, axis=0).tolist(), strict=True))
    for model in MODELS:
        rate = partial(daemon_rate, model=model)
        rates[f"`{model}`, exactly once"] = rate(pool, delivery="exactly-once")
        rates[f"`{model}`, labels {LATE:,} late"] = rate(*late)
        rates[f"`{model}`, ten categories, 10% nulls"] = rate(untidy)
        rates[f"`{model}`, as a scorer"] = rate(pool, role="scorer")
    heading("Throughput with 20 features", "", "Records a second", "÷ the bare loop", "÷ Quix")
    for name, rate in rates.items():
        row(name, rate, rate / rates["bare loop"], rate / rates.get(QUIX_ROW, np.nan))


def payment_bodies(stream):
    """The records, as `bodies` gives them."""
    table = stream.table.drop(columns="label")
    lines = table.to_json(orient="records", lines=True, date_format="iso").encode().splitlines()
    return [line[1:] for line in lines], stream.y.tolist()


def payments():
    heading("Raw payments with late labels", "Stream", "Quix", *MODELS, "`blend` ÷ Quix")
    for name, stream in card_streams().items():
        pool, labels = payment_bodies(stream)
        order = {"delay": stream.delay, "keys": stream.table[stream.entities[0]].tolist()}
        with rig() as site:
            site.send(pool, ROWS // 4, labels=labels, **order)
            peer = loop_rate(site, PEERS_PYTHON, "quix-payments", site.labels, stream.amounts[0])
        settings = order | {"entity": stream.entities}
        own = [daemon_rate(pool, labels, len(pool), model=model, **settings) for model in MODELS]
        row(name, peer, *own, own[-1] / peer)


def shapes():
    heading("Records a second, by shape", "Features", "Classes", "Bare loop", "Quix", *MODELS)
    for features, classes, rows in SHAPES:
        pool = shaped_bodies(rows, features, classes)
        row(
            f"{features:,}",
            classes,
            peer_rate(sys.executable, "bare", pool, rows, str(features)),
            peer_rate(PEERS_PYTHON, "quix", pool, rows // 5) if PEERS_PYTHON.exists() else np.nan,
            *(daemon_rate(pool, rows=rows, model=model) for model in MODELS),
        )


def codecs(rows=100_000):
    pool = bodies(rows)[0]
    kinds = {"id": "string", "label": "int"} | {f"x{j}": "double" for j in range(20)}
    fields = [{"name": name, "type": kind} for name, kind in kinds.items()]
    avro = {"type": "record", "name": "Record", "fields": fields}
    checks = {name: {"type": "string" if name == "id" else "number"} for name in kinds}
    parsed = fastavro.parse_schema(avro)
    rate = partial(daemon_rate, pool, rows=rows, model="ecisd")
    heading("`ecisd` with 20 features, by codec", "Codec", "Records a second")
    with apicurio() as registry:
        as_avro = partial(framed, registry.register(avro)[0])
        as_json = partial(
            framed, registry.register(JSON_SCHEMA | {"properties": checks}, "JSON")[0]
        )
        row("`json`", rate())
        for name, codec, asks, encode in (
            ("`avro`", "avro", True, lambda text: as_avro(avro_body(parsed, json.loads(text)))),
            ("`json-schema`", "json-schema", False, as_json),
            ("`json-schema`, validated", "json-schema", True, as_json),
        ):
            parameters = {codec: {"url": registry.url}} if asks else {}
            row(name, rate(encode=encode, codec=codec, parameters=parameters))


def start_answering(site, stack, models, role, **settings):
    """The process that answers, and the daemons to scrape. Without `models`, the bare loop."""
    if not models:
        command = [
            sys.executable,
            LOOPS,
            "bare",
            site.broker.address,
            site.input,
            site.output,
            "20",
        ]
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.kill)
        time.sleep(10)  # for it to join its group
        return process, []
    roles = ["learner", "scorer"] if role == "scorer" else [role]
    daemons = [site.daemon(model=models, role=own, **settings).await_ready() for own in roles]
    return daemons[-1].process, daemons


def latency(rate, models, stream=None, role="all", seconds=30, idle_seconds=10, warm=0, **settings):
    """Milliseconds from sending a record to reading its answer; then the idle share of a core.

    With `warm` records, it begins once a model that has learned from those is in service.
    """
    rows = warm + rate * seconds
    pool, labels = payment_bodies(stream) if stream else (bodies(rows)[0], None)
    pool, sent, received = pool[:rows], [], {}
    with (
        rig() as site,
        site.broker.reader(site.output, wait_ms=100) as reader,
        ExitStack() as stack,
    ):
        settings |= {"entity": stream.entities, "labels": site.labels} if stream else {}
        process, daemons = start_answering(site, stack, models, role, **settings)

        def listen():
            while len(received) < len(pool) and process.poll() is None:
                messages, now = reader.poll(0.001), time.perf_counter()
                received.update((int(message.key()[2:]), now) for message in messages)

        def scrape():
            while listener.is_alive():
                for daemon in daemons:
                    daemon.get("/metrics")
                listener.join(5)

        (listener := threading.Thread(target=listen)).start()
        if warm:
            site.send(pool, warm)
            daemons[-1].await_metric("model_version", 1, timeout=180)
            daemons[-1].await_metric("answers_total", warm)
        threading.Thread(target=scrape).start()
        start = time.perf_counter()
        while site.sent < len(pool):
            now = time.perf_counter()
            due = min(warm + int((now - start) * rate), len(pool)) - site.sent
            sent += [now] * due
            site.send(pool, due, labels=labels, delay=stream and stream.delay)
            time.sleep(0.005)
        listener.join()
        idle = idle_share(process, idle_seconds) if idle_seconds else np.nan
    waits = 1000 * (np.array([received[n] for n in range(warm, len(pool))]) - sent)
    return *np.percentile(waits, [50, 99, 100]), 100 * idle


def idle_share(process, seconds):
    time.sleep(6)  # for the last checkpoint
    before = cpu_seconds(process)
    time.sleep(seconds)
    return (cpu_seconds(process) - before) / seconds


def latencies(rounds=3):
    """Medians of a few runs in turns, since the 99th percentile varies tenfold between runs."""
    cases = [("The bare loop", 5000, [])]
    challengers = ["ecisd", "idesf", "adwebdo+fsldl+awelm"]
    for rate, models in ((5000, ["ecisd"]), (5000, ["blend"]), (2000, challengers)):
        cases.append((", ".join(f"`{model}`" for model in models), rate, models))
    for name, stream in card_streams().items():
        cases.append((f"`blend` on {name}, labels late", 5000, ["blend"], stream))
        cases.append(("The same, a learner and a scorer", 5000, ["blend"], stream, "scorer"))
    peer_rate(sys.executable, "bare", bodies(ROWS // 10)[0], ROWS, "20")
    latency(5000, [], idle_seconds=0)  # until Java has compiled the broker's code, it adds seconds
    runs = np.array(
        [
            [latency(*case[1:], idle_seconds=0 if turn else 10) for case in cases]
            for turn in range(rounds)
        ]
    )
    heading(
        "Latency in ms, with a scrape every 5 s",
        *("Models", "Records a second", "Median", "99th percentile", "Its range", "Worst"),
        "Idle, % of a core",
    )
    for (name, rate, *_), own in zip(cases, runs.swapaxes(0, 1), strict=True):
        medians, tails, worst, idle = own.T
        extremes = f"{tails.min():,.0f} – {tails.max():,.0f}"
        row(name, f"{rate:,}", np.median(medians), np.median(tails), extremes, worst.max(), idle[0])


if __name__ == "__main__":
    for part in sys.argv[1:] or ("throughput", "payments", "shapes", "codecs", "latencies"):
        globals()[part]()
