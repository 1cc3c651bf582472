"""Drives a feature builder as the engine would, on made-up events."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.plugin.conformance.subject import Subject, require
from imbframe.plugin.features import EACH_RECORD, Events, FeatureGroup, Key, Profiles, Stream
from imbframe.values.tokens import TOKEN_COLUMNS, pack_tokens

EVENTS = 120
STREAM = Stream(
    numbers=["amount", "reading", "shop"],
    amounts=["amount"],
    series={"reading": ("card",)},
    identifiers=["shop"],
    categories=["channel", "country"],
    many_valued=["country"],
    entities=["card", "merchant"],
    texts=["note"],
    timestamps=["time", "opened"],
    time="time",
    classes=["fraud"],
    half_lives={"1h": 3600.0, "1d": 86_400.0, "7d": 604_800.0, "60d": 5_184_000.0},
    windows=["sum of amount by card over 1h", "count over 10m"],
)


def groups_of(subject: Subject, stream: Stream = STREAM) -> list[FeatureGroup]:
    groups = list(subject.build().groups(stream))
    require(all(isinstance(g, FeatureGroup) for g in groups), "it yields no FeatureGroup objects")
    return groups


def make_events() -> Events:
    """Records, of which some are late, repeated or lack numbers; and labels, some taken back."""
    rng = np.random.default_rng(0)
    times = 1.7e9 + np.cumsum(rng.exponential(600, EVENTS)) - 2000 * (rng.random(EVENTS) < 0.1)
    columns = {name: rng.integers(4, size=EVENTS) * 1.0 for name in STREAM.entities}
    columns |= {name: rng.integers(3, size=EVENTS) * 1.0 for name in ("shop", *STREAM.categories)}
    for name in ("amount", "reading"):
        columns[name] = np.where(rng.random(EVENTS) < 0.1, np.nan, rng.lognormal(size=EVENTS))
    columns |= {"time": times, "opened": times - rng.exponential(1e6, EVENTS)}
    tokens = pack_tokens([f"a note on {rng.integers(5)}" for _ in range(EVENTS)])
    X = np.column_stack([*columns.values(), np.ones(EVENTS), tokens.T]).astype(np.float64)
    places = {name: [column] for column, name in enumerate(columns)}
    places["note"] = list(range(len(columns), len(columns) + 1 + TOKEN_COLUMNS))

    is_label, is_unusual = rng.random(EVENTS) < 0.4, rng.random(EVENTS) < 0.15
    weights = np.where(is_unusual, -1.0 * is_label, 1.0)
    classes = np.where(is_label & (rng.random(EVENTS) < 0.3), 0, -1)
    return Events(times, times, weights, is_label, classes, X, np.arange(EVENTS), places)


def run_group(group: FeatureGroup, events: Events, cuts: Iterable[int] = ()) -> Floats:
    """The features of the records among the events, which are passed in parts between `cuts`."""
    events = events if group.uses_labels else events[~events.is_label]
    slots = {key: _slots(events, key) for key in group.state}
    profiles = [Profiles(np.zeros(at.max() + 1, group.state[key]), at) for key, at in slots.items()]
    results = []
    for start, stop in pairwise([0, *(cut for cut in cuts if cut < len(events)), len(events)]):
        part = events[start:stop]
        parts = (own._replace(slots=own.slots[start:stop]) for own in profiles)
        result = np.asarray(group.transform(part, *parts), np.float32)
        shape = len(part), len(group.features)
        require(result.shape == shape, f"{group.features[0]!r} has {result.shape}, not {shape}")
        results.append(result[~part.is_label])
    return np.concatenate(results, dtype=np.float64)


def _slots(events: Events, key: Key) -> Ints:
    if key == EACH_RECORD:
        return np.arange(len(events))
    values = np.column_stack([np.zeros(len(events)), *map(events.values, key)])
    return np.unique(values, axis=0, return_inverse=True)[1].ravel()
