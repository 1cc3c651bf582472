"""What the demo shows: a live chart in a terminal, plain lines elsewhere, and a summary."""

import logging
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from imbframe.cli.demo.payments import FRAUD_SHARE, drifts
from imbframe.cli.demo.stage import MODELS, Moment, staged
from imbframe.cli.terminal import show, table

_BLOCKS = " ▁▂▃▄▅▆▇█"
_HEIGHT, _FLOOR = 10, 0.8  # of the chart: its lines, and the G-mean at its foot


def run_demo(rows: int) -> None:
    logging.getLogger("imbframe").setLevel(logging.WARNING)
    console = Console(highlight=False)
    print(f"{rows:,} card payments, {FRAUD_SHARE:.0%} of them fraud, whose methods change twice.")
    with staged() as stage:
        with console.status("Starting a Kafka broker and the daemon"):
            stage.await_daemon(console.print)
        print(f"Kafka is at {stage.brokers}, metrics at http://127.0.0.1:{stage.port}/metrics\n")
        watch = _live if console.is_terminal else _plain
        history = watch(stage.play(rows), rows, console)
    _summarise(history, rows)


def _live(moments: Iterator[Moment], rows: int, console: Console) -> list[Moment]:
    history = []
    with Live(console=console, auto_refresh=False) as live:
        for moment in moments:
            history.append(moment)
            method = [name for start, name in drifts(rows).items() if start <= moment.answered][-1]
            caption = f"{moment.answered:,} of {rows:,} answered. Fraud now: {method}."
            chart = _chart(history, rows, min(console.width, 110) - 7)
            live.update(Group(chart, Text(caption + "\n"), _scores(moment)), refresh=True)
    return history


def _plain(moments: Iterator[Moment], rows: int, console: Console) -> list[Moment]:
    history, coming, shown = [], drifts(rows), 0
    for moment in moments:
        history.append(moment)
        for start in [start for start in coming if start <= moment.answered]:
            print(f"{'Drift: fraud turns to' if start else 'Fraud is'} {coming.pop(start)}.")
        if moment.answered - shown >= rows / 30 and not math.isnan(_gmean(moment)):
            shown, area = moment.answered, moment.metrics["aucarea", MODELS[0]]
            print(f"{shown:>9,} rows  G-mean {_gmean(moment):.3f}  AUCarea {area:.3f}", flush=True)
    show("", _scores(history[-1]))
    return history


def _chart(history: list[Moment], rows: int, width: int) -> Text:
    answered = [moment.answered for moment in history]
    edges = np.arange(1, width + 1) * rows / width
    values = [_gmean(history[i]) for i in np.searchsorted(answered, edges[edges <= answered[-1]])]
    eighths = np.nan_to_num((np.array(values) - _FLOOR) / (1 - _FLOOR)) * _HEIGHT * 8
    chart = Text(f"imbframe_gmean of {MODELS[0]}, over the last 10,000 rows\n", style="bold")
    for line in reversed(range(_HEIGHT)):
        level = _FLOOR + (1 - _FLOOR) * (line + 1) / _HEIGHT
        chart.append(f"{level:.2f} ┤", "not bold")
        bars = "".join(_BLOCKS[int(min(max(height - 8 * line, 0), 8))] for height in eighths)
        chart.append(bars + "\n", "cyan")
    axis = "─" * width
    for column in [start * width // rows for start in drifts(rows) if start]:
        axis = f"{axis[:column]}▲ drift {axis[column + 8 :]}"
    chart.append(f"     └{axis}\n", "not bold")
    return chart


def _scores(moment: Moment) -> Any:
    def value(*key: str) -> float:
        return moment.metrics.get(key, math.nan)

    return table(
        ["model", "G-mean", "AUCarea", "fraud caught", "ok passed"],
        [
            (
                m,
                value("gmean", m),
                value("aucarea", m),
                *(value("recall", c, m) for c in ("fraud", "ok")),
            )
            for m in MODELS
        ],
    )


def _summarise(history: list[Moment], rows: int) -> None:
    last = history[-1]
    dead = last.metrics["dead_letters_total",]
    print(f"\n{last.answered:,} records answered, {dead:.0f} dead letters.")
    starts = [*drifts(rows), rows]
    for start, stop in pairwise(starts[1:]):
        before = [_gmean(m) for m in history if m.answered <= start]
        after = [_gmean(m) for m in history if start < m.answered <= stop]
        if before and after and not math.isnan(before[-1]):
            print(
                f"Drift at row {start:,}: G-mean went from {before[-1]:.3f} down to "
                f"{min(after):.3f}, and was {after[-1]:.3f} by row {stop:,}."
            )
    print("Next: imbframe evaluate YOUR.csv --label COLUMN, or imbframe run --help")


def _gmean(moment: Moment) -> float:
    return moment.metrics.get(("gmean", MODELS[0]), math.nan)
