"""The columns of a pandas, polars or Arrow frame, or of a table of Python objects."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.values.columns import Column, to_json_type

_SCALARS = {int, float, bool, str, type(None)}
_UNUSABLE = (dict, list, tuple, set, bytes, complex, np.ndarray, np.complexfloating)


class FrameColumn(NamedTuple):
    """One column.

    Attributes:
        is_categorical: Whether its dtype says so.
        is_text: Whether its dtype is one of strings, which tells what it is even while it is empty.
    """

    name: Any
    values: Column
    is_categorical: bool = False
    is_text: bool = False


def as_frame(X: Any) -> Any:
    """`X` as a narwhals DataFrame, or None if it is no DataFrame."""
    if isinstance(X, np.ndarray | list):
        return None
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def as_frame_or_series(y: Any) -> Any:
    """`y` as a narwhals DataFrame or Series, or None if it is neither."""
    wrapped = nw.from_native(y, eager_only=True, allow_series=True, pass_through=True)
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def taken(container: Any, rows: Ints) -> Any:
    """These rows of a DataFrame or Series, with a new index."""
    return nw.maybe_reset_index(container[rows])


def resampled_frame(frame: Any, numbers: Floats, sources: dict[int, Ints]) -> Any:
    """A native frame like this one: of `numbers`, or of a column's own `sources` rows."""
    backend, columns = frame.implementation, {}
    for j, (name, dtype) in enumerate(frame.schema.items()):
        if j in sources:
            columns[name] = taken(frame.get_column(name), sources[j])
        else:
            floats = numbers[:, j].astype(np.float32 if dtype == nw.Float32 else np.float64)
            columns[name] = nw.new_series(name, floats, backend=backend).fill_nan(None)
    # `from_dict` would drop a time zone of pandas.
    return nw.concat([own.to_frame() for own in columns.values()], how="horizontal").to_native()


def text_columns(frame: Any) -> list[bool]:
    return [dtype == nw.String for dtype in frame.schema.values()]


def zoned_columns(frame: Any) -> list[Any]:
    """The names of the columns of timestamps that have a time zone."""
    return [name for name, dtype in frame.schema.items() if getattr(dtype, "time_zone", None)]


def is_plain(frame: Any) -> bool:
    """Whether all columns are of whole numbers, floats or booleans."""
    return all(_is_plain(dtype) for dtype in frame.schema.values())


def frame_columns(frame: Any) -> Iterator[FrameColumn]:
    """Raises `ValueError`, which names the column, for a dtype that cannot be a feature."""
    for series in frame.iter_columns():
        dtype = series.dtype
        if _is_plain(dtype):
            is_whole = dtype.is_integer() and not series.null_count()
            needs_cast = not is_whole and dtype != nw.Float64
            values = (series.cast(nw.Float64) if needs_cast else series).to_numpy()
            values = values.tolist() if values.dtype == np.uint64 else values
        elif dtype == nw.Datetime:  # by its own clock, as text with an offset is read
            values = (series.dt.replace_time_zone(None) if dtype.time_zone else series).to_numpy()
        else:
            values = series.to_list()
            for row in np.flatnonzero(series.is_null().to_numpy()).tolist():
                values[row] = None
            values = scalars(series.name, values)
        yield FrameColumn(
            series.name, values, dtype in (nw.Categorical, nw.Enum), dtype == nw.String
        )


def scalars(name: Any, values: list[Any]) -> list[Any]:
    """Python objects as the scalars that JSON has."""
    types = set(map(type, values))
    for kind in (kind for kind in types if issubclass(kind, _UNUSABLE)):
        raise ValueError(
            f"The column {name!r} holds values of the type {kind.__name__}, which are no numbers, "
            "categories or timestamps. Drop it, or give each of its parts a column."
        )
    return values if types <= _SCALARS else list(map(to_json_type, values))


def _is_plain(dtype: Any) -> bool:
    return bool(dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean)
