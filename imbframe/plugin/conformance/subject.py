"""Drives a component under test as the engine would, and generates its test data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Labels
from imbframe.methods.base.tags import is_stream_learner
from imbframe.packing import pack, unpack
from imbframe.plugin.registry import Entry

CHUNK = 60

Rows = tuple[Floats, Labels]


class Nonconformance(AssertionError):
    """A component failed a check. The message says what was seen, and what to change."""


def require(condition: object, message: str) -> None:
    """Raise `Nonconformance` with `message` unless `condition` holds."""
    if not condition:
        raise Nonconformance(message)


def make_rows(*sizes: int, width: int = 4) -> Rows:
    """Generate shuffled rows of the overlapping classes 0, 1, … with these sizes."""
    rng = np.random.default_rng([0, *sizes])
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return rng.normal(size=(len(y), width)) + 1.5 * y[:, None], y


def chunks(X: Floats, y: Labels) -> list[Rows]:
    """Split the rows into chunks of `CHUNK`."""
    return [(X[at : at + CHUNK], y[at : at + CHUNK]) for at in range(0, len(y), CHUNK)]


def all_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two sequences of arrays are equal, array by array."""
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


@dataclass(frozen=True)
class Subject:
    """The component under test, with the parameters to build it with."""

    entry: Entry
    parameters: Mapping[str, Any]

    def build(self, **offered: Any) -> Any:
        """Create a new instance with the parameters that the engine would offer."""
        offered = {"random_state": 0, "chunk_size": CHUNK, "policy": "raw"} | offered
        return self.entry.component.build(self.entry.name, self.parameters, offered)

    def role(self, instance: Any) -> str:
        """Return the component's kind, or "stream" for a classifier that is a stream learner."""
        is_stream = self.entry.kind == "classifier" and is_stream_learner(instance)
        return "stream" if is_stream else self.entry.kind

    def train(self, instance: Any, X: Floats, y: Labels) -> Any:
        """Fit `instance`: chunk by chunk if it is a stream learner, and otherwise at once."""
        if self.role(instance) == "stream":
            return learn_chunks(instance, chunks(X, y))
        instance.fit(X, y)
        return instance

    def apply(self, instance: Any, X: Floats) -> Floats:
        """Call a selector's `transform`, or a classifier's `predict_proba`."""
        method = instance.transform if self.entry.kind == "selector" else instance.predict_proba
        return np.asarray(method(X), dtype=np.float64)

    def exercise(self, X: Floats, y: Labels, instance: Any = None) -> Sequence[Any]:
        """Resample the rows, or train on them and apply. Returns the outputs, once validated."""
        instance = self.build() if instance is None else instance
        if self.entry.kind == "sampler":
            return _check_resampled(X, y, instance.fit_resample(X, y))
        unseen = np.ascontiguousarray(X[::-1] + 0.25)
        result = self.apply(self.train(instance, X, y), unseen)
        if self.entry.kind == "classifier":
            require_proba(instance, result, len(unseen), y)
        else:
            fits = result.ndim == 2 and len(result) == len(X) and result.size
            require(fits, f"transform made {result.shape} of {X.shape}")
            require(np.isfinite(result).all(), "transform returned NaN or infinity")
        return [result]


def learn_chunks(model: Any, parts: Iterable[Rows]) -> Any:
    """Call `partial_fit` on each chunk, and return the model."""
    for X, y in parts:
        model.partial_fit(X, y)
    return model


def require_proba(model: Any, proba: Floats, count: int, y: Labels) -> None:
    """Require valid `classes_` after learning `y`, and valid probabilities for `count` rows."""
    classes, known = np.unique(y).tolist(), np.asarray(model.classes_).tolist()
    require(sorted(known) == classes, f"classes_ is {known} after learning the labels {classes}")
    wanted = count, len(classes)
    require(proba.shape == wanted, f"predict_proba returned {proba.shape}, not {wanted}")
    require(np.isfinite(proba).all(), "predict_proba returned NaN or infinity")
    proper = proba.min() >= 0 and np.allclose(proba.sum(axis=1), 1, atol=1e-5)
    require(proper, "predict_proba's rows are not probabilities that sum to 1")


def round_trip(value: Any, path: str = "state") -> Any:
    """Return a state as a checkpoint restores it: tuples as lists, numpy scalars as Python's.

    If it cannot be saved, the error names the innermost part that is at fault.
    """
    try:
        return unpack(pack(value))
    except (TypeError, OverflowError) as error:
        inner = value.items() if isinstance(value, dict) else ()
        for key, part in enumerate(value) if isinstance(value, list | tuple) else inner:
            round_trip(part, f"{path}[{key!r}]")
        raise Nonconformance(f"{path} cannot be saved: {error}") from None


def _check_resampled(X: Floats, y: Labels, result: Any) -> Sequence[Any]:
    new_X, new_y = map(np.asarray, result)
    fits = new_y.ndim == 1 and new_X.shape == (len(new_y), X.shape[1])
    require(fits, f"fit_resample made {new_X.shape} and {new_y.shape} of {X.shape} and {y.shape}")
    before, after = np.unique(y).tolist(), np.unique(new_y).tolist()
    require(before == after, f"fit_resample turned the classes {before} into {after}")
    allowed = np.isfinite(new_X) | (np.isnan(new_X) & np.isnan(X).any(axis=0))
    require(allowed.all(), "fit_resample returned NaN or infinity")
    return [np.nan_to_num(new_X), new_y]
