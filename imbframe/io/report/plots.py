"""Draws the models' curves with matplotlib, as inline SVG."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
_SQUARE, _UNIT = (3.6, 3.4), (-0.02, 1.02)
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
        yield


def over_time(models: list[Curves], drifts: list[list[int]]) -> Html:
    """Plot G-mean and AUCarea over the stream, above a row of drift marks for each model."""
    strip = 0.1 + 0.13 * len(models)
    figure = Figure((11.4, 4.1 + strip))
    gmean, aucarea, marks = figure.subplots(3, sharex=True, height_ratios=[1.7, 1.7, strip])
    for number, (curves, found) in enumerate(zip(models, drifts, strict=True)):
        _line(gmean, number, curves.ends, curves.gmeans)
        _line(aucarea, number, curves.ends, curves.aucareas)
        marks.plot(found, [-number] * len(found), "^", color=line_style(number)["color"], ms=6)
    for axes, name in ((gmean, "G-mean"), (aucarea, "AUCarea")):
        axes.set(ylabel=name, ylim=(max(min(axes.get_ylim()[0], 0.8), _UNIT[0]), _UNIT[1]))
        axes.vlines(drifts[0], *axes.get_ylim(), _COLOURS[0], ":", linewidth=1, zorder=1)
    marks.set(xlabel="Scored rows", xlim=(0, max(curves.ends[-1] for curves in models)))
    marks.set(ylim=(0.3 - len(models), 0.7), yticks=[(1 - len(models)) / 2], yticklabels=["Drifts"])
    marks.grid(False, axis="y")
    marks.xaxis.set_major_formatter("{x:,.0f}")
    figure.align_ylabels()
    return _svg(figure)


def polar(models: list[Curves], spokes: dict[tuple[int, int], tuple[str, str]]) -> Html:
    """Plot each pair of classes' AUC on a spoke. A single pair is drawn as a circle."""
    figure = Figure(_SQUARE)
    axes = figure.add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    around = list(spokes) * (180 if len(spokes) == 1 else 1)
    angles = np.linspace(0, 2 * np.pi, len(around) + 1)
    for number, curves in enumerate(models if spokes else []):
        radii = [curves.pair_aucs.get(pair, np.nan) for pair in [*around, around[0]]]
        _line(axes, number, angles, radii, linewidth=1.6 if len(spokes) < 50 else 0.8)
        if number == 0:
            axes.fill(angles, np.nan_to_num(radii), color=_COLOURS[0], alpha=0.08, linewidth=0)
    named = list(spokes.values()) if 1 < len(spokes) <= _MAX_NAMED_PAIRS else []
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
    """Plot the precision-recall curves, with a guide at `chance`, the precision of guessing."""
    figure, axes = _unit_square("Recall", "Precision")
    axes.axhline(chance, color=_GUIDE, linestyle=":", linewidth=1)
    for number, curves in enumerate(models):
        _line(axes, number, RECALLS, curves.precisions)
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
