"""A component under test, driven as the engine drives it, and the rows that it is given."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Labels
from imbframe.methods.base.tags import is_stream_learner
from imbframe.plugin.registry import Entry

CHUNK = 60

Rows = tuple[Floats, Labels]


class Nonconformance(AssertionError):
    """A component failed a check. The message says what was seen, and what to change."""


def require(condition: object, seen: str) -> None:
    if not condition:
        raise Nonconformance(seen)


def rows(*sizes: int, width: int = 4) -> Rows:
    """Shuffled rows of overlapping classes 0, 1, … with these sizes."""
    rng = np.random.default_rng([0, *sizes])
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return rng.normal(size=(len(y), width)) + 1.5 * y[:, None], y


def chunks(X: Floats, y: Labels) -> list[Rows]:
    return [(X[at : at + CHUNK], y[at : at + CHUNK]) for at in range(0, len(y), CHUNK)]


def same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


@dataclass(frozen=True)
class Subject:
    entry: Entry
    parameters: Mapping[str, Any]

    def make(self, **offered: Any) -> Any:
        offered = {"random_state": 0, "chunk_size": CHUNK, "policy": "raw"} | offered
        return self.entry.component.build(self.entry.name, self.parameters, offered)

    def role(self, made: Any) -> str:
        """Its kind, or "stream" for a classifier that is a stream learner."""
        is_stream = self.entry.kind == "classifier" and is_stream_learner(made)
        return "stream" if is_stream else self.entry.kind

    def train(self, made: Any, X: Floats, y: Labels) -> Any:
        if self.role(made) == "stream":
            return learn(made, chunks(X, y))
        made.fit(X, y)
        return made

    def apply(self, made: Any, X: Floats) -> Floats:
        method = made.transform if self.entry.kind == "selector" else made.predict_proba
        return np.asarray(method(X), dtype=np.float64)

    def outcome(self, X: Floats, y: Labels, made: Any = None) -> Sequence[Any]:
        """The arrays that it makes of these rows, once they are seen to be well formed."""
        made = self.make() if made is None else made
        if self.entry.kind == "sampler":
            return _sampled(X, y, made.fit_resample(X, y))
        probe = np.ascontiguousarray(X[::-1] + 0.25)  # rows that it has not seen
        result = self.apply(self.train(made, X, y), probe)
        if self.entry.kind == "classifier":
            require_scores(made, result, len(probe), y)
        else:
            fits = result.ndim == 2 and len(result) == len(X) and result.size
            require(fits, f"transform made {result.shape} of {X.shape}")
            require(np.isfinite(result).all(), "transform returned NaN or infinity")
        return [result]


def learn(model: Any, parts: Iterable[Rows]) -> Any:
    for X, y in parts:
        model.partial_fit(X, y)
    return model


def require_scores(model: Any, scores: Floats, count: int, y: Labels) -> None:
    """`scores` must be `model`'s for `count` rows, after it has learned the labels `y`."""
    classes, known = np.unique(y).tolist(), np.asarray(model.classes_).tolist()
    require(sorted(known) == classes, f"classes_ is {known} after learning the labels {classes}")
    wanted = count, len(classes)
    require(scores.shape == wanted, f"predict_proba returned {scores.shape}, not {wanted}")
    require(np.isfinite(scores).all(), "predict_proba returned NaN or infinity")
    proper = scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-5)
    require(proper, "predict_proba's rows are not probabilities that sum to 1")


def _sampled(X: Floats, y: Labels, result: Any) -> Sequence[Any]:
    new_X, new_y = map(np.asarray, result)
    fits = new_y.ndim == 1 and new_X.shape == (len(new_y), X.shape[1])
    require(fits, f"fit_resample made {new_X.shape} and {new_y.shape} of {X.shape} and {y.shape}")
    before, after = np.unique(y).tolist(), np.unique(new_y).tolist()
    require(before == after, f"fit_resample turned the classes {before} into {after}")
    allowed = np.isfinite(new_X) | (np.isnan(new_X) & np.isnan(X).any(axis=0))
    require(allowed.all(), "fit_resample returned NaN or infinity")
    return [np.nan_to_num(new_X), new_y]
