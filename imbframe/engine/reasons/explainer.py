"""A model's features as causes in the user's own fields, and an alert's reasons in words."""

import calendar
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypedDict

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.features.phrases import Describe, sentence
from imbframe.engine.features.stage import FeatureStage
from imbframe.engine.fields.batch import Batch
from imbframe.engine.fields.layout import Feature
from imbframe.engine.fields.schema import Schema
from imbframe.engine.models.pipeline import Pipeline
from imbframe.engine.reasons.attribution import attribute
from imbframe.plugin.features import Wording
from imbframe.values.columns import listed

_LEAST_WEIGHT, _LEAST_SHARE = 0.001, 0.05  # in log odds; and of the strongest reason's
_AS_RARE = 0.03  # a feature that is less unusual than another by no more than this may be stated
_LONGEST_VALUE = 200


class Reason(TypedDict):
    """One cause of an alert.

    Attributes:
        value: The field's, as the record has it.
        weight: What it adds to the log odds of the model's score.
    """

    field: str
    value: Any
    text: str
    weight: float


class _Cause(NamedTuple):
    """Features that are weighed together, the plainest first. A category has no `describe`."""

    field: str
    aspect: str
    columns: Ints
    describers: list[Describe | None]


class Explainer:
    """Explains the scores of one pipeline."""

    def __init__(self, pipeline: Pipeline, schema: Schema, stage: FeatureStage) -> None:
        self.pipeline = pipeline
        known = dict(_derived_wordings(stage)) | dict(_field_wordings(schema))
        order = {feature: rank for rank, feature in enumerate(known)}
        members: dict[tuple[str, str], list[tuple[int, Describe | None]]] = {}
        for column, feature in sorted(
            enumerate(pipeline.features), key=lambda c: order.get(c[1], 0)
        ):
            fields, describe, aspect = known.get(feature) or _plain(feature[0], feature[0])
            key = fields[0] if fields else schema.settings.label, aspect
            members.setdefault(key, []).append((column, None if feature[1] else describe))
        self._causes = [
            _Cause(*key, np.array([column for column, _ in own]), [d for _, d in own])
            for key, own in members.items()
        ]
        self._sets = np.empty(len(pipeline.features), np.int64)
        for number, cause in enumerate(self._causes):
            self._sets[cause.columns] = number
        self._label = schema.settings.label

    @property
    def titles(self) -> list[str]:
        """A name for each column of `weights`."""
        return [": ".join(filter(None, cause[:2])) for cause in self._causes]

    def weights(self, X: Floats, codes: Ints, normal: int) -> Floats:
        """(rows, causes): what each adds to the odds of these classes. `X` is the pipeline's."""
        classes = np.column_stack([codes, np.full(len(codes), normal)])
        typical = self.pipeline.normal_rows.typical
        return attribute(self.pipeline.scores, X, typical, self._sets, classes)

    def reasons(
        self, X: Floats, weights: Floats, batch: Batch, indices: Ints, most: int
    ) -> list[list[Reason]]:
        """Those of the records at these indices of a batch, strongest first."""
        found = []
        strongest = np.argsort(-weights, axis=1, kind="stable")[:, :most].tolist()
        for row, own, numbers, index in zip(X, weights, strongest, indices.tolist(), strict=True):
            record = batch[index : index + 1]
            found.append(
                [
                    self._reason(self._causes[number], row, record, own[number])
                    for number in numbers
                    if own[number] >= max(_LEAST_WEIGHT, _LEAST_SHARE * own[numbers[0]])
                ]
            )
        return found

    def _reason(self, cause: _Cause, row: Floats, record: Batch, weight: float) -> Reason:
        (value,) = [None] if cause.field == self._label else listed(record.values(cause.field))
        value = None if isinstance(value, dict | list) or value != value else value
        value = value[:_LONGEST_VALUE] if isinstance(value, str) else value
        text = self._text(cause, row[cause.columns], value)
        return Reason(field=cause.field, value=value, text=text, weight=round(float(weight), 3))

    def _text(self, cause: _Cause, values: Floats, stated: Any) -> str:
        """The sentence of the plainest among the cause's most unusual features."""
        normal, order = self.pipeline.normal_rows, [0]
        if len(values) > 1:
            rarities = normal.rarities(values, cause.columns)
            order = np.argsort(
                -np.minimum(rarities, rarities.max() - _AS_RARE), kind="stable"
            ).tolist()
        for k in order:
            if (describe := cause.describers[k]) is None:
                return f"{cause.field} is {'missing' if stated is None else stated}"
            with suppress(Exception):  # a plugin's wording must not stop the stream
                if text := describe(float(values[k]), float(normal.typical[cause.columns[k]])):
                    return str(text)
        return f"{cause.field} is not as usual" + f" ({cause.aspect})" * bool(cause.aspect)


def _derived_wordings(stage: FeatureStage) -> Iterator[tuple[Feature, Wording]]:
    for group in stage.proposed:
        keys = [name for key in group.state for name in key if name]
        yield from (((name, False), wording) for name, wording in group.wordings.items())
        for name in (name for name in group.features if name not in group.wordings):
            yield (
                (name, False),
                _plain(keys[0], name, group.features[0]) if keys else _plain(name, name),
            )


def _field_wordings(schema: Schema) -> Iterator[tuple[Feature, Wording]]:
    for field in schema.fields:
        name, missing = field.name, f"{field.name} is missing"
        parts = {
            ":hour": (sentence(f"{name} is at", _clock, missing=missing, compares=False), "hour"),
            ":weekday": (
                sentence(f"{name} is on a", _day, missing=missing, compares=False),
                "weekday",
            ),
            ":length": (sentence(f"{name} has", after="characters", missing=missing), "length"),
        }
        for feature in (own for own in field.features if own[0]):
            part = parts.get(feature[0].removeprefix(name))
            yield feature, Wording((name,), *part) if part else _plain(name, name)


def _plain(field: str, feature: str, aspect: str = "") -> Wording:
    return Wording((field,), sentence(f"{feature} is", missing=f"{feature} is missing"), aspect)


def _clock(hour: float) -> str:
    return "{:02d}:{:02d}".format(*divmod(round(hour * 60), 60))


def _day(weekday: float) -> str:
    return calendar.day_name[int(weekday)]
