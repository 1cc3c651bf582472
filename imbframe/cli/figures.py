"""Prints what `imbframe evaluate` has measured, as tables or as lines of JSON."""

from typing import Any

import msgspec
import numpy as np
import typer

from imbframe.cli import terminal
from imbframe.engine.evaluation.backtest import Backtest, ModelReport
from imbframe.engine.evaluation.bootstrap import CONFIDENCE
from imbframe.engine.evaluation.capacity import Catch
from imbframe.engine.evaluation.pool import ranked_classes
from imbframe.engine.labels.classes import label_text, sorted_codes

_TITLES = {
    "gmean": "G-mean",
    "auc": "AUC",
    "aucarea": "AUCarea",
    "average_precision": "avg precision",
    "f1": "F1",
}
_COMPARED_AT_A_TIME = 2  # so that a table of differences fits in 100 columns


def print_folds(lines: list[dict[str, Any]], *, as_json: bool) -> None:
    if as_json:
        _print_json(lines)
        return
    for line in lines:
        line["seconds"] = line.pop("seconds")  # the last column
    _print_table(lines)


def print_backtest(backtest: Backtest, rows: int, rejected: int, *, as_json: bool) -> None:
    """`rows` counts all of the file's, and `rejected` those that could not be used."""
    lines = [_line(backtest, entry, rows, rejected) for entry in backtest.entries]
    if as_json:
        _print_json(lines)
        return
    _print_table([_summary(backtest, line) for line in lines])
    entries, amount = backtest.entries, backtest.amount
    if amount and (alerts := entries[0].alerts):
        total = round(alerts.amount.sum())
        terminal.show("", f"At each one's own alerts. The positives' {amount} is {total:,} in all.")
        _print_table([_catch_row(e, e.alerts, "alerts", amount) for e in entries if e.alerts])
    if backtest.capacity:
        terminal.show("", f"At {backtest.capacity}, of the highest scores.")
        reviews = [("rows", entry, entry.reviews) for entry in entries if entry.reviews]
        for name in entries[0].entity_reviews:
            reviews += [(name, entry, entry.entity_reviews[name]) for entry in entries]
        _print_table([{"of": of} | _catch_row(e, own, "reviews", amount) for of, e, own in reviews])
    _print_differences(backtest)


def _line(backtest: Backtest, entry: ModelReport, rows: int, rejected: int) -> dict[str, Any]:
    result, quality, labels = entry.result, entry.result.quality, backtest.labels
    names = {code: label_text(labels[code]) for code in sorted_codes(labels)}
    line = {
        "model": result.model,
        "rows": rows,
        "scored": int(quality.rows.sum()),
        "rejected": rejected,
        "seconds": result.seconds,
        "gmean": quality.gmean,
        "auc": quality.auc,
        "aucarea": quality.aucarea,
        "recall": {name: float(quality.recall[code]) for code, name in names.items()},
        "precision": {name: float(quality.precision[code]) for code, name in names.items()},
        "average_precision": result.average_precision,
    }
    if entry.is_baseline:
        line["baseline"] = True
    if backtest.amount and entry.alerts:
        line["amount"] = _amounts(entry.alerts)
    if backtest.capacity and entry.reviews:
        has_amount, by_entity = bool(backtest.amount), entry.entity_reviews.items()
        line["capacity"] = {
            "limit": backtest.capacity.reviews,
            "period_seconds": backtest.capacity.seconds,
            **_reviews(entry.reviews, has_amount),
            "entities": {name: _reviews(own, has_amount) for name, own in by_entity},
        }
    if entry.differences:
        line["differences"] = {name: own._asdict() for name, own in entry.differences.items()}
    return line


def _amounts(catch: Catch) -> dict[str, float]:
    total, caught = float(catch.amount.sum()), float(catch.amount_caught.sum())
    return {"total": total, "caught": caught, "share": catch.metric("amount_share")}


def _reviews(catch: Catch, has_amount: bool) -> dict[str, Any]:
    metrics = {name: catch.metric(name) for name in ("precision", "recall")}
    amounts = {"amount": _amounts(catch)} if has_amount else {}
    return {"reviews": round(catch.flagged.sum()), **metrics, **amounts}


def _summary(backtest: Backtest, line: dict[str, Any]) -> dict[str, Any]:
    """A row of the main table, from a line of the JSON."""
    first = "model", "rows", "scored", "gmean", "auc", "aucarea", "average_precision"
    row, champion = {name: line[name] for name in first}, backtest.entries[0].result
    ranked = ranked_classes(champion.quality, backtest.labels, champion.terms)
    names = [label_text(backtest.labels[code]) for code in ranked]
    if len(names) == 1:
        row[f"precision {names[0]}"] = line["precision"][names[0]]
    else:
        row["worst precision"] = _least([line["precision"][name] for name in names])
    if len(recalls := line["recall"]) <= 3:
        row |= {f"recall {name}": recall for name, recall in recalls.items()}
    else:
        row["worst recall"] = _least(list(recalls.values()))
    return row | {"seconds": np.nan if "baseline" in line else line["seconds"]}


def _least(values: list[float]) -> float:
    return float(np.fmin.reduce([np.nan, *values]))


def _catch_row(entry: ModelReport, catch: Catch, unit: str, amount: str | None) -> dict[str, Any]:
    row = {"model": entry.name, unit: round(catch.flagged.sum())}
    row |= {name: catch.metric(name) for name in ("precision", "recall")}
    if amount:
        row[f"{amount} caught"] = round(catch.amount_caught.sum())
        row[f"share of {amount}"] = catch.metric("amount_share")
    return row


def _print_differences(backtest: Backtest) -> None:
    others = [entry for entry in backtest.entries if entry.differences]
    for start in range(0, len(others), _COMPARED_AT_A_TIME):
        part, rows = others[start : start + _COMPARED_AT_A_TIME], []
        for metric in backtest.compared_metrics:
            cells = [entry.differences.get(metric) for entry in part]
            texts = [f"{own}{' *' * own.is_significant}" if own else "-" for own in cells]
            rows += [[backtest.metric_title(metric), *texts]] * any(cells)
        heading = f"Differences from {backtest.entries[0].name}, with {CONFIDENCE:.0%} intervals."
        table = terminal.table(["metric", *(entry.name for entry in part)], rows)
        terminal.show("", *[f"{heading} Those with * exclude 0."] * (not start), table)


def _print_json(lines: list[dict[str, Any]]) -> None:
    for line in lines:
        typer.echo(msgspec.json.encode(line))  # as UTF-8, whatever the locale


def _print_table(rows: list[dict[str, Any]]) -> None:
    titles = [_TITLES.get(name, name) for name in rows[0]]
    terminal.show(terminal.fitted(terminal.table(titles, [list(row.values()) for row in rows])))
