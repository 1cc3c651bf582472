"""Defines the base class of samplers, which validates input and restores the caller's types."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.utils import Tags

from imbframe.compiled import Floats, Ints, Labels
from imbframe.methods.base.inputs import input_schema, read_mixed
from imbframe.methods.base.sklearn_private import Constraints, validate_params
from imbframe.methods.base.validation import Seed, draw_seed, read_labels
from imbframe.values.frames import (
    as_frame,
    as_frame_or_series,
    resampled_frame,
    taken,
    text_columns,
)


@dataclass(eq=False, repr=False, kw_only=True)
class Sampler(OneToOneFeatureMixin, BaseEstimator):
    """The base class of imbalanced-learn-style samplers that take categories and missing values.

    A subclass implements `_resample`.
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "categorical": ["array-like", None],
        "random_state": ["random_state"],
    }
    categorical: Sequence[int | str] | None = None
    random_state: Seed = None

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return the resampled `X` (rows, features) and `y` (rows,), as DataFrames if they were.

        Whole-number features come back as floats, since synthetic values lie between them. A
        synthetic row has the timestamp of a given one, at about its own hour of the week.
        """
        validate_params(self)
        rows = read_mixed(self, X, reset=True)
        self.classes_, codes = read_labels(y, rows)
        rng = np.random.default_rng(draw_seed(self.random_state))
        sampled, codes = self._resample(rows, codes, rng)
        return self._features_like(X, rows, sampled), _labels_like(y, self.classes_, codes)

    def fit(self, X: Any, y: Any) -> Self:
        """Resample, and keep only the fitted attributes."""
        self.fit_resample(X, y)
        return self

    def _resample(self, X: Floats, y: Ints, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Resample `X` and the class codes `y`, which index `classes_`. Must not modify `X`."""
        raise NotImplementedError

    def _features_like(self, X: Any, rows: Floats, sampled: Floats) -> Any:
        """Convert `sampled` to the container type of `X`, with the original category values."""
        schema, frame = input_schema(self), as_frame(X)
        sources = {j: _nearest_rows(sampled[:, j], rows[:, j]) for j in self._copied_columns(frame)}
        if timestamps := schema.timestamps:
            originals = _equal_rows(sampled, rows)
            for weekday, hour in enumerate(timestamps, self.n_features_in_):
                times = (24 * np.rint(Z[:, weekday]) + Z[:, hour] for Z in (sampled, rows))
                sources[hour] = np.where(originals >= 0, originals, _nearest_rows(*times))
        if frame is not None:
            return resampled_frame(frame, sampled, sources)
        table = np.asarray(X)
        if table.dtype.kind in "biuf":
            result = sampled.astype(np.float32) if table.dtype == np.float32 else sampled
        else:
            result, table = sampled[:, : self.n_features_in_].astype(object), np.asarray(X, object)
            for j, source in sources.items():
                result[:, j] = table[source, j]
        return result.tolist() if isinstance(X, list) else result

    def _copied_columns(self, frame: Any) -> list[int]:
        """Categories, and whole numbers written as text, which may be codes."""
        is_text = [False] * self.n_features_in_ if frame is None else text_columns(frame)
        return [
            j
            for j, parser in enumerate(input_schema(self).parsers)
            if parser.kind == "category" or (is_text[j] and not parser.has_fractions)
        ]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.categorical = True
        return tags


def _nearest_rows(values: Floats, column: Floats) -> Ints:
    """For each value, the first row that has it, or else the next higher one."""
    distinct, first = np.unique(column, return_index=True)
    last = np.where(np.isnan(values), len(distinct), np.count_nonzero(~np.isnan(distinct))) - 1
    return first[np.minimum(np.searchsorted(distinct, values), last)]


def _equal_rows(sampled: Floats, rows: Floats) -> Ints:
    """The original of each sampled row, or −1 for a synthetic one. Equal rows keep their order."""
    originals = defaultdict(list)
    for index in reversed(range(len(rows))):
        originals[rows[index].tobytes()].append(index)
    found = (originals.get(row.tobytes(), [-1]) for row in sampled)
    return np.array([own.pop() if len(own) > 1 else own[0] for own in found], np.int64)


def _labels_like(y: Any, labels: Labels, codes: Ints) -> Any:
    """The labels of these class codes, in the container and the dtype of `y`."""
    if (container := as_frame_or_series(y)) is None:
        return labels[codes].tolist() if isinstance(y, list) else labels[codes]
    first = np.unique(np.ravel(container.to_numpy()), return_index=True)[1]
    return taken(container, first[codes]).to_native()
