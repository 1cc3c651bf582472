"""The words that stand for a missing value."""

from typing import Any

BLANK = frozenset({"", "?", "<null>"})  # in any column; the last is KEEL's
# Only among numbers and dates, in lower case. As a category, "NA" may be Namibia.
MISSING = BLANK | {
    *("na", "n/a", "#n/a", "<na>", "nan", "nat"),
    *("null", "none", "unknown", "\\n", "-"),
}


def is_missing(value: Any) -> bool:
    """Whether a value of a numeric or timestamp column is missing."""
    if isinstance(value, str):
        return value.strip().lower() in MISSING
    return value is None or value != value
