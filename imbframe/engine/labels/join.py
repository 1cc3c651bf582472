"""Labels that come apart from their records: read them, and keep the waiting rows up to date."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.answers import read_ids, usable
from imbframe.engine.fields.batch import Batch
from imbframe.engine.fields.values import Faults
from imbframe.engine.labels.classes import NO_LABEL, Classes
from imbframe.engine.labels.id_index import hash_ids
from imbframe.engine.labels.pending import Waiting
from imbframe.engine.models.challenger import Challenger
from imbframe.engine.rows import Rows, concatenate, take
from imbframe.engine.settings import EngineSettings
from imbframe.engine.store import Store

log = logging.getLogger(__name__)

_ASK_ROWS = 500  # rows that are put to the challengers at a time


class LateLabels:
    def __init__(
        self,
        settings: EngineSettings,
        classes: Classes,
        store: Store,
        challengers: Sequence[Challenger],
    ) -> None:
        self._settings, self._classes, self._challengers = settings, classes, challengers
        default = int(classes.read([settings.late_labels.default])[0][0])
        self.waiting = Waiting(settings.late_labels, default, store)
        self.holds_all = self.waiting.holds_all
        self._unasked: list[Rows] = []

    def keys(self, ids: list[Any]) -> Ints:
        """The key of each id, and 0 for a record without one."""
        keys = hash_ids(ids)
        if None in ids:
            keys[[value is None for value in ids]] = 0
        return keys

    def hold(self, rows: Rows, times: Floats) -> list[Rows]:
        """Let answered rows wait. Returns those whose labels were there before them."""
        if len(anonymous := np.flatnonzero((rows["key"] == 0) & (rows["label"] != NO_LABEL))):
            # It has its label, and only waits to come of age, so any key will do.
            rows["key"][anonymous] = self.waiting.spare_keys(len(anonymous))
        if not (named := rows["key"] != 0).all():
            if not self.waiting.row_outcomes["without_id"]:
                log.warning("Records without %r cannot get labels. See --id.", self._settings.id)
            self.waiting.row_outcomes["without_id"] += int((~named).sum())
            rows, times = take(rows, named), times[named]
        released = list(self.waiting.add(rows, times))
        if self._challengers:
            self._unasked.append({"x": rows["x"], "key": rows["key"]})
            if sum(len(part["x"]) for part in self._unasked) >= _ASK_ROWS:
                self.ask_challengers()
        return released

    def label(self, batch: Batch, times: Floats) -> tuple[list[Rows], Faults]:
        """The rows that these labels release, and the messages that cannot be used."""
        self._note_answers()
        ids, bad_ids = read_ids(batch, self._settings.id)
        labels, bad_labels = self._classes.read(batch.values(self._settings.label))
        keys = self.keys(ids)
        faults: Faults = {}
        for name, lacking in (("label", labels == NO_LABEL), ("id", keys == 0)):
            reason = f"it has no field {getattr(self._settings, name)!r}"
            faults |= dict.fromkeys(np.flatnonzero(lacking).tolist(), reason)
        faults |= bad_ids | bad_labels
        rows = usable(0, len(batch), faults)
        return list(self.waiting.label(keys[rows], labels[rows], times[rows])), faults

    def expire(self, now: float) -> Iterator[Rows]:
        self._note_answers()
        return self.waiting.expire(now)

    def ask_challengers(self) -> None:
        if self._unasked:
            rows, self._unasked = concatenate(self._unasked), []
            for challenger in self._challengers:
                challenger.ask(rows["key"], rows["x"])
        self._note_answers()

    def save(self) -> None:
        self.ask_challengers()
        self.waiting.save()

    def _note_answers(self) -> None:
        for challenger in self._challengers:
            for keys, said in challenger.answers():
                self.waiting.annotate(keys, challenger.column, said)
