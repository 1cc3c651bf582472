"""An estimator's `X` as a matrix of floats, by the parser that reads files and messages too."""

import warnings
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from itertools import compress
from typing import Any

import msgspec
import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from imbframe.compiled import Bools, Floats, kernel
from imbframe.values.column_statistics import (
    SAMPLE_ROWS,
    ColumnStatistics,
    infer_parsers,
    overridden,
)
from imbframe.values.columns import Column, listed
from imbframe.values.frames import FrameColumn, as_frame, frame_columns, is_plain, scalars
from imbframe.values.missing import is_missing
from imbframe.values.parser import Kind, Parser


@dataclass
class InputSchema:
    """The parser of each column of `X`.

    Column j of the result is column j of `X`, or a timestamp's hour. The weekdays come last.

    Attributes:
        declared: The kinds that a parameter or a dtype has fixed, by column.
        sample: The first rows by column, while the parsers may still change with further ones.
    """

    parsers: list[Parser]
    declared: dict[int, Kind] = field(default_factory=dict)
    sample: list[list[Any]] | None = None

    @classmethod
    def of_mask(cls, categorical: Bools, *, is_format_1: bool = False) -> InputSchema:
        """For columns that have held only numbers, of which some are codes."""
        kinds: list[Kind] = ["category" if is_code else "number" for is_code in categorical]
        return cls([Parser.of_format_1(kind) if is_format_1 else Parser(kind) for kind in kinds])

    @property
    def timestamps(self) -> list[int]:
        return [j for j, parser in enumerate(self.parsers) if parser.kind == "timestamp"]

    @property
    def categorical(self) -> Bools:
        mask = [parser.kind == "category" for parser in self.parsers]
        return np.array(mask + [False] * len(self.timestamps), bool)

    def infer(self, columns: list[FrameColumn], rows: int | None = None) -> None:
        """Choose the parsers from the first values among so many `rows` of these columns."""
        statistics = {str(j): _profile(column.values[:rows]) for j, column in enumerate(columns)}
        kinds = {
            name: self.declared.get(j)
            or stats.feature_kind()
            or ("category" if columns[j].is_text else "number")
            for j, (name, stats) in enumerate(statistics.items())
        }
        self.parsers = list(infer_parsers(statistics, kinds, Parser(None)).values())

    def extend_sample(self, columns: list[FrameColumn], is_kept: Bools, rows: int) -> Floats | None:
        """Add rows to the sample. If that changes the parsers, return the earlier rows anew."""
        assert self.sample is not None
        earlier, parsers = len(self.sample[0]), self.parsers
        for values, column in zip(self.sample, columns, strict=True):
            values += compress(listed(column.values), is_kept)
        # Inferred at each doubling, and at last when the sample is full, so the cost is linear.
        size = len(self.sample[0])
        sampled = [
            c._replace(values=values) for c, values in zip(columns, self.sample, strict=True)
        ]
        if size >= rows or size.bit_length() > earlier.bit_length():
            self.infer(sampled, rows)
        if self.parsers == parsers:
            return None
        return self.encode([column._replace(values=column.values[:earlier]) for column in sampled])

    def settle_formats(self, columns: list[FrameColumn]) -> None:
        """Adopt a date order or a decimal mark that the first rows did not show, and these do."""
        for j, (parser, column) in enumerate(zip(self.parsers, columns, strict=True)):
            is_open = {"number": not parser.decimal, "timestamp": not parser.date_order}
            if is_open.get(str(parser.kind)) and (rows := parser.encode(column.values).unreadable):
                shown = ColumnStatistics.of(column.values[rows[0] :]).parser(parser.kind, parser)
                self.parsers[j] = overridden(parser, shown)

    def encode(self, columns: list[FrameColumn]) -> Floats:
        """A value that does not fit its column counts as missing, with a warning."""
        features: list[Floats] = []
        weekdays: list[Floats] = []
        for parser, (name, values, *_) in zip(self.parsers, columns, strict=True):
            encoded, unreadable = parser.encode(values)
            if parser.is_format_1 and parser.kind == "category":  # numbers were not hashed here
                is_text = [isinstance(value, str) for value in listed(values)]
                encoded = np.where(is_text, encoded, Parser("category").encode(values).features)
            if unreadable:
                warnings.warn(
                    f"Values of the column {name!r} are not {parser.kind}s, or are ambiguous, and "
                    "count as missing. If it holds categories, name it in `categorical`.",
                    stacklevel=2,
                )
            features.append(encoded[0])
            weekdays.extend(encoded[1:2])
        X = np.ascontiguousarray(np.array(features + weekdays, np.float64).T)
        if _has_infinity(X.ravel()):
            raise ValueError(
                f"The column {columns[np.isinf(X).any(0).argmax()].name!r} has infinity"
            )
        return X

    def get_state(self) -> dict[str, Any] | None:
        """None if the mask of the categorical columns says it all."""
        is_plain = {Parser("number"), Parser("category")}.issuperset(self.parsers)
        return None if is_plain and self.sample is None else msgspec.to_builtins(self)

    @classmethod
    def from_state(cls, state: dict[str, Any] | None, categorical: Bools) -> InputSchema:
        return msgspec.convert(deepcopy(state), cls) if state else cls.of_mask(categorical)


