"""The schema: which fields are features and of what type, and their encoding as rows of floats.

A row keeps each value as it came: a number as itself, a category as a number that stands for its
text, NaN for what is missing. So it stays valid however the models' own encodings move.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, kernel
from imbframe.engine.fields.batch import MAX_FIELDS, Batch, flatten
from imbframe.engine.fields.values import READERS, Faults, infer_kind, is_untidy
from imbframe.engine.settings import EngineSettings, Kind
from imbframe.errors import UserError, suggest

log = logging.getLogger(__name__)

_WATCH_EVERY = 53  # one record in so many is searched for new fields; a prime, to miss no cycle
_CANDIDATE_VALUES = 20  # values of a new field, within `_WATCH_SPAN` searched records, to add it
_WATCH_SPAN = 2000
_LONGEST_NAME = 256
_LARGEST = 1e30  # so that a square, or a cast to single precision, stays finite


class Schema:
    """The features in column order. It only grows, so a model of fewer columns reads the first.

    Attributes:
        fields: The kind of each field.
        columns: The name of each column, of which a timestamp has two.
        numeric: The fields at a record's top level that hold numbers.
        categorical: Which columns hold categories.
    """

    def __init__(self, settings: EngineSettings) -> None:
        self.settings = settings
        self._set_fields({})
        self._candidates: dict[str, list[Any]] = {}  # values of fields that are no features yet
        self._seen = 0
        self._uncertain: set[str] = set()  # fields of a guessed type, whose junk rejects no record
        self._dropped: set[str] = set()  # fields of the saved models that the settings now rule out
        self.unreadable = 0  # values of such fields that were taken as missing

    def flat(self, record: dict[str, Any]) -> dict[str, Any]:
        """The record's scalars by name. Raises `ValueError` if it is past a limit."""
        fields = flatten(record, self._is_expanded)
        if len(fields) > MAX_FIELDS:
            special = self.settings.id, self.settings.label
            fields = {n: v for n, v in fields.items() if v is not None and self._is_feature(n)} | {
                name: fields.get(name) for name in special
            }
            if len(fields) > MAX_FIELDS + len(special):
                raise ValueError(
                    f"it has more than {MAX_FIELDS:,} fields: choose among them in [features]"
                )
        return fields

    def infer(self, records: list[dict[str, Any]]) -> None:
        """Take the features from the stream's first records, which are flat."""
        samples: defaultdict[str, list[Any]] = defaultdict(list)
        for record in records:
            for name, value in record.items():
                sample = samples[name]
                if value is not None:  # null is the same as absent
                    sample.append(value)
        rules = self.settings.features
        for pattern in (*rules.include, *rules.exclude, *rules.types):
            if not any(_matches(name, [pattern]) for name in samples):
                hint = suggest(pattern, samples)
                log.warning("[features] names %r, which the first records lack.%s", pattern, hint)
        names = [n for n in samples if len(samples[n]) > len(records) / 500 and self._is_feature(n)]
        if len(names) > MAX_FIELDS:
            log.warning("Only the %d commonest of %d fields are used.", MAX_FIELDS, len(names))
            names = sorted(names, key=lambda name: (-len(samples[name]), name))[:MAX_FIELDS]
        common = {name: samples[name] for name in names}
        declared = [name for name in rules.types if self._is_feature(name) and "*" not in name]
        self._add_fields({name: [] for name in declared} | common, "Features")
        self._mark_uncertain(
            name for name, kind in self.fields.items() if is_untidy(samples[name], kind)
        )

    def sample_new_fields(self, batch: Batch, start: int, stop: int) -> None:
        """Look in a sample of these rows for fields that are not features yet."""
        first, earlier = -self._seen % _WATCH_EVERY, self._seen
        self._seen += stop - start
        if start + first >= stop:
            return
        known = self.fields.keys() | {self.settings.id, self.settings.label}
        sample = batch.records(known, slice(start + first, stop, _WATCH_EVERY))
        for number, record in enumerate(sample, (earlier + first) // _WATCH_EVERY):
            if number % _WATCH_SPAN == 0:
                self._candidates.clear()  # names that came once must not fill it for good
            if record:
                with suppress(ValueError):
                    fields = self.flat(record)
                    for name in sorted(fields.keys() - known):
                        self._note_candidate(name, fields[name])

    def add_new_fields(self) -> None:
        """Add the new fields that have been seen often enough."""
        confirmed = [
            name for name, values in self._candidates.items() if len(values) >= _CANDIDATE_VALUES
        ]
        if confirmed := confirmed[: MAX_FIELDS - len(self.fields)]:
            self._add_fields(
                {name: self._candidates.pop(name) for name in confirmed}, "New features"
            )
            self._mark_uncertain(confirmed)

    def encode(self, batch: Batch) -> tuple[Floats, Faults]:
        """The records' features, and the reason for each record that cannot be used."""
        if not self.fields:
            return np.empty((len(batch), 0)), {}
        columns: list[Floats] = []
        faults: Faults = {}
        for name, kind in self.fields.items():
            column = [None] * len(batch) if name in self._dropped else batch.values(name)
            values, bad = READERS[kind](column)
            columns.extend(values.T if kind == "timestamp" else [values])
            if bad and name in self._uncertain:
                self.unreadable += len(bad)
                continue
            for row, reason in bad.items():
                faults.setdefault(row, f"{name}: {reason}")
        X, empty = _transpose(np.array(columns, dtype=np.float64))
        for row in np.flatnonzero(empty).tolist():
            faults.setdefault(row, "it has no value for any feature")
        return X, faults

    def get_state(self) -> dict[str, Any]:
        return {
            "fields": list(self.fields.items()),
            "sightings": {name: list(values) for name, values in self._candidates.items()},
            "seen": self._seen,
            "doubtful": sorted(self._uncertain),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._set_fields(dict(state["fields"]))
        self._seen = state["seen"]
        self._candidates = {name: list(values) for name, values in state["sightings"].items()}
        self._uncertain = set(state["doubtful"])
        self._dropped = {name for name in self.fields if not self._is_feature(name)}
        for name, kind in self.fields.items():
            if name not in self._dropped and self._declared(name) not in (None, kind):
                raise UserError(
                    f"The saved models use {name!r} as a {kind}, and it cannot be retyped. "
                    "Exclude it, or start afresh with another --name and --state."
                )

    def _set_fields(self, fields: dict[str, Kind]) -> None:
        self.fields = fields
        self.columns = [
            name + part
            for name, kind in fields.items()
            for part in ((":hour", ":weekday") if kind == "timestamp" else ("",))
        ]
        self.numeric = frozenset(
            n for n, kind in fields.items() if kind == "number" and "." not in n
        )
        self.categorical = np.array([fields.get(c) == "category" for c in self.columns], bool)

    def _note_candidate(self, name: str, value: Any) -> None:
        room = len(self._candidates) < MAX_FIELDS or name in self._candidates
        if room and infer_kind([value]) and self._is_feature(name):
            values = self._candidates.setdefault(name, [])
            if len(values) < _CANDIDATE_VALUES:
                values.append(str(value)[:64])

    def _mark_uncertain(self, names: Iterable[str]) -> None:
        self._uncertain.update(name for name in names if not self._declared(name))

    def _is_expanded(self, name: str) -> bool:
        """Whether an object or list may hold a field that is of use."""
        rules = self.settings.features
        inner = [self.settings.id, self.settings.label, *rules.include]
        if any(other.startswith(f"{name}.") for other in inner):
            return True
        starred = any("*" in pattern for pattern in rules.include)
        return self._is_feature(name) or (starred and not _matches(name, rules.exclude))

    def _add_fields(self, samples: dict[str, list[Any]], title: str) -> None:
        kinds = {name: self._declared(name) or infer_kind(samples[name]) for name in samples}
        # Sorted, so that the order of a file's columns or of a message's keys does not matter.
        found = {name: kind for name in sorted(kinds) if (kind := kinds[name])}
        self._set_fields(self.fields | found)
        for kind in sorted(set(found.values())):
            names = [name for name in found if found[name] == kind]
            more = f" and {len(names) - 40} more" if len(names) > 40 else ""
            log.info("%s of type %s: %s%s", title, kind, ", ".join(names[:40]), more)

    def _is_feature(self, name: str) -> bool:
        rules = self.settings.features
        return (
            name not in (self.settings.id, self.settings.label)
            and len(name) <= _LONGEST_NAME
            and (not rules.include or _matches(name, rules.include))
            and not _matches(name, rules.exclude)
        )

    def _declared(self, name: str) -> Kind | None:
        types = self.settings.features.types
        return types.get(name) or next((types[p] for p in types if _matches(name, [p])), None)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern, in which only `*` is special, names the field or an object around it."""
    return any(
        fnmatchcase(f"{name}.", f"{pattern.replace('[', '[[]').replace('?', '[?]')}.*")
        for pattern in patterns
    )


@kernel
def _transpose(columns: Floats) -> tuple[Floats, Bools]:
    """Rows from columns, with infinities as missing; and which rows are wholly missing."""
    width, size = columns.shape
    X, empty = np.empty((size, width)), np.empty(size, dtype=np.bool_)
    for start in range(0, width, 8):  # a cache line of each row at a time
        for i in range(size):
            for j in range(start, min(start + 8, width)):
                X[i, np.uint64(j)] = columns[np.uint64(j), i]
    for i in range(size):
        present = 0
        for j in range(width):
            value, finite = X[i, j], abs(X[i, j]) < np.inf
            value = _LARGEST if value > _LARGEST else -_LARGEST if value < -_LARGEST else value
            X[i, j], present = value if finite else np.nan, present + finite
        empty[i] = present == 0
    return X, empty
