"""The coding of labels as classes. All spellings of a label are one class."""

from collections.abc import Iterable
from reprlib import repr as brief
from typing import Any

import numpy as np

from imbframe.compiled import Ints
from imbframe.engine.fields.batch import Faults
from imbframe.methods.base.validation import class_key
from imbframe.values.columns import listed
from imbframe.values.missing import BLANK

MAX_CLASSES, MAX_LABELS = 32, 1024
NO_LABEL, _UNUSABLE = -1, -2
_UNLABELLED = BLANK | {"-", "n/a", "nan", "null"}


class Classes:
    """The stream's labels and classes.

    A distinct label gets an id when it is first read. It gets a code, from 0 on, once it is
    confirmed as a class. Models see only codes.

    Attributes:
        spellings: By id, the label as it was first written.
        label_ids: By code, the class's label id.
        codes: By id, the class's code, or −1.
    """

    def __init__(self) -> None:
        self.spellings: list[Any] = []
        self.label_ids: list[int] = []
        self.codes = np.full(MAX_LABELS, -1)
        self._by_key: dict[str, int] = {}
        self._by_value: dict[Any, int] = {None: NO_LABEL}

    @property
    def labels(self) -> list[Any]:
        """By code, the class as answers write it."""
        return [self.spellings[i] for i in self.label_ids]

    @property
    def names(self) -> list[str]:
        """By code, the class as normalised text, which is what estimators get as `y`."""
        return [class_key(label) for label in self.labels]

    def read(self, values: Iterable[Any]) -> tuple[Ints, Faults]:
        """The id of each label, or NO_LABEL."""
        labels = listed(values)
        try:
            return np.fromiter(map(self._by_value.__getitem__, labels), np.int64, len(labels)), {}
        except (KeyError, TypeError):
            ids = np.fromiter(map(self._identify, labels), np.int64, len(labels))
        faults = {row: _fault(labels[row]) for row in np.flatnonzero(ids == _UNUSABLE).tolist()}
        return np.maximum(ids, NO_LABEL), faults

    def add_class(self, label_id: int) -> None:
        self.codes[label_id] = len(self.label_ids)
        self.label_ids = [*self.label_ids, label_id]

    def get_state(self) -> dict[str, Any]:
        return {"spellings": list(self.spellings), "ids": list(self.label_ids)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.read(state["spellings"])
        for label_id in state["ids"]:
            self.add_class(label_id)

    def _identify(self, label: Any) -> int:
        if not _is_plain(label):
            return _UNUSABLE
        if label in self._by_value:
            return self._by_value[label]
        if is_unlabelled(label):
            return NO_LABEL
        key = class_key(label)
        if key not in self._by_key:
            if len(self.spellings) == MAX_LABELS:
                return _UNUSABLE
            self._by_key[key] = len(self.spellings)
            self.spellings.append(_tidy(label))
        if len(self._by_value) < 8 * MAX_LABELS:
            self._by_value[label] = self._by_key[key]
        return self._by_key[key]


def is_unlabelled(label: Any) -> bool:
    return label is None or class_key(label) in _UNLABELLED


def label_text(label: Any) -> str:
    """A class as a key of `probabilities`, a column name or a metric's label."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def sorted_codes(labels: list[Any]) -> list[int]:
    """The codes in the order of their classes: numbers by value, then text."""
    return sorted(range(len(labels)), key=lambda c: (isinstance(labels[c], str), labels[c]))


def _is_plain(label: Any) -> bool:
    if isinstance(label, str):
        return len(label) <= 100
    return label is None or (isinstance(label, int | float) and not abs(label) >= 2**63)


def _tidy(label: Any) -> Any:
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label.strip() if isinstance(label, str) else label


def _fault(label: Any) -> str:
    if _is_plain(label):
        return f"the label {brief(label)} is new, and there have been {MAX_LABELS:,} others"
    return f"the label {brief(label)} is not a number, a boolean or text of up to 100 characters"
