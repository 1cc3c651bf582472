"""Generates raw card payments, of which about 3% are fraud, whose method changes twice.

No record looks suspect alone: the signal is in the history of its card and of its merchant.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import numpy as np

FRAUD_SHARE = 0.03
METHODS = (
    "stolen cards, used far above their usual amounts",
    "merchants that forge payments",
    "card tests, far below the usual amounts",
)
_CARDS, _MERCHANTS, _FAVOURITES = 200, 300, 3
_ACTIVE = 3  # cards or merchants that are in a fraudster's hands at a time,
_TURNOVER = (0.15, 0.02, 0.15)  # and by method, the chance after each fraud that one is given up
_AMOUNT_FACTORS = (6.0, 1.0, 0.1)
_START, _MEAN_GAP = datetime(2026, 1, 5), 90.0


def drifts(rows: int) -> dict[int, str]:
    """Map the row at which each method of fraud begins to that method's name."""
    return {rows * i // len(METHODS): name for i, name in enumerate(METHODS)}


def payments(rows: int, batch: int = 500, seed: int = 0) -> Iterator[list[dict[str, Any]]]:
    """Yield `rows` labelled payment records, in lists of `batch`."""
    rng, starts, seconds = np.random.default_rng(seed), list(drifts(rows)), 0.0
    usual = rng.lognormal(3.3, 1.2, _CARDS)
    favourites = rng.integers(_MERCHANTS, size=(_CARDS, _FAVOURITES))
    active = rng.integers(_CARDS, size=_ACTIVE)
    for first in range(0, rows, batch):
        records = []
        for number in range(first, min(first + batch, rows)):
            card, factor = int(rng.integers(_CARDS)), 1.0
            merchant = favourites[card, rng.integers(_FAVOURITES)]
            merchant = merchant if rng.random() < 0.8 else rng.integers(_MERCHANTS)
            if is_fraud := rng.random() < FRAUD_SHARE:
                method, own = sum(number >= start for start in starts) - 1, rng.integers(_ACTIVE)
                if method == 1:
                    merchant = _MERCHANTS + active[own]
                else:
                    card, merchant = active[own], rng.integers(_MERCHANTS)
                factor = _AMOUNT_FACTORS[method]
                if rng.random() < _TURNOVER[method]:
                    active[own] = rng.integers(_CARDS)
            seconds += rng.exponential(_MEAN_GAP)
            records.append(
                {
                    "id": f"t-{number}",
                    "time": (_START + timedelta(seconds=round(seconds))).isoformat(),
                    "card": f"card-{card}",
                    "merchant": f"shop-{merchant}",
                    "amount": round(float(usual[card] * factor * rng.lognormal(0, 0.35)), 2),
                    "label": "fraud" if is_fraud else "ok",
                }
            )
        yield records
