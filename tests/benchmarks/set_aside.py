"""Five generated streams with entities, which were fixed before `blend` was tuned for raw streams.

Each has 150,000 rows, most of them ordinary, with episodes of a rare class laid over them.
"""

import numpy as np
import pandas as pd

from tests.benchmarks.field_streams import FieldStream

ROWS, DAY = 150_000, 86_400


def set_aside_streams():
    makers = logins, transfers, claims, turbines, orders
    return {make.__name__: make(np.random.default_rng([7, n])) for n, make in enumerate(makers)}


def logins(rng):
    """Credential stuffing: an address tries many users within minutes. Offices share addresses."""
    users, size = _skewed(rng, 20_000), 2000
    is_away, homes = rng.random(ROWS) < 0.15, rng.integers(15_000, size=20_000) ** 2 // 15_000
    usual = {
        "user": users,
        "address": np.where(is_away, rng.integers(40_000, size=ROWS), homes[users]),
    }
    usual |= {"browser": (users + is_away * rng.integers(3, size=ROWS)) % 9}
    usual |= {"typing_ms": rng.lognormal(7.5, 0.7, ROWS)}
    episode, seconds = _episodes(rng, size, 250, 60 * DAY, 1800)
    rare = {
        "user": _skewed(rng, 20_000, size),
        "address": rng.integers(20_000, 40_000, 250)[episode],
    }
    rare |= {
        "browser": rng.integers(9, size=250)[episode],
        "typing_ms": rng.lognormal(7, 0.9, size),
    }
    table = _laid_over(rng, usual, rare, seconds, 60 * DAY, ["user", "address", "browser"])
    return FieldStream(table, 2500, ["user", "address"], ["typing_ms"])


def transfers(rng):
    """Mule accounts: for a few days, one receives high amounts from strangers."""
    senders, size, scales = _skewed(rng, 6000), 1500, rng.lognormal(4, 1, 6000)
    friends = rng.integers(12_000, size=(6000, 4))[senders, rng.integers(4, size=ROWS)]
    receivers = np.where(rng.random(ROWS) < 0.75, friends, _skewed(rng, 12_000))
    usual = {"sender": senders, "receiver": receivers}
    usual |= {"amount": scales[senders] * rng.lognormal(0, 0.8, ROWS)}
    (episode, seconds), victims = (
        _episodes(rng, size, 150, 120 * DAY, 6 * DAY),
        _skewed(rng, 6000, size),
    )
    rare = {"sender": victims, "receiver": rng.integers(12_000, size=150)[episode]}
    rare |= {"amount": scales[victims] * rng.lognormal(1, 0.9, size)}
    table = _laid_over(rng, usual, rare, seconds, 120 * DAY, ["sender", "receiver"])
    return FieldStream(table, 3000, ["sender", "receiver"], ["amount"])


def claims(rng):
    """Insurance claims: some garages inflate them, on young policies, in words of their own."""
    words, size = (
        np.array([f"{a}{b}{c}" for a in "bdfgklmnprst" for b in "aeiou" for c in "lmnrst"]),
        3000,
    )

    def columns(count, garages, inflation, age, marked):
        kinds, chosen = rng.integers(6, size=count), _skewed(rng, len(words), (count, 9))
        chosen[:, 0] = np.where(
            rng.random(count) < marked, rng.integers(200, 215, count), chosen[:, 0]
        )
        costs = rng.lognormal(6 + 0.4 * kinds + inflation, 0.6)
        found = {"customer": rng.integers(90_000, size=count), "garage": garages, "kind": kinds}
        texts = [" ".join(own) for own in words[chosen].tolist()]
        return found | {"cost": costs, "text": texts, "age": rng.exponential(age * DAY, count)}

    episode, seconds = _episodes(rng, size, 60, 700 * DAY, 150 * DAY)
    usual = columns(ROWS, _skewed(rng, 900), 0, 900, 0)
    rare = columns(size, rng.integers(900, size=60)[episode], 0.4, 350, 0.3)
    table = _laid_over(rng, usual, rare, seconds, 700 * DAY, ["customer", "garage", "kind"])
    table["policy_start"] = table["time"] - pd.to_timedelta(table.pop("age").round(), "s")
    return FieldStream(table, 6000, ["customer", "garage"], ["cost"])


