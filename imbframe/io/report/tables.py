"""Builds the report's tables: the comparison of the models, and their confusion matrices."""

import numpy as np

from imbframe.engine.evaluation.prequential import Result
from imbframe.io.report.curves import Curves
from imbframe.io.report.markup import Html, tag
from imbframe.io.report.plots import line_style

MAX_WIDE_CLASSES = 6  # with more classes, a confusion matrix has narrow columns of percentages
_SCORES = ("G-mean", "AUC", "AUCarea", "Average precision", "Worst recall")


def model_name(number: int, result: Result) -> Html:
    """Render a model's name, after a sample of its line in the plots."""
    line = tag("i", style="border-top: 3px {linestyle} {color}".format(**line_style(number)))
    return tag("span", line, result.model, class_="model")


def comparison(results: list[Result], curves: list[Curves]) -> Html:
    """Render a table of each model's metrics, with the best of each column highlighted."""
    scores = np.array(
        [
            (q.gmean, q.auc, q.aucarea, own.average_precision, np.fmin.reduce(q.recall))
            for q, own in zip((result.quality for result in results), curves, strict=True)
        ]
    ).round(3)
    best = (scores == np.fmax.reduce(scores)) & (len(results) > 1)
    rows = []
    for number, result in enumerate(results):
        failures = f"failed on {result.failures:,} of its chunks" if result.failures else ""
        cells = [
            tag("td", _score(score), class_="best" if is_best else "")
            for score, is_best in zip(scores[number], best[number], strict=True)
        ]
        rest = f"{result.quality.rows.sum():,}", f"{len(result.drifts):,}", f"{result.seconds:,.2f}"
        name = tag("th", model_name(number, result), tag("small", failures), scope="row")
        rows.append(tag("tr", name, *cells, *(tag("td", text) for text in rest)))
    titles = "Model", *_SCORES, "Scored rows", "Drifts", "Seconds"
    return _table([tag("th", title) for title in titles], rows, "models")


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
        totals = _score(quality.recall[code]), _score(quality.precision[code])
        heading = tag("th", "" if named else tag("b", str(place)), name, scope="row", title=name)
        rest = (tag("td", text) for text in (f"{quality.rows[code]:,}", *totals))
        rows.append(tag("tr", heading, *cells, *rest))
    columns = [
        tag("th", name if named else str(place), class_="cell", title=name)
        for place, name in enumerate(names.values(), 1)
    ]
    titles = [tag("th", title) for title in ("Rows", "Recall", "Precision")]
    head = [tag("th", "True ↓ Predicted →"), *columns, *titles]
    return _table(head, rows, "confusion" if wide else "confusion dense")


def _table(head: list[Html], rows: list[Html], kind: str) -> Html:
    table = tag("table", tag("thead", tag("tr", *head)), tag("tbody", *rows), class_=kind)
    return tag("div", table, class_="scroll")


def _score(value: float) -> str:
    return "–" if np.isnan(value) else f"{value:.3f}"
