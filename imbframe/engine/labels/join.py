"""The join of late labels to their records, by id."""

import logging

import numpy as np

from imbframe.compiled import Floats
from imbframe.engine.fields.batch import Batch, Faults
from imbframe.engine.fields.parser import read_ids
from imbframe.engine.labels.classes import NO_LABEL, Classes
from imbframe.engine.labels.id_index import NO_KEY, hash_ids
from imbframe.engine.labels.pending import Joined, PendingRows
from imbframe.engine.rows import Rows
from imbframe.engine.settings import EngineSettings
from imbframe.engine.store import Store

log = logging.getLogger(__name__)


class LabelJoin:
    """Validates both sides of the join, rows and label messages, for `PendingRows`."""

    def __init__(self, settings: EngineSettings, classes: Classes, store: Store) -> None:
        self._settings, self._classes = settings, classes
        default = int(classes.read([settings.late_labels.default])[0][0])
        self.pending = PendingRows(settings.late_labels, default, store)

    def with_keys(self, rows: Rows) -> Rows:
        """The rows that can be joined. One with neither an id nor a label is dropped."""
        # A labelled row is only held until `max_age`, so it needs no real id.
        if len(anonymous := np.flatnonzero((rows.keys == NO_KEY) & (rows.label_ids != NO_LABEL))):
            rows.keys[anonymous] = self.pending.synthetic_keys(len(anonymous))
        if (has_key := rows.keys != NO_KEY).all():
            return rows
        if not self.pending.row_outcomes["without_id"]:
            log.warning("Records without %r cannot get labels. See --id.", self._settings.id)
        self.pending.row_outcomes["without_id"] += int((~has_key).sum())
        return rows[has_key]

    def add_labels(self, batch: Batch, times: Floats) -> tuple[Joined | None, Faults]:
        """The rows whose wait these label messages end, and the faults of unusable messages."""
        ids, bad_ids = read_ids(batch, self._settings.id)
        labels, bad_labels = self._classes.read(batch.values(self._settings.label))
        keys = hash_ids(ids)
        faults: Faults = {}
        for name, lacking in (("label", labels == NO_LABEL), ("id", keys == NO_KEY)):
            reason = f"it has no field {getattr(self._settings, name)!r}"
            faults |= dict.fromkeys(np.flatnonzero(lacking).tolist(), reason)
        faults |= bad_ids | bad_labels
        usable = np.delete(np.arange(len(batch)), list(faults))
        return self.pending.add_labels(keys[usable], labels[usable], times[usable]), faults
