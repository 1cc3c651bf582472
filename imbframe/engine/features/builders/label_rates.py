"""The rate and the recency of each rare class's known labels, by entity and in the whole stream."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Singles, kernel
from imbframe.engine.features.builders.decay import (
    HalfLives,
    decay_factors,
    elapsed,
    half_lives,
    key_fields,
)
from imbframe.engine.features.phrases import (
    Describe,
    periods,
    sentence,
    share_text,
    span_text,
)
from imbframe.plugin.features import (
    WHOLE_STREAM,
    Events,
    FeatureGroup,
    Profiles,
    Stream,
    Use,
    Wording,
)

_SCALES = 3  # all but the shortest
_ENTITY = np.dtype(
    [
        ("updated", "f8"),
        ("labels", "f4", _SCALES),
        ("positives", "f4", _SCALES),
        ("since_positive", "f4"),  # from the latest positive to `updated`
    ]
)
_TOTALS = np.dtype([("labels", "f8"), ("positives", "f8"), ("delay", "f8"), ("now", "f8")])
_RECENT_LABELS = (30.0, 300.0, 3000.0)  # half-lives of the whole stream's rates
_RECENT = np.dtype([("labels", "f8", 3), ("positives", "f8", 3)])
_PRIOR_LABELS = 0.5  # at the stream's rate, with which each entity starts
_MOST_CATEGORIES = 3
_CANDIDATE: Use = "candidate"
_DEFAULT: Use = "default"
_DELAYS = 200  # the positives over which the labels' delay is averaged


class LabelRates:
    """The rate, count and recency of known positives by entity, and the stream's recent rate."""

    def groups(self, stream: Stream) -> Iterator[FeatureGroup]:
        scales = list(stream.half_lives)[1:]
        for code, name in enumerate(stream.classes):
            names = [f"rate of label {name}, half-life {n:.0f} labels" for n in _RECENT_LABELS]
            state = {WHOLE_STREAM: _RECENT}
            rates = [
                sentence("", share_text, f"of about the last {n:,.0f} labels are {name}")
                for n in _RECENT_LABELS
            ]
            wordings = {
                n: Wording((), own, "recent labels") for n, own in zip(names, rates, strict=True)
            }
            yield FeatureGroup(
                names, partial(_recent, code), state, uses_labels=True, wordings=wordings
            )
        categories = dict.fromkeys(stream.categories[:_MOST_CATEGORIES], _CANDIDATE)
        categories |= dict.fromkeys(stream.many_valued[:_MOST_CATEGORIES], _DEFAULT)
        for key, use in (dict(key_fields(stream)) | categories).items():
            for code, name in enumerate(stream.classes):
                own = f"label {name} by {key}"
                names = [
                    f"{of} {own}, half-life {s}" for of in ("rate of", "count of") for s in scales
                ]
                yield FeatureGroup(
                    names := [*names, f"time since {own}"],
                    partial(_by_entity, code, half_lives(stream)),
                    {(key,): _ENTITY, WHOLE_STREAM: _TOTALS},
                    uses_labels=True,
                    use=use,
                    wordings=_wordings(names, key, name, stream),
                )


def _wordings(names: list[str], key: str, label: str, stream: Stream) -> dict[str, Wording]:
    """A period ends with the latest labels, which may be long before the record."""
    spans = [f"labelled {label} in the last {span} of labels" for span in periods(stream)[1:]]
    describers: list[Describe] = [
        *(partial(_count_sentence, key, span) for span in spans),
        *(partial(_rate_sentence, key, span) for span in spans),
        sentence(
            f"{key}: its last record labelled {label} was",
            span_text(stream),
            "ago",
            missing=f"{key}: none of its records has been labelled {label}",
        ),
    ]
    counts_first = [*names[_SCALES:-1], *names[:_SCALES], names[-1]]
    wordings = (Wording((key,), own, "known labels") for own in describers)
    return dict(zip(counts_first, wordings, strict=True))


