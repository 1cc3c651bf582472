"""The Prometheus collector. It computes metrics at each scrape, so the loop pays nothing."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from itertools import compress
from typing import Any, get_args

import numpy as np
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from imbframe.compiled import Bools
from imbframe.daemon.catalogue import LATENCY, METRICS, family
from imbframe.daemon.health import Health
from imbframe.daemon.learner import LearnerSession
from imbframe.daemon.process_metrics import LATENCY_BUCKETS
from imbframe.daemon.scorer import ScorerSession
from imbframe.daemon.session import Session
from imbframe.daemon.settings import Settings
from imbframe.engine.engine import Engine
from imbframe.engine.features.table import ProfileTable
from imbframe.engine.fields.monitor import CHANGES
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import label_text
from imbframe.engine.labels.coverage import label_shares
from imbframe.engine.labels.pending import LABEL_OUTCOMES, ROW_OUTCOMES, PendingRows
from imbframe.engine.models.model_set import ModelSet
from imbframe.engine.models.served import ServedModel
from imbframe.engine.monitoring.shift import ShiftMonitor
from imbframe.io.kafka.errors import Cause
from imbframe.plugin.features import Key

Samples = Iterator[tuple[Any, ...]]  # a metric's name, its labels' values, and its value

_COUNTS = ("records", "answers", "dead_letters", "deletions", "rewinds", "lost_positions")
_SHIFTED, _FIELDS = 20, 200


class Exporter(Collector):
    def __init__(self, settings: Settings, health: Health) -> None:
        self._settings, self._health, self._version = settings, health, version("imbframe")
        self.session: Session | None = None
        self.engine: Engine | None = None

    def collect(self) -> Iterator[Metric]:
        families = {name: family(name) for name in METRICS}
        for name, *labels, value in self._samples():
            families[name].add_metric([str(label) for label in labels], float(value))
        yield from (metric for metric in families.values() if metric.samples)
        edges = [*map(str, LATENCY_BUCKETS), "+Inf"]
        buckets = list(zip(edges, np.cumsum(self._health.metrics.latencies).tolist(), strict=True))
        yield HistogramMetricFamily(*LATENCY, buckets, self._health.metrics.latency_sum)

    def _samples(self) -> Samples:
        settings, health, session, engine = self._settings, self._health, self.session, self.engine
        champion = engine.models.champion.name if engine else settings.model[0]
        champion = (
            session.served.predictor.model.name if isinstance(session, ScorerSession) else champion
        )
        yield "info", self._version, settings.role, settings.group, champion, 1
        yield "ready", (reason := health.not_ready) is None
        for cause in get_args(Cause):
            yield "not_ready", cause, reason is not None and reason.cause == cause
        yield "stalled_seconds", health.stalled_seconds
        yield from ((f"{name}_total", health.metrics.counts[name]) for name in _COUNTS)
        yield "checkpoint_timestamp_seconds", health.metrics.timestamps.get("checkpoint", np.nan)
        if settings.role != "all":
            yield "snapshot_timestamp_seconds", health.metrics.timestamps.get("snapshot", np.nan)
        if isinstance(session, ScorerSession):
            labels = session.served.predictor.classes.labels
            yield (
                "model_version",
                session.served.predictor.model.name,
                session.served.predictor.model.version,
            )
            yield from _of_schema(session.served.predictor.schema)
            yield from _of_replica(session)
            yield "snapshots_refused_total", health.metrics.counts["snapshots_refused"]
        elif isinstance(session, LearnerSession) and engine:
            labels = engine.classes.labels
            yield "checkpoint_seconds_total", health.metrics.checkpoint_seconds
            if settings.role == "learner":
                yield (
                    "profiles_timestamp_seconds",
                    health.metrics.timestamps.get("profiles", np.nan),
                )
                yield "learning_sample_ratio", engine.trainer.shedder.ratio
                yield from (
                    ("keyed_by", name, name in engine.keyed)
                    for name in engine.stage.stream.entities
                )
            yield "state_bytes", session.store.size()
            yield from _of_engine(engine, labels)
        else:
            return
        for name in dict.fromkeys(
            [*map(label_text, labels), *health.metrics.predictions]
            if settings.publishes_answers
            else ()
        ):
            yield "predictions_total", name, health.metrics.predictions[name]
        for band in settings.decision.bands if settings.publishes_answers else ():
            yield "bands_total", band, health.metrics.bands[band]
        positions = session.source.positions.copy()
        for partition, end in session.metadata.ends.high.items():
            if partition in positions:
                yield "lag_records", *partition, max(end - max(positions[partition].offset, 0), 0)


def _of_replica(session: ScorerSession) -> Samples:
    profiles, positions = session.served.profiles, session.source.positions.copy()
    yield "profiles_timestamp_seconds", profiles.published if profiles else np.nan
    included = profiles.positions.items() if profiles else ()
    yield (
        "profile_lag_records",
        sum(
            max(positions[p].offset - max(at.offset, 0), 0) for p, at in included if p in positions
        ),
    )
    if profiles:
        yield from _of_tables(profiles.replica.tables)


def _of_tables(tables: Mapping[Key, ProfileTable]) -> Samples:
    for key, table in dict(tables).items():
        if any(key):
            yield "profiles", "+".join(key), len(table)
            yield "profile_evictions_total", "+".join(key), table.evicted


def _of_engine(engine: Engine, labels: list[Any]) -> Samples:
    is_active, admission = engine.classes.is_active[: len(labels)], engine.trainer.admission
    labels, counts = labels[: len(is_active)], engine.trainer.counts
    for served in engine.models:
        yield from _of_model(served, labels, is_active)
    yield "learned_rows_total", counts["learned"]
    yield "stray_label_rows", sum(map(len, list(admission.held.values())))
    yield from _of_schema(engine.schema)
    yield from (("field_changes_total", c, engine.schema_monitor.changes[c]) for c in CHANGES)
    yield from _of_features(engine)
    yield "refused_label_rows_total", admission.refused + engine.unusable_labels
    for kind in ("repeated", "reused_id"):
        yield "known_ids_total", kind, engine.join.pending.record_outcomes[kind]
    if pipeline := engine.models.champion.pipeline:
        for label, share in zip(labels, pipeline.decision.calibration.priors, strict=False):
            yield "class_share", label_text(label), share
    yield from _of_shift(engine.shift)
    yield from _of_estimates(engine, labels, is_active)
    yield from _of_challengers(engine.models)
    if engine.join.waits:
        yield from _of_pending(engine.join.pending)
        yield "imputed_rows_total", counts["imputed"]
        yield from (("label_feed_silent", *feed) for feed in engine.join.feeds.silent.items())
        for (code, edge), share in label_shares(engine.join.pending.table).items():
            if code < len(labels):
                yield "label_share", label_text(labels[code]), edge, share


def _of_shift(shift: ShiftMonitor) -> Samples:
    fields = shift.fields()
    worst = sorted(fields.items(), key=lambda item: -np.nan_to_num(item[1].distance))
    yield from (("feature_shift", name, own.distance) for name, own in worst[:_SHIFTED])
    for name, own in worst[:_FIELDS]:
        yield "missing_ratio", name, own.missing
        yield "reference_missing_ratio", name, own.usually_missing
        yield "out_of_range_ratio", name, own.out_of_range
    yield "score_shift", shift.score_distance()


def _of_estimates(engine: Engine, labels: list[Any], is_active: Bools) -> Samples:
    """Raw scores are no probabilities, and so give no estimate."""
    estimates = engine.expected.estimates(len(labels))
    is_raw = engine.models.champion.spec.policy == "raw"
    for code, name in compress(enumerate(map(label_text, labels)), is_active):
        yield "mean_probability", name, estimates.mean_probability[code]
        yield "estimated_precision", name, np.nan if is_raw else estimates.precision[code]
        yield "estimated_recall", name, np.nan if is_raw else estimates.recall[code]


def _of_challengers(models: ModelSet) -> Samples:
    yield "promotions_total", models.promotions
    for name, challenger in models.challengers.items():
        gain, lower_bound = challenger.comparison.paired.gain()
        yield "challenger_gain", name, gain
        yield "challenger_gain_lower_bound", name, lower_bound
        yield "challenger_compared_rows", name, challenger.comparison.paired.rows
        yield "challenger_won", name, challenger.comparison.is_won


def _of_features(engine: Engine) -> Samples:
    stage, pipeline = engine.stage, engine.models.champion.pipeline
    yield "derived_features", "built", len(stage.columns.names)
    yield (
        "derived_features",
        "used",
        len(stage.layout.derived & {*(pipeline.features if pipeline else ())}),
    )
    yield "feature_failures_total", stage.profiles.failures
    yield from _of_tables(stage.profiles.tables)


def _of_schema(schema: Schema) -> Samples:
    names, counts = schema.kinds, schema.unreadable.copy()
    yield "fields", len(names)
    for name in sorted(names.keys() | counts.keys(), key=lambda n: (-counts[n], n))[:_FIELDS]:
        yield "unreadable_values_total", name, counts[name]


def _of_model(served: ServedModel, labels: list[Any], is_active: Bools) -> Samples:
    model, stats, names = served.name, served.stats, list(map(label_text, labels))
    quality, average_precisions = served.metrics.quality(labels, is_active)
    yield "gmean", model, quality.gmean
    yield "auc", model, quality.auc
    yield "aucarea", model, quality.aucarea
    for code, name in compress(enumerate(names), is_active):
        yield "recall", model, name, quality.recall[code]
        yield "precision", model, name, quality.precision[code]
        yield "average_precision", model, name, average_precisions[code]
        yield "window_rows", model, name, quality.rows[code]
        for answer, predicted in enumerate(names):
            yield "confusion_total", model, name, predicted, served.metrics.confusion[code, answer]
            yield (
                "confusion_retracted_total",
                model,
                name,
                predicted,
                served.metrics.retracted[code, answer],
            )
    for member, weight in served.pipeline.member_weights.items() if served.pipeline else ():
        yield "member_weight", model, member, weight
    yield "drifts_total", model, stats.counts["drifts"]
    yield "replacements_total", model, stats.counts["replacements"]
    yield "model_version", model, served.version
    yield "fit_seconds", model, stats.fit_seconds
    yield "model_seconds_total", model, stats.seconds
    yield "skipped_rows_total", model, stats.counts["skipped_rows"]
    for outcome in ("done", "skipped", "failed"):
        yield "fits_total", model, outcome, stats.counts[outcome]


def _of_pending(pending: PendingRows) -> Samples:
    yield "waiting_rows", pending.size
    yield "waiting_sample_ratio", pending.sample_rate
    yield "early_labels", len(pending.early)
    yield "label_delay_seconds", np.median(pending.delays[:, 0]) if len(pending.delays) else np.nan
    yield from (("labels_total", name, pending.label_outcomes[name]) for name in LABEL_OUTCOMES)
    for name in ROW_OUTCOMES:
        yield "waiting_outcomes_total", name, pending.row_outcomes[name]
