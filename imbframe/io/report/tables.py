"""Builds the report's tables."""

from collections.abc import Sequence

import numpy as np

from imbframe.engine.evaluation.backtest import Backtest, ModelReport
from imbframe.engine.evaluation.bootstrap import Difference
from imbframe.engine.evaluation.capacity import Catch
from imbframe.engine.evaluation.prequential import Result
from imbframe.io.report.markup import Html, tag
from imbframe.io.report.plots import line_style
from imbframe.io.report.wording import UNDEFINED, number, percent, score

MAX_WIDE_CLASSES = 6  # with more classes, a confusion matrix has narrow columns of percentages
MAX_FEATURES = 15
_SCORES = ("G-mean", "AUC", "AUCarea", "Average precision", "Worst recall")


def model_name(place: int, entry: ModelReport) -> Html:
    """Render the name of a model or a baseline, after a sample of its line in the plots."""
    line = tag("i", style="border-top: 3px {linestyle} {color}".format(**line_style(place)))
    return tag("span", line, entry.name, tag("em", "baseline" * entry.is_baseline), class_="model")


def comparison(entries: list[ModelReport]) -> Html:
    """Render a table of each entry's metrics, with the best of each column highlighted."""
    scores = np.array(
        [
            (q.gmean, q.auc, q.aucarea, area, np.fmin.reduce(q.recall, initial=np.nan))
            for q, area in ((e.result.quality, e.result.average_precision) for e in entries)
        ]
    ).round(3)
    best = (scores == np.fmax.reduce(scores)) & (len(entries) > 1)
    rows = []
    for place, entry in enumerate(entries):
        result = entry.result
        failures = f"failed on {result.failures:,} of its chunks" if result.failures else ""
        cells = [
            tag("td", score(value), class_="best" if is_best else "")
            for value, is_best in zip(scores[place], best[place], strict=True)
        ]
        work = f"{len(result.drifts):,}", f"{result.seconds:,.2f}"
        rest = f"{result.quality.rows.sum():,}", *([UNDEFINED] * 2 if entry.is_baseline else work)
        name = tag("th", model_name(place, entry), tag("small", failures), scope="row")
        rows.append(tag("tr", name, *cells, *(tag("td", text) for text in rest)))
    return _table(_heads("Model", *_SCORES, "Scored rows", "Drifts", "Seconds"), rows, "models")


def catches(backtest: Backtest, found: Sequence[Catch | None], unit: str) -> Html:
    """Render what each entry's alerts or reviews have caught. `unit` says which those are."""
    rows, amount = [], backtest.amount
    for place, (entry, catch) in enumerate(zip(backtest.entries, found, strict=True)):
        if catch:
            cells = [f"{own.sum():,.0f}" for own in (catch.flagged, catch.caught)]
            cells += [percent(catch.metric(name)) for name in ("precision", "recall")]
            if amount:
                cells += number(catch.amount_caught.sum()), percent(catch.metric("amount_share"))
            name = tag("th", model_name(place, entry), scope="row")
            rows.append(tag("tr", name, *(tag("td", cell) for cell in cells)))
    money = [f"{amount} caught", f"Share of {amount}"] if amount else []
    head = _heads("Model", unit, "Caught", "Precision", "Recall", *money)
    return _table(head, rows, f"{unit.lower()} lined")


def differences(backtest: Backtest) -> Html:
    """Render each metric's difference from the champion's, with its interval."""
    others = [(place, entry) for place, entry in enumerate(backtest.entries) if entry.differences]
    rows = []
    for metric in backtest.compared_metrics:
        title = backtest.metric_title(metric)
        cells = [_difference(entry.differences.get(metric)) for _, entry in others]
        rows.append(tag("tr", tag("th", title[0].upper() + title[1:], scope="row"), *cells))
    return _table(
        _heads("Metric", *(model_name(*own) for own in others)), rows, "differences lined"
    )


def importances(shares: dict[str, float]) -> Html:
    """Render the first features' shares as bars, and the sum of the others."""
    shown, rest = [*shares.items()][:MAX_FEATURES], [*shares.values()][MAX_FEATURES:]
    shown += [(f"{len(rest):,} more", sum(rest))] * bool(rest)
    longest, rows = max(1e-9, *(share for _, share in shown)), []
    for name, share in shown:
        bar = tag("div", style=f"width:{max(share, 0) / longest:.1%}", class_="bar")
        cells = tag("td", percent(share)), tag("td", bar)
        rows.append(tag("tr", tag("th", name, scope="row"), *cells))
    return _table(_heads("Feature", "Share", ""), rows, "importances")


def settings(values: dict[str, str]) -> Html:
    rows = [tag("tr", tag("th", name, scope="row"), tag("td", v)) for name, v in values.items()]
    return _table(_heads("Setting", "Value"), rows, "settings")


def confusion(result: Result, names: dict[int, str]) -> Html:
    """Render a confusion matrix, shaded by the share of each true class. `names` is by code."""
    quality, wide = result.quality, len(names) <= MAX_WIDE_CLASSES
    named = wide or max(map(len, names.values())) <= 3  # else columns are headed by numbers
    rows = []
    for place, (code, name) in enumerate(names.items(), 1):
        cells = []
        for predicted, other in names.items():
            count = result.pool.confusion[code, predicted]
            share = count / max(quality.rows[code], 1)
            percent = f"{100 * share:.0f}" if share > 0.005 else "·" if count else ""
            text, tooltip = f"{count:,}" if wide else percent, f"{name} as {other}: {count:,}"
            kind = "cell hit" if predicted == code else "cell"
            # The square root makes an error rate of a few per cent visible.
            cells.append(tag("td", text, class_=kind, style=f"--s:{share**0.5:.2f}", title=tooltip))
        totals = score(quality.recall[code]), score(quality.precision[code])
        heading = tag("th", "" if named else tag("b", str(place)), name, scope="row", title=name)
        rest = (tag("td", text) for text in (f"{quality.rows[code]:,}", *totals))
        rows.append(tag("tr", heading, *cells, *rest))
    columns = [
        tag("th", name if named else str(place), class_="cell", title=name)
        for place, name in enumerate(names.values(), 1)
    ]
    head = [tag("th", "True ↓ Predicted →"), *columns, *_heads("Rows", "Recall", "Precision")]
    return _table(head, rows, "confusion" if wide else "confusion dense")


def _table(head: list[Html], rows: list[Html], kind: str) -> Html:
    table = tag("table", tag("thead", tag("tr", *head)), tag("tbody", *rows), class_=kind)
    return tag("div", table, class_="scroll")


def _heads(*titles: str) -> list[Html]:
    return [tag("th", title) for title in titles]


def _difference(own: Difference | None) -> Html:
    if own is None:
        return tag("td", UNDEFINED)
    kind = "better" if own.difference > 0 else "worse"
    value, _, interval = str(own).partition(" ")
    return tag("td", f"{value} ", tag("small", interval), class_=kind * own.is_significant)
