"""The report's tables: the models side by side, and each model's confusion matrix."""

import numpy as np

from imbframe.engine.evaluation.prequential import Result
from imbframe.io.report.curves import Curves
from imbframe.io.report.markup import Html, tag
from imbframe.io.report.plots import pen

ROOMY = 6  # a matrix of more classes has narrow columns, of percentages
_SCORES = ("G-mean", "AUC", "AUCarea", "Average precision", "Worst recall")


def model_name(number: int, result: Result) -> Html:
    """The name, after a piece of the line that stands for it in the plots."""
    line = tag("i", style="border-top: 3px {linestyle} {color}".format(**pen(number)))
    return tag("span", line, result.model, class_="model")


def comparison(results: list[Result], curves: list[Curves]) -> Html:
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
    """A row for each true class, shaded by where its rows went. `names` is by class code."""
    quality, roomy = result.quality, len(names) <= ROOMY
    named = roomy or max(map(len, names.values())) <= 3  # short names head their own columns
    rows = []
    for place, (code, name) in enumerate(names.items(), 1):
        cells = []
        for answer, said in names.items():
            count = result.pool.confusion[code, answer]
            share = count / max(quality.rows[code], 1)
            percent = f"{100 * share:.0f}" if share > 0.005 else "·" if count else ""
            text, meaning = f"{count:,}" if roomy else percent, f"{name} as {said}: {count:,}"
            kind = "cell hit" if answer == code else "cell"
            # The root lets a few per cent of errors show.
            cells.append(tag("td", text, class_=kind, style=f"--s:{share**0.5:.2f}", title=meaning))
        totals = _score(quality.recall[code]), _score(quality.precision[code])
        heading = tag("th", "" if named else tag("b", str(place)), name, scope="row", title=name)
        rest = (tag("td", text) for text in (f"{quality.rows[code]:,}", *totals))
        rows.append(tag("tr", heading, *cells, *rest))
    columns = [
        tag("th", name if named else str(place), class_="cell", title=name)
        for place, name in enumerate(names.values(), 1)
    ]
    titles = [tag("th", title) for title in ("Rows", "Recall", "Precision")]
    head = [tag("th", "True ↓ Answered →"), *columns, *titles]
    return _table(head, rows, "confusion" if roomy else "confusion dense")


def _table(head: list[Html], rows: list[Html], kind: str) -> Html:
    table = tag("table", tag("thead", tag("tr", *head)), tag("tbody", *rows), class_=kind)
    return tag("div", table, class_="scroll")


def _score(value: float) -> str:
    return "–" if np.isnan(value) else f"{value:.3f}"
