"""The inference of the first schema, from a stream's first records."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from imbframe.engine.fields.batch import MAX_FIELDS
from imbframe.engine.fields.rules import FieldRules, pattern
from imbframe.errors import suggest
from imbframe.values.column_statistics import (
    CATEGORIES,
    ColumnStatistics,
    infer_parsers,
    overridden,
)
from imbframe.values.columns import present_values
from imbframe.values.parser import Kind, Parser

log = logging.getLogger(__name__)

_RAREST = 1 / 500  # the share of the records that must have a field
_COUNTER_ROWS, _COUNTER_STEP = 20, 3  # a counter's fewest values, and its largest mean step
_NAMED_IDS, MANY_IDS = 12, 64  # distinct values that make an entity: with an id's name, and without
_THINGS = "account|acct|card|cc|client|customer|device|host|merchant|phone|terminal|user"
_ID_NAME = re.compile(
    rf"(.* )?(id|uuid|guid|ip|iban|pan|({_THINGS}) ?(id|no|nr|num|number))|{_THINGS}"
)


class Inferred(NamedTuple):
    """The fields of a sample.

    Attributes:
        counters: The fields that only number the records, each with its highest value.
    """

    parsers: dict[str, Parser]
    counters: dict[str, float]


def infer_fields(
    records: list[dict[str, Any]],
    rules: FieldRules,
    formats: Mapping[str, Parser],
    stride: int = 1,
) -> Inferred:
    """Infer from flat records, which are every `stride`-th of the stream.

    `formats` are a file's parsers, which have seen its values as they were written.
    """
    samples = defaultdict(list, present_values(records))
    features = rules.settings.features
    for name in (
        *features.include,
        *features.exclude,
        *rules.types,
        *filter(None, [rules.settings.time]),
    ):
        if not any(map(pattern([name]).match, samples)):
            hint = suggest(name, samples)
            log.warning("The settings name %r, which the first records lack.%s", name, hint)

    names = [name for name in samples if len(samples[name]) > _RAREST * len(records)]
    if len(names) > MAX_FIELDS:
        log.warning("Only the %d commonest of %d fields are used.", MAX_FIELDS, len(names))
        names = sorted(names, key=lambda name: (-len(samples[name]), name))[:MAX_FIELDS]
    names += [name for name in rules.types if rules.is_feature(name) and "*" not in name]
    parsers = parsers_for(
        {name: ColumnStatistics.of(samples[name]) for name in names}, rules, formats
    )
    hashed = (name for name in parsers if bytes in map(type, samples[name]))
    parsers |= dict.fromkeys(hashed, Parser("entity"))

    counters = {}
    for name, parser in list(parsers.items()):
        if (
            len(parsers) > 1
            and parser.kind == "number"
            and not parser.has_fractions
            and not rules.declared(name)
        ):
            values = parser.encode(samples[name]).features[0]
            if len(values) == len(records) and _is_counter(values, stride):
                log.info("%s only counts the records, so it is no feature.", name)
                counters[name] = float(values[-1])
                del parsers[name]
    return Inferred(parsers, counters)


def parsers_for(
    statistics: Mapping[str, ColumnStatistics], rules: FieldRules, formats: Mapping[str, Parser]
) -> dict[str, Parser]:
    """The parser of each field that has had a value or has a declared type."""
    kinds = {name: kind_of(name, stats, rules) for name, stats in statistics.items()}
    parsers = infer_parsers(statistics, kinds, rules.given)
    return {
        name: overridden(parser, formats.get(name, rules.given))
        for name, parser in parsers.items()
        if parser.kind
    }


def kind_of(name: str, stats: ColumnStatistics, rules: FieldRules) -> Kind | None:
    """A field's declared or inferred type.

    Sentences are text. Other values are entities if there are more than a model tells apart, or if
    the name says that they are ids.
    """
    kind, distinct = rules.declared(name) or stats.feature_kind(), stats.cardinality
    if rules.declared(name) or not rules.infers_entities or distinct <= _NAMED_IDS:
        return kind
    is_varied = distinct > max(CATEGORIES, min(MANY_IDS, 0.75 * stats.size))
    if kind == "category" and is_varied:
        return "text" if 4 * stats.sentences > stats.size else "entity"
    is_whole = kind == "number" and not stats.has_fractions
    return "entity" if (is_whole or kind == "category") and is_id_name(name) else kind


def is_id_name(name: str) -> bool:
    """Whether a name ends in a word for an id.

    >>> [is_id_name(name) for name in ("CUSTOMER_ID", "payer.cardNumber", "ip", "paid", "card_age")]
    [True, True, True, False, False]
    """
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return bool(_ID_NAME.fullmatch(" ".join(words)))


def _is_counter(values: Any, stride: int) -> bool:
    steps = np.diff(values)
    is_rising = len(values) >= _COUNTER_ROWS and (steps >= stride).all()
    return bool(is_rising and steps.mean() <= _COUNTER_STEP * stride)
