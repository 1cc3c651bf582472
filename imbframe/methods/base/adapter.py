"""A sampler, a selector and a classifier in a row, each given the kind of input that it takes."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from imbframe.compiled import Bools, Floats, Ints, Labels
from imbframe.methods.base.validation import spread
from imbframe.methods.preprocessing.encoder import FeatureEncoder


class Pipeline:
    """Rows become finite, scaled, one-hot floats just before the stage `dense_before`."""

    def __init__(
        self,
        categorical: Bools,
        dense_before: str | None,
        classifier: Any,
        sampler: Any = None,
        selector: Any = None,
    ) -> None:
        self.sampler, self.selector, self.classifier = sampler, selector, classifier
        self.dense = FeatureEncoder(categorical) if dense_before else None
        self._samples_dense = dense_before == "sampler"

    def fit(self, X: Floats, y: Labels) -> Self:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings(
                "ignore", "(?s)Features .* are constant|invalid value|divide by"
            )
            X, y = self._prepare(X, y)
            if self.selector is not None:
                self.selector.fit(X, y)
                X = self.selector.transform(X)
            self.classifier.fit(X, y)
        return self

    def partial_fit(self, X: Floats, y: Labels) -> None:
        X, y = self._prepare(X, y)
        if self.sampler is not None and hasattr(self.classifier, "chunk_size"):
            self.classifier.chunk_size = len(y)  # still one chunk, though no longer of its size
        self.classifier.partial_fit(X, y)

    def features(self, X: Floats) -> Floats:
        """`X` as the classifier takes it."""
        X = self.dense.transform(X) if self.dense else X
        return X if self.selector is None else self.selector.transform(X)

    def scores(self, X: Floats, keys: Sequence[str]) -> Floats:
        """A column for each class of `keys`, of zeros if the classifier has not met it."""
        proba = np.array(self.classifier.predict_proba(self.features(X)), np.float64, order="C")
        if proba.ndim != 2 or len(proba) != len(X):
            raise ValueError(f"predict_proba returned the shape {proba.shape} for {len(X)} rows")
        if not np.isfinite(proba).all():
            raise ValueError("predict_proba returned NaN or infinity")
        return spread(proba, [keys.index(key) for key in self.classifier.classes_], len(keys))

    def answers(self, X: Floats, keys: Sequence[str]) -> Ints:
        """The codes of the classes that the classifier itself picks."""
        if not hasattr(self.classifier, "predict"):
            return self.scores(X, keys).argmax(axis=1)
        return np.array([keys.index(key) for key in self.classifier.predict(self.features(X))])

    def _prepare(self, X: Floats, y: Labels) -> tuple[Floats, Labels]:
        if self.dense:
            self.dense.learn(X)
        if self.dense and self._samples_dense:
            X = self.dense.transform(X)
        if self.sampler is not None and (y != y[0]).any():
            X, y = self.sampler.fit_resample(X, y)
        if self.dense and not self._samples_dense:
            X = self.dense.transform(X)
        return X, y
