"""Displays the demo: a live chart in a terminal, plain lines elsewhere, and then a summary."""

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
from imbframe.cli.demo.runner import MODELS, Status, start_demo
from imbframe.cli.terminal import show, table

_BLOCKS = " ▁▂▃▄▅▆▇█"
_HEIGHT, _Y_MIN = 10, 0.8  # the chart's height in lines, and the G-mean at its bottom


def run_demo(rows: int) -> None:
    """Run the demo on `rows` payments, and display its progress."""
    logging.getLogger("imbframe").setLevel(logging.WARNING)
    console = Console(highlight=False)
    print(f"{rows:,} card payments, {FRAUD_SHARE:.0%} of them fraud, whose methods change twice.")
    with start_demo() as runner:
        with console.status("Starting a Kafka broker and the daemon"):
            runner.wait_until_ready(console.print)
        print(f"Kafka is at {runner.brokers}, metrics at http://127.0.0.1:{runner.port}/metrics\n")
        watch = _show_live if console.is_terminal else _show_plain
        history = watch(runner.run(rows), rows, console)
    _summarise(history, rows)


def _show_live(statuses: Iterator[Status], rows: int, console: Console) -> list[Status]:
    history = []
    with Live(console=console, auto_refresh=False) as live:
        for status in statuses:
            history.append(status)
            method = [name for start, name in drifts(rows).items() if start <= status.answered][-1]
            caption = f"{status.answered:,} of {rows:,} answered. Fraud now: {method}."
            chart = _chart(history, rows, min(console.width, 110) - 7)
            live.update(Group(chart, Text(caption + "\n"), _metrics_table(status)), refresh=True)
    return history


def _show_plain(statuses: Iterator[Status], rows: int, console: Console) -> list[Status]:
    history, upcoming, shown = [], drifts(rows), 0
    for status in statuses:
        history.append(status)
        for start in [start for start in upcoming if start <= status.answered]:
            print(f"{'Drift: fraud turns to' if start else 'Fraud is'} {upcoming.pop(start)}.")
        if status.answered - shown >= rows / 30 and not math.isnan(_gmean(status)):
            shown, area = status.answered, status.metrics["aucarea", MODELS[0]]
            print(f"{shown:>9,} rows  G-mean {_gmean(status):.3f}  AUCarea {area:.3f}", flush=True)
    show("", _metrics_table(history[-1]))
    return history


def _chart(history: list[Status], rows: int, width: int) -> Text:
    answered = [status.answered for status in history]
    edges = np.arange(1, width + 1) * rows / width
    values = [_gmean(history[i]) for i in np.searchsorted(answered, edges[edges <= answered[-1]])]
    eighths = np.nan_to_num((np.array(values) - _Y_MIN) / (1 - _Y_MIN)) * _HEIGHT * 8
    chart = Text(f"imbframe_gmean of {MODELS[0]}, over the last 10,000 rows\n", style="bold")
    for line in reversed(range(_HEIGHT)):
        level = _Y_MIN + (1 - _Y_MIN) * (line + 1) / _HEIGHT
        chart.append(f"{level:.2f} ┤", "not bold")
        bars = "".join(_BLOCKS[int(min(max(height - 8 * line, 0), 8))] for height in eighths)
        chart.append(bars + "\n", "cyan")
    axis = "─" * width
    for column in [start * width // rows for start in drifts(rows) if start]:
        axis = f"{axis[:column]}▲ drift {axis[column + 8 :]}"
    chart.append(f"     └{axis}\n", "not bold")
    return chart


def _metrics_table(status: Status) -> Any:
    keys = [("gmean",), ("aucarea",), ("recall", "fraud"), ("recall", "ok")]
    rows = [[m, *(status.metrics.get((*key, m), math.nan) for key in keys)] for m in MODELS]
    return table(["model", "G-mean", "AUCarea", "fraud recall", "ok recall"], rows)


def _summarise(history: list[Status], rows: int) -> None:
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


def _gmean(status: Status) -> float:
    return status.metrics.get(("gmean", MODELS[0]), math.nan)
