"""Answers as JSON messages, whatever the codec of the records."""

from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from imbframe.engine.answers import Answers
from imbframe.engine.labels.classes import label_text, sorted_codes
from imbframe.engine.rows import NULL
from imbframe.io.json_codec import json_struct

_ENCODER = msgspec.json.Encoder()


class _Answer(msgspec.Struct, gc=False, omit_defaults=True):
    id: Any
    prediction: Any
    probabilities: Any
    model: str
    version: int
    model_id: str | None
    topic: str
    partition: int
    offset: int
    audit: bool = False
    band: Any = msgspec.UNSET
    reasons: Any = None


class Origins(NamedTuple):
    """Where each record of a batch was read."""

    topics: list[Any]
    partitions: list[Any]
    offsets: list[Any]


def encode_answers(answers: Answers, ids: list[Any], origins: Origins) -> list[bytes]:
    """A message for each answer. `ids` and `origins` are those of the whole batch."""
    predictions = answers.predictions
    classes: Any = repeat(None)
    probabilities: Any = repeat(None)
    if not predictions.is_null:
        labels = answers.labels[: predictions.probabilities.shape[1]]
        order = sorted_codes(labels)
        classes = map(labels.__getitem__, predictions.codes.tolist())
        by_class = _probabilities(tuple(label_text(labels[code]) for code in order))
        probabilities = map(by_class, *predictions.probabilities.T[order].tolist())
        if NULL in predictions.codes:  # rows without any of the model's features
            has_class = (predictions.codes != NULL).tolist()
            classes, probabilities = (
                [
                    value if is_given else None
                    for value, is_given in zip(own, has_class, strict=True)
                ]
                for own in (classes, probabilities)
            )
    model = repeat(predictions.model), predictions.versions.tolist(), repeat(answers.model_id)
    optional = (answers.is_audited, False), (answers.bands, msgspec.UNSET), (answers.reasons, None)
    extras = [repeat(default) if own is None else own.tolist() for own, default in optional]
    own_ids, *origin = map(answers.select, (ids, *origins))
    made = map(_Answer, own_ids, classes, probabilities, *model, *origin, *extras)
    return _ENCODER.encode_lines(made).split(b"\n")[:-1]


@lru_cache(maxsize=8)
def _probabilities(names: tuple[str, ...]) -> Any:
    """What makes the object of probabilities. A struct is twice as fast as a dict."""
    try:
        return json_struct(names)
    except ValueError:
        return lambda *values: dict(zip(names, values, strict=True))