def turbines(rng):
    """Forty turbines, each with its own levels. Before a failure one runs hot and shakes."""
    unit, wind = (
        rng.integers(40, size=ROWS),
        8 + 3 * np.sin(np.arange(ROWS) / 900) + rng.normal(size=ROWS),
    )
    wear = np.zeros(ROWS)
    for start in rng.integers(ROWS - 1200, size=110):
        own = start + np.flatnonzero(unit[start : start + 1200] == rng.integers(40))
        wear[own] = np.linspace(0.2, 1, len(own))
    heat = rng.normal(60, 6, 40)[unit] + 0.8 * wind + 4 * wear + rng.normal(0, 1.5, ROWS)
    shake = rng.lognormal(0, 0.4, 40)[unit] * rng.lognormal(0.3 * wear, 0.2 + 0.2 * wear)
    table = pd.DataFrame({"time": _times(15 * np.arange(ROWS)), "turbine": _ids("turbine", unit)})
    table = table.assign(wind=wind, heat=heat, shake=shake, label=(wear > 0.5) * 1)
    return FieldStream(table, 2000, ["turbine"], ["heat", "shake"], ["wind", "heat", "shake"])


def orders(rng):
    """Stolen accounts order resaleable goods to a few addresses. Halfway, the goods change."""
    buyers, size, prices = _skewed(rng, 30_000), 1800, rng.lognormal(3.5, 1, 400)
    goods, is_gift = _skewed(rng, 400), rng.random(ROWS) < 0.1
    usual = {"buyer": buyers, "address": np.where(is_gift, rng.integers(50_000, size=ROWS), buyers)}
    usual |= {"item": goods, "total": prices[goods] * rng.geometric(0.7, ROWS)}
    usual |= {"shipping": (rng.random(ROWS) < 0.2) * 1}
    episode, seconds = _episodes(rng, size, 400, 90 * DAY, 3 * DAY)
    wanted = rng.integers(400, size=(2, 25))[(seconds > 45 * DAY) * 1, rng.integers(25, size=size)]
    wanted = np.where(rng.random(size) < 0.7, wanted, _skewed(rng, 400, size))
    rare = {"buyer": _skewed(rng, 30_000, size), "address": rng.integers(50_000, size=400)[episode]}
    rare |= {"item": wanted, "total": prices[wanted] * rng.geometric(0.45, size)}
    rare |= {"shipping": (rng.random(size) < 0.55) * 1}
    table = _laid_over(
        rng, usual, rare, seconds, 90 * DAY, ["buyer", "address", "item", "shipping"]
    )
    return FieldStream(table, 8000, ["buyer", "address", "item"], ["total"])


def _skewed(rng, count, size=ROWS):
    return (count * rng.random(size) ** 2).astype(int)


def _episodes(rng, size, count, span, length):
    """The episode of each rare row, and its time."""
    episode = rng.integers(count, size=size)
    return episode, (span * rng.random(count)[episode] + length * rng.random(size)) % span


def _laid_over(rng, usual, rare, seconds, span, ids):
    first = pd.DataFrame(usual).assign(time=span * rng.random(ROWS), label=0)[len(seconds) :]
    table = pd.concat([first, pd.DataFrame(rare).assign(time=seconds, label=1)])
    table = table.sort_values("time", ignore_index=True)
    return table.assign(
        time=_times(table["time"]), **{name: _ids(name, table[name]) for name in ids}
    )


def _times(seconds):
    return pd.Timestamp("2025-01-01") + pd.to_timedelta(np.round(seconds), "s")


def _ids(name, numbers):
    return [f"{name[0]}{number}" for number in numbers]
