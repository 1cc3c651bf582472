"""The upgrade of a state or a snapshot of format 1. Stored rows are upgraded as they are read."""

from typing import Any

import msgspec
import numpy as np

from imbframe.engine.fields.batch import Records
from imbframe.engine.fields.layout import Feature
from imbframe.engine.fields.schema import Field
from imbframe.engine.labels.classes import Classes
from imbframe.engine.labels.id_index import hash_ids
from imbframe.engine.models.replacement import Replacement
from imbframe.engine.models.spec import saved_form
from imbframe.engine.settings import EngineSettings
from imbframe.engine.store import Store
from imbframe.values.parser import Parser

State = dict[str, Any]


def is_format_1(state: State) -> bool:
    """Whether this "engine" section, or this snapshot, is."""
    return isinstance(state["schema"], dict)


def upgrade_store(store: Store, settings: EngineSettings) -> None:
    """Rewrite the engine's section, and every model's, with those of the history."""
    if not (state := store.get("engine")) or not is_format_1(state):
        return
    fields = _fields(state["schema"])
    for section in list(store):
        if section.startswith("model/"):
            store[section] = _model(store[section], fields)
        elif section.startswith("history/"):
            store[section] = {name: _model(own, fields) for name, own in store[section].items()}
    classes, records = Classes(), Records([record for record, _ in state["prelude"]])
    classes.set_state(state["classes"])
    labels = classes.read(records.values(settings.label))[0].tolist()
    keys = hash_ids(list(records.values(settings.id))).tolist()
    store["engine"] = state | {
        "schema": msgspec.to_builtins(fields),
        "monitor": {"records": state["schema"]["seen"]},
        "classes": classes.get_state(),
        "prelude": [
            [record, label, key, 1.0, time, [0, 0, 0]]
            for (record, time), label, key in zip(state["prelude"], labels, keys, strict=True)
        ],
    }


def upgrade_snapshot(state: State) -> State:
    if not is_format_1(state):
        return state
    fields = _fields(state["schema"])
    return state | {"schema": msgspec.to_builtins(fields), "model": _model(state["model"], fields)}


def _fields(schema: State) -> list[Field]:
    """They keep their hashing and parsing, which their models and waiting rows depend on."""
    fields, width = [], 0
    for name, kind in schema["fields"]:
        parser = Parser.of_format_1(kind)
        fields.append(Field(name, parser, list(range(width, width + len(parser.suffixes)))))
        width += len(parser.suffixes)
    return fields


def _model(state: State, fields: list[Field]) -> State:
    features = [feature for field in fields for feature in field.features]
    trial = Replacement().get_state() | {"pipeline": _pipeline(state["successor"], features)}
    return {
        "fingerprint": saved_form(state["fingerprint"]),
        "version": state["version"],
        "credit": state["credit"],
        "serving": _pipeline(state["serving"], features),
        "replacement": trial,
    }


def _pipeline(state: State | None, features: list[Feature]) -> State | None:
    """A pipeline of format 1 reads a row's first columns."""
    return state and state | {"features": features[: np.size(state["categorical"])]}
