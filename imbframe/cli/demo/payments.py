"""Generates synthetic card payments. 3% are fraud, and the method of fraud changes twice."""

from collections.abc import Iterator
from typing import Any

import numpy as np

FRAUD_SHARE = 0.03
# Each method of fraud: the mean log amount, the mean log distance, the mean hour, and the channel.
METHODS = {
    "large purchases far from home": (5.6, 5.2, 14, "shop"),
    "tiny card tests online at night": (0.6, 2.0, 3, "web"),
    "cash at dawn, close to home": (5.2, 0.2, 6, "atm"),
}
_CHANNELS = {"shop": 0.55, "web": 0.3, "app": 0.1, "atm": 0.05}


def drifts(rows: int) -> dict[int, str]:
    """Map the row at which each method of fraud begins to that method's name."""
    return {rows * i // len(METHODS): name for i, name in enumerate(METHODS)}


def payments(rows: int, batch: int = 500, seed: int = 0) -> Iterator[list[dict[str, Any]]]:
    """Yield `rows` labelled payment records, in lists of `batch`."""
    rng = np.random.default_rng(seed)
    methods, starts = list(METHODS.values()), list(drifts(rows))
    for first in range(0, rows, batch):
        records = []
        for number in range(first, min(first + batch, rows)):
            channel = str(rng.choice(list(_CHANNELS), p=list(_CHANNELS.values())))
            amount, distance, hour, spread = 3.3, 2.0, 14, 1.0
            if fraud := rng.random() < FRAUD_SHARE:
                amount, distance, hour, usual = methods[sum(number >= s for s in starts) - 1]
                channel, spread = usual if rng.random() < 0.8 else channel, 0.7
            records.append(
                {
                    "id": f"t-{number}",
                    "amount": round(float(rng.lognormal(amount, spread)), 2),
                    "km_from_home": round(float(rng.lognormal(distance, 1.2 * spread)), 1),
                    "hour": round(float(rng.normal(hour, 4 * spread)) % 24, 1),
                    "channel": channel,
                    "label": "fraud" if fraud else "ok",
                }
            )
        yield records
