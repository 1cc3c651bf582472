"""The join's table, with a slot for each recent record, and the rules by which labels change it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Floats, Ints, inlined, kernel
from imbframe.engine.labels.classes import NO_LABEL, UNKNOWN

# A slot's states. One that is done remembers its row, for repeats and corrections, until it is
# needed again.
FREE, PENDING, DONE = 0, 1, 2
# Its flags: the row's features are not stored; it has been learned, though it is still pending.
UNSTORED, LEARNED = 1, 2
# The ranks below those of the labels' sources, which start at 0.
INLINE, DEFAULTED = -1, -2

LABEL_OUTCOMES = ("joined", "repeated", "corrected", "outranked", "unknown", "too_late", "early")
JOINED, REPEATED, CORRECTED, OUTRANKED, NEVER_KNOWN, TOO_LATE, EARLY = range(7)

# What is to be done with a row, as bits. To relabel is to learn it under another label than before;
# to amend, to change its label in the metrics. A presumed row is learned as the default.
LEARN, SCORE, RELABEL, AMEND, PRESUME = 1, 2, 4, 8, 16
UNMATCHABLE = 2  # as a fingerprint, since those of records are odd
_SEARCHED = 8  # slots for each row that is to be presumed


class Slots(NamedTuple):
    """The table's columns. In all but `weight`, 0 is right for a row of format 1.

    Attributes:
        key: The hash of the record's id.
        fingerprint: The hash of its features, which tells a repeat from another record.
        number: The record's number in the stream.
        rank: That of the source of its label.
        stratum: That of its prediction.
        weight: How many rows it stands for, since others were dropped for want of room.
    """

    key: Ints
    fingerprint: NDArray[np.int32]
    time: Floats
    number: Ints
    state: NDArray[np.int8]
    flags: NDArray[np.int8]
    label: NDArray[np.int32]
    rank: NDArray[np.int8]
    stratum: NDArray[np.int16]
    weight: NDArray[np.float32]

    @classmethod
    def empty(cls, size: int) -> Slots:
        types = (
            np.int64,
            np.int32,
            np.float64,
            np.int64,
            np.int8,
            np.int8,
            np.int32,
            np.int8,
            np.int16,
        )
        return cls._make([*(np.zeros(size, dtype) for dtype in types), np.ones(size, np.float32)])


@kernel
def fingerprints(X: Floats) -> NDArray[np.int32]:
    """A hash of each row's values, which is never 0. A missing value adds nothing to it."""
    bits, found = X.view(np.uint64), np.empty(len(X), np.int32)
    for i in range(len(X)):
        total = np.uint64(0)
        for j in range(X.shape[1]):
            mixed = (bits[i, j] ^ (bits[i, j] >> np.uint64(29))) + np.uint64(j + 1)
            mixed *= np.uint64(0x9E3779B97F4A7C15) + np.uint64(2 * j)
            total += (mixed ^ (mixed >> np.uint64(32))) * np.uint64(X[i, j] == X[i, j])
        found[i] = np.int32(total >> np.uint64(33)) | 1
    return found


