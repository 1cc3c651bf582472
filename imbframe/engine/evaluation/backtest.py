"""A backtest: models and baselines on the same rows, with what each catches and how they differ."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.evaluation import bootstrap
from imbframe.engine.evaluation.baselines import LOWEST, as_predictions
from imbframe.engine.evaluation.bootstrap import BLOCKS, Difference, Estimate
from imbframe.engine.evaluation.capacity import Capacity, Catch, TopK
from imbframe.engine.evaluation.pool import Pool, present_classes, ranked_classes
from imbframe.engine.evaluation.prequential import Result
from imbframe.engine.evaluation.recorder import Page, Recorder
from imbframe.engine.monitoring.ranking import ratio
from imbframe.engine.monitoring.rolling import confusion_matrix
from imbframe.engine.rows import Predictions
from imbframe.metrics import geometric_mean
from imbframe.values.classes import class_key

log = logging.getLogger(__name__)

_TIMELINE_POINTS = 2000
_REVERSED_AUC = 0.4

_Predict = Callable[[Page], tuple[Ints, Floats]]


@dataclass(frozen=True)
class ModelReport:
    """The figures of one model or baseline. A positive is a row of any class but the normal one.

    Attributes:
        alerts: What its own alerts catch. None for a baseline of scores, which raises none.
        reviews: What the reviews of rows catch, if there is a capacity.
        entity_reviews: The same for the reviews of each column's entities.
        differences: By metric, its own less the champion's.
    """

    result: Result
    is_baseline: bool = False
    alerts: Catch | None = None
    reviews: Catch | None = None
    entity_reviews: dict[str, Catch] = field(default_factory=dict)
    differences: dict[str, Difference] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.result.model


class Timeline(NamedTuple):
    """The event times at some positions among the scored rows, with the first and the last."""

    positions: Ints
    times: Floats

    def at(self, positions: Any) -> Floats:
        return np.interp(positions, self.positions, self.times)


@dataclass(frozen=True)
class Backtest:
    """All that is printed or reported.

    Attributes:
        entries: The champion, the challengers, then the baselines.
        labels: The classes, by code.
        normal: The code of the class that is no alert.
        amount: The name of the column of amounts.
        importances: The champion's features with their shares, highest first.
    """

    entries: list[ModelReport]
    labels: list[Any]
    normal: int = 0
    timeline: Timeline | None = None
    capacity: Capacity | None = None
    amount: str | None = None
    importances: dict[str, float] = field(default_factory=dict)

    @property
    def compared_metrics(self) -> list[str]:
        """The keys of all the entries' differences."""
        fullest_first = sorted((entry.differences for entry in self.entries), key=len, reverse=True)
        return list(dict.fromkeys(metric for own in fullest_first for metric in own))

    def metric_title(self, metric: str) -> str:
        """What people call a key of `ModelReport.differences`."""
        if (entity := metric.removeprefix("capacity_precision_by_")) != metric:
            return f"precision at capacity, by {entity}"
        titles = {"auc": "AUC", "gmean": "G-mean", "amount_share": f"share of {self.amount}"}
        own = metric.removeprefix("capacity_")
        return titles.get(own, own.replace("_", " ")) + " at capacity" * (own != metric)


def run_backtest(
    recorder: Recorder, results: list[Result], labels: list[Any], normal: Any, *, has_times: bool
) -> Backtest:
    """Measure the recorded rows.

    Args:
        results: The models', of which the first has scored some rows.
        normal: The class that is no alert; by default, the commonest.
    """
    names, sizes = list(map(class_key, labels)), results[0].quality.rows
    is_named = normal is not None and class_key(normal) in names
    code = names.index(class_key(normal)) if is_named else int(sizes.argmax())
    scorer, measures = _Scorer(recorder, results[0], labels, code), recorder.measures
    entries = [*map(scorer.model, results), *map(scorer.baseline, range(len(measures.baselines)))]
    if entries[1:]:
        champion, *others = (scorer.estimates(*own) for own in entries)
        for (entry, _), own in zip(entries[1:], others, strict=True):
            shared = (m for m in own if not np.isnan(own[m].value - champion[m].value))
            entry.differences.update({m: bootstrap.difference(own[m], champion[m]) for m in shared})
    timeline = _timeline(recorder, int(sizes.sum())) if has_times else None
    amount = measures.amount[0] if measures.amount else None
    return Backtest([own for own, _ in entries], labels, code, timeline, measures.capacity, amount)


