"""Shift of the recent records from those that the model has learned, which needs no labels."""

from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Bools, Floats, Ints, Singles, kernel
from imbframe.engine.fields.schema import Schema
from imbframe.engine.store import Store

Column = tuple[str, str]  # a field's name and type

_SCORE: Column = ("", "score")
_BLOCK_ROWS, _RECENT_BLOCKS, _REFERENCE_BLOCKS, _WAITING_BLOCKS = 100, 10, 20, 30
_FEWEST_RECENT, _FEWEST_REFERENCE = 400, 800  # sampled rows
_RECENT_STRIDE, _LONGEST_STRIDE = 5.0, 50.0  # records a sampled row: 5,000 and 100,000 in all
_DENSE_RECORDS = 1500  # that are all sampled for the reference, after which its stride grows
_LAG = 50_000  # records before one joins the reference, so that a change shows for that long
_TAIL = 0.001  # of the reference's values at either end, which are outside its range
_LOWEST_SCORE = 0.05  # differences among lower probabilities change no decision


class FieldShift(NamedTuple):
    """A field's recent values against the reference. NaN is undefined.

    Attributes:
        distance: Kolmogorov and Smirnov's, with missing as the highest value.
        missing, usually_missing: The share of records without a value, lately and in the reference.
        out_of_range: The share of records with a number beyond the reference's, or a new category.
    """

    distance: float
    missing: float
    usually_missing: float
    out_of_range: float


class _Block(NamedTuple):
    """Sampled rows, up to the record numbered `last`. Any thread may read one."""

    columns: list[Column]
    X: Singles
    last: int


class _Sample:
    """Blocks of sampled rows, and the rows of the next."""

    def __init__(self, blocks: list[_Block]) -> None:
        self.blocks, self._parts, self._rows = blocks, list[Singles](), 0

    def add(self, columns: list[Column], X: Singles, numbers: Ints) -> bool:
        """Returns whether a block was completed."""
        count = len(self.blocks)
        while len(X):
            room = _BLOCK_ROWS - self._rows
            self._parts, self._rows = [*self._parts, X[:room]], self._rows + len(X[:room])
            if self._rows == _BLOCK_ROWS:
                block = _Block(columns, np.concatenate(self._parts), int(numbers[room - 1]))
                self.blocks = [*self.blocks, block]
                self.drop_unfinished()
            X, numbers = X[room:], numbers[room:]
        return len(self.blocks) > count

    def drop_unfinished(self) -> None:
        self._parts, self._rows = [], 0


