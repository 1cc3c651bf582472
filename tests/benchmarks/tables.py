"""A data file as the arrays that estimators take."""

from pathlib import Path

import numpy as np

from imbframe.io.tables import open_table


def load(path):
    """Return `X`, floats with text columns one-hot and NaN for missing numbers, and labels `y`.

    The labels are the `label` column, else the one the format marks, else the last.
    """
    with open_table(Path(path)) as table:
        label = "label" if "label" in table.columns else table.label or table.columns[-1]
        batches = list(table.batches(10_000))
    columns = {name: [batch[name] for batch in batches] for name in table.columns}
    y = np.concatenate(columns.pop(label))
    return np.column_stack([_encode(parts) for parts in columns.values()]), y


def _encode(parts):
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts).astype(float)
    values = [value for part in parts for value in part]
    if not any(isinstance(value, str) for value in values):
        return np.array(values, dtype=float)
    levels = sorted({str(value) for value in values if value is not None})
    return (np.array(values, dtype=str)[:, None] == levels).astype(float)
