"""The layout of a row: which feature each of its columns holds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.methods.numerics.columns import with_columns

Feature = tuple[str, bool]  # its name, and whether it is categorical
UNNAMED: Feature = ("", False)


@dataclass(frozen=True, eq=False)
class Layout:
    """A schema's columns at one time. The column of a dropped field is free, and is used again.

    Attributes:
        features: What each column holds. One that is free, or is not for models, has no name.
        is_live: Whether the column's field is still coming.
        since: The number of the first record that has this feature in this column.
        derived: The features that builders derive from the fields.
        unwanted: Those of them that some model has, but that a new one is not to have.
    """

    features: list[Feature] = field(default_factory=list)
    is_live: Bools = field(default_factory=lambda: np.empty(0, bool))
    since: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    derived: frozenset[Feature] = frozenset()
    unwanted: frozenset[Feature] = frozenset()

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.features]

    @property
    def categorical(self) -> Bools:
        return np.array([is_category for _, is_category in self.features], bool)

    @cached_property
    def live(self) -> list[Feature]:
        return [self.features[c] for c in np.flatnonzero(self.is_live & ~self._is_unnamed)]

    @cached_property
    def _is_unnamed(self) -> Bools:
        return np.array([not name for name in self.names], bool)

    def columns_of(self, features: Iterable[Feature]) -> Ints:
        """The column of each feature, or −1 if it has none."""
        columns = {feature: column for column, feature in enumerate(self.features) if feature[0]}
        return np.array([columns.get(feature, -1) for feature in features], np.int64)

    def updated(self, X: Floats, numbers: Ints) -> Floats:
        """Earlier rows in this layout: a column is missing in those from before its feature."""
        X = with_columns(X, len(self.features), fill=np.nan)
        if len(numbers) and numbers.min() < self.since.max(initial=0):
            return np.where(numbers[:, None] < self.since, np.nan, X)
        return X

    def visible(self, X: Floats, numbers: Ints) -> Floats:
        """The same, with only missing values in the columns that have no name."""
        X = self.updated(X, numbers)
        return np.where(self._is_unnamed, np.nan, X) if self._is_unnamed.any() else X

    def varying(self, X: Floats, numbers: Ints, known: Iterable[Feature] = ()) -> set[Feature]:
        """The features, other than the `known`, that are not constant in these `updated` rows."""
        others = sorted(set(self.features).difference(known, self.unwanted, [UNNAMED]))
        return {
            feature
            for feature, column in zip(others, self.columns_of(others), strict=True)
            if len(np.unique(X[numbers >= self.since[column], column])) > 1
        }

    def present(self, X: Floats) -> set[Feature]:
        """The features that have a value in these `updated` rows."""
        return {self.features[column] for column in np.flatnonzero(~np.isnan(X).all(axis=0))}