class _Scorer:
    """Scores a model or a baseline on the champion's rows, in the file's order.

    With each entry comes its confusion matrix in each block.
    """

    def __init__(self, recorder: Recorder, champion: Result, labels: list[Any], normal: int):
        self._recorder, self._labels, self._normal = recorder, labels, normal
        self._quality, self._terms = champion.quality, champion.terms
        self._scored = int(champion.quality.rows.sum())

    def model(self, result: Result) -> tuple[ModelReport, Floats]:
        predict = partial(self._recorder.predictions, result.model, classes=len(self._labels))
        return self._entry(predict, lambda pool: replace(result, pool=pool))

    def baseline(self, number: int) -> tuple[ModelReport, Floats]:
        baseline, labels, missing = self._recorder.measures.baselines[number], self._labels, []
        alert = np.where(np.arange(len(labels)) == self._normal, -1, self._quality.rows).argmax()
        verdicts = baseline.verdicts(list(map(class_key, labels)), self._normal, int(alert))

        def predict(page: Page) -> tuple[Ints, Floats]:
            values = page.baselines[:, number]
            codes, scores, count = as_predictions(values, verdicts, len(labels), self._normal)
            missing.append(count)
            return codes, scores

        summarise = partial(Result.of, baseline.name, labels=labels, terms=self._terms)
        entry, confusions = self._entry(predict, summarise)
        if sum(missing):
            message = "%s has no usable value in %s scored rows, which count as least suspect."
            log.warning(message, baseline.name, f"{sum(missing):,}")
        if entry.result.quality.auc < _REVERSED_AUC:
            message = "%s ranks the rows backwards. If its low values are suspect, negate them."
            log.warning(message, baseline.name)
        if verdicts is None:
            unknown = np.full(len(labels), np.nan)
            quality = replace(entry.result.quality, gmean=np.nan, recall=unknown, precision=unknown)
            entry = replace(entry, result=replace(entry.result, quality=quality), alerts=None)
        return replace(entry, is_baseline=True), confusions

    def estimates(self, entry: ModelReport, confusions: Floats) -> dict[str, Estimate]:
        """Its metrics, each with its resamples."""
        result, terms = entry.result, self._terms
        positions, truth, _, proba = result.pool.sample()
        present = present_classes(self._quality, self._labels, terms)
        if len(present) < 2 or not len(truth):
            return {}
        has_rare = confusions[:, min(present, key=self._quality.rows.__getitem__)].sum(axis=1) > 0
        rows = truth, proba, result.pool.weights(), self._blocks(positions)
        ranked = ranked_classes(self._quality, self._labels, terms)
        average_precision, auc = bootstrap.estimate_ranking(*rows, ranked, has_rare)
        found = {
            "average_precision": average_precision._replace(value=result.average_precision),
            "auc": auc._replace(value=result.quality.auc),
        }

        def gmean(sums: Floats) -> Floats:
            recalls = ratio(sums.diagonal(0, 1, 2), sums.sum(axis=2))
            return np.array([geometric_mean(own) for own in recalls[:, present]])

        if entry.alerts:
            found["gmean"] = bootstrap.estimate(confusions, gmean, has_rare)
        for prefix, catch in (("", entry.alerts), ("capacity_", entry.reviews)):
            found |= {prefix + name: own for name, own in _estimates(catch).items()}
        for name, catch in entry.entity_reviews.items():
            found[f"capacity_precision_by_{name}"] = _estimates(catch)["precision"]
        return found

    def _entry(
        self, predict: _Predict, summarise: Callable[[Pool], Result]
    ) -> tuple[ModelReport, Floats]:
        capacity, entities = self._recorder.measures.capacity, self._recorder.entities
        classes, pool, alerts = len(self._labels), Pool(), Catch.empty()
        confusions = np.zeros((BLOCKS, classes, classes))
        queues = [TopK(capacity, by_entity=n > 0) for n in range(1 + len(entities)) if capacity]
        for page in self._recorder.pages():
            (codes, proba), blocks = predict(page), self._blocks(page.positions)
            has_own, is_positive = codes >= 0, page.truth != self._normal
            own = Predictions("", codes, codes, proba)[has_own]
            pool.add(page.truth[has_own], own, page.rows[has_own], page.positions[has_own])
            for block in np.unique(blocks):
                at = has_own & (blocks == block)
                confusions[block] += confusion_matrix(page.truth[at], codes[at], classes)
            outcomes = np.column_stack([is_positive, is_positive * page.amounts])
            is_alert = has_own & (codes != self._normal)
            alerts += Catch.of(blocks, 1.0 * is_alert, np.ones(len(codes)), *outcomes.T)
            scores = np.where(has_own, np.delete(proba, self._normal, 1).sum(axis=1), LOWEST)
            for queue, keys in zip(queues, [scores, *page.entities.T], strict=False):
                queue.add(page.times, keys, scores, blocks, outcomes)
        reviews = [queue.result() for queue in queues]
        by_entity = dict(zip(entities, reviews[1:], strict=True))
        return ModelReport(
            summarise(pool), False, alerts, next(iter(reviews), None), by_entity
        ), confusions

    def _blocks(self, positions: Ints) -> Ints:
        return np.minimum(positions * BLOCKS // self._scored, BLOCKS - 1)


def _estimates(catch: Catch | None) -> dict[str, Estimate]:
    if not catch:
        return {}
    has_positives = catch.positives > 0
    return {name: bootstrap.estimate_ratio(*s, has_positives) for name, s in catch.ratios.items()}


def _timeline(recorder: Recorder, scored: int) -> Timeline:
    stride, positions, times = max(scored // _TIMELINE_POINTS, 1), [], []
    for page in recorder.pages():
        at = np.append(np.arange(0, len(page.rows) - 1, stride), -1)
        positions.append(page.positions[at])
        times.append(page.times[at])
    return Timeline(np.concatenate(positions), np.concatenate(times))
