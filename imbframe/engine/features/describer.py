"""Keeps the description of the stream, which feature builders are given, up to date."""

import logging
from collections.abc import Set
from dataclasses import replace

import numpy as np

from imbframe.compiled import Bools, Ints
from imbframe.engine.features.description import ranked, with_fields
from imbframe.engine.features.stage import FeatureStage
from imbframe.engine.fields.monitor import SchemaMonitor
from imbframe.engine.labels.admission import FEWEST_ROWS
from imbframe.engine.labels.classes import NO_LABEL, Classes
from imbframe.engine.rows import Rows
from imbframe.plugin.features import Stream
from imbframe.values.classes import class_key

log = logging.getLogger(__name__)

_MOST_CLASSES = 3


class StreamDescriber:
    """Sets a `FeatureStage`'s stream: its event time, its fields and its rare classes.

    Args:
        has_times: Whether records have the timestamps of messages.

    Attributes:
        template: Another engine's description, which the first one here is to follow.
    """

    def __init__(
        self, stage: FeatureStage, monitor: SchemaMonitor, classes: Classes, *, has_times: bool
    ) -> None:
        self._stage, self._monitor, self._schema = stage, monitor, monitor.schema
        self._classes, self._has_times, self.template = classes, has_times, Stream()

    def start(self, rows: Rows) -> None:
        """Describe the stream by its first rows."""
        stage, name = self._stage, self._monitor.time_field
        is_field = any(own.name == name and own.has_seconds for own in self._schema.current_fields)
        stage.clock.source = "field" if is_field else "message" if self._has_times else "rows"
        stage.clock.name = name if is_field else None
        rows = replace(rows, X=stage.fields.updated(rows.X, rows.numbers))
        stream = Stream(time=stage.clock.name, half_lives=stage.clock.start(rows, stage.places))
        ids, sizes = np.unique(rows.label_ids[rows.label_ids >= 0], return_counts=True)
        stream = self._with_classes(stream, ids[sizes >= FEWEST_ROWS].tolist(), rows.label_ids)
        stream = ranked(stream, self._schema, rows.X, is_rare(rows))
        stage.set_stream(self._as_template(stream) if self.template.half_lives else stream)

    def update_fields(self) -> None:
        self._stage.set_fields(self._schema)
        self._stage.set_stream(with_fields(self._stage.stream, self._schema))

    def update_classes(self, rows: Rows) -> bool:
        """Follow the active classes. Returns whether the description has changed."""
        active = np.array(self._classes.label_ids)[self._classes.is_active].tolist()
        stream = self._with_classes(self._stage.stream, active, rows.label_ids)
        if has_changed := stream != self._stage.stream:
            self._stage.set_stream(stream)
        return has_changed

    def rank_again(self, rows: Rows, needed: Set[str]) -> None:
        """Order the fields by these rows, unless a `needed` feature would then not be proposed."""
        stage, earlier = self._stage, self._stage.stream
        X = stage.fields.updated(rows.X, rows.numbers)
        stage.set_stream(ranked(earlier, self._schema, X, is_rare(rows)))
        if needed - {name for group in stage.proposed for name in group.features}:
            stage.set_stream(earlier)

    def _as_template(self, stream: Stream) -> Stream:
        if self.template.counts_rows != stream.counts_rows and self._stage.catalogue.stateful:
            log.warning(
                "The model gets no features of profiles: only one of the file and the state has "
                "an event time."
            )
            self._stage.catalogue.stateful = False
        own = replace(self.template, time=stream.time, classes=stream.classes)
        return with_fields(own, self._schema)

    def _with_classes(self, stream: Stream, ids: list[int], labels: Ints) -> Stream:
        """The rare classes among these label ids are those that were, then the least common."""
        default, kept = self._classes.default, [i for i in self._stage.class_ids if i in ids]
        others = sorted(
            set(ids) - {*kept, default}, key=lambda i: (np.count_nonzero(labels == i), -i)
        )
        room = min(len(set(ids) - {default}) - (default == NO_LABEL), _MOST_CLASSES)
        self._stage.class_ids = chosen = (kept + others)[: max(room, 0)]
        return replace(stream, classes=[class_key(self._classes.spellings[i]) for i in chosen])


def is_rare(rows: Rows) -> Bools:
    """Which rows have a label other than the commonest."""
    is_labelled = rows.label_ids >= 0
    totals = np.bincount(rows.label_ids[is_labelled], rows.weights[is_labelled], 1)
    return is_labelled & (rows.label_ids != totals.argmax())