def _count_sentence(key: str, which: str, count: float, typical: float) -> str:
    if count < 0.5:
        return f"{key}: no record {which}" if typical >= 0.5 else ""
    return f"{key}: about {count:,.0f} record{'s' * (count >= 1.5)} {which}"


def _rate_sentence(key: str, which: str, rate: float, typical: float) -> str:
    if rate <= typical:
        return f"{key}: fewer records than usual {which}"
    return (
        f"{key}: about {share_text(rate)} of its records {which} (typically {share_text(typical)})"
    )


def _recent(code: int, events: Events, whole: Profiles) -> Singles:
    return _update_recent(events.is_label, events.classes == code, events.weights, whole)


def _by_entity(code: int, scales: HalfLives, events: Events, *profiles: Profiles) -> Singles:
    labels = events.is_label, events.classes == code, events.weights
    return _update_entities(events.times, *labels, profiles[0], profiles[1], scales)


@kernel
def _update_recent(
    is_label: Bools, is_positive: Bools, weights: Floats, whole: Profiles
) -> Singles:
    out, own = np.empty((len(weights), len(_RECENT_LABELS)), np.float32), whole.table[0]
    for s, half_life in enumerate(_RECENT_LABELS):
        labels, positives, past = own.labels[s], own.positives[s], 0.5 ** (1 / half_life)
        for i in range(len(weights)):
            if is_label[i]:
                labels = max(labels * past + weights[i], 1e-9)
                positives = max(positives * past + weights[i] * is_positive[i], 1e-30)
            out[i, s] = positives / labels
        own.labels[s], own.positives[s] = labels, positives
    return out


@kernel
def _update_entities(
    times: Floats,
    is_label: Bools,
    is_positive: Bools,
    weights: Floats,
    profiles: Profiles,
    whole: Profiles,
    scales: HalfLives,
) -> Singles:
    """Labels decay from their records' times, so that a correction takes back what was added.

    They are read as of the usual delay ago, or a short scale would show nothing of slow labels.
    """
    out, totals = np.empty((len(times), 2 * _SCALES + 1), np.float32), whole.table[0]
    for i, slot in enumerate(profiles.slots):
        own = profiles.table[slot]
        gap = elapsed(times[i], own.updated, scales) if own.labels[-1] else 0.0
        if is_label[i]:
            _add_label(own, gap, weights[i], is_positive[i], scales)
            own.updated = times[i] - min(gap, 0)
            totals.labels += weights[i]
            totals.positives += weights[i] * is_positive[i]
            if is_positive[i] and weights[i] > 0 and totals.now:
                delay = min(max(totals.now - times[i], 0), scales[-1])
                totals.delay += (delay - totals.delay) / min(max(totals.positives, 1), _DELAYS)
            continue
        totals.now = times[i] if weights[i] else totals.now
        prior = _PRIOR_LABELS * max(totals.positives, 0) / max(totals.labels, 1)
        for s in range(_SCALES):
            past = decay_factors(gap - totals.delay, scales[s + 1])[0]
            out[i, s] = (own.positives[s] * past + prior) / (own.labels[s] * past + _PRIOR_LABELS)
            out[i, _SCALES + s] = own.positives[s] * past
        out[i, -1] = max(gap + own.since_positive, 0) if own.positives[-1] else np.nan
    return out


@kernel
def _add_label(own: Any, gap: float, sign: float, is_positive: bool, scales: HalfLives) -> None:
    own.since_positive += max(gap, 0)
    if is_positive and sign > 0:
        lateness = max(-gap, 0)
        own.since_positive = min(own.since_positive, lateness) if own.positives[-1] else lateness
    for s in range(_SCALES):
        past, weight = decay_factors(gap, scales[s + 1])
        own.labels[s] = _added(own.labels[s] * past, sign * weight)
        own.positives[s] = _added(own.positives[s] * past, sign * weight * is_positive)


@kernel
def _added(total: float, weight: float) -> float:
    """Their sum, but exactly 0 if only a rounding error is left."""
    return total + weight if total + weight > 1e-3 * abs(weight) else 0.0
