"""What a team catches that reviews only the highest scores of each period: precision at top k."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.evaluation.bootstrap import BLOCKS
from imbframe.errors import UserError, excerpt
from imbframe.values.durations import read_duration

_MONDAY = 4 * 86_400  # the first in Unix time, so that weeks start on one
_CAPACITY = re.compile(r"\s*([1-9]\d{0,11})\s*(?:/|per )\s*([\d.]*)\s*([a-zA-Z]+)\s*")
# The columns of a candidate for review, which is a row, some tied rows, or an entity's rows.
_PERIOD, _KEY, _SCORE, _BLOCK, _SIZE, _POSITIVES, _AMOUNT = range(7)


@dataclass(frozen=True)
class Capacity:
    """So many reviews in each period of so many seconds, which `period` names."""

    reviews: int
    seconds: float
    period: str

    @classmethod
    def parse(cls, text: str) -> Capacity:
        """Read a capacity as a user writes it.

        >>> Capacity.parse("100/day"), Capacity.parse("5 per 8h").seconds
        (Capacity(reviews=100, seconds=86400.0, period='day'), 28800.0)
        """
        with suppress(ValueError):
            match = _CAPACITY.fullmatch(text)
            if match and (seconds := read_duration(f"{match[2] or 1}{match[3]}")):
                return cls(int(match[1]), seconds, text[match.start(2) :].strip())
        raise UserError(
            f"--capacity {excerpt(text)} is no number of reviews in a period. Write it as in "
            "100/day, 20/hour or 500/week."
        )

    def __str__(self) -> str:
        return f"{self.reviews:,} reviews per {self.period}"


@dataclass(frozen=True)
class Catch:
    """What some alerts or reviews have found. Each attribute has a sum for each block of rows.

    Attributes:
        flagged: The alerts or reviews.
        caught: The positives among them.
        amount_caught: The amount of those.
        positives: All positives.
        amount: The amount of all positives.
    """

    flagged: Floats
    caught: Floats
    amount_caught: Floats
    positives: Floats
    amount: Floats

    @classmethod
    def of(
        cls, blocks: Ints, shares: Floats, sizes: Floats, positives: Floats, amounts: Floats
    ) -> Catch:
        """From groups of rows, of each of which a share is flagged."""
        columns = shares * sizes, shares * positives, shares * amounts, positives, amounts
        return cls(*(np.bincount(blocks, own, BLOCKS).astype(np.float64) for own in columns))

    @classmethod
    def empty(cls) -> Catch:
        return cls(*np.zeros((5, BLOCKS)))

    def __add__(self, other: Catch) -> Catch:
        return Catch(*map(np.add, vars(self).values(), vars(other).values()))

    @property
    def ratios(self) -> dict[str, tuple[Floats, Floats]]:
        """The numerator and the denominator of each metric."""
        return {
            "precision": (self.caught, self.flagged),
            "recall": (self.caught, self.positives),
            "amount_share": (self.amount_caught, self.amount),
        }

    def metric(self, name: str) -> float:
        part, whole = (float(own.sum()) for own in self.ratios[name])
        return part / whole if whole else np.nan


class TopK:
    """Reviews the rows, or the entities, with the highest scores of each period.

    An entity has its highest score of the period, and is positive if any of its rows then is.
    Those that tie for the last reviews share them, which is the mean over all their orders.
    Only the latest period is held, and of its rows only those that may yet be reviewed.
    """

    def __init__(self, capacity: Capacity, *, by_entity: bool) -> None:
        self._capacity, self._by_entity = capacity, by_entity
        self._held, self._catch = np.empty((0, 7)), Catch.empty()

    def add(
        self, times: Floats, keys: Floats, scores: Floats, blocks: Ints, outcomes: Floats
    ) -> None:
        """Take rows in the order of time.

        Args:
            keys: Their entities, with NaN for none; or, to review rows, their scores.
            outcomes: (rows, 2): 1 for a positive, and its amount.
        """
        periods = (times - _MONDAY) // self._capacity.seconds
        rows = np.column_stack([periods, keys, scores, blocks, np.ones(len(times)), outcomes])
        if not len(rows := rows[~np.isnan(keys)]):
            return
        candidates = self._merged(np.concatenate([self._held, rows]))
        is_open = candidates[:, _PERIOD] == candidates[-1, _PERIOD]
        self._catch += self._review(candidates[~is_open])
        self._held = candidates[is_open]
        if not self._by_entity:  # ascending by score, and the rest will merge into one
            self._held[: -self._capacity.reviews, [_KEY, _SCORE]] = -np.inf

    def result(self) -> Catch:
        return self._catch + self._review(self._held)

    def _merged(self, rows: Floats) -> Floats:
        """One candidate for each period and key, in their order."""
        rows = rows[np.lexsort((rows[:, _KEY], rows[:, _PERIOD]))]
        starts = _run_starts(rows[:, [_PERIOD, _KEY]])
        merged = rows[starts]
        merged[:, _SCORE] = np.maximum.reduceat(rows[:, _SCORE], starts)
        merged[:, _BLOCK] = np.minimum.reduceat(rows[:, _BLOCK], starts)
        merged[:, _SIZE:] = np.add.reduceat(rows[:, _SIZE:], starts)
        if self._by_entity:
            merged[:, [_SIZE, _POSITIVES]] = merged[:, [_SIZE, _POSITIVES]] > 0
        return merged

    def _review(self, candidates: Floats) -> Catch:
        """The catch of whole periods. Each counts in the block that it starts in."""
        if not len(candidates):
            return Catch.empty()
        rows = candidates[np.lexsort((-candidates[:, _SCORE], candidates[:, _PERIOD]))]
        periods, ties = _run_starts(rows[:, [_PERIOD]]), _run_starts(rows[:, [_PERIOD, _SCORE]])
        period, tie = (
            own.searchsorted(np.arange(len(rows)), "right") - 1 for own in (periods, ties)
        )
        earlier = rows[:, _SIZE].cumsum() - rows[:, _SIZE]
        room = self._capacity.reviews - (earlier[ties][tie] - earlier[periods][period])
        shares = np.clip(room / np.add.reduceat(rows[:, _SIZE], ties)[tie], 0, 1)
        blocks = np.minimum.reduceat(rows[:, _BLOCK], periods)[period].astype(np.int64)
        return Catch.of(blocks, shares, rows[:, _SIZE], rows[:, _POSITIVES], rows[:, _AMOUNT])


def _run_starts(rows: Floats) -> Ints:
    """Where each run of equal rows starts."""
    return np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))
