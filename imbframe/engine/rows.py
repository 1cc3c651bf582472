"""Rows and their predictions, on the way from the predictor to a chunk; and their stored form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, Singles
from imbframe.engine.labels.classes import NO_LABEL
from imbframe.methods.numerics.columns import stack_rows, with_columns

# In place of a class code: the model had no prediction; a challenger is to make its own just before
# it learns the row; or it has been asked for one, which it must never make later, with hindsight.
NULL, DEFERRED, REQUESTED = -1, -2, -3

Arrays = dict[str, Any]  # rows as they are stored


class RecordMetadata(NamedTuple):
    """What is known of records besides their fields. The attributes are those of `Rows`."""

    weights: Floats
    times: Floats
    sources: Ints

    @classmethod
    def numbered(cls, start: int, size: int) -> RecordMetadata:
        """For the rows of a file, whose numbers serve as offsets."""
        sources = np.zeros((size, 3), np.int64)
        sources[:, 2] = np.arange(start, start + size)
        return cls(np.ones(size), np.zeros(size), sources)

    def take(self, rows: Ints) -> RecordMetadata:
        return RecordMetadata(self.weights[rows], self.times[rows], self.sources.take(rows, axis=0))


@cache
def topic_number(topic: str) -> int:
    """What stands for a topic in `Rows.sources`."""
    return crc32(topic.encode())


def last_index_of(keys: Ints, wanted: Ints) -> Ints:
    """For each wanted key, the last index at which `keys` has it, or −1."""
    last = {key: index for index, key in enumerate(keys.tolist())}
    return np.array([last.get(key, -1) for key in wanted.tolist()], np.int64)


@dataclass(slots=True)
class Predictions:
    """One model's predictions for some rows.

    Attributes:
        model: The model's name.
        versions: The model's version when it predicted each row.
        codes: The predicted class, or NULL, DEFERRED or REQUESTED.
        probabilities: (rows, classes), by class code. Null predictions alone have no columns.
        scores: The probabilities before calibration, if they are at hand. They are not stored.
    """

    model: str
    versions: Ints
    codes: Ints
    probabilities: Floats
    scores: Floats | None = None

    @classmethod
    def null(cls, model: str, size: int, version: int = 0) -> Predictions:
        return cls(model, np.full(size, version), np.full(size, NULL), np.empty((size, 0)))

    @property
    def is_null(self) -> bool:
        return not self.probabilities.shape[1]

    def among_nulls(self, is_own: Bools) -> Predictions:
        """These predictions at the rows that are marked, and null ones at the others."""
        null = Predictions.null(self.model, 1, int(self.versions[0]))
        rows = np.where(is_own, np.cumsum(is_own) - 1, len(self.codes))
        return Predictions.concatenate([self, null])[rows]

    def __getitem__(self, rows: Any) -> Predictions:
        scores = None if self.scores is None else self.scores[rows]
        columns = self.versions[rows], self.codes[rows], self.probabilities[rows]
        return Predictions(self.model, *columns, scores)

    @staticmethod
    def concatenate(parts: Sequence[Predictions]) -> Predictions:
        scores = [part.scores for part in parts if part.scores is not None]
        return Predictions(
            parts[0].model,
            np.concatenate([part.versions for part in parts]),
            np.concatenate([part.codes for part in parts]),
            stack_rows([part.probabilities for part in parts]),
            stack_rows(scores) if len(scores) == len(parts) else None,
        )


@dataclass(slots=True)
class Rows:
    """Parsed records, as arrays of one length.

    Attributes:
        X: (rows, columns): the parsed fields.
        label_ids: The label's id in `Classes`, NO_LABEL or UNKNOWN.
        keys: A hash of the record's id, by which a late label finds it; 0 for none.
        weights: How many rows each counts as, in metrics and in training.
        times: The record's timestamp, in seconds.
        sources: (rows, 3): the `topic_number`, partition and offset of the record's message.
        numbers: The record's number in the stream, which tells what its columns hold.
        predictions: By model, those made before the label was known.
        derived: (rows, columns): the derived features that the row was predicted with.
    """

    X: Floats
    label_ids: Ints
    keys: Ints
    weights: Floats
    times: Floats
    sources: Ints
    numbers: Ints
    predictions: dict[str, Predictions]
    derived: Singles

    def __len__(self) -> int:
        return len(self.label_ids)

    def __getitem__(self, rows: Any) -> Rows:
        X, labels, keys, weights, times, sources, numbers = (c[rows] for c in self._columns())
        predictions = {model: own[rows] for model, own in self.predictions.items()}
        derived = self.derived[rows]
        return Rows(X, labels, keys, weights, times, sources, numbers, predictions, derived)

    @staticmethod
    def unnumbered(X: Floats, keys: Ints, metadata: RecordMetadata) -> Rows:
        """Rows that are only to be answered. They count as later than any change of the schema."""
        return Rows.parsed(X, np.full(len(X), NO_LABEL), keys, metadata, np.full(len(X), 2**62))

    @staticmethod
    def parsed(
        X: Floats, label_ids: Ints, keys: Ints, metadata: RecordMetadata, numbers: Ints
    ) -> Rows:
        """Rows that have no derived features and no predictions yet."""
        return Rows(X, label_ids, keys, *metadata, numbers, {}, np.empty((len(X), 0), np.float32))

    @staticmethod
    def empty() -> Rows:
        none = np.empty(0, np.int64)
        return Rows.parsed(np.empty((0, 0)), none, none, RecordMetadata.numbered(0, 0), none)

    def where(self, is_wanted: Bools) -> Rows:
        """The rows that are marked, without a copy if all are."""
        return self if is_wanted.all() else self[is_wanted]

    def predictions_of(self, model: str) -> Predictions:
        return self.predictions.get(model) or Predictions.null(model, len(self))

    @staticmethod
    def concatenate(parts: Sequence[Rows]) -> Rows:
        """Join rows, which may be from before and after a new feature, class or model."""
        features, *others = zip(*(part._columns() for part in parts), strict=True)
        labels, keys, weights, times, sources, numbers = map(np.concatenate, others)
        predictions = {
            model: Predictions.concatenate([part.predictions_of(model) for part in parts])
            for model in dict.fromkeys(model for part in parts for model in part.predictions)
        }
        X, derived = (stack_rows(own, np.nan) for own in (features, [p.derived for p in parts]))
        return Rows(X, labels, keys, weights, times, sources, numbers, predictions, derived)

    def to_arrays(self) -> Arrays:
        """The stored form. All its arrays but "label" and "key" are matrices of floats."""
        metadata = np.column_stack([self.weights, self.times, self.sources, self.numbers])
        arrays = {"x": self.X, "label": self.label_ids, "key": self.keys, "metadata": metadata}
        arrays |= {"derived": self.derived} if self.derived.size else {}
        return arrays | predictions_to_arrays(*self.predictions.values())

    @staticmethod
    def from_arrays(arrays: Arrays) -> Rows:
        arrays, predictions = from_format_1(arrays), {}
        for name, matrix in arrays.items():
            if (model := name.removeprefix("predictions/")) != name:
                codes, versions = with_columns(matrix, 2).T.astype(np.int64, order="C")
                predictions[model] = Predictions(model, versions, codes, matrix[:, 2:].copy())
        weights, times = arrays["metadata"][:, :2].T.copy()
        sources, numbers = (arrays["metadata"][:, at].astype(np.int64) for at in (slice(2, 5), 5))
        X, labels, keys = arrays["x"], arrays["label"].astype(np.int64), arrays["key"]
        derived = arrays.get("derived", np.empty((len(X), 0), np.float32))
        return Rows(X, labels, keys, weights, times, sources, numbers, predictions, derived)

    def _columns(self) -> tuple[Any, ...]:
        return (
            self.X,
            self.label_ids,
            self.keys,
            self.weights,
            self.times,
            self.sources,
            self.numbers,
        )


def predictions_to_arrays(*predictions: Predictions) -> Arrays:
    return {
        f"predictions/{own.model}": np.column_stack([own.codes, own.versions, own.probabilities])
        for own in predictions
    }


def from_format_1(arrays: Arrays) -> Arrays:
    """Stored rows in the present form. Those of format 1 have no metadata and no versions."""
    if "metadata" in arrays or not arrays:
        return arrays
    upgraded = {"metadata": with_columns(np.ones((len(arrays["x"]), 1)), 6)}
    for name, array in arrays.items():
        if (model := name.removeprefix("said/")) != name:
            name, array = f"predictions/{model}", np.insert(array, 1, 0, axis=1)
            array[array[:, 0] == DEFERRED, 0] = REQUESTED  # the row may have waited
        upgraded[name] = array
    return upgraded
