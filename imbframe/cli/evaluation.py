"""Carry out `imbframe evaluate` on an open file, and print what it finds."""

import logging
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from imbframe.cli import diagnostics, figures, terminal
from imbframe.cli.destination import Destination
from imbframe.cli.label_order import LabelOrder
from imbframe.cli.plan import Flags, Plan
from imbframe.cli.settings_table import settings_table
from imbframe.cli.source import FileSource
from imbframe.engine.evaluation.backtest import Backtest, ModelReport, run_backtest
from imbframe.engine.evaluation.cross_validation import Dataset, cross_validate
from imbframe.engine.evaluation.importance import AlertImportance
from imbframe.engine.evaluation.prequential import PrequentialEvaluator
from imbframe.engine.evaluation.recorder import Recorder
from imbframe.engine.fields.batch import Columns
from imbframe.engine.fields.rejected import RejectedRows
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import NO_LABEL, Classes
from imbframe.engine.models.spec import model_specs
from imbframe.engine.settings import EngineSettings
from imbframe.engine.warm_up import warm_up
from imbframe.errors import UserError
from imbframe.io.predictions import PredictionFile
from imbframe.io.tables import Table
from imbframe.plugin.registry import Registry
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
        self._settings = source.fitted_settings()
        self._source, self._classes = source, Classes(settings)
        self._labels = LabelOrder(self._classes)
        self._rejected = RejectedRows()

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
            diagnostics.report_labels(evaluator)
            diagnostics.report_timing(evaluator, plan)
            diagnostics.explain_gaps(evaluator, results[0], plan, self._labels, is_kept=is_kept)
            diagnostics.check_decision(self._settings, engine.classes)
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
            write_report(report, title, backtest, settings_table(plan))
        figures.print_backtest(
            backtest, evaluator.rows, self._rejected.count, as_json=self._as_json
        )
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
            self._rejected.add(data.rejected, 0)
            diagnostics.check_decision(self._settings, data.classes)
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
                self._rejected.add(outcome.rejected, start := evaluator.rows - len(batch))
                if self._rejected.count == evaluator.rows >= SAMPLE_ROWS:
                    raise UserError(f"None of the first rows can be used; {self._rejected.first}.")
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

    def _report_faults(self, schema: Schema) -> None:
        for sentence in self._rejected.sentences(schema):
            log.warning("%s", sentence)

    def _fail_for(self, models: list[str]) -> None:
        if models:
            raise UserError(
                f"{', '.join(models)} failed on some chunks, and was scored without them."
            )
