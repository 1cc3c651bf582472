"""Draws the models' curves with matplotlib, as inline SVG."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from imbframe.engine.evaluation.backtest import Timeline
from imbframe.io.report.curves import RECALLS, Curves
from imbframe.io.report.markup import Html, truncate

# Okabe and Ito's colours, which colour-blind readers can tell apart; a violet replaces the yellow.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5e3c99", "#333333")
_TEXT, _GRID, _GUIDE = "#4a5563", "#e4e8ed", "#98a2b0"
_STYLE = {
    "svg.fonttype": "none",  # text stays text, in the browser's fonts
    "svg.hashsalt": "imbframe",  # the same results give the same bytes
    "text.parse_math": False,  # a class may be called $5-$10
    "figure.constrained_layout.use": True,
    "font.size": 9.5,
    "lines.linewidth": 1.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
    **dict.fromkeys(("grid.color", "axes.edgecolor"), _GRID),
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _TEXT),
}
_SQUARE, _WIDE, _UNIT = (3.6, 3.4), (4.0, 2.1), (-0.02, 1.02)
# For ticks of years, months, days, hours, minutes and seconds: their own, those at the start of the
# next larger unit, and the note at the end of the axis.
_DATES = {
    "formats": ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"],
    "zero_formats": ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"],
    "offset_formats": ["", "%Y", "%Y", "%d %b %Y", "%d %b %Y", "%d %b %Y"],
}
_MAX_NAMED_PAIRS = 10  # with more pairs of classes, the polar plot's spokes are unlabelled


def line_style(model: int) -> dict[str, Any]:
    """Return the colour and line style of the model at this index, valid in matplotlib and CSS."""
    style = "solid" if model < len(_COLOURS) else "dashed"
    return {"color": _COLOURS[model % len(_COLOURS)], "linestyle": style}


@contextmanager
def report_style() -> Iterator[None]:
    """Apply the report's matplotlib style, overriding the user's matplotlibrc."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        warnings.filterwarnings("ignore", "AutoDateLocator was unable")
        yield


def over_time(
    models: list[Curves], name: str, timeline: Timeline | None, drifts: list[list[int]]
) -> Html:
    """Plot one of the series by date or by row, above a row of marks for each list of `drifts`."""

    def along(positions: Any) -> Any:
        if timeline:
            return (1000 * timeline.at(positions)).astype("datetime64[ms]")
        return positions

    figure = Figure(_WIDE)
    axes = figure.add_subplot()
    for number, curves in enumerate(models):
        _line(axes, number, along(curves.ends), curves.series[name], linewidth=1.3)
    for number, found in enumerate(drifts):
        heights, colour = [0.04 + 0.06 * number] * len(found), line_style(number)["color"]
        axes.plot(along(found), heights, "^", c=colour, ms=5, transform=axes.get_xaxis_transform())
    if name == "Alerts":
        axes.set_ylim(0, max(axes.get_ylim()[1], 1))
        axes.yaxis.set_major_formatter("{x:,.10g}")
    else:
        axes.set(ylim=_UNIT, yticks=[0, 0.25, 0.5, 0.75, 1])
        axes.set_yticklabels(["0", "", "0.5", "", "1"])
    axes.set_xlim(along([0, max(models[0].ends[-1], 1)]))
    if timeline:
        locator = AutoDateLocator(minticks=3, maxticks=6)  # type: ignore[no-untyped-call]
        formatter = ConciseDateFormatter(locator, **_DATES)  # type: ignore[no-untyped-call]
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    else:
        axes.xaxis.set(major_locator=MaxNLocator(4, integer=True), major_formatter="{x:,.0f}")
    return _svg(figure)


def polar(models: list[Curves], spokes: dict[tuple[int, int], tuple[str, str]]) -> Html:
    """Plot each pair of classes' AUC on a spoke."""
    figure = Figure(_SQUARE)
    axes = figure.add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    around = list(spokes)
    angles = np.linspace(0, 2 * np.pi, len(around) + 1)
    for number, curves in enumerate(models):
        radii = [curves.pair_aucs.get(pair, np.nan) for pair in [*around, around[0]]]
        _line(axes, number, angles, radii, linewidth=1.6 if len(spokes) < 50 else 0.8)
        if number == 0:
            axes.fill(angles, np.nan_to_num(radii), color=_COLOURS[0], alpha=0.08, linewidth=0)
    named = list(spokes.values()) if len(spokes) <= _MAX_NAMED_PAIRS else []
    names = [f"{truncate(a, 10)} /\n{truncate(b, 10)}" for a, b in named]
    axes.set_xticks(angles[: len(names)], names, fontsize=8)
    axes.tick_params(axis="x", pad=0)
    for label, angle in zip(axes.get_xticklabels(), angles, strict=False):  # align outwards
        across = int(np.sign(np.sin(angle).round(2)))
        label.set(horizontalalignment=("center", "left", "right")[across])
        label.set(verticalalignment="center" if across else "top" if angle else "bottom")
    axes.set(ylim=(0, 1), yticks=[0.25, 0.5, 0.75, 1], yticklabels=["", "0.5", "", "1"])
    return _svg(figure)


def precision_recall(models: list[Curves], chance: float) -> Html:
    """Plot the precision-recall curves and operating points. `chance` is a guess's precision."""
    figure, axes = _unit_square("Recall", "Precision")
    axes.axhline(chance, color=_GUIDE, linestyle=":", linewidth=1)
    for number, curves in enumerate(models):
        _line(axes, number, RECALLS, curves.precisions)
        _line(axes, number, *curves.operating_point, marker="o", markersize=9, mec="white")
    return _svg(figure)


def calibration(models: list[Curves]) -> Html:
    """Plot the reliability diagram: observed frequency against predicted probability."""
    figure, axes = _unit_square("Predicted probability", "Observed share")
    axes.plot([0, 1], [0, 1], color=_GUIDE, linestyle=":", linewidth=1)
    for number, curves in enumerate(models):
        _line(axes, number, curves.predicted, curves.observed, marker="o", markersize=3.5)
    return _svg(figure)


def _unit_square(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure(_SQUARE)
    return figure, figure.add_subplot(xlabel=xlabel, ylabel=ylabel, xlim=_UNIT, ylim=_UNIT)


def _line(axes: Axes, model: int, x: Any, y: Any, **options: Any) -> None:
    """Plot one model's line. The first model, the champion, is drawn on top."""
    axes.plot(x, y, zorder=3 - model / 100, **line_style(model), **options)


def _svg(figure: Figure) -> Html:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    document = text.getvalue()
    return Html(document[document.index("<svg") :])
