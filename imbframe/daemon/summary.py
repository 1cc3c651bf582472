"""What a state file holds, in an operator's terms."""

from typing import Any

from imbframe.engine.migration import is_format_1
from imbframe.engine.store import model_names, model_section
from imbframe.io.state import StateFile, added_models


def summarise(store: StateFile) -> dict[str, Any]:
    daemon, engine = store.get("daemon", {}), store.get("engine", {})
    classes = engine.get("classes", {})
    if engine and is_format_1(engine):
        spellings, learned, pending = (
            classes["spellings"],
            engine["learned"],
            engine["chunks"]["rows"],
        )
    else:
        spellings, trainer = dict(classes.get("spellings", ())), engine.get("trainer", {})
        learned, pending = trainer.get("learned", 0), trainer.get("chunk")
    active = [
        i for code, i in enumerate(classes.get("ids", ())) if code not in classes.get("retired", ())
    ]
    models = model_names(store)
    with added_models(store.path.parent, read_only=True) as sections:
        added = model_names(sections)
    return {
        "name": daemon.get("name"),
        "time": daemon.get("time"),
        "format": store.format,
        "bytes": store.size(),
        "features": _live_fields(engine),
        "derived_features": engine.get("features", {}).get("inputs", []),
        "time_field": engine.get("monitor", {}).get("time_field"),
        "classes": [spellings[i] for i in active],
        "learned_rows": learned,
        "rows_in_unfinished_chunk": len(pending["x"]) if pending else 0,
        "waiting_rows": store.get("waiting", {}).get("size", 0),
        "models_to_be_added": added,
        "models": [
            {
                "model": name,
                "answers": name == engine.get("first"),
                "version": store[model_section(name)]["version"],
                "model_id": store[model_section(name)].get("id"),
                "scored": store.get(f"scores/{name}", {}).get("scored", 0),
            }
            for name in models
        ],
        "positions": [
            {"topic": topic, "partition": partition, "offset": max(offset, 0)}
            for topic, partition, offset, *_ in daemon.get("positions", ())
        ],
        "history": [
            {
                name: entry.get(name)
                for name in ("version", "time", "learned", "gmean", "model", "model_id")
            }
            for entry in store.get("history", ())
        ],
    }


def _live_fields(engine: dict[str, Any]) -> dict[str, str]:
    if engine and is_format_1(engine):
        return dict(engine["schema"]["fields"])
    fields = engine.get("schema", ())
    return {field["name"]: field["parser"]["kind"] for field in fields if field["status"] == "live"}
