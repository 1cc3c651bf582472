"""The life cycle of classes: which labels are admitted, and when a class retires."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from scipy.special import bdtrc

from imbframe.compiled import Ints
from imbframe.engine.fields.layout import Layout
from imbframe.engine.labels.classes import MAX_CLASSES, Classes
from imbframe.engine.labels.evidence import LabelSamples
from imbframe.engine.rows import Rows

log = logging.getLogger(__name__)

FEWEST_ROWS = 3  # of a class that the settings do not name
_HALF_LIFE = 3000  # of the recent counts, in labels
_JUNK_SHARE, _FREQUENT_SHARE = 0.01, 0.05
_ABSENCE, _ABSENT_GAPS = 200_000, 20  # labels, and usual gaps, after both of which it retires
_CANDIDATES = 512  # labels that are followed, of which those with the most rows stay
_HELD_ROWS = 128  # of a label, which are learned if it is admitted
_CORRECTIONS = 20  # before a label that is usually corrected counts as a placeholder


@dataclass
class _Counts:
    """What is known of one label. Times count labelled rows."""

    first: int
    last: int
    rows: int = 0
    recent: float = 0.0
    recently_corrected: float = 0.0
    is_proven: bool = False

    @property
    def is_placeholder(self) -> bool:
        return self.recently_corrected >= max(self.recent / 2, _CORRECTIONS)

    def is_absent(self, now: int) -> bool:
        gap = (self.last - self.first) / max(self.rows - 1, 1)
        return now - self.last > max(_ABSENCE, _ABSENT_GAPS * gap)


class ClassAdmission:
    """Decides at each chunk which labels are classes, and holds the rows of the others.

    A label is a class if the settings name it, while it is too frequent for junk, or once its rows
    have proven to differ from those of the commoner classes. Failing two such, the commonest are.

    Attributes:
        held: By label id, the latest rows of a label that is no class.
        refused: How many rows were not learned, as there are too many classes or the list is fixed.
    """

    def __init__(self, classes: Classes, state: dict[str, Any] | None = None) -> None:
        self._classes, self._evidence = classes, LabelSamples(state and state["evidence"])
        counts = dict(state["counts"]) if state else {}
        self._counts = msgspec.convert(counts, dict[int, _Counts])
        self._now: int = state["now"] if state else 0
        self._recent: float = state["recent"] if state else 0.0
        self.held = {i: Rows.from_arrays(arrays) for i, arrays in (state["held"] if state else ())}
        self.refused = 0
        classes.in_use = self._counts.keys()

    @property
    def reviewed(self) -> int:
        """How many labelled rows there have been."""
        return self._now

    def rows_of_other_labels(self) -> dict[Any, int]:
        """The rows of each label that is no class, by its spelling."""
        others = self._counts.keys() - self._active()
        return {self._classes.spellings[i]: self._counts[i].rows for i in sorted(others)}

    def is_junk(self) -> list[bool]:
        """By code, whether a class has retired without ever having proven to be one."""
        counts = [self._counts.get(label) for label in self._classes.label_ids]
        return [
            not is_active and not (own and own.is_proven and not own.is_placeholder)
            for own, is_active in zip(counts, self._classes.is_active, strict=True)
        ]

    def review(self, rows: Rows, layout: Layout) -> Rows:
        """Take a chunk's rows. Returns those to learn, with held ones of any class that is new."""
        self._count(rows.label_ids)
        if not self._classes.fixed:
            self._gather_evidence(rows, layout)
        before = self._active()
        if (wanted := self._choose(before)) != before:
            self._change(before, wanted)
        released = [self.held.pop(label) for label in sorted(wanted & self.held.keys())]
        if not (is_class := self._classes.codes(rows.label_ids) >= 0).all():
            self._hold(rows[~is_class])
            rows = rows[is_class]
        return Rows.concatenate([*released, rows]) if released else rows

    def note_corrections(self, keys: Ints, previous: Ints) -> None:
        """These rows no longer have their `previous` labels."""
        for label, count in zip(*np.unique(previous, return_counts=True), strict=True):
            if counts := self._counts.get(label):
                counts.recently_corrected += int(count)
            if held := self.held.pop(label, None):
                rest = held[~np.isin(held.keys, keys)]
                self.held |= {int(label): rest} if rest else {}

    def get_state(self) -> dict[str, Any]:
        return {
            "counts": [(label, msgspec.to_builtins(own)) for label, own in self._counts.items()],
            "now": self._now,
            "recent": self._recent,
            "held": [(label, rows.to_arrays()) for label, rows in self.held.items()],
            "evidence": self._evidence.get_state(),
        }

    def _active(self) -> set[int]:
        classes = self._classes
        return {i for code, i in enumerate(classes.label_ids) if code not in classes.retired}

    def _count(self, label_ids: Ints) -> None:
        past, start = 0.5 ** (len(label_ids) / _HALF_LIFE), self._now
        self._now, self._recent = start + len(label_ids), past * self._recent + len(label_ids)
        for counts in self._counts.values():
            counts.recent, counts.recently_corrected = (
                past * counts.recent,
                past * counts.recently_corrected,
            )
        labels, sizes = (found.tolist() for found in np.unique(label_ids, return_counts=True))
        for label, size in zip(labels, sizes, strict=True):
            if label in self._classes.spellings:  # else it was forgotten while its row waited
                counts = self._counts.setdefault(label, _Counts(start, start))
                counts.last, counts.rows, counts.recent = (
                    self._now,
                    counts.rows + size,
                    counts.recent + size,
                )
        others = self._counts.keys() - set(self._classes.label_ids)
        ranked = sorted(others, key=lambda i: (-self._counts[i].rows, -self._counts[i].last, -i))
        for rank, label in enumerate(ranked):
            if rank >= _CANDIDATES or self._counts[label].is_absent(self._now):
                del self._counts[label]
                self.held.pop(label, None)

    def _gather_evidence(self, rows: Rows, layout: Layout) -> None:
        """Test each label that has yet to prove itself against the classes that are commoner."""
        counts = self._counts
        commonest = max(counts, key=lambda label: counts[label].recent, default=None)
        classes = [i for i in self._choose(self._active()) if not counts[i].is_placeholder]
        doubtful = {i for i in counts if not counts[i].is_proven} - {commonest}
        for label in self._evidence.add(rows, doubtful, classes):
            commoner = {i: counts[i].recent for i in classes if counts[i].rows > counts[label].rows}
            if commoner and self._evidence.proves(label, commoner, layout):
                counts[label].is_proven = counts[
                    max(commoner, key=commoner.__getitem__)
                ].is_proven = True

    def _choose(self, active: set[int]) -> set[int]:
        classes, counts = self._classes, self._counts
        if classes.fixed:
            return set(classes.fixed) & counts.keys()
        commonest = max((own.recent for own in counts.values()), default=0.0)
        verdicts = {i for i in counts if not counts[i].is_placeholder}
        wanted = (classes.named & counts.keys()) | {
            i
            for i in verdicts
            if (counts[i].is_proven and not counts[i].is_absent(self._now))
            or self._is_frequent(counts[i], commonest, i in active)
        }
        # A class that is in place gives way only to one with twice its rows.
        others = [
            i
            for i in counts.keys() - wanted
            if counts[i].rows >= (FEWEST_ROWS if self._now > 20 else 1) or i in active
        ]
        others.sort(key=lambda i: (i not in verdicts, -counts[i].rows * (1 + (i in active)), i))
        wanted.update(others[: max(2 - len(wanted), 0)])
        new = sorted(wanted.difference(classes.label_ids), key=lambda i: (-counts[i].rows, i))
        return wanted.difference(new[MAX_CLASSES - len(classes.label_ids) :])

    def _is_frequent(self, counts: _Counts, commonest: float, is_active: bool) -> bool:
        """Whether it has a large share, or a fair one among many classes of about one size."""
        least = (
            np.clip(commonest / self._recent / 4, 1.5 * _JUNK_SHARE, _FREQUENT_SHARE)
            if self._recent
            else 1
        )
        if counts.recent < least * self._recent / (1 + is_active):
            return False
        return is_active or bool(bdtrc(counts.recent - 1, round(self._recent), least / 2) < 1e-4)

    def _change(self, before: set[int], wanted: set[int]) -> None:
        self._classes.activate(wanted)
        for label in sorted(wanted - before):
            log.info("Class %r is new.", self._classes.spellings[label])
        for label in sorted(before - wanted):
            log.warning(
                "Class %r has retired, and is not predicted.", self._classes.spellings[label]
            )

    def _hold(self, rows: Rows) -> None:
        if self._classes.fixed or len(self._classes.label_ids) == MAX_CLASSES:
            if not self.refused:
                limit = "`classes`" if self._classes.fixed else f"the first {MAX_CLASSES} classes"
                log.warning("Labels other than %s are not learned.", limit)
            self.refused += len(rows)
            return
        for label in sorted(self._counts.keys() & set(rows.label_ids.tolist())):
            own = replace(rows[rows.label_ids == label], predictions={})
            earlier = [self.held[label]] if label in self.held else []
            self.held[label] = Rows.concatenate([*earlier, own])[-_HELD_ROWS:]
