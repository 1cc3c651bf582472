"""Carry out `imbframe predict` on an open file."""

import logging
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from imbframe.cli import terminal
from imbframe.cli.source import FileSource
from imbframe.engine.answers import Outcome
from imbframe.engine.continuation import Continuation
from imbframe.engine.predictor import Predictor
from imbframe.io.predictions import PredictionFile
from imbframe.io.tables import Table
from imbframe.trained.inputs import InputWarnings, matching_columns

log = logging.getLogger(__name__)

_REASON_PARTS = {"": "text", "_field": "field", "_weight": "weight"}


def write_predictions(table: Table, continuation: Continuation, path: Path, keep: list[str]) -> int:
    """Returns the number of rows."""
    predictor, rows = continuation.predictor, 0
    source = FileSource(table, predictor.schema.settings)
    named = [source.column(name, "it with --keep") for name in keep]
    ids = filter(None, [source.find_column(predictor.schema.settings.id)])
    kept = list(dict.fromkeys([*ids, *named]))
    own_names = [*_own_columns(predictor, Outcome([], {}))]
    written = PredictionFile(path, [*own_names, *kept], has_labels=False)
    input_warnings = InputWarnings(continuation)
    with terminal.progress() as advance, threadpool_limits(1):
        for batch in source.batches:
            fields = batch.renamed(matching_columns(batch.names, continuation))
            input_warnings.add(fields, outcome := continuation.answer(fields))
            written.add(
                outcome,
                further=[*_own_columns(predictor, outcome).values(), *map(batch.values, kept)],
            )
            rows += len(batch)
            advance(f"{rows:,} rows", table.progress())
    for sentence in input_warnings.sentences():
        log.warning("%s", sentence)
    written.finish(predictor.classes.labels)
    return rows


def _own_columns(predictor: Predictor, outcome: Outcome) -> dict[str, Any]:
    """What an answer has besides its prediction and probabilities, by column."""
    size, model = len(outcome.ids), predictor.model
    bands, reasons = outcome.bands(), outcome.reasons()
    columns: dict[str, Any] = {"band": bands} if predictor.schema.settings.decision.bands else {}
    for rank in range(predictor.reasons):
        for suffix, key in _REASON_PARTS.items():
            columns[f"reason_{rank + 1}{suffix}"] = [
                own[rank][key] if own and rank < len(own) else None for own in reasons
            ]
    identity = {"model": model.name, "version": model.version, "model_id": model.id}
    return columns | {name: [value] * size for name, value in identity.items()}
