"""Streams whose truth is known: the field that causes each positive, or its probability."""

from datetime import datetime, timedelta

import numpy as np
from scipy.special import expit

CAUSES = ("amount", "terminal", "country", "card")


def caused_payments(rows, seed=0, share=0.03):
    """Records, and for each the field that makes it a fraud, or None.

    A fraud is far above its card's usual amount, at a compromised terminal, from a risky country,
    or hard on the heels of its card's last payment.
    """
    rng, records, causes, seconds, card = np.random.default_rng(seed), [], [], 0.0, 0
    usual, compromised = rng.lognormal(3.3, 1.0, 300), [200, 201]
    for number in range(rows):
        cause = CAUSES[rng.integers(4)] if rng.random() < share else None
        card = card if cause == "card" else (card + 1 + int(rng.integers(299))) % 300
        if number % 4000 == 3999:
            compromised = [compromised[1], compromised[1] + 1]
        terminal = compromised[rng.integers(2)] if cause == "terminal" else rng.integers(200)
        factor = rng.uniform(6, 10) if cause == "amount" else rng.lognormal(0, 0.3)
        seconds += 2 if cause == "card" else 20 + rng.exponential(60)
        records.append(
            {
                "id": f"p{number}",
                "time": (datetime(2026, 3, 2) + timedelta(seconds=round(seconds))).isoformat(),
                "card": f"card-{card}",
                "terminal": f"terminal-{terminal}",
                "amount": round(float(usual[card] * factor), 2),
                "country": "XX" if cause == "country" else ("DE", "FR", "IT")[rng.integers(3)],
                "age": int(rng.integers(18, 80)),
                "label": "fraud" if cause else "ok",
            }
        )
        causes.append(cause)
    return records, causes


def caused_faults(rows, seed=0, share=0.03, sensors=60):
    """Readings of many sensors. A fault is a spike in one of three."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(rows, sensors)), rng.random(rows) < share
    spiked = rng.choice([3, sensors // 2, sensors - 2], rows)
    X[y, spiked[y]] += 5
    names = [f"sensor {j}" for j in range(sensors)]
    records = [
        {"id": i, **dict(zip(names, x, strict=True)), "label": "fault" if own else "ok"}
        for i, (x, own) in enumerate(zip(X.round(3).tolist(), y.tolist(), strict=True))
    ]
    return records, [names[j] if own else None for j, own in zip(spiked, y, strict=True)]


def named_causes(answers, causes):
    """For each true alert, whether its first reason names its cause."""
    pairs = zip(answers, causes, strict=True)
    return [
        [reason["field"] for reason in answer["reasons"][:1]] == [cause]
        for answer, cause in pairs
        if cause and "reasons" in answer
    ]


def fixed_concept(rows, seed=0, shift=0.0, spread=1.0, start=0):
    """Columns whose label has the same probability given its inputs, however those move."""
    rng = np.random.default_rng(seed)
    X = spread * rng.normal(size=(4, rows)) + shift
    y = rng.random(rows) < expit(2.5 * X[0] + 1.5 * np.abs(X[1]) + X[2] - 7)
    ids = np.arange(start, start + rows)
    return {"id": ids, **{f"x{j}": x for j, x in enumerate(X)}, "label": y * 1}
