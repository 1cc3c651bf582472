"""A checkpoint's champion and profiles, which answer rows as if they came next."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from imbframe.compiled import Ints
from imbframe.engine.answers import Outcome
from imbframe.engine.features.catalogue import Catalogue
from imbframe.engine.features.stage import FeatureStage
from imbframe.engine.fields.batch import Batch
from imbframe.engine.fields.entity_key import EntityKey
from imbframe.engine.fields.event_time import DISORDER_SECONDS
from imbframe.engine.fields.parser import Parsed
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import NO_LABEL, Classes
from imbframe.engine.labels.repeats import RecentRecords
from imbframe.engine.labels.saved_records import SavedRecords
from imbframe.engine.models.replacement import Replacement
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.predictor import Predictor, Snapshot
from imbframe.engine.rows import RecordMetadata, Rows
from imbframe.engine.store import Store
from imbframe.errors import UserError


class Continuation:
    """Answers rows as the daemon would have after a checkpoint, had no label come.

    Args:
        model: A state of the spec's model, from the checkpoint or from its history.
        store: Is read now, and may be changed.

    Attributes:
        lost_features: The model's that the checkpoint no longer has, and which are so missing.
        old_rows: How many of the rows have been from before the checkpoint.
    """

    def __init__(self, spec: ModelSpec, model: dict[str, Any], store: Store) -> None:
        settings, state, served = spec.settings, store["engine"], ServedModel(spec)
        served.set_state(model | {"replacement": Replacement().get_state()})
        if not (served.pipeline and served.id):
            raise UserError(f"{spec.name} has not been trained yet: it has had no chunk of labels.")
        schema = Schema(settings, EntityKey(settings, state.get("key")).value)
        schema.set_state(state["schema"])
        catalogue = Catalogue(settings, spec.registry, stateful=True)
        self._stage = stage = FeatureStage(catalogue, schema, store, state.get("features", {}))
        wanted = [name for name, _ in served.pipeline.features]
        stage.set_saved_groups(wanted)
        served.layout = stage.layout_for(spec)
        self.lost_features = [name for name in wanted if name not in served.layout.names]
        self.predictor = Predictor(
            Snapshot(schema, stage, Classes(settings, state["classes"]), served)
        )
        self._saved, self._recent = SavedRecords(store), RecentRecords()
        self._next_number, self.old_rows = state["monitor"]["records"], 0
        self._checkpoint_time = np.median(stage.clock.recent or [np.nan])

    @property
    def fields(self) -> list[str]:
        """Those that the daemon's records had."""
        return list(self.predictor.schema.kinds)

    def answer(self, batch: Batch) -> Outcome:
        """Answer the next rows, which update the profiles."""
        return self.predictor.process(batch, self._derive)

    @contextmanager
    def undoing(self, rows: int) -> Iterator[None]:
        """A context for so many rows, after which all is as at the checkpoint.

        No table of profiles may fill within it.
        """
        model, clock = self.predictor.model, self._stage.clock
        before = model.budget_tokens, clock.recent, self._next_number
        self.predictor.schema.unreadable.clear()
        self._recent, self.old_rows = RecentRecords(rows), 0
        with ExitStack() as stack:
            for table in self._stage.profiles.tables.values():
                stack.enter_context(table.undoing())
            try:
                yield
            finally:
                model.budget_tokens, clock.recent, self._next_number = before

    def _derive(self, parsed: Parsed, keys: Ints) -> Rows:
        """Records as rows with derived features. The checkpoint's time stands for a message's."""
        size, clock = len(keys), self._stage.clock
        metadata = RecordMetadata.numbered(0, size)._replace(times=np.full(size, np.nan))
        numbers = self._next_number + parsed.indices
        rows = Rows.parsed(parsed.X, np.full(size, NO_LABEL), keys, metadata, numbers)
        self._next_number += len(parsed.records)
        is_known = self._saved.holds(rows)
        is_earlier = (
            clock.stated(rows, self._stage.places) < self._checkpoint_time - DISORDER_SECONDS
        )
        self.old_rows += int(np.count_nonzero(is_known | is_earlier))
        rows.derived = self._stage.derive(rows, ~is_known & self._recent.enter(rows))
        return rows
