"""Assembles the report's tables, plots and captions into one HTML page."""

from importlib.resources import files
from itertools import combinations
from pathlib import Path

from imbframe.engine.evaluation.backtest import Backtest
from imbframe.engine.evaluation.bootstrap import BLOCKS, CONFIDENCE, FEWEST_BLOCKS
from imbframe.engine.evaluation.pool import present_classes, ranked_classes
from imbframe.engine.labels.classes import label_text, sorted_codes
from imbframe.errors import UserError
from imbframe.io.report import curves, plots, summary, tables, wording
from imbframe.io.report.markup import Html, tag
from imbframe.io.report.wording import percent, quoted

# The Content-Security-Policy stops the page from loading or running anything, whatever it holds.
_HEAD = Html(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
    '<link rel="icon" href="data:,">'
)


def write_report(path: Path, title: str, backtest: Backtest, settings: dict[str, str]) -> None:
    """Write the report as a self-contained HTML file. All of the `settings` are shown."""
    with plots.report_style():
        body = _Report(backtest).body(title, settings)
    style = Html(files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
    head = tag("head", _HEAD, tag("title", f"{title} · imbframe"), tag("style", style))
    page = f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
    try:
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise UserError(f"{path} cannot be written: {error.strerror}.") from None


class _Report:
    def __init__(self, backtest: Backtest) -> None:
        self._backtest, self._entries, labels = backtest, backtest.entries, backtest.labels
        self._quality, terms = self._entries[0].result.quality, self._entries[0].result.terms
        self._champion = quoted(self._entries[0].name)
        self._names = {code: label_text(labels[code]) for code in sorted_codes(labels)}
        self._present = present_classes(self._quality, labels, terms)
        self._plotted = ranked_classes(self._quality, labels, terms)
        self._window = curves.window_rows(self._quality)
        self._models = [tables.model_name(*numbered) for numbered in enumerate(self._entries)]
        self._legend = tag("div", *self._models, class_="legend")
        self._curves = [
            curves.compute_curves(backtest, entry, self._window, self._plotted)
            for entry in self._entries
            if self._present
        ]

    def body(self, title: str, settings: dict[str, str]) -> Html:
        backtest, sections = self._backtest, []
        if self._present:
            polar = [self._polar()] if len(self._present) > 2 else []
            figures = tag("div", *self._probabilities(), *polar, class_="plots squares")
            sections = [
                summary.findings(backtest),
                self._alerts(),
                self._reviews(),
                self._over_time(),
                self._metrics(),
                self._differences(),
                tag("section", self._legend, figures),
                self._importances(),
                self._confusions(),
            ]
        return tag(
            "body",
            tag("header", tag("h1", title), tag("p", summary.scope(backtest))),
            *sections,
            _section("Settings", tables.settings(settings)) if settings else "",
            tag("footer", "Written by imbframe evaluate."),
        )

    def _alerts(self) -> Html:
        if not self._entries[0].alerts:
            return Html()
        note = (
            f"A row is caught if it is {wording.positives(self._backtest)} and got an alert. "
            "Precision is the share of the alerts that were right, and recall the share of such "
            "rows that were caught."
        )
        if not all(found := [entry.alerts for entry in self._entries]):
            note += " A baseline of scores has no threshold, and so no alerts."
        table = tables.catches(self._backtest, found, "Alerts")
        return _section("At each one's own alerts", table, tag("p", note))

    def _reviews(self) -> Html:
        if not (backtest := self._backtest).capacity:
            return Html()
        parts = [tables.catches(backtest, [entry.reviews for entry in self._entries], "Reviews")]
        note = "The highest scores of each period are reviewed; ties share the last reviews."
        for name in (entities := self._entries[0].entity_reviews):
            found = [entry.entity_reviews[name] for entry in self._entries]
            parts += tag("h3", f"By {name}"), tables.catches(backtest, found, "Reviews")
        if entities:
            note += (
                " By entity, a review covers all of its rows in the period, it has their highest "
                "score, and precision and recall count entities."
            )
        return _section(f"At {backtest.capacity}", *parts, tag("p", note))

    def _metrics(self) -> Html:
        note = "Higher is better, up to 1. Seconds count predicting and learning."
        if any(entry.result.pool.steps.max() > 1 for entry in self._entries):
            note += " Curves and areas come from a uniform sample of the larger classes."
        return _section("Metrics", tables.comparison(self._entries), tag("p", note))

    def _differences(self) -> Html:
        if not self._backtest.compared_metrics:
            return Html()
        note = (
            f"Each is the other's figure less that of {self._champion}, with a {CONFIDENCE:.0%} "
            "confidence interval. It is bold where that excludes 0. The intervals come from a "
            f"paired bootstrap of {BLOCKS} consecutive blocks of rows, and need the rare class in "
            f"{FEWEST_BLOCKS} of them."
        )
        table = tables.differences(self._backtest)
        return _section(f"Differences from {self._champion}", table, tag("p", note))

    def _importances(self) -> Html:
        if not (shares := self._backtest.importances):
            return Html()
        return _section(
            f"The most important features of {self._champion}", tables.importances(shares)
        )

    def _over_time(self) -> Html:
        period = wording.rate_period(self._backtest)
        timeline, figures = self._backtest.timeline if period else None, []
        titles = {"Alerts": f"Alerts per {period[0] if period else '1,000 rows'}"}
        for name in curves.SERIES:
            drifts = [entry.result.drifts for entry in self._entries] if name == "G-mean" else []
            svg = plots.over_time(self._curves, name, timeline, drifts)
            figures.append(_figure(titles.get(name, name), svg, heading="h3"))
        note = (
            f"{'Dates are in UTC' if timeline else 'The axes count scored rows'}. Each point "
            f"covers the {self._window:,} rows before it. G-mean is 0 where all of a class was "
            "missed, and its triangles mark the drifts that each model detected."
        )
        grid = tag("div", *figures, class_="plots")
        return _section("Over time", self._legend, grid, tag("p", note))

    def _polar(self) -> Html:
        names, aucs = self._names, self._curves[0].pair_aucs
        spokes = {(a, b): (names[a], names[b]) for a, b in combinations(self._present, 2)}
        a, b = min(aucs, key=aucs.__getitem__)
        caption = (
            f"A spoke is the AUC of one of the {len(spokes)} pairs of classes; AUCarea is the "
            f"share of the full polygon that they enclose. The first model's weakest pair is "
            f"{quoted(names[a])} and {quoted(names[b])}, at {aucs[a, b]:.3f}."
        )
        return _figure("AUCarea", plots.polar(self._curves, spokes), caption)

    def _probabilities(self) -> list[Html]:
        rows, one = self._quality.rows, len(self._plotted) == 1
        scope = f"For {quoted(self._names[self._plotted[0]])}." if one else ""
        recall, precision = map(percent, self._curves[0].operating_point)
        return [
            _figure(
                "Precision and recall",
                plots.precision_recall(self._curves, rows[self._plotted].mean() / rows.sum()),
                f"{scope or 'The mean of each class against the rest.'} "
                f"A dot is an operating point: {self._champion} ran at {recall} recall and "
                f"{precision} precision. A curve is what one fixed threshold would have given, so "
                "a dot may lie off it. The dotted line is random guessing.",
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
                tables.confusion(entry.result, self._names),
                open="open" if wide or number == 0 else "",
            )
            for number, entry in enumerate(self._entries)
            if entry.alerts or not entry.is_baseline
        ]
        unit = "Numbers of rows" if wide else "Per cent of the true class (a dot is under 0.5%)"
        return _section(
            "Confusion",
            tag("div", *matrices, class_="matrices"),
            tag("p", f"{unit}. Blue is correct and red is an error; darker is a larger share."),
        )


def _section(title: str, *parts: Html) -> Html:
    return tag("section", tag("h2", title), *parts)


def _figure(title: str, svg: Html, caption: str = "", heading: str = "h2") -> Html:
    picture = tag("div", svg, role="img", aria_label=title)
    return tag("figure", tag(heading, title), picture, caption and tag("figcaption", caption))
