"""Assembles the report's tables, plots and captions into one HTML page."""

from importlib.resources import files
from itertools import combinations
from pathlib import Path
from typing import Any

from imbframe.engine.evaluation.prequential import Result
from imbframe.engine.labels.classes import label_text, sorted_codes
from imbframe.errors import UserError
from imbframe.io.report import curves, plots, tables
from imbframe.io.report.markup import Html, tag, truncate

# The Content-Security-Policy stops the page from loading or running anything, whatever it holds.
_HEAD = Html(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
    '<link rel="icon" href="data:,">'
)


def write_report(path: Path, title: str, results: list[Result], labels: list[Any]) -> None:
    """Write the report as a self-contained HTML file. `labels` are the classes, by code."""
    with plots.report_style():
        body = _Report(results, labels).body(title)
    style = Html(files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
    head = tag("head", _HEAD, tag("title", f"{title} · imbframe"), tag("style", style))
    page = f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
    try:
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}.") from None


class _Report:
    def __init__(self, results: list[Result], labels: list[Any]) -> None:
        self._results, self._quality = results, results[0].quality
        self._names = {code: label_text(labels[code]) for code in sorted_codes(labels)}
        self._present = curves.present_classes(self._quality, labels)
        self._plotted = curves.plotted_classes(self._quality, labels)
        self._window = curves.window_rows(self._quality)
        self._curves = [
            curves.compute_curves(result, labels, self._window, self._plotted) for result in results
        ]
        self._models = [tables.model_name(*numbered) for numbered in enumerate(results)]

    def body(self, title: str) -> Html:
        return tag(
            "body",
            tag("header", tag("h1", title), tag("p", self._summary())),
            tag("section", tables.comparison(self._results, self._curves)),
            tag("section", self._over_time()),
            tag("section", self._polar(), *self._probabilities(), class_="three"),
            self._confusions(),
            tag("footer", "Written by imbframe evaluate. Seconds count predicting and learning."),
        )

    def _summary(self) -> str:
        rows = self._quality.rows
        rarest = min(self._present, key=lambda code: rows[code])
        text = f"{rows.sum():,} rows, each predicted before it was learned. "
        if len(self._present) == 1:
            return f"{text}All are {self._quoted(rarest)}, so most metrics are undefined."
        text += f"Of {len(self._present)} classes the rarest is {self._quoted(rarest)}, "
        text += f"with {100 * rows[rarest] / rows.sum():.3g}% of the rows."
        if any(result.pool.steps.max() > 1 for result in self._results):
            text += " Curves and areas come from a uniform sample of the larger classes."
        return text

    def _over_time(self) -> Html:
        return _figure(
            "Over time",
            plots.over_time(self._curves, [result.drifts for result in self._results]),
            f"Each point covers the {self._window:,} rows before it; G-mean is 0 where all of a "
            "class was missed. Triangles mark the drifts that each model detected.",
            tag("div", *self._models, class_="legend"),
        )

    def _polar(self) -> Html:
        names, aucs = self._names, self._curves[0].pair_aucs
        spokes = {(a, b): (names[a], names[b]) for a, b in combinations(self._present, 2)}
        caption = "Two classes make one pair, so the radius is the AUC, and AUCarea its square."
        if len(spokes) > 1:
            a, b = min(aucs, key=aucs.__getitem__)
            caption = (
                f"A spoke is the AUC of one of the {len(spokes)} pairs of classes; AUCarea is the "
                f"share of the full polygon that they enclose. The first model's weakest pair is "
                f"{self._quoted(a)} and {self._quoted(b)}, at {aucs[a, b]:.3f}."
            )
        return _figure("AUCarea", plots.polar(self._curves, spokes), caption)

    def _probabilities(self) -> list[Html]:
        rows, one = self._quality.rows, len(self._plotted) == 1
        scope = f"For {self._quoted(self._plotted[0])}." if one else ""
        return [
            _figure(
                "Precision and recall",
                plots.precision_recall(self._curves, rows[self._plotted].mean() / rows.sum()),
                f"{scope or 'The mean of each class against the rest.'} "
                "The dotted line is random guessing.",
            ),
            _figure(
                "Calibration",
                plots.calibration(self._curves),
                f"{scope or 'All classes together.'} The dotted line is perfect calibration. "
                f"Each point covers at least {curves.MIN_BIN_ROWS} predictions.",
            ),
        ]

    def _confusions(self) -> Html:
        """Render each model's confusion matrix. With many classes, only the first is expanded."""
        wide = len(self._names) <= tables.MAX_WIDE_CLASSES
        matrices = [
            tag(
                "details",
                tag("summary", self._models[number]),
                tables.confusion(result, self._names),
                open="open" if wide or number == 0 else "",
            )
            for number, result in enumerate(self._results)
        ]
        unit = "Numbers of rows" if wide else "Per cent of the true class (a dot is under 0.5%)"
        return tag(
            "section",
            tag("h2", "Confusion"),
            tag("div", *matrices, class_="matrices"),
            tag("p", f"{unit}. Blue is correct and red is an error; darker is a larger share."),
        )

    def _quoted(self, code: int) -> str:
        return f"“{truncate(self._names[code], 40)}”"


def _figure(title: str, svg: Html, caption: str, legend: str = "") -> Html:
    picture = tag("div", svg, role="img", aria_label=title)
    return tag("figure", tag("h2", title), legend, picture, tag("figcaption", caption))
