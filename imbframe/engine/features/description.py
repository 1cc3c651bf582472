"""The description of a stream that feature builders are given, from its schema and some rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.fields.schema import Schema
from imbframe.methods.numerics.ranks import average_ranks
from imbframe.plugin.features import WHOLE_STREAM, Key, Stream
from imbframe.values.column_statistics import CATEGORIES

_MOST_IDENTIFIERS = 6
_ID_VALUES = 8  # distinct ones, that an identifier has at least
_FEWEST_STEPS, _ROUGHNESS, _MOSTLY = 10, 0.35, 2 / 3  # the roughness is 1 − the autocorrelation
_SKEW = 0.1  # the least that an amount's mean exceeds its median, in standard deviations


class _Traits(NamedTuple):
    """Those of a field in a sample. Each is the higher, the more it promises, or 0 for no."""

    relevance: float
    amount: float
    identifier: float


def ranked(stream: Stream, schema: Schema, X: Floats, is_rare: Bools) -> Stream:
    """The stream, with its numbers and categories chosen and ordered by these rows."""
    fields = [own for own in schema.fields if own.status == "live" and own.columns[0] < X.shape[1]]
    traits = {
        own.name: _traits(X[:, own.columns[0]], is_rare, is_number=own.parser.kind == "number")
        for own in fields
        if own.parser.kind in ("number", "category")
    }
    relevant, amounts, identifiers = (
        _best_first({name: getattr(own, trait) for name, own in traits.items()})
        for trait in ("relevance", "amount", "identifier")
    )
    declared = {name for name in identifiers if schema.rules.declared(name) == "number"}
    identifiers = [name for name in identifiers if name not in declared][:_MOST_IDENTIFIERS]
    stream = replace(stream, numbers=relevant, categories=relevant)
    stream = with_fields(replace(stream, amounts=amounts, identifiers=identifiers), schema)
    columns = {own.name: X[:, own.columns[0]] for own in fields}
    numbers = {name: columns[name] for name in stream.numbers if name in relevant}
    entities = {name: columns[name] for name in stream.entities if name in columns}
    series = _series(numbers, entities, is_timed=bool(stream.time))
    sizes = {name: len(np.unique(columns[name])) for name in stream.categories if name in columns}
    stream = replace(stream, identifiers=[n for n in stream.identifiers if n not in series])
    return replace(stream, series=series, many_valued=[n for n in sizes if sizes[n] > CATEGORIES])


def with_fields(stream: Stream, schema: Schema) -> Stream:
    """The stream with the schema's fields, of which new ones come last."""
    kinds = {own.name: own.parser.kind for own in schema.current_fields}
    kinds |= {
        f.name: None for f in schema.fields if f.parser.kind == "timestamp" and not f.has_seconds
    }

    def kept(names: list[str], *wanted: str) -> list[str]:
        return [name for name in dict.fromkeys(names) if kinds.get(name) in wanted]

    return replace(
        stream,
        numbers=kept([*stream.numbers, *kinds], "number"),
        amounts=kept(stream.amounts, "number"),
        series={name: stream.series[name] for name in kept([*stream.series], "number")},
        categories=kept([*stream.categories, *kinds], "category"),
        identifiers=kept(stream.identifiers, "number"),
        many_valued=kept(stream.many_valued, "category"),
        entities=kept([*stream.entities, *schema.rules.types, *kinds], "entity"),
        texts=kept([*stream.texts, *kinds], "text"),
        timestamps=kept([*filter(None, [stream.time]), *stream.timestamps, *kinds], "timestamp"),
        windows=list(schema.settings.features.windows),
    )


def _best_first(scores: dict[str, float]) -> list[str]:
    return sorted(filter(scores.get, scores), key=lambda name: -scores[name])


def _traits(column: Floats, is_rare: Bools, *, is_number: bool) -> _Traits:
    values, is_rare = column[is_known := ~np.isnan(column)], is_rare[is_known]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        return _Traits(0, 0, 0)
    variety = np.log(len(distinct)) / np.log(len(column) + 1)  # from 0 to 1
    if not is_number:
        return _Traits(variety, 0, 0)
    is_whole, skew = (distinct % 1 == 0).all(), (values.mean() - np.median(values)) / values.std()
    is_amount = distinct[0] >= 0 and skew > _SKEW and len(distinct) >= _ID_VALUES
    is_id = is_whole and distinct[0] >= 0 and len(distinct) >= _ID_VALUES
    return _Traits(
        variety + _association(values, is_rare),
        is_amount * (variety + (not is_whole)),
        is_id * variety * _looks_like_ids(distinct, counts),
    )


def _series(
    numbers: dict[str, Floats], entities: dict[str, Floats], *, is_timed: bool
) -> dict[str, Key]:
    """The numbers that stay near their last value in the stream, or in the first entity.

    Without timestamps or entities, a stream is taken for a sensor feed only if most numbers do.
    """
    if not numbers:
        return {}
    ranks = {name: average_ranks(values) for name, values in numbers.items()}
    whole = np.zeros(len(next(iter(ranks.values()))))
    smooth = [name for name in ranks if _is_smooth(ranks[name], whole)]
    if len(smooth) > _MOSTLY * len(numbers):
        return dict.fromkeys(numbers, WHOLE_STREAM)
    series = dict.fromkeys(smooth * is_timed, WHOLE_STREAM)
    for entity in [*entities][:1]:
        series |= {name: (entity,) for name in ranks if _is_smooth(ranks[name], entities[entity])}
    return series


def _is_smooth(ranks: Floats, keys: Floats) -> bool:
    """Whether a key's successive values differ, but far less than any two rows' do."""
    order = np.argsort(keys, kind="stable")
    steps = np.diff(ranks[order])[np.diff(keys[order]) == 0]
    steps = steps[~np.isnan(steps)]
    is_varied = np.count_nonzero(steps) >= _FEWEST_STEPS
    return bool(is_varied and np.mean(steps**2) < _ROUGHNESS * 2 * np.nanvar(ranks))


def _association(values: Floats, is_rare: Bools) -> float:
    """The standard errors, beyond two, by which the rare rows' ranks are shifted or spread."""
    if not 0 < (rare := np.count_nonzero(is_rare)) < len(values):
        return 0.0
    ranks = average_ranks(values)
    views = ranks, np.abs(ranks - ranks.mean())
    shifts = (abs(v[is_rare].mean() - v.mean()) / (v.std() + 1e-9) for v in views)
    return max(float(max(shifts) * np.sqrt(rare)) - 2, 0.0)


def _looks_like_ids(distinct: Floats, counts: Ints) -> float:
    """1 if whole numbers may be ids, or else 0.

    A quantity's values are about as common as their neighbours, and thin out towards an end.
    """
    adjacent = np.flatnonzero(np.diff(distinct) <= max(np.median(np.diff(distinct)), 1))
    left, right = counts[adjacent], counts[adjacent + 1]
    is_uneven = np.mean((left - right) ** 2 / (left + right)) > 2
    quarters = np.histogram(distinct, 4, weights=counts)[0]
    return float(is_uneven or quarters.min() > quarters.max() / 2)
