"""A bounded memory of a long stream: its rare rows, and a sample of the others."""

from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.methods.base.chunker import Chunk

# A row's class is −1 in a free slot. Its priority is the logarithm of its weight and importance
# over a uniform draw, plus its birth in units of decay. `added` counts the rows seen before it.
ROW = np.dtype(
    [
        ("key", "i8"),
        ("added", "i8"),
        ("birth", "f8"),
        ("priority", "f8"),
        ("log_weight", "f4"),
        ("log_importance", "f4"),
        ("y", "i8"),
    ]
)
_FEWEST_ROWS, _MOST_ROWS = 1000, 32_000
_LARGEST = 1e38
_LN_2 = float(np.log(2))


class LongMemory:
    """A priority sample of each class, whose weights stand for all rows, each decayed by its age.

    Rows stay in their slots, so what changes is little more than what is added.

    Attributes:
        X: (slots, features), in single precision.
        rows: What else is known of each slot.
        seen: How many rows have been offered.
    """

    def __init__(self, features: int, megabytes: float, half_life: float) -> None:
        fitting = megabytes * 2**20 // (4 * features + ROW.itemsize)
        self.capacity, self._half_life = int(np.clip(fitting, _FEWEST_ROWS, _MOST_ROWS)), half_life
        self.X, self.rows = np.empty((0, features), np.float32), np.empty(0, ROW)
        self.seen, self._now = 0, 0.0
        self._cuts = np.empty(0)  # of each class: the highest priority that was rejected

    def add(
        self, chunk: Chunk, classes: int, importance: Floats, rng: np.random.Generator
    ) -> tuple[Bools, Ints]:
        """Offer rows, whose chance to stay is in proportion to `importance`.

        A row replaces an earlier one with its key. Returns which have stayed, and their slots.
        """
        self._cuts = np.append(self._cuts, np.full(classes - len(self._cuts), -np.inf))
        new, steps = np.zeros(len(chunk), ROW), np.arange(1, len(chunk) + 1)
        new["added"], new["birth"] = self.seen + steps, self._now + steps * _LN_2 / self._half_life
        new["log_weight"], new["log_importance"] = np.log(chunk.weights), np.log(importance)
        draws = rng.exponential(size=len(chunk))
        new["priority"] = new["birth"] + new["log_weight"] + new["log_importance"] + draws
        new["y"], self.seen, self._now = chunk.y, self.seen + len(chunk), float(new["birth"][-1])
        if chunk.keys is not None:
            new["key"] = chunk.keys
            self._forget(chunk.keys[chunk.keys > 0])
        self._raise_cuts(new[new["priority"] > self._cuts[chunk.y]])
        is_kept = new["priority"] > self._cuts[chunk.y]
        slots = self._free_slots(int(np.count_nonzero(is_kept)))
        self.rows[slots], self.X[slots] = new[is_kept], as_single(chunk.X[is_kept])
        return is_kept, slots

    def inherit(
        self, other: LongMemory, columns: Ints, codes: Ints, rng: np.random.Generator
    ) -> bool:
        """Continue another memory, which has these of this one's columns, and of its classes.

        Rows of its own stay only if they have columns that the other lacks. If they are as many as
        half of the other's, they stand for the stream well enough alone: it then returns False.
        """
        is_held, is_lacking = self.rows["y"] >= 0, columns < 0
        own = Chunk(
            self.X[is_held].astype(np.float64), self.rows["y"][is_held], self.weights()[is_held]
        )
        is_enough = 2 * len(own) > np.count_nonzero(other.rows["y"] >= 0)
        if is_lacking.all() or (is_lacking.any() and is_enough):
            self._take_dates(other)
            return False
        self.X = np.ascontiguousarray(np.where(is_lacking, np.nan, other.X[:, columns]))
        self.rows, self.seen, self._now = other.rows.copy(), other.seen, other._now
        self.rows["y"] = np.append(codes, -1)[self.rows["y"]]
        self._cuts[:] = -np.inf
        self._cuts[codes] = other._cuts
        if is_lacking.any():
            self.add(own, len(self._cuts), np.ones(len(own)), rng)
        return True

    def sample_of_each_class(self) -> Chunk:
        """A few rows of each."""
        at = np.concatenate(
            [np.flatnonzero(self.rows["y"] == c)[:50] for c in range(max(len(self._cuts), 1))]
        )
        return Chunk(self.X[at].astype(np.float64), self.rows["y"][at], np.ones(len(at)))

    def weights(self) -> Floats:
        """Each slot's: how many present rows it stands for, or 0."""
        rows = self.rows
        own = np.maximum(
            rows["birth"] + rows["log_weight"], self._cuts[rows["y"]] - rows["log_importance"]
        )
        return np.where(rows["y"] >= 0, np.exp(own - self._now), 0.0)

    def discount(self, factor: float) -> None:
        """Let all rows so far weigh this much less than those to come."""
        self._now += float(np.log(factor))

    def get_state(self) -> dict[str, Any]:
        table = {
            "x": self.X.copy(),
            "rows": self.rows.view(np.uint8).reshape(-1, ROW.itemsize).copy(),
        }
        return {"table": table, "seen": self.seen, "now": self._now, "cuts": self._cuts.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        """Rows that the table has from after the rest of the state are left out."""
        self.seen, self._now, self._cuts = state["seen"], state["now"], state["cuts"].copy()
        if table := state["table"]:
            if table["x"].shape != (len(table["rows"]), self.X.shape[1]):
                raise ValueError("the state's memory is of other features")
            self.X, self.rows = table["x"].copy(), table["rows"].ravel().view(ROW).copy()
        self.rows["y"][(self.rows["added"] > self.seen) | (self.rows["y"] >= len(self._cuts))] = -1
        self.seen = max(self.seen, state.get("table_seen", 0))  # so that no date is used twice

    def _take_dates(self, other: LongMemory) -> None:
        """Count each row as added when the other had been given all keys up to its own."""
        rows = np.sort(other.rows[other.rows["y"] >= 0], order="key")
        dates = np.append(np.maximum.accumulate(rows["added"]), other.seen)
        self.rows["added"] = dates[rows["key"].searchsorted(self.rows["key"])]
        self.seen = other.seen

    def _forget(self, keys: Ints) -> None:
        held = self.rows["key"]
        if len(keys) and len(suspects := np.flatnonzero(held >= keys.min())):
            self.rows["y"][suspects[np.isin(held[suspects], keys)]] = -1

    def _raise_cuts(self, new: Any) -> None:
        """Make room for these rows. The classes share it equally, as far as they can use it."""
        y, priorities = (np.append(self.rows[name], new[name]) for name in ("y", "priority"))
        sizes, room = np.bincount(y + 1, minlength=len(self._cuts) + 1)[1:], self.capacity
        if sizes.sum() <= room:
            return
        for rank, code in enumerate(np.argsort(sizes, kind="stable")):
            share = min(sizes[code], room // (len(sizes) - rank))
            if excess := sizes[code] - share:
                self._cuts[code] = np.partition(priorities[y == code], excess - 1)[excess - 1]
            room -= share
        self.rows["y"][self.rows["priority"] <= self._cuts[self.rows["y"]]] = -1

    def _free_slots(self, count: int) -> Ints:
        free = np.flatnonzero(self.rows["y"] < 0)
        if (missing := count - len(free)) > 0:
            size = len(self.rows)
            more = min(max(missing, size // 2), max(self.capacity - size, missing))
            self.X = np.concatenate([self.X, np.zeros((more, self.X.shape[1]), np.float32)])
            self.rows = np.concatenate([self.rows, np.zeros(more, ROW)])
            self.rows["y"][size:] = -1
            free = np.append(free, np.arange(size, size + more))
        return free[:count]


def as_single(X: Floats) -> Any:
    """`X` in single precision, clipped to what that can hold."""
    return np.maximum(np.minimum(X, _LARGEST), -_LARGEST).astype(np.float32)
