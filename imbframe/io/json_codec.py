"""Records from JSON, and answers into it."""

import json
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from imbframe.engine.answers import Answers
from imbframe.engine.classes import label_text, sorted_codes

_ENCODER = msgspec.json.Encoder()
_decode = msgspec.json.Decoder(dict).decode


class JsonCodec:
    """One JSON object a message. `NaN` and `Infinity`, which Python writes, count as missing."""

    def decode(self, payload: bytes) -> dict[str, Any]:
        try:
            return _decode(payload)
        except ValueError as error:
            try:
                return _decode(_ENCODER.encode(json.loads(payload)))
            except ValueError:
                raise ValueError(f"it is not a JSON object: {error}") from None


class _Answer(msgspec.Struct, gc=False):
    id: Any
    prediction: Any
    probabilities: Any
    model: str
    version: int


def encode_answers(answers: Answers, ids: list[Any], model: str) -> list[bytes]:
    """A message for each answer. `ids` are those of the whole batch."""
    predictions: Any = repeat(None)
    probabilities: Any = repeat(None)
    if not answers.is_null:
        labels = answers.labels[: answers.said.shape[1] - 1]
        order = sorted_codes(labels)
        predictions = map(labels.__getitem__, answers.said[:, 0].astype(np.int64).tolist())
        by_class = _probabilities(tuple(label_text(labels[code]) for code in order))
        probabilities = map(by_class, *answers.said.T[1:][order].tolist())
    own_ids = map(ids.__getitem__, answers.rows.tolist())
    made = map(_Answer, own_ids, predictions, probabilities, repeat(model), repeat(answers.version))
    return list(map(_ENCODER.encode, made))


@lru_cache(maxsize=8)
def _probabilities(names: tuple[str, ...]) -> Any:
    """What makes the object of probabilities. A struct is twice as fast as a dict, but its field
    names cannot hold characters that JSON escapes."""
    if any(_ENCODER.encode(name) != f'"{name}"'.encode() for name in names):
        return lambda *values: dict(zip(names, values, strict=True))
    fields = {f"p{i}": name for i, name in enumerate(names)}
    return msgspec.defstruct("Probabilities", list(fields), rename=fields, gc=False)
