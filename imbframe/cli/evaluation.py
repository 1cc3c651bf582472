"""Carry out `imbframe evaluate` on an open file, and print what it finds."""

import logging
from collections import Counter
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from imbframe.cli import figures, terminal
from imbframe.cli.destination import Destination
from imbframe.cli.label_order import LabelOrder
from imbframe.cli.plan import Flags, Plan
from imbframe.cli.source import FileSource
from imbframe.engine.evaluation.backtest import Backtest, ModelReport, run_backtest
from imbframe.engine.evaluation.cross_validation import Dataset, cross_validate
from imbframe.engine.evaluation.importance import AlertImportance
from imbframe.engine.evaluation.prequential import PrequentialEvaluator, Result
from imbframe.engine.evaluation.recorder import Recorder
from imbframe.engine.fields.batch import Columns, Faults
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import NO_LABEL, Classes, label_text, sorted_codes
from imbframe.engine.models.spec import model_specs
from imbframe.engine.settings import EngineSettings
from imbframe.engine.warm_up import warm_up
from imbframe.errors import UserError, listing, suggest
from imbframe.io.predictions import PredictionFile
from imbframe.io.tables import Table
from imbframe.plugin.registry import Registry
from imbframe.values.classes import class_key
from imbframe.values.column_statistics import SAMPLE_ROWS
from imbframe.values.columns import listed

log = logging.getLogger(__name__)


class Evaluation:
    """One run of `evaluate`: in order with `replay`, or in folds with `cross_validate`."""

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
        if settings.time:
            names["time"] = source.column(settings.time, "the time with --time")
        entities = {"entity": list(map(source.entity_column, settings.entity))}
        self._settings = settings.model_copy(
            update=names | entities | {"features": rules.model_copy(update=changes)}
        )
        self._source, self._classes = source, Classes(settings)
        self._labels = LabelOrder(self._classes)
        self._rejected, self._example = 0, ""

    def replay(
        self,
        flags: Flags,
        predictions: Path | None,
        report: Path | None,
        title: str,
        destination: Destination,
    ) -> None:
        is_kept = destination.is_kept
        plan = Plan(self._source, self._settings, flags, is_kept=is_kept, wants_dates=bool(report))
        evaluator = PrequentialEvaluator(
            model_specs(plan.settings, Registry()),
            plan.delay,
            plan.clock,
            keeps_rows=plan.ages_rows and is_kept,
            ages_rows=plan.ages_rows,
        )
        engine = evaluator.engine
        engine.schema_monitor.formats, engine.predictor.reasons = self._table.parsers, 0
        destination.prepare(engine)
        importance = AlertImportance(engine.predictor) if report else None
        written = PredictionFile(predictions, plan.kept) if predictions else None
        is_recorded = plan.measures or report or engine.models.challengers
        with (
            closing(Recorder(engine, plan.measures)) if is_recorded else nullcontext() as recorder,
            threadpool_limits(1),
        ):
            self._read(evaluator, plan, recorder, written)
            labels, results = engine.classes.labels, evaluator.results()
            self._report_faults(engine.schema)
            self._report_labels(evaluator)
            plan.report_timing(evaluator)
            self._explain_gaps(evaluator, results[0], plan, is_kept=is_kept)
            self._check_decision(engine.classes)
            backtest = Backtest(list(map(ModelReport, results)), labels)
            if recorder and results[0].quality.rows.any():
                normal, has_times = self._settings.decision.normal, bool(plan.clock)
                backtest = run_backtest(recorder, results, labels, normal, has_times=has_times)
        destination.save(evaluator)
        if written:
            written.finish(labels)
        if report and importance:
            from imbframe.io.report import write_report

            backtest = replace(backtest, importances=importance.shares())
            write_report(report, title, backtest, plan.description())
        figures.print_backtest(backtest, evaluator.rows, self._rejected, as_json=self._as_json)
        self._fail_for([result.model for result in results if result.failures])

    def cross_validate(self, folds: int) -> None:
        models, lines = model_specs(self._settings, Registry()), []
        if "max_age" in self._settings.late_labels.model_fields_set:
            log.warning("late_labels.max_age has no part in --folds, whose rows have no order.")
        with terminal.progress() as advance, threadpool_limits(1):
            data = Dataset(
                self._settings,
                map(self._with_default_label, self._source.batches),
                self._table.parsers,
            )
            self._note_rejected(data.rejected, 0)
            self._check_decision(data.classes)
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
        figures.print_folds(lines, as_json=self._as_json)

    def _read(
        self,
        evaluator: PrequentialEvaluator,
        plan: Plan,
        recorder: Recorder | None,
        written: PredictionFile | None,
    ) -> None:
        batches, label = self._source.batches, self._settings.label
        batches = batches if plan.ages_rows else map(self._with_default_label, batches)
        with terminal.progress() as advance:
            for batch, outcome in evaluator.run(batches):
                self._note_rejected(outcome.rejected, start := evaluator.rows - len(batch))
                if self._rejected == evaluator.rows >= SAMPLE_ROWS:
                    raise UserError(f"None of the first rows can be used; {self._example}.")
                self._labels.add(batch.values(label))
                if recorder:
                    recorder.add(batch, start, evaluator.times)
                if written:
                    written.add(outcome, batch.values(label), map(batch.values, plan.kept))
                advance(f"{evaluator.rows:,} rows", self._table.progress())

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
        self, evaluator: PrequentialEvaluator, result: Result, plan: Plan, *, is_kept: bool
    ) -> None:
        present, advice = np.count_nonzero(result.quality.rows), self._labels.advice()
        unscored = self._settings.chunk + (plan.delay.rows or 0)
        if evaluator.engine.join.has_default:
            advice = "" if present else "A row is scored at late_labels.max_age. Shorten that."
        elif evaluator.schedule.dropped and not present:
            advice = "The labels came after late_labels.max_age. Raise that."
        if evaluator.rows >= unscored and not evaluator.engine.schema.fields:
            raise UserError("The file has no column that is a feature.")
        if not present and not (is_kept and evaluator.engine.models.champion.version):
            learned = f"the first {unscored:,} labelled ones are only learned"
            remedy = "Use a smaller --chunk, or --folds."
            if plan.delay.is_timed:
                learned = f"none comes after the first {self._settings.chunk:,} labels"
                remedy = "Use a longer file, a shorter delay or a smaller --chunk."
            raise UserError(
                f"No row was scored: the file has {evaluator.rows:,} rows, and {learned}. "
                + (advice or remedy)
            )
        if present == 1:
            log.warning("The scored rows are all of one class, so G-mean and AUC are undefined.")
        if advice:
            log.warning("%s", advice)

    def _check_decision(self, classes: Classes) -> None:
        """A policy ignores a class that never comes, so the figures would be another policy's."""
        names = [label_text(classes.labels[code]) for code in sorted_codes(classes.labels)]
        unread = classes.get_state()["unread"]
        seen = [label for i, label in classes.spellings.items() if i not in unread]
        known = set(map(class_key, [*names, *seen, *self._settings.classes]))
        for name in self._settings.decision.classes:
            if class_key(name) not in known:
                raise UserError(
                    f"[decision] names the class {name!r}, but the file's classes are "
                    f"{listing(names)}.{suggest(str(name), names)} Correct the name or, if the "
                    "class is yet to come, list all classes in the setting classes."
                )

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
