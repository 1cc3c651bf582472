"""The two kinds of model: one that learns each chunk, and one that is refitted on a window."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, Labels
from imbframe.engine.models.spec import ModelSpec
from imbframe.methods.base.adapter import Pipeline

CLASS_ROWS, OLDEST = (
    200,
    200_000,
)  # a window keeps that many of each class, up to that many rows old

# Starts a fit somewhere. Its result is the fitted pipeline and the seconds that it took.
Fitter = Callable[[Pipeline, Floats, Labels], "Future[tuple[Pipeline, float]]"]


def timed_fit(pipeline: Pipeline, X: Floats, y: Labels) -> tuple[Pipeline, float]:
    start = perf_counter()
    return pipeline.fit(X, y), perf_counter() - start


@dataclass
class ModelStats:
    """What a model has cost since the process started."""

    seconds: float = 0.0  # spent predicting and learning, apart from background fits
    fit_seconds: float = np.nan  # of the latest fit or chunk
    events: Counter[str] = field(default_factory=Counter)  # fits by outcome, and more


class Model(Protocol):
    updates: int  # how often what answers has changed; 0 while nothing does

    def learn(self, X: Floats, y: Ints, keys: Sequence[str]) -> None: ...

    def poll(self) -> None:
        """Put a finished background fit into service, or raise what it raised."""

    def scores(self, X: Floats, keys: Sequence[str]) -> Floats: ...

    def get_state(self, *, serving_only: bool = False) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any], keys: Sequence[str]) -> None: ...


class StreamModel:
    def __init__(self, recipe: ModelSpec, categorical: Bools, work: ModelStats) -> None:
        self._recipe, self._categorical, self._work = recipe, categorical, work
        self.pipeline = recipe.pipeline(categorical, recipe.settings.seed)
        self.updates = 0

    def learn(self, X: Floats, y: Ints, keys: Sequence[str]) -> None:
        start = perf_counter()
        if self.pipeline.sampler is not None:  # a new one each chunk, so that it needs no state
            seed = _seed(self._recipe, self.updates)
            self.pipeline.sampler = self._recipe.pipeline(self._categorical, seed).sampler
        self.pipeline.partial_fit(X, np.array(keys)[y])
        self.updates += 1
        self._work.fit_seconds = perf_counter() - start
        self._work.events["done"] += 1

    def poll(self) -> None:
        return

    def scores(self, X: Floats, keys: Sequence[str]) -> Floats:
        return self.pipeline.scores(X, keys)

    def get_state(self, *, serving_only: bool = False) -> dict[str, Any]:
        if not self.updates:
            return {"updates": 0}
        dense = self.pipeline.dense
        return {
            "updates": self.updates,
            "dense": dense.get_state() if dense else None,
            "classifier": self.pipeline.classifier.get_state(),
        }

    def set_state(self, state: dict[str, Any], keys: Sequence[str]) -> None:
        self.updates = state["updates"]
        if self.updates:
            self.pipeline.classifier.set_state(state["classifier"])
            if self.pipeline.dense:
                self.pipeline.dense.set_state(state["dense"])


class RefitModel:
    """Its state is windows and a seed, never a fitted object, so it outlives any library.

    With a `fitter`, fits run in the background while the last one answers. A chunk that comes
    during a fit joins the window, but starts no fit of its own.
    """

    def __init__(
        self, recipe: ModelSpec, categorical: Bools, work: ModelStats, fitter: Fitter | None
    ):
        self._recipe, self._categorical, self._work = recipe, categorical, work
        self.fitter = fitter
        self._window: dict[str, Any] = {
            "x": np.empty((0, len(categorical))),
            "y": np.empty(0, np.int64),
            "age": np.empty(0, np.int64),
            "chunks": 0,
        }
        self._served: dict[str, Any] | None = None
        self._pipeline: Pipeline | None = None
        self._running: tuple[Future[tuple[Pipeline, float]], dict[str, Any]] | None = None
        self._keys: Sequence[str] = ()
        self._behind = False  # whether the window is newer than any fit
        self.updates = 0

    def learn(self, X: Floats, y: Ints, keys: Sequence[str]) -> None:
        self._window = slide(self._window, X, y, self._recipe.settings.window)
        self._keys = keys
        self._work.events["skipped"] += self._behind
        self._behind = True
        self.poll()

    def poll(self) -> None:
        if self._running and self._running[0].done():
            self._collect()
        if self._behind and not self._running:
            self._behind = False
            self._fit(self._window)

    def scores(self, X: Floats, keys: Sequence[str]) -> Floats:
        if self._pipeline:
            return self._pipeline.scores(X, keys)
        assert self._served is not None
        return np.eye(len(keys))[np.full(len(X), self._served["y"][0])]

    def get_state(self, *, serving_only: bool = False) -> dict[str, Any]:
        newer = not serving_only and self._window is not self._served
        return {
            "updates": self.updates,
            "served": self._served,
            "window": self._window if newer else None,
        }

    def set_state(self, state: dict[str, Any], keys: Sequence[str]) -> None:
        self._keys = keys
        if state["served"]:
            self._fit(state["served"])
            self._collect()
        self.updates, self._window = state["updates"], state["window"] or state["served"]
        self._behind = bool(self.fitter and state["window"] and len(self._window["y"]))

    def _fit(self, window: dict[str, Any]) -> None:
        if (window["y"] == window["y"][0]).all():  # few classifiers can be fitted to one class
            self._serve(window, None, 0.0)
            return
        pipeline = self._recipe.pipeline(self._categorical, _seed(self._recipe, window["chunks"]))
        job = pipeline, window["x"].copy(), np.array(self._keys)[window["y"]]
        if self.fitter:
            self._running = self.fitter(*job), window
        else:
            self._serve(window, *timed_fit(*job))

    def _collect(self) -> None:
        """Wait for the running fit, if there is one, and serve it."""
        if self._running:
            (future, window), self._running = self._running, None
            self._serve(window, *future.result())

    def _serve(self, window: dict[str, Any], pipeline: Pipeline | None, seconds: float) -> None:
        self._served, self._pipeline, self._work.fit_seconds = window, pipeline, seconds
        self.updates += 1
        self._work.events["done"] += 1


def slide(window: dict[str, Any], X: Floats, y: Ints, size: int) -> dict[str, Any]:
    """A new window: the last `size` rows, and older ones of any class that is short of rows."""
    age = np.concatenate([window["age"] + len(y), np.arange(len(y))[::-1]])
    y = np.concatenate([window["y"], y])
    kept = age < size
    for code in np.unique(y):
        kept[np.flatnonzero((y == code) & (age < OLDEST))[-CLASS_ROWS:]] = True
    rows = np.concatenate([window["x"], X])[kept]
    return {"x": rows, "y": y[kept], "age": age[kept], "chunks": window["chunks"] + 1}


def _seed(recipe: ModelSpec, chunk: int) -> int:
    return (recipe.settings.seed * 1_000_003 + chunk) % 2**31