@kernel
def apply_labels(
    table: Slots, slots: Ints, labels: Ints, ranks: Ints, default: int, odds: float
) -> tuple[Ints, Ints, Ints]:
    """Give labels to the rows in these slots, in order.

    Returns each label's outcome; the label that its row had; and the events: rows of a slot, the
    action on it, its label, its previous label, and the index of the label that was the cause.

    With a `default`, a row stays pending, and is only learned now. Each row of another class brings
    `odds` earlier unlabelled rows with it, so that the classes are learned in proportion. Without
    known odds, which is a negative number, it brings those back to the last one that was learned.
    """
    presumable = (
        0 if default == NO_LABEL else min(len(slots) * _presumed_count(odds, 0), len(table.key))
    )
    outcomes, olds, count = np.full(len(slots), EARLY), np.full(len(slots), NO_LABEL), 0
    events = np.empty((len(slots) + presumable, 5), np.int64)
    for i, slot in enumerate(slots):
        if slot < 0:
            continue
        old, new, is_pending = table.label[slot], labels[i], table.state[slot] == PENDING
        outcomes[i], olds[i] = _outcome(old, new, table.rank[slot], ranks[i], is_pending), old
        if outcomes[i] == REPEATED:
            table.rank[slot] = max(table.rank[slot], ranks[i])
        if outcomes[i] in (REPEATED, OUTRANKED, TOO_LATE):
            continue
        table.label[slot], table.rank[slot] = new, ranks[i]
        is_held = is_pending and default != NO_LABEL and new != UNKNOWN
        was_presumed = outcomes[i] == JOINED and table.flags[slot] & LEARNED
        table.state[slot] = PENDING if is_held else DONE
        if new == UNKNOWN:
            continue
        table.flags[slot] |= LEARNED
        previous = default if was_presumed else old
        if is_held and old < 0 and new != default:
            for other in _presume_before(table, slot, odds, default)[::-1]:
                count = _emit(events, count, (other, LEARN | PRESUME, default, NO_LABEL, i))
        action = 0 if previous == new else RELABEL if previous >= 0 else LEARN
        action |= 0 if is_held else AMEND if old >= 0 else SCORE
        if action:
            count = _emit(events, count, (slot, action, new, previous, i))
    return outcomes, olds, events[:count]


def most_learned(odds: float) -> int:
    """How many rows one label of a class other than the default can cause to be learned."""
    return 1 + _presumed_count(odds, 0)


@kernel
def _outcome(old: int, new: int, old_rank: int, rank: int, is_pending: bool) -> int:
    if old == new or (new == UNKNOWN and old >= 0):
        return REPEATED
    if old == NO_LABEL and not is_pending and rank != INLINE:
        return TOO_LATE
    if old < 0:
        return NEVER_KNOWN if new == UNKNOWN else JOINED
    return OUTRANKED if rank < old_rank else CORRECTED


@kernel
def _presumed_count(odds: float, key: int) -> int:
    """The odds, rounded up or down by the key so that they hold on average. Key 0 rounds up."""
    return 1000 if odds < 0 else int(np.ceil(min(odds, 1000.0) - key % 1024 / 1024))


@kernel
def _presume_before(table: Slots, slot: int, odds: float, default: int) -> Ints:
    """Mark unlabelled rows before this slot as learned, and return their slots, latest first."""
    found, count = np.empty(_presumed_count(odds, table.key[slot]), np.int64), 0
    for step in range(1, min(_SEARCHED * len(found), len(table.key))):
        other = (slot - step) % len(table.key)
        is_learned = table.flags[other] & LEARNED
        if count == len(found) or (odds < 0 and is_learned and table.label[other] != default):
            break
        is_waiting = table.state[other] == PENDING and table.label[other] == NO_LABEL
        if is_waiting and not is_learned and table.number[other] <= table.number[slot]:
            table.flags[other] |= LEARNED
            found[count], count = other, count + 1
    return found[:count]


@inlined
def _emit(events: Ints, count: int, event: tuple[int, int, int, int, int]) -> int:
    events[count, 0], events[count, 1], events[count, 2], events[count, 3], events[count, 4] = event
    return count + 1


@kernel
def overdue(
    times: Floats, states: NDArray[np.int8], oldest: Floats, group: int, horizon: float, most: int
) -> Ints:
    """About `most` of the pending slots whose time is not after `horizon`, oldest groups first.

    `oldest` holds a lower bound of the pending times in each `group` slots, and is tightened.
    """
    slots, found = np.empty(most + group, np.int64), 0
    while found < most:
        at = int(np.argmin(oldest))
        if oldest[at] > horizon:
            break
        oldest[at] = np.inf
        for slot in range(at * group, min((at + 1) * group, len(times))):
            if states[slot] == PENDING and times[slot] <= horizon:
                slots[found], found = slot, found + 1
            elif states[slot] == PENDING:
                oldest[at] = min(oldest[at], times[slot])
    return slots[:found]
