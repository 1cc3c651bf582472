"""The one adapter from class codes and weights to any scikit-learn style estimators."""

import warnings
from collections.abc import Sequence
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from imbframe.compiled import Bools, Floats, Ints
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.resampling import resample_by_weight
from imbframe.methods.base.stream import State, StreamClassifier
from imbframe.methods.numerics.columns import spread
from imbframe.methods.preprocessing.encoder import FeatureEncoder


class EstimatorAdapter:
    """An optional sampler, an optional selector and a classifier, trained on class codes.

    The estimators get labels in place of codes. Weights go to the classifier if it takes them and
    no sampler comes first. Otherwise the rows are resampled by weight.

    Args:
        encode_before: The first stage that needs finite, scaled, one-hot floats, if any does.

    Attributes:
        labels: The class of each code, and so of each column of `scores`.
    """

    def __init__(
        self,
        categorical: Bools,
        encode_before: str | None,
        classifier: Any,
        sampler: Any = None,
        selector: Any = None,
    ) -> None:
        self.sampler, self.selector, self.classifier = sampler, selector, classifier
        self._encoder = FeatureEncoder(categorical) if encode_before else None
        self._encode_before = encode_before
        self.labels: list[Any] = []
        # Such a classifier is given each chunk directly, so it repeats none of its caller's work.
        self._skips_validation = getattr(classifier, "policy", None) == "raw" and all(
            getattr(type(classifier), method, None) is getattr(StreamClassifier, method)
            for method in ("partial_fit", "predict_proba")
        )

    def fit(self, chunk: Chunk, labels: Sequence[Any], rng: np.random.Generator) -> Self:
        """Fit all stages from scratch."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings(
                "ignore", "(?s)Features .* are constant|invalid value|divide by"
            )
            chunk = self._prepare(chunk, labels, rng)
            if self.selector is not None:
                plain = resample_by_weight(chunk, rng)
                self.selector.fit(plain.X, np.array(labels)[plain.y])
                chunk = Chunk(self.selector.transform(chunk.X), chunk.y, chunk.weights)
            self._train("fit", chunk, rng)
        return self

    def learn(
        self,
        X: Floats,
        y: Ints,
        labels: Sequence[Any],
        rng: np.random.Generator,
        weights: Floats,
        keys: Ints | None = None,
    ) -> None:
        """Learn one chunk incrementally."""
        chunk = self._prepare(Chunk(X, y, weights, keys), labels, rng)
        if not self._skips_validation:
            self._train("partial_fit", chunk, rng)
            return
        if not hasattr(self.classifier, "classes_"):
            self.classifier._validate_first_fit(chunk.X)
        self.classifier._fit_chunk(chunk, labels)

    def scores(self, X: Floats) -> Floats:
        """A column for each of `labels`, of zeros if the classifier has not learned that class."""
        model, X = self.classifier, self._transform(X)
        if self._skips_validation:
            proba, classes = model._scores(X), model._labels
        else:
            proba, classes = np.array(model.predict_proba(X), np.float64, order="C"), model.classes_
        if proba.ndim != 2 or len(proba) != len(X):
            raise ValueError(f"predict_proba returned the shape {proba.shape} for {len(X)} rows")
        return spread(proba, [self.labels.index(label) for label in classes], len(self.labels))

    def finite_scores(self, X: Floats) -> Floats:
        if not np.isfinite(scores := self.scores(X)).all():
            raise ValueError("predict_proba returned NaN or infinity")
        return scores

    def predict(self, X: Floats) -> Ints:
        """The codes of the classes that the classifier itself picks."""
        if not hasattr(self.classifier, "predict"):
            return self.scores(X).argmax(axis=1)
        return np.array([*map(self.labels.index, self.classifier.predict(self._transform(X)))])

    def inherit(self, other: EstimatorAdapter, columns: Ints, rng: np.random.Generator) -> None:
        """Take over the long memory of one for other features, if the classifier has one.

        `columns` gives the index among those of each of its own features, or −1.
        """
        own, earlier = self.classifier, other.classifier
        if self._encoder or not self._skips_validation or not (rows := earlier._remembered()):
            return
        if not set(earlier._labels) <= set(own._labels):
            X = np.ascontiguousarray(np.where(columns < 0, np.nan, rows.X[:, columns]))
            own._fit_chunk(Chunk(X, rows.y, rows.weights), earlier._labels)
        if set(earlier._labels) <= set(own._labels):
            own._inherit(earlier, columns, rng)

    def get_state(self, *, serving_only: bool = False) -> State:
        is_partial = serving_only and type(self.classifier).get_state is StreamClassifier.get_state
        encoder = self._encoder.get_state() if self._encoder else None
        return {
            "classifier": self.classifier.get_state(**{"serving_only": True} if is_partial else {}),
            "dense": encoder,
            "labels": [*self.labels],
        }

    def set_state(self, state: State) -> None:
        self.classifier.set_state(state["classifier" if "labels" in state else "model"])
        if self._encoder:
            self._encoder.set_state(state["dense"])
        if "labels" in state:
            self.labels = list(state["labels"])
        else:  # a blend's member in format 1, with the code of each of the classifier's classes
            by_code = dict(zip(state["columns"].tolist(), self.classifier.classes_, strict=True))
            self.labels = [*map(by_code.get, range(state["classes"]))]

    def _transform(self, X: Floats) -> Floats:
        X = self._encoder.transform(X) if self._encoder else X
        return X if self.selector is None else self.selector.transform(X)

    def _prepare(self, chunk: Chunk, labels: Sequence[Any], rng: np.random.Generator) -> Chunk:
        """The chunk after the sampler and the encoder, in whichever order they come."""
        self.labels, encoder = list(labels), self._encoder
        if encoder:
            encoder.learn(chunk.X)
        if encoder and self._encode_before == "sampler":
            chunk, encoder = Chunk(encoder.transform(chunk.X), chunk.y, chunk.weights), None
        if self.sampler is not None and (chunk.y != chunk.y[0]).any():
            chunk, names = resample_by_weight(chunk, rng), np.array(labels)
            X, y = self.sampler.fit_resample(chunk.X, names[chunk.y])
            codes = (order := np.argsort(names))[np.searchsorted(names, y, sorter=order)]
            chunk = Chunk(np.ascontiguousarray(X, np.float64), codes, np.ones(len(codes)))
        return Chunk(encoder.transform(chunk.X), chunk.y, chunk.weights) if encoder else chunk

    def _train(self, method: str, chunk: Chunk, rng: np.random.Generator) -> None:
        train, options = getattr(self.classifier, method), {}
        if (chunk.weights != 1).any() and "sample_weight" in signature(train).parameters:
            options["sample_weight"] = chunk.weights
        else:
            chunk = resample_by_weight(chunk, rng)
        if method == "partial_fit" and hasattr(self.classifier, "chunk_size"):
            self.classifier.chunk_size = len(chunk)  # one chunk, though no longer of the usual size
        train(chunk.X.copy(), np.array(self.labels)[chunk.y], **options)  # other models share X
