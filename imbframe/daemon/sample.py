"""What a daemon would make of a sample of a topic's messages."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from confluent_kafka import Message

from imbframe.daemon.decoder import decode
from imbframe.daemon.settings import Settings
from imbframe.engine.fields.batch import Batch, Faults
from imbframe.engine.fields.monitor import SchemaMonitor
from imbframe.engine.fields.parser import BatchParser, read_ids
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import NO_LABEL, Classes
from imbframe.errors import listing, suggest
from imbframe.plugin import Codec

Remarks = Iterator[tuple[bool, str]]  # whether each is a problem, and its text

_TOLERATED = 0.01  # of dead letters; above it, the alert on them would fire


def describe_records(settings: Settings, codec: Codec, messages: list[Message]) -> Remarks:
    batch, _, _, undecoded, _ = decode(codec, messages, settings)
    reasons, schema, flat = list(undecoded.values()), Schema(settings), []
    schema.rules.infers_entities = settings.features.builders != []
    for record in batch.records():
        try:
            flat.append(schema.rules.features(record))
        except ValueError as error:
            reasons.append(str(error))
    if flat:
        SchemaMonitor(schema).infer(flat)
        ids, labelled, faults = _ids_and_labels(settings, batch)
        if schema.fields:
            (parser := BatchParser(batch, schema)).take(len(batch))
            faults |= parser.rejected
            kinds = Counter(schema.kinds.values())
            yield False, f"features are {', '.join(f'{n} {kind}' for kind, n in kinds.items())}."
            if unreadable := [f"{name} ({count})" for name, count in schema.unreadable.items()]:
                yield False, f"unreadable values would count as missing: {listing(unreadable)}."
        else:
            yield True, "no field is a feature. See [features]."
        reasons += faults.values()
        names = {name for record in flat for name in record}
        if settings.labels and not ids:
            hint = suggest(settings.id, names) or " See --id."
            yield True, f"no record has the field {settings.id!r} that labels are joined by.{hint}"
        has_other_labels = settings.labels or settings.late_labels.default is not None
        if not (labelled or has_other_labels or settings.role == "scorer"):
            hint = suggest(settings.label, names) or " See --label and --labels."
            yield True, f"no record has the label {settings.label!r}, so nothing is learned.{hint}"
    yield _usable(len(messages), reasons)


def describe_labels(settings: Settings, codec: Codec, messages: list[Message]) -> Remarks:
    batch, _, _, undecoded, _ = decode(codec, messages, settings)
    reasons = list(undecoded.values())
    if len(batch):
        ids, labelled, faults = _ids_and_labels(settings, batch, is_late=True)
        labelled = {row for row, own in enumerate(batch.values(settings.label)) if own is not None}
        for name, having in ((settings.label, labelled), (settings.id, ids)):
            lacking = set(range(len(batch))) - having
            faults = dict.fromkeys(lacking, f"it has no field {name!r}") | faults
        reasons += faults.values()
    yield _usable(len(messages), reasons)


def _ids_and_labels(
    settings: Settings, batch: Batch, *, is_late: bool = False
) -> tuple[set[int], set[int], Faults]:
    """The rows that have an id, those that have a label, and those where either is unusable."""
    ids: list[Any]
    ids, bad_ids = read_ids(batch, settings.id)
    labels, bad_labels = Classes(settings).read(batch.values(settings.label))
    named = {row for row, value in enumerate(ids) if value is not None}
    labelled = {row for row, label in enumerate(labels.tolist()) if label != NO_LABEL}
    return named, labelled, bad_ids | (bad_labels if is_late else {})


def _usable(count: int, reasons: list[str]) -> tuple[bool, str]:
    if not reasons:
        return False, f"all of the last {count:,} messages can be used."
    (commonest, _), *_ = Counter(reasons).most_common(1)
    message = f"{len(reasons):,} of the last {count:,} messages would be dead letters: {commonest}."
    return len(reasons) > _TOLERATED * count, message
