"""Put the tables and plots on one page, with the words that explain them."""

from importlib.resources import files
from itertools import combinations
from pathlib import Path
from typing import Any

from imbframe.engine.evaluation.prequential import Result
from imbframe.engine.labels.classes import label_text, sorted_codes
from imbframe.errors import UserError
from imbframe.io.report import plots, tables
from imbframe.io.report.curves import FEWEST_IN_BIN, Curves, judged, present, trace, window_rows
from imbframe.io.report.markup import Html, shortened, tag

# The policy lets the page load nothing and run nothing, whatever it were made to hold.
_HEAD = Html(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
    '<link rel="icon" href="data:,">'
)


def write_report(path: Path, title: str, results: list[Result], labels: list[Any]) -> None:
    """Write a page that needs no other file. `labels` are the classes, by code."""
    with plots.drawing():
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
        self._present = present(self._quality, labels)
        self._judged, self._window = judged(self._quality, labels), window_rows(self._quality)
        self._curves: list[Curves] = [
            trace(result, labels, self._window, self._judged) for result in results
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
            text += " Curves and areas come from an even sample of the larger classes."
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
        rows, one = self._quality.rows, len(self._judged) == 1
        whose = f"For {self._quoted(self._judged[0])}." if one else ""
        return [
            _figure(
                "Precision and recall",
                plots.precision_recall(self._curves, rows[self._judged].mean() / rows.sum()),
                f"{whose or 'The mean of each class against the rest.'} "
                "Guessing would give the dotted line.",
            ),
            _figure(
                "Calibration",
                plots.calibration(self._curves),
                f"{whose or 'All classes together.'} On the dotted line, a probability comes true "
                f"as often as it says. A point stands for at least {FEWEST_IN_BIN} answers.",
            ),
        ]

    def _confusions(self) -> Html:
        """Of large matrices, only the first starts unfolded."""
        roomy = len(self._names) <= tables.ROOMY
        matrices = [
            tag(
                "details",
                tag("summary", self._models[number]),
                tables.confusion(result, self._names),
                open="open" if roomy or number == 0 else "",
            )
            for number, result in enumerate(self._results)
        ]
        unit = "Numbers of rows" if roomy else "Per cent of the true class (a dot is under a half)"
        return tag(
            "section",
            tag("h2", "Confusion"),
            tag("div", *matrices, class_="matrices"),
            tag("p", f"{unit}. Right answers are blue and wrong ones red, darker by their share."),
        )

    def _quoted(self, code: int) -> str:
        return f"“{shortened(self._names[code], 40)}”"


def _figure(title: str, svg: Html, caption: str, legend: str = "") -> Html:
    picture = tag("div", svg, role="img", aria_label=title)
    return tag("figure", tag("h2", title), legend, picture, tag("figcaption", caption))
