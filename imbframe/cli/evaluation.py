"""Carry out `imbframe evaluate` on an open file, and print what it finds."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from imbframe.cli import terminal
from imbframe.cli.label_order import LabelOrder
from imbframe.cli.source import FileSource
from imbframe.engine.evaluation.cross_validation import Dataset, cross_validate
from imbframe.engine.evaluation.prequential import PrequentialEvaluator, Result
from imbframe.engine.fields.batch import Columns, Faults
from imbframe.engine.fields.event_time import FileClock
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import NO_LABEL, Classes, label_text, sorted_codes
from imbframe.engine.labels.thinning import NEWEST_SHARE
from imbframe.engine.models.spec import model_specs
from imbframe.engine.settings import EngineSettings
from imbframe.engine.store import Store
from imbframe.engine.warm_up import warm_up
from imbframe.errors import UserError, listing
from imbframe.io.predictions import PredictionFile
from imbframe.io.tables import Table
from imbframe.plugin.registry import Registry
from imbframe.values.columns import listed
from imbframe.values.profile import SAMPLE_ROWS

log = logging.getLogger(__name__)

_TITLES = {"gmean": "G-mean", "auc": "AUC", "aucarea": "AUCarea", "f1": "F1"}


class Evaluation:
    def __init__(self, table: Table, settings: EngineSettings, *, as_json: bool) -> None:
        self._table, self._as_json = table, as_json
        source = FileSource(table, settings)
        if not source.first:
            raise UserError("The file has no rows.")
        label, rules = source.label_column(), settings.features
        nominal = dict.fromkeys(sorted(table.categorical - {label}), "category")
        indexes = [name for name in source.index_columns() if name not in (*rules.types, label)]
        for name in indexes:
            log.info("%s only numbers the rows, so it is no feature.", name)
        changes = {"types": nominal | rules.types, "exclude": rules.exclude + indexes}
        names = {"label": label, "id": source.find_column(settings.id) or settings.id}
        names |= {"time": source.time_column()} if settings.time else {}
        entities = {"entity": list(map(source.entity_column, settings.entity))}
        self._settings = settings.model_copy(
            update=names | entities | {"features": rules.model_copy(update=changes)}
        )
        self._source, self._classes = source, Classes(settings)
        self._labels = LabelOrder(self._classes)
        self._rejected, self._example = 0, ""

    def replay(
        self,
        delay: int,
        predictions: Path | None,
        report: Path | None,
        title: str,
        keep: Store | None,
    ) -> None:
        clock, late_labels = self._clock(is_kept=keep is not None), self._settings.late_labels
        # No row is dropped for want of room before its label is due.
        room = int((delay + self._settings.chunk + 2 * SAMPLE_ROWS) / NEWEST_SHARE)
        changes = {
            "max_rows": max(room, late_labels.max_rows if clock else 0),
            "sources": [],
            "audit": 0,
        }
        late_labels = late_labels.model_copy(update=changes | ({} if clock else {"default": None}))
        settings = self._settings.model_copy(update={"late_labels": late_labels})
        evaluator = PrequentialEvaluator(
            model_specs(settings, Registry()),
            delay,
            clock,
            keeps_rows=bool(clock) and keep is not None,
        )
        batches = (
            self._source.batches if clock else map(self._with_default_label, self._source.batches)
        )
        evaluator.engine.schema_monitor.formats = self._table.parsers
        written = PredictionFile(predictions) if predictions else None
        with terminal.progress() as advance, threadpool_limits(1):
            for batch, outcome in evaluator.run(batches):
                self._note_rejected(outcome.rejected, evaluator.rows - len(batch))
                if self._rejected == evaluator.rows >= SAMPLE_ROWS:
                    raise UserError(f"None of the first rows can be used; {self._example}.")
                self._labels.add(batch.values(settings.label))
                if written:
                    written.add(batch.values(settings.label), outcome)
                advance(f"{evaluator.rows:,} rows", self._table.progress())
        self._report_faults(evaluator.engine.schema)
        self._report_labels(evaluator)
        labels, results = evaluator.engine.classes.labels, evaluator.results()
        self._explain_gaps(evaluator, results[0], settings.chunk + delay, is_kept=keep is not None)
        if keep is not None:
            keep.update(evaluator.learned())
        if written:
            written.finish(labels)
        if report:
            from imbframe.io.report import write_report

            write_report(report, title, results, labels)
        self._print([self._line(result, evaluator.rows, labels) for result in results])
        self._fail_for([result.model for result in results if result.failures])

    def cross_validate(self, folds: int) -> None:
        models, lines = model_specs(self._settings, Registry()), []
        with terminal.progress() as advance, threadpool_limits(1):
            data = Dataset(
                self._settings,
                map(self._with_default_label, self._source.batches),
                self._table.parsers,
            )
            self._note_rejected(data.rejected, 0)
            for number, spec in enumerate(models):
                warm_up(spec)
                scores: list[dict[str, float]] = []
                for fold in cross_validate(spec, data, folds):
                    scores.append(fold)
                    advance(spec.name, (number + len(scores) / folds) / len(models))
                means = {name: float(np.mean([s[name] for s in scores])) for name in scores[0]}
                means["seconds"] *= folds
                lines.append({"model": spec.name, "rows": len(data.y), **means})
        self._report_faults(data.schema)
        self._print(lines)

    def _clock(self, *, is_kept: bool) -> FileClock | None:
        """The file's event time, if the settings or a warm start call for `max_age`."""
        settings, is_set = self._settings, "max_age" in self._settings.late_labels.model_fields_set
        if not (is_set or settings.time or is_kept):
            return None
        clock = self._source.clock(settings)
        if not clock and is_set:
            log.warning(
                "late_labels.max_age is not applied, since no one column of timestamps rises with "
                "the rows. Name one with --time."
            )
        return clock

    def _with_default_label(self, batch: Columns) -> Columns:
        """Without a clock, a row that has no label has the default one at once."""
        if self._settings.late_labels.default is None:
            return batch
        given = listed(batch.values(label := self._settings.label))
        pairs = zip(given, self._classes.read(given)[0].tolist(), strict=True)
        spelt = self._classes.typed(self._classes.default)
        return batch.replacing({label: [spelt if i == NO_LABEL else own for own, i in pairs]})

    def _report_labels(self, evaluator: PrequentialEvaluator) -> None:
        engine = evaluator.engine
        others = Counter(engine.trainer.admission.rows_of_other_labels()).most_common()
        if counts := [f"{label!r} ({rows:,})" for label, rows in others]:
            log.warning(
                "Labels that are no class, with their rows: %s. To have them learned and scored, "
                "list all classes in the setting classes.",
                listing(counts),
            )
        if repeats := engine.join.pending.record_outcomes["repeated"]:
            log.info("%d rows repeat an earlier one with their id, and count once.", repeats)
        if engine.join.has_default and engine.join.pending.size:
            log.info(
                "%d rows are younger than max_age, and are not scored.", engine.join.pending.size
            )

    def _explain_gaps(
        self, evaluator: PrequentialEvaluator, result: Result, unscored: int, *, is_kept: bool
    ) -> None:
        present, advice = np.count_nonzero(result.quality.rows), self._labels.advice()
        if evaluator.engine.join.has_default:
            advice = "" if present else "A row is scored at late_labels.max_age. Shorten that."
        if evaluator.rows >= unscored and not evaluator.engine.schema.fields:
            raise UserError("The file has no column that is a feature.")
        if not present and not (is_kept and evaluator.engine.models.champion.version):
            raise UserError(
                f"No row was scored: the file has {evaluator.rows:,} rows, and the first "
                f"{unscored:,} labelled ones are only learned. "
                + (advice or "Use a smaller --chunk, or --folds.")
            )
        if present == 1:
            log.warning("The scored rows are all of one class, so G-mean and AUC are undefined.")
        if advice:
            log.warning("%s", advice)

    def _line(self, result: Result, rows: int, labels: list[Any]) -> dict[str, Any]:
        quality = result.quality
        return {
            "model": result.model,
            "rows": rows,
            "scored": int(quality.rows.sum()),
            "rejected": self._rejected,
            "seconds": result.seconds,
            "gmean": quality.gmean,
            "auc": quality.auc,
            "aucarea": quality.aucarea,
            "recall": {
                label_text(labels[c]): float(quality.recall[c]) for c in sorted_codes(labels)
            },
        }

    def _print(self, lines: list[dict[str, Any]]) -> None:
        if self._as_json:
            for line in lines:
                print(msgspec.json.encode(line).decode())
            return
        for line in lines:
            line.pop("rejected", None)
            if isinstance(recalls := line["recall"], dict):
                del line["recall"]
                if len(recalls) <= 3:
                    line |= {f"recall {name}": recall for name, recall in recalls.items()}
                else:
                    line["worst recall"] = float(np.nanmin(list(recalls.values())))
            line["seconds"] = line.pop("seconds")
        titles = [_TITLES.get(name, name) for name in lines[0]]
        terminal.show(terminal.table(titles, [list(line.values()) for line in lines]))

    def _note_rejected(self, faults: Faults, first_row: int) -> None:
        if faults and not self._rejected:
            self._example = f"row {first_row + min(faults)}, counting from 0: {faults[min(faults)]}"
        self._rejected += len(faults)

    def _report_faults(self, schema: Schema) -> None:
        if counts := [f"{count:,} of {name}" for name, count in schema.unreadable.most_common()]:
            log.warning("Values that could not be read, and were missing: %s.", listing(counts))
        if self._rejected:
            log.warning(
                "%d rows could not be used. The first is %s.", self._rejected, self._example
            )

    def _fail_for(self, models: list[str]) -> None:
        if models:
            raise UserError(
                f"{', '.join(models)} failed on some chunks, and was scored without them."
            )