def read_numeric(estimator: BaseEstimator, X: Any, *, reset: bool) -> Floats:
    """Validate `X` for an estimator of finite numbers, which with `reset` notes its columns."""
    if not reset and _needs_no_check(estimator, X) and not np.isnan(X).any():
        return np.ascontiguousarray(X)
    if (frame := as_frame(X)) is None or is_plain(frame):
        return _validated(estimator, X, reset=reset)
    schema, columns = InputSchema([]), input_columns(estimator, X, reset=reset)
    if reset:
        schema.infer(columns)
        estimator._number_parsers = schema.parsers
    schema.parsers = getattr(estimator, "_number_parsers", [Parser("number")] * len(columns))
    for parser, (name, values, *_) in zip(schema.parsers, columns, strict=True):
        if parser.kind != "number" or np.isnan(parser.encode(values).features).any():
            raise ValueError(
                f"{type(estimator).__name__} takes only numbers, but the column {name!r} has text, "
                "timestamps or missing values. Encode it first."
            )
    return schema.encode(columns)


def read_mixed(
    estimator: BaseEstimator,
    X: Any,
    *,
    reset: bool,
    learn: bool = False,
    sample_rows: int | None = None,
) -> Floats:
    """Validate `X` for an estimator that takes categories, timestamps and missing values.

    With `reset`, the parsers are inferred, from at most the first `sample_rows`, and the mask
    `estimator.categorical_` is set. It marks text, categorical dtypes, and what the `categorical`
    parameter names. A timestamp becomes its hour, and adds its weekday as a column at the end.
    With `learn`, these rows may still decide a date order or a decimal mark.
    """
    schema: InputSchema | None = None if reset else input_schema(estimator)
    has_timestamps = bool(schema) and len(estimator.categorical_) > estimator.n_features_in_
    if schema and not has_timestamps and _needs_no_check(estimator, X):
        return np.ascontiguousarray(X)
    if not has_timestamps and _holds_only_numbers(X):
        X = _validated(estimator, X, reset=reset, ensure_all_finite="allow-nan")
        if reset:
            mask = np.isin(np.arange(X.shape[1]), _declared_columns(estimator))
            _set_schema(estimator, InputSchema.of_mask(mask))
            estimator._input_schema.declared = dict.fromkeys(
                np.flatnonzero(mask).tolist(), "category"
            )
        return X
    columns = input_columns(estimator, X, reset=reset)
    if schema is None:
        typed = [j for j, column in enumerate(columns) if column.is_categorical]
        schema = InputSchema([], dict.fromkeys([*typed, *_declared_columns(estimator)], "category"))
        schema.infer(columns, sample_rows)
        _set_schema(estimator, schema)
    if reset or learn:
        schema.settle_formats(columns)
    return schema.encode(columns)


def needs_sample(X: Any, rows: Floats) -> bool:
    """Whether further rows could change the types of these first ones, which `X` was read as."""
    is_frame_with_gap = as_frame(X) is not None and np.isnan(rows).all(axis=0).any()
    return bool(is_frame_with_gap) or not _holds_only_numbers(X)


def input_schema(estimator: BaseEstimator) -> InputSchema:
    return getattr(estimator, "_input_schema", None) or InputSchema.of_mask(estimator.categorical_)


def input_columns(estimator: BaseEstimator, X: Any, *, reset: bool) -> list[FrameColumn]:
    """The columns of `X`, once their number and names are validated."""
    if (frame := as_frame(X)) is None:
        table = validate_data(estimator, X, reset=reset, dtype=object, ensure_all_finite=False)
        return [FrameColumn(j, scalars(j, column)) for j, column in enumerate(table.T.tolist())]
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    if 0 in frame.shape:
        raise ValueError(f"X has the shape {frame.shape}, but needs a row and a column at least")
    return list(frame_columns(frame))


def _set_schema(estimator: BaseEstimator, schema: InputSchema) -> None:
    estimator._input_schema, estimator.categorical_ = schema, schema.categorical


def _profile(values: Column) -> ColumnStatistics:
    """Of the first rows, or of the first values if those rows have none."""
    if (stats := ColumnStatistics.of(values[:SAMPLE_ROWS])).size or len(values) <= SAMPLE_ROWS:
        return stats
    return ColumnStatistics.of(
        [value for value in listed(values) if not is_missing(value)][:SAMPLE_ROWS]
    )


def _holds_only_numbers(X: Any) -> bool:
    """Or is something that scikit-learn's validation has the right error for."""
    if (frame := as_frame(X)) is not None:
        return is_plain(frame)
    table = X if issparse(X) else np.asarray(X)
    if table.dtype == object and table.ndim == 2:
        return not any(
            v is None or isinstance(v, str | date | time | timedelta) for v in table.flat
        )
    return table.ndim != 2 or table.dtype.kind != "U"


def _validated(estimator: BaseEstimator, X: Any, **checks: Any) -> Floats:
    return np.asarray(
        validate_data(estimator, X, dtype=np.float64, order="C", force_writeable=True, **checks)
    )


def _needs_no_check(estimator: BaseEstimator, X: Any) -> bool:
    """scikit-learn's validation costs 0.1 ms a call, far more than predicting a few rows."""
    return (
        type(X) is np.ndarray
        and X.dtype == np.float64
        and X.shape[1:] == (estimator.n_features_in_,)
        and X.size > 0
        and X.flags.writeable
        and not hasattr(estimator, "feature_names_in_")
        and not _has_infinity(X.ravel())
    )


@kernel
def _has_infinity(values: Floats) -> bool:
    found = 0
    for i in range(len(values)):
        found |= abs(values[i]) == np.inf
    return found != 0


def _declared_columns(estimator: BaseEstimator) -> list[int]:
    names = list(getattr(estimator, "feature_names_in_", ()))
    given = () if estimator.categorical is None else estimator.categorical
    columns = [names.index(c) if c in names else c for c in given]
    for column in columns:
        if not isinstance(column, int | np.integer) or not 0 <= column < estimator.n_features_in_:
            raise ValueError(
                f"categorical names {column!r}, which is neither a column name nor an index "
                f"below {estimator.n_features_in_}"
            )
    return list(map(int, columns))
