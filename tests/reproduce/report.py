"""Tables, verdicts and plots."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tests.benchmarks.harness import heading, row

TIE = 0.005  # a smaller lead is no lead
PLOTS = Path("reproduced")


def table(title, corner, scores, *, mean=True):
    """Print `scores[row][column]`, and return each row's mean."""
    means = {name: float(np.mean(list(cells.values()))) for name, cells in scores.items()}
    heading(title, corner, *next(iter(scores.values())), *["mean"] * mean)
    for name, cells in scores.items():
        row(name, *map(float, cells.values()), *[means[name]] * mean)
    return means


def verdicts(*claims):
    heading("Claims", "The paper says", "Verdict", "Measured")
    for claim in claims:
        row(*claim)


def beats(claim, scores, own, rivals):
    """The verdict on a claim that `own` scores higher than each of `rivals`."""
    best = max((name for name in rivals if name != own), key=scores.get)
    lead = scores[own] - scores[best]
    verdict = "held" if lead > TIE else "not held" if lead < -TIE else "not held (a tie)"
    return claim, verdict, f"{own}: {scores[own]:.3f}; {best}: {scores[best]:.3f}"


def holds(claim, condition, evidence):
    return claim, "held" if condition else "not held", evidence


def untestable(claim, reason):
    return claim, "untestable", reason


def plot(name, measure, panels):
    """Save `panels[x label][line]`, each a dict from x to the measure, side by side."""
    figure = Figure(figsize=(3.2 * len(panels) + 1.4, 2.7), layout="constrained")
    all_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (label, lines) in zip(all_axes, panels.items(), strict=True):
        for line, points in lines.items():
            axes.plot(list(points), list(points.values()), label=line, linewidth=1.2)
        axes.set_xlabel(label)
        axes.spines[["top", "right"]].set_visible(False)
    all_axes[0].set_ylabel(measure)
    figure.legend(handles=all_axes[0].lines, loc="outside right center", frameon=False)
    PLOTS.mkdir(exist_ok=True)
    figure.savefig(PLOTS / f"{name}.png", dpi=80)
    print(f"\nPlotted {PLOTS / name}.png", flush=True)