class ShiftMonitor:
    """A sample of the last 5,000 records, and a saved reference of up to 100,000 earlier ones.

    The reference is of all records, since labelled ones may be selective. But it moves on only as
    far as the model has learned, so a shift shows until the model has caught up with it.
    """

    def __init__(self, store: Store, state: dict[str, Any]) -> None:
        self._store, self._saved = store, set(state.get("blocks", ()))
        saved = (store.get(f"reference/{last}") for last in sorted(self._saved))
        blocks = [_Block([*map(tuple, own[0])], *own[1:]) for own in saved if own]
        self._earlier, self._recent = _Sample(blocks), _Sample([])
        self._first: int | None = state.get("first")  # the number of the first record sampled
        self._reference_end: int = state.get("end", -1)
        self._columns = [_SCORE]
        self._places, self._has_values = np.empty(0, np.int64), np.empty(0, bool)

    def set_fields(self, schema: Schema) -> None:
        """Take rows of this schema. Of an entity or a time, only the presence is kept."""
        fields = schema.current_fields
        columns = [*((field.name, str(field.parser.kind)) for field in fields), _SCORE]
        if columns != self._columns:
            self._columns = columns
            self._earlier.drop_unfinished()
            self._recent.drop_unfinished()
        self._places = np.array([field.columns[0] for field in fields], np.int64)
        self._has_values = np.array([kind not in ("entity", "timestamp") for _, kind in columns])

    def add(self, X: Floats, numbers: Ints, scores: Floats, learned_to: int | None) -> None:
        """Take records, with the probability of each that it is an alert.

        `learned_to` is the number of the record that the model has got to, if there is a model.
        """
        now = int(numbers[-1])
        self._first = first = int(numbers[0]) if self._first is None else self._first
        rows = X, numbers, scores, self._places, self._has_values
        if self._recent.add(self._columns, *_sampled(*rows, first, _RECENT_STRIDE, _RECENT_STRIDE)):
            self._recent.blocks = self._recent.blocks[-_RECENT_BLOCKS:]
        end = min(now - min((now - first) // 2, _LAG), now if learned_to is None else learned_to)
        self._reference_end = max(self._reference_end, end)
        if self._earlier.add(self._columns, *_sampled(*rows, first, 1.0, _LONGEST_STRIDE)):
            waiting = [block for block in self._earlier.blocks if block.last > self._reference_end]
            step = 2 if len(waiting) > _WAITING_BLOCKS else 1
            self._earlier.blocks = self._reference() + waiting[::step]

    def fields(self) -> dict[str, FieldShift]:
        """Any thread may call this."""
        recent, reference = _by_column(self._recent.blocks), _by_column(self._reference())
        return {
            name: _compare(
                recent[name, kind], reference[name, kind], is_category=kind == "category"
            )
            for name, kind in self._columns[:-1]
            if (name, kind) in recent and (name, kind) in reference
        }

    def score_distance(self) -> float:
        """That of the probabilities of an alert."""
        samples = (
            np.concatenate([np.empty(0), *(block.X[:, -1] for block in blocks)])
            for blocks in (self._recent.blocks, self._reference())
        )
        recent, reference = (np.maximum(own[~np.isnan(own)], _LOWEST_SCORE) for own in samples)
        return _compare(recent, reference, is_category=False).distance

    def save(self) -> dict[str, Any]:
        """Write the blocks that are new. Returns the rest of the state."""
        blocks = {block.last: block for block in self._earlier.blocks}
        for last in self._saved - blocks.keys():
            self._store.pop(f"reference/{last}", None)
        for last in blocks.keys() - self._saved:
            self._store[f"reference/{last}"] = list(blocks[last])
        self._saved = set(blocks)
        return {"blocks": sorted(blocks), "first": self._first, "end": self._reference_end}

    def _reference(self) -> list[_Block]:
        learned = [block for block in self._earlier.blocks if block.last <= self._reference_end]
        return learned[-_REFERENCE_BLOCKS:]


def _by_column(blocks: list[_Block]) -> dict[Column, Singles]:
    parts: dict[Column, list[Singles]] = {}
    for block in blocks:
        for column, values in zip(block.columns, block.X.T, strict=True):
            parts.setdefault(column, []).append(values)
    return {column: np.concatenate(own) for column, own in parts.items()}


def _compare(recent: Singles, reference: Singles, *, is_category: bool) -> FieldShift:
    if len(recent) < _FEWEST_RECENT or len(reference) < _FEWEST_REFERENCE:
        return FieldShift(np.nan, np.nan, np.nan, np.nan)
    missing, usually_missing = (float(np.isnan(own).mean()) for own in (recent, reference))
    known, new = reference[~np.isnan(reference)], recent[~np.isnan(recent)]
    if len(known) < _BLOCK_ROWS or (not is_category and _is_monotonic(known)):
        return FieldShift(abs(missing - usually_missing), missing, usually_missing, np.nan)
    if is_category:  # less the share of new values that Good and Turing's estimate expects
        values, counts = np.unique(known, return_counts=True)
        outside = (~np.isin(new, values)).sum() - len(new) * (counts == 1).sum() / len(known)
    else:
        low, high = np.quantile(known, [_TAIL, 1 - _TAIL])
        outside = ((new < low) | (new > high)).sum()
    # 3 times as fast as `scipy.stats.ks_2samp`, and a scrape delays the main loop.
    sides = np.sort(recent), np.sort(reference)
    shares = [np.searchsorted(side, np.concatenate(sides), "right") / len(side) for side in sides]
    distance = float(np.abs(shares[0] - shares[1]).max())
    return FieldShift(distance, missing, usually_missing, max(float(outside), 0) / len(recent))


def _is_monotonic(values: Singles) -> bool:
    """Whether a number only rises or only falls, as a counter or a Unix time does."""
    lag = len(values) // 20
    return bool(abs(np.sign(values[lag:] - values[:-lag]).mean()) >= 0.8)


@kernel
def _sampled(
    X: Floats,
    numbers: Ints,
    scores: Floats,
    places: Ints,
    has_values: Bools,
    first: int,
    shortest: float,
    longest: float,
) -> tuple[Singles, Ints]:
    """Some rows and their numbers, at a stride that grows between these bounds.

    They are chosen by the golden ratio, which spreads them evenly and follows no cycle.
    """
    rows, count = np.empty(len(X), np.int64), 0
    for i, number in enumerate(numbers):
        stride = min(max((number - first) / _DENSE_RECORDS, shortest), longest)
        rows[count] = i
        count += (number * 2654435769 & 0xFFFFFFFF) * stride < 2**32
    sampled, chosen = np.empty((count, len(places) + 1), np.float32), np.empty(count, np.int64)
    for k in range(count):
        for j, place in enumerate(places):
            sampled[k, j] = X[rows[k], place] * has_values[j]
        sampled[k, -1], chosen[k] = scores[rows[k]], numbers[rows[k]]
    return sampled, chosen
