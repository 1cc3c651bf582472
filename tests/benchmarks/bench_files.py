"""Each format's reading speed beside a peer's, and `evaluate` at one and ten times the rows."""

import json
import subprocess
import sys
import tempfile
from collections import deque
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from scipy.io import arff

from imbframe.io.tables import open_table
from tests.benchmarks.harness import heading, row, timed

SHAPES = {"narrow": (100_000, 3), "wide": (4000, 300), "untidy": (30_000, 20)}  # rows, features
# The peak comes from /proc, since getrusage counts the memory of the parent that forked it.
MEASURED = """
import logging, time
from imbframe.cli.app import app
logging.disable(logging.INFO)
app(standalone_mode=False)
print(time.process_time())
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def frame(shape, rows, width):
    """Numbers and a label. An untidy one has gaps, counts, categories, times and 20 classes."""
    rng, untidy = np.random.default_rng(0), shape == "untidy"
    X = rng.normal(size=(rows, width)).round(5)
    table = pd.DataFrame(X).add_prefix("x")
    if untidy:
        for name in table.columns[::4]:
            table[name] = rng.choice(["DE", "FR", "New York, NY", "other"], rows)
        for name in table.columns[1::4]:
            table[name] = pd.array(rng.poisson(30, rows), "Int64")
        table = table.mask(rng.random(table.shape) < 0.05)
        table["at"] = pd.date_range("2024-01-13", periods=rows, freq="77s")
    return table.assign(label=(np.abs(X[:, 2]) * (7 if untidy else 0.5)).astype(int) % 20)


def write_nested(table, path):
    inner = table.drop(columns="label").to_json(orient="records", lines=True, date_format="iso")
    pairs = zip(inner.splitlines(), table["label"], strict=True)
    path.write_text("".join(f'{{"event":{event},"label":{label}}}\n' for event, label in pairs))


def write_json(table, path):
    table.to_json(path, orient="records", lines=True, date_format="iso")


def write_arff(table, path, sparse=False):
    """A sparse file keeps one feature in ten."""
    table = table.drop(columns="at", errors="ignore")  # SciPy reads no dates without a pattern
    levels = "{DE,FR,'New York, NY',other}"
    kinds = {name: levels if table[name].dtype == "str" else "numeric" for name in table}
    lines = table.to_csv(header=False, index=False, na_rep="?", quotechar="'").splitlines()
    if sparse:
        cells = table.astype(object).fillna("?").replace("New York, NY", "'New York, NY'").values
        last = len(kinds) - 1
        kept = [[*range(first, last, 10), last] for first in range(10)]
        lines = [
            f"{{{','.join(f'{j} {r[j]}' for j in kept[i % 10])}}}" for i, r in enumerate(cells)
        ]
    head = [f"@attribute {name} {kind}" for name, kind in kinds.items()]
    path.write_text("\n".join(["@relation r", *head, "@data", *lines, ""]))


def duck(path):
    with duckdb.connect(config={"threads": 1}) as database:
        return database.sql(f"FROM '{path}'").fetchnumpy()


write_csv = partial(pd.DataFrame.to_csv, index=False)
GERMAN = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M:%S"}
FORMATS = {  # the file's name: how it is written, and the peer that reads it
    "plain.csv": (write_csv, "pandas", pd.read_csv),
    "plain.csv.gz": (write_csv, "pandas", pd.read_csv),
    "german.csv": (partial(write_csv, **GERMAN), "pandas", partial(pd.read_csv, **GERMAN)),
    "flat.jsonl": (write_json, "DuckDB", duck),
    "nested.jsonl": (write_nested, "DuckDB", duck),
    "plain.parquet": (lambda t, path: duckdb.from_df(t).to_parquet(str(path)), "DuckDB", duck),
    "dense.arff": (write_arff, "SciPy", arff.loadarff),
    "sparse.arff": (partial(write_arff, sparse=True), "", None),
}


def read(path):
    with open_table(path) as table:
        deque(table.batches(1000), maxlen=0)


def reading(folder):
    heading(
        "Reading: millions of cells a second", "Shape", "File", "Ours", "Peer", "Theirs", "Ratio"
    )
    for shape, (rows, width) in SHAPES.items():
        table = frame(shape, rows, width)
        for name, (write, peer, peers_read) in FORMATS.items():
            write(table, path := folder / name)
            ours = table.size / 1e6 / timed(partial(read, path), 2)[0]
            theirs = peer and table.size / 1e6 / timed(partial(peers_read, path), 2)[0]
            row(f"{shape}, {rows:,} × {width:,}", name, ours, peer, theirs, peer and ours / theirs)


def evaluating(folder):
    heading(
        "`evaluate --model hoeffding-tree` on CSV, start-up included",
        *("Shape", "Rows", "CPU seconds", "The model's", "Peak MB"),
    )
    for shape, (rows, width) in SHAPES.items():
        head, body = write_csv(frame(shape, rows, width)).split("\n", 1)
        for times in (1, 10):
            with (path := folder / "long.csv").open("w") as file:
                file.writelines([head, "\n", *[body] * times])
            arguments = "evaluate", path, "--model", "hoeffding-tree", "--json"
            output = subprocess.check_output([sys.executable, "-c", MEASURED, *arguments])
            result, seconds, peak = map(json.loads, output.splitlines())
            row(shape, f"{result['rows']:,}", seconds, result["seconds"], peak // 1024)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        reading(Path(name))
        evaluating(Path(name))
