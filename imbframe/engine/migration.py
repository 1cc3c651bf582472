"""The upgrade of a state or a snapshot of format 1. Stored rows are upgraded as they are read."""

from typing import Any

import msgspec
import numpy as np

from imbframe.engine.fields.batch import Records
from imbframe.engine.fields.layout import Feature
from imbframe.engine.fields.schema import Field
from imbframe.engine.labels.admission import FEWEST_ROWS
from imbframe.engine.labels.classes import Classes
from imbframe.engine.labels.id_index import hash_ids
from imbframe.engine.models.replacement import Replacement
from imbframe.engine.models.spec import saved_form
from imbframe.engine.settings import EngineSettings
from imbframe.engine.store import Store, model_names, model_section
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
    records = Records([record for record, _ in state["prelude"]])
    classes = Classes(settings, _classes(state["classes"], settings.late_labels.default))
    labels = classes.read(records.values(settings.label))[0].tolist()
    keys = hash_ids(list(records.values(settings.id))).tolist()
    store["engine"] = {
        "first": state.get("first"),
        "trainer": _trainer(state),
        "provisional": None,
        "selector": {"state": {"is_enabled": False}},
        "schema": msgspec.to_builtins(fields),
        "monitor": {"records": state["schema"]["seen"]},
        "classes": classes.get_state(),
        "prelude": [
            [record, label, key, 1.0, time, [0, 0, 0]]
            for (record, time), label, key in zip(state["prelude"], labels, keys, strict=True)
        ],
    }


def saved_settings(store: Store, given: EngineSettings) -> EngineSettings:
    """The settings that a state was saved with, and over them any that are set in `given`.

    A state of format 1 has only its models' parameters.
    """
    saved = store["engine"].get("settings")
    if saved is None:
        models = (store[model_section(name)]["fingerprint"] for name in model_names(store))
        stages = {name: stage for model in models for name, stage in saved_form(model).items()}
        saved = {
            "parameters": {
                name: parameters | ({} if base == name else {"base": base})
                for name, (base, parameters) in stages.items()
            }
        }
    own = given.model_dump(include=set(EngineSettings.model_fields), exclude_unset=True)
    tables = {name: saved.get(name, {}) | own.get(name, {}) for name in ("features", "late_labels")}
    parameters = {
        n: saved["parameters"].get(n, {}) | p for n, p in own.get("parameters", {}).items()
    }
    return EngineSettings(**saved | own | tables | {"parameters": saved["parameters"] | parameters})


def upgrade_snapshot(state: State) -> State:
    if not is_format_1(state):
        return state
    fields = _fields(state["schema"])
    model, classes = _model(state["model"], fields), _classes(state["classes"], None)
    return {"schema": msgspec.to_builtins(fields), "classes": classes, "model": model}


def _classes(state: State, default: Any) -> State:
    """The default class may have been spelt as the settings had it, so it is typed anew."""
    spellings = list(enumerate(state["spellings"]))
    unread = [i for i, label in spellings if label == default]
    return {"spellings": spellings, "ids": state["ids"], "retired": [], "unread": unread}


def _trainer(state: State) -> State:
    """Its classes count as proven, so each stays until it has long been absent."""
    chunks, now = state["chunks"], state["learned"]
    proven = {"first": now, "last": now, "rows": FEWEST_ROWS, "is_proven": True}
    counts = [(label, proven) for label in state["classes"]["ids"]]
    counts += [
        (i, {"first": now, "last": now, "rows": len(rows["x"])})
        for i, rows, _ in chunks["on_trial"]
    ]
    held = [(label, rows) for label, rows, _ in chunks["on_trial"]]
    admission = {"counts": counts, "now": now, "recent": 0.0, "held": held, "evidence": None}
    return {"chunk": chunks["rows"], "admission": admission, "learned": now}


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
        "retired": [],
        "credit": state["credit"],
        "serving": _pipeline(state["serving"], features),
        "replacement": trial,
    }


def _pipeline(state: State | None, features: list[Feature]) -> State | None:
    """A pipeline of format 1 reads a row's first columns."""
    return state and state | {"features": features[: np.size(state["categorical"])]}
