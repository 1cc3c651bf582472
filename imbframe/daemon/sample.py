"""What a daemon would make of a sample of a topic's messages."""

from collections import Counter
from collections.abc import Iterator

from confluent_kafka import Message

from imbframe.daemon.decoder import decode
from imbframe.daemon.settings import Settings
from imbframe.engine.fields.monitor import SchemaMonitor
from imbframe.engine.fields.parser import BatchParser, read_ids
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import NO_LABEL, Classes
from imbframe.engine.labels.messages import parse_labels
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
        ids, faults = read_ids(batch, settings.id)
        labels = Classes(settings).read(batch.values(settings.label))[0]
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
        if settings.labels and all(own is None for own in ids):
            hint = suggest(settings.id, names) or " See --id."
            yield True, f"no record has the field {settings.id!r} that labels are joined by.{hint}"
        if (
            (labels == NO_LABEL).all()
            and not settings.has_late_labels
            and settings.role != "scorer"
        ):
            hint = suggest(settings.label, names) or " See --label and --labels."
            yield True, f"no record has the label {settings.label!r}, so nothing is learned.{hint}"
    yield _usable(len(messages), reasons)


def describe_labels(settings: Settings, codec: Codec, messages: list[Message]) -> Remarks:
    batch, _, _, undecoded, _ = decode(codec, messages, settings)
    reasons = list(undecoded.values())
    if len(batch):
        reasons += parse_labels(batch, settings, Classes(settings))[2].values()
    yield _usable(len(messages), reasons)


def _usable(count: int, reasons: list[str]) -> tuple[bool, str]:
    if not reasons:
        return False, f"all of the last {count:,} messages can be used."
    (commonest, _), *_ = Counter(reasons).most_common(1)
    message = f"{len(reasons):,} of the last {count:,} messages would be dead letters: {commonest}."
    return len(reasons) > _TOLERATED * count, message
