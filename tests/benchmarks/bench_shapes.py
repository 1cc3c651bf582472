"""The stream learners on other shapes of data, by rows a call, and at ten times the rows."""

import time
import tracemalloc

import numpy as np

from imbframe import ECISD, Blend
from tests.benchmarks.harness import heading, row, timed
from tests.benchmarks.peers import lgbmreg_w5, prequential, river_ht
from tests.benchmarks.streams import shaped

MODELS = ECISD, Blend
SHAPES = [  # features, classes, rows, and whether it has categories and nulls
    (3, 2, 30_000, False),
    (20, 2, 30_000, False),
    (20, 2, 30_000, True),
    (20, 5, 30_000, False),
    (20, 20, 30_000, False),
    (200, 2, 15_000, False),
    (2000, 2, 8000, False),
]


def shapes():
    names = "`ECISD`", "River tree", "`Blend`", "lgbmreg-w5"
    heading("Thousand rows a second (G-mean)", "Features", "Classes", *names)
    for features, classes, rows, untidy in SHAPES:
        X, y, categorical = shaped(rows, features, classes, untidy=untidy)
        ecisd, blend = (model(categorical=categorical, random_state=0) for model in MODELS)
        rivals = ecisd, river_ht(X, y, categorical), blend, lgbmreg_w5(X, y, categorical)
        runs = [prequential(model, X, y) for model in rivals]
        cells = (f"{run.rows_per_second / 1000:.1f} ({run.gmean:.2f})" for run in runs)
        row(f"{features:,}" + (", half categories, 10% nulls" if untidy else ""), classes, *cells)


def calls(learned=20_000):
    sizes = 1, 10, 100, 1000, 10_000
    heading("µs a row to predict, and to learn, by rows a call", "", *(f"{n:,}" for n in sizes))
    X, y, _ = shaped(learned + 10_000, 20)
    for name, make in {"`ECISD`": ECISD, "`Blend`": Blend, "River tree": None}.items():
        cells = []
        for size in sizes:
            model = make(random_state=0) if make else river_ht(X, y, [])
            model.partial_fit(X[:learned], y[:learned])
            seconds = np.zeros(2)
            for start in range(learned, len(y), size):
                rows, labels = X[start : start + size], y[start : start + size]
                began = time.perf_counter()
                model.predict_proba(rows)
                between = time.perf_counter()
                model.partial_fit(rows, labels)
                seconds += between - began, time.perf_counter() - between
            cells.append("{:.1f}, {:.1f}".format(*seconds * 1e6 / (len(y) - learned)))
        row(name, *cells)


def lengths():
    heading("One `fit` on 20 features", "", "Rows", "Seconds", "Peak MB beyond the input")
    for make in MODELS:
        for rows in (100_000, 1_000_000):
            X, y, _ = shaped(rows, 20)
            seconds = timed(lambda make=make, X=X, y=y: make(random_state=0).fit(X, y))[0]
            tracemalloc.start()  # it sees numpy's memory and numba's, and slows both
            make(random_state=0).fit(X, y)
            row(
                f"`{make.__name__}`", f"{rows:,}", seconds, tracemalloc.get_traced_memory()[1] / 1e6
            )
            tracemalloc.stop()


if __name__ == "__main__":
    for model in MODELS:
        X, y, categorical = shaped(3000, 4, untidy=True)
        prequential(model(categorical=categorical), X, y)  # loads the kernels
    for table in (shapes, calls, lengths):
        table()
