"""The coding of labels as classes. All spellings of a label are one class."""

from collections.abc import Iterable, Set
from contextlib import suppress
from itertools import chain
from reprlib import repr as brief
from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Bools, Ints, kernel
from imbframe.engine.fields.batch import Faults
from imbframe.engine.settings import EngineSettings
from imbframe.values.classes import class_key
from imbframe.values.columns import listed
from imbframe.values.missing import BLANK

MAX_CLASSES = 32
# In place of a label id: there is none; the row's outcome will never be known.
NO_LABEL, UNKNOWN = -1, -2
_UNUSABLE = -3
_MAX_LABELS = 4096  # past which the oldest half of those that are not in use is forgotten
_PLACEHOLDERS = {"pending", "unlabelled", "unlabeled", "tbd", "in review", "under review"}
_UNLABELLED = BLANK | {"-", "n/a", "nan", "null"} | _PLACEHOLDERS


class ClassList(NamedTuple):
    """The classes as a model is told them: their names by code, and the codes not to predict."""

    names: list[str]
    retired: list[int]


class Classes:
    """The stream's labels and classes.

    A distinct label gets an id when it is first read. It gets a code, from 0 on, once it is
    admitted as a class, and keeps that if it retires. Models see only codes.

    Attributes:
        spellings: By id, the label as it was first written.
        label_ids: By code, the class's label id.
        retired: The codes of the classes that are not predicted now.
        default: The id of `late_labels.default`, or NO_LABEL.
        fixed: The ids of `classes`, if the settings have that.
        named: The ids of all labels that the settings name as classes.
        in_use: Other ids that must not be forgotten.
    """

    def __init__(self, settings: EngineSettings, state: dict[str, Any] | None = None) -> None:
        self.spellings: dict[int, Any] = dict(state["spellings"]) if state else {}
        self.label_ids: list[int] = list(state["ids"]) if state else []
        self.retired: list[int] = list(state["retired"]) if state else []
        self.in_use: Set[int] = frozenset()
        self._next_id = max(self.spellings, default=-1) + 1
        self._by_key = {class_key(label): i for i, label in self.spellings.items()}
        self._by_value: dict[Any, int] = {None: NO_LABEL}
        self._unread: set[int] = set(state["unread"]) if state else set()  # only the settings' own
        self._unknown = set(map(class_key, settings.late_labels.unknown))
        default = settings.late_labels.default
        self.fixed = list(map(self._name, settings.classes))
        self.default = NO_LABEL if default is None else self._name(default)
        self.named = {*self.fixed, self.default, *map(self._name, settings.decision.classes)}
        self._refresh()

    @property
    def labels(self) -> list[Any]:
        """By code, the class as answers write it."""
        return list(map(self.typed, self.label_ids))

    @property
    def for_models(self) -> ClassList:
        """A name is normalised text, which is what estimators get as `y`."""
        return ClassList([class_key(self.spellings[i]) for i in self.label_ids], self.retired)

    @property
    def is_active(self) -> Bools:
        """By code, whether the class has not retired."""
        return self._active_ids >= 0

    def typed(self, label_id: int) -> Any:
        """A label as it was written. One that only the settings have spelt has the others' type."""
        if label_id not in self._unread:
            return self.spellings[label_id]
        read = (i for i in chain(self.label_ids, self.spellings) if i not in self._unread)
        return _like(self.spellings[label_id], self.spellings[next(read, label_id)])

    def codes(self, label_ids: Ints) -> Ints:
        """Each label's class code, or −1 if it is no class now."""
        return _codes(label_ids, self._active_ids)

    def read(self, values: Iterable[Any]) -> tuple[Ints, Faults]:
        """The id of each label, NO_LABEL or UNKNOWN. One that is at fault is UNKNOWN."""
        labels = listed(values)
        try:
            return np.fromiter(map(self._by_value.__getitem__, labels), np.int64, len(labels)), {}
        except KeyError, TypeError:
            self._forget_oldest()
            ids = np.fromiter(map(self._identify, labels), np.int64, len(labels))
        reason = "the label {} is not a number, a boolean or text of up to 100 characters"
        unusable = np.flatnonzero(ids == _UNUSABLE).tolist()
        return np.maximum(ids, UNKNOWN), {i: reason.format(brief(labels[i])) for i in unusable}

    def activate(self, label_ids: Iterable[int]) -> None:
        """Make these labels the classes. Any other class retires."""
        wanted = set(label_ids)
        self.label_ids = [*self.label_ids, *sorted(wanted.difference(self.label_ids))]
        self.retired = [code for code, i in enumerate(self.label_ids) if i not in wanted]
        self._refresh()

    def get_state(self) -> dict[str, Any]:
        return {
            "spellings": list(self.spellings.items()),
            "ids": list(self.label_ids),
            "retired": list(self.retired),
            "unread": sorted(self._unread),
        }

    def _refresh(self) -> None:
        self._active_ids = np.array(self.label_ids, np.int64)
        self._active_ids[self.retired] = _UNUSABLE

    def _name(self, label: Any) -> int:
        """The id of a label in the settings."""
        if (key := class_key(label)) not in self._by_key:
            self._unread.add(self._add(key, label))
        return self._by_key[key]

    def _identify(self, label: Any) -> int:
        if not _is_plain(label):
            return _UNUSABLE
        if label in self._by_value:
            return self._by_value[label]
        if (key := class_key(label)) in self._unknown:
            found = UNKNOWN
        elif key in self._by_key:
            if (found := self._by_key[key]) in self._unread:
                self._unread.remove(found)
                self.spellings[found] = _tidy(label)
        elif key in _UNLABELLED and not (key == "-" and "+" in self._by_key):
            found = NO_LABEL
        else:
            found = self._add(key, label)
        if len(self._by_value) < 2 * _MAX_LABELS and label == label:
            self._by_value[label] = found
        return found

    def _add(self, key: str, label: Any) -> int:
        if key == "+":  # from now on, "-" is its opposite
            self._by_value = {None: NO_LABEL}
        self._by_key[key], self.spellings[self._next_id] = self._next_id, _tidy(label)
        self._next_id += 1
        return self._by_key[key]

    def _forget_oldest(self) -> None:
        if len(self.spellings) > _MAX_LABELS:
            kept = {
                *self.label_ids,
                *self.named,
                *self.in_use,
                *[*self.spellings][-_MAX_LABELS // 2 :],
            }
            self.spellings = {i: label for i, label in self.spellings.items() if i in kept}
            self._by_key = {key: i for key, i in self._by_key.items() if i in kept}
            self._by_value = {None: NO_LABEL}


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


def _like(label: Any, other: Any) -> Any:
    """`label` with the type of `other`, if it can have that."""
    key = class_key(label)
    if isinstance(other, str):
        return label_text(label)
    if isinstance(other, bool) and key in ("0", "1"):
        return key == "1"
    with suppress(ValueError):
        return int(key)
    return label


@kernel
def _codes(label_ids: Ints, active_ids: Ints) -> Ints:
    codes = np.full(len(label_ids), -1)
    for code, active in enumerate(active_ids):
        for i in range(len(label_ids)):
            codes[i] += (code + 1) * (label_ids[i] == active)
    return codes
