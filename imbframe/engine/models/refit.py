"""The pipeline of a batch learner, which is fitted from scratch on a sliding window."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from imbframe.compiled import Floats
from imbframe.engine.fields.layout import Feature
from imbframe.engine.models.pipeline import ModelStats, Pipeline
from imbframe.engine.models.spec import ModelSpec
from imbframe.methods.base.adapter import EstimatorAdapter
from imbframe.methods.base.chunker import Chunk

CLASS_ROWS = 200  # of each class, which a window keeps beyond its size
MAX_AGE = 200_000  # of those, in rows

Window = dict[str, Any]  # each row's "x", "y", "weight" and "age"; and a count of "chunks"
Fit = tuple[EstimatorAdapter, float]  # with the seconds that it took
Fitter = Callable[[Callable[[], Fit]], "Future[Fit]"]  # starts a fit in the background


class RefitPipeline(Pipeline):
    """Refits its estimators after each chunk. Its state is the window, never a fitted object.

    With a `fitter`, the last fit predicts while the next runs in the background. A chunk that
    comes meanwhile joins the window, but starts no fit of its own.
    """

    def __init__(
        self, spec: ModelSpec, features: list[Feature], stats: ModelStats, fitter: Fitter | None
    ) -> None:
        super().__init__(spec, features, stats)
        self._fitter, no_rows = fitter, np.empty(0, np.int64)
        X = np.empty((0, len(features)))
        self._window: Window = {"x": X, "y": no_rows, "age": no_rows, "chunks": 0}
        self._served: Window = {}  # that of the estimators
        self._estimators: EstimatorAdapter | None = None
        self._running: tuple[Future[Fit], Window] | None = None
        self._needs_fit = False  # whether the window is newer than any fit

    def poll(self) -> None:
        self._poll_fits()
        super().poll()

    def _poll_fits(self) -> None:
        if self._running and self._running[0].done():
            self._await_fit()
        if self._needs_fit and not self._running:
            self._needs_fit = False
            self._start_fit(self._window)

    def _scores(self, X: Floats) -> Floats:
        if self._estimators:
            return self._estimators.finite_scores(X)
        return np.eye(len(self.class_names))[np.full(len(X), self._served["y"][0])]

    def _train(self, chunk: Chunk) -> None:
        self._window = slide(self._window, chunk, self._spec.settings.window)
        self._stats.counts["skipped"] += self._needs_fit
        self._needs_fit = True
        self._poll_fits()

    def _state(self, *, serving_only: bool) -> dict[str, Any]:
        is_newer = not serving_only and self._window is not self._served
        return {"served": self._served or None, "window": self._window if is_newer else None}

    def _restore(self, state: dict[str, Any]) -> None:
        if state["served"]:
            self._start_fit(state["served"])
            self._await_fit()
        self._window = state["window"] or state["served"] or self._window
        self._needs_fit = bool(self._fitter and state["window"] and len(self._window["y"]))
        if not self.is_trained:  # it was saved during its first fit
            self._uncalibrated = _rows(self._window)

    def _start_fit(self, window: Window) -> None:
        if (window["y"] == window["y"][0]).all():  # few classifiers can be fitted to one class
            self._serve(window, None, 0.0)
            return
        seed = self._seed(window["chunks"])
        rows = Chunk.concatenate([_rows(window)])  # a copy, which an estimator may change
        fit = partial(_fit, self._spec.build(self.categorical, seed), rows, self.class_names, seed)
        if self._fitter:
            self._running = self._fitter(fit), window
        else:
            self._serve(window, *fit())

    def _await_fit(self) -> None:
        if self._running:
            (future, window), self._running = self._running, None
            self._serve(window, *future.result())

    def _serve(self, window: Window, estimators: EstimatorAdapter | None, seconds: float) -> None:
        self._served, self._estimators = window, estimators
        self._count_update(seconds)


def slide(window: Window, chunk: Chunk, size: int) -> Window:
    """A new window: the last `size` rows, and older ones of any class that is short of rows."""
    age = np.concatenate([window["age"] + len(chunk), np.arange(len(chunk))[::-1]])
    rows = Chunk.concatenate([_rows(window), chunk])
    kept = age < size
    for code in np.unique(rows.y):
        kept[np.flatnonzero((rows.y == code) & (age < MAX_AGE))[-CLASS_ROWS:]] = True
    rows, chunks = rows[kept], window["chunks"] + 1
    return {"x": rows.X, "y": rows.y, "weight": rows.weights, "age": age[kept], "chunks": chunks}


def _rows(window: Window) -> Chunk:
    weights = window.get("weight", np.ones(len(window["y"])))  # format 1 has none
    return Chunk(window["x"], window["y"], weights)


def _fit(estimators: EstimatorAdapter, rows: Chunk, class_names: Sequence[str], seed: int) -> Fit:
    start = perf_counter()
    return estimators.fit(rows, class_names, np.random.default_rng(seed)), perf_counter() - start
