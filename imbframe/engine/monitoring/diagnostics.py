"""Warnings about labelled rows that suggest a mistake in the data or the settings."""

import logging

from imbframe.engine.fields.layout import Layout
from imbframe.engine.labels.classes import Classes
from imbframe.engine.monitoring.leakage import leaking_columns
from imbframe.engine.settings import EngineSettings
from imbframe.errors import suggest
from imbframe.methods.base.chunker import Chunk
from imbframe.values.classes import class_key

log = logging.getLogger(__name__)

_CHECK_EVERY = 64  # chunks, after the 1st, 2nd, 4th and so on


class Diagnostics:
    """Checks the chunks that are learned, and logs what it finds.

    Attributes:
        has_unlabelled: Whether some row has come without a label.
    """

    def __init__(self, settings: EngineSettings, classes: Classes) -> None:
        self._settings, self._classes = settings, classes
        self._leaks: set[str] = set()
        self.has_unlabelled = False

    def check(self, chunk: Chunk, layout: Layout, rows_learned: int) -> None:
        """Look at a chunk that has just been learned, though less often as time goes on."""
        chunks = max(round(rows_learned / self._settings.chunk), 1)
        if chunks.bit_count() == 1:
            self._check_classes(rows_learned)
        if chunks.bit_count() == 1 or chunks % _CHECK_EVERY == 0:
            self.check_leaks(chunk, layout)

    def check_leaks(self, chunk: Chunk, layout: Layout) -> None:
        for column, code in leaking_columns(chunk.X, chunk.y, layout.categorical).items():
            name = layout.features[column][0]
            if name not in self._leaks and layout.is_live[column] and len(self._leaks) < 20:
                self._leaks.add(name)
                log.warning(
                    "%s alone tells which rows are %r. If it is only known with the label, name it "
                    "in features.exclude.",
                    *(name, self._classes.labels[code]),
                )

    def _check_classes(self, rows_learned: int) -> None:
        names = self._classes.for_models.names
        for name in self._settings.decision.classes:
            if class_key(name) not in names:
                hint = suggest(str(name), names)
                log.warning("[decision] names %r, but no such class has been seen.%s", name, hint)
        if len(names) == 1:
            advice = " If only one class is ever labelled, name the other as late_labels.default."
            log.warning(
                "All %d labels so far are %r, so that is every answer.%s",
                *(rows_learned, self._classes.labels[0], advice * self.has_unlabelled),
            )
