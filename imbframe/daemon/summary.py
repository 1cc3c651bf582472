"""What a state file holds, in an operator's terms."""

from typing import Any

from imbframe.engine.migration import is_format_1
from imbframe.io.state import StateFile


def summarise(store: StateFile) -> dict[str, Any]:
    daemon, engine = store.get("daemon", {}), store.get("engine", {})
    classes = engine.get("classes", {})
    pending = engine.get("chunks", {}).get("rows")
    models = [name.removeprefix("model/") for name in store if name.startswith("model/")]
    return {
        "name": daemon.get("name"),
        "time": daemon.get("time"),
        "format": store.format,
        "bytes": store.size(),
        "features": _live_fields(engine),
        "classes": [classes["spellings"][i] for i in classes.get("ids", ())],
        "learned_rows": engine.get("learned", 0),
        "rows_in_unfinished_chunk": len(pending["x"]) if pending else 0,
        "waiting_rows": store.get("waiting", {}).get("size", 0),
        "models": [
            {
                "model": name,
                "answers": name == engine.get("first"),
                "version": store[f"model/{name}"]["version"],
                "scored": store.get(f"scores/{name}", {}).get("scored", 0),
            }
            for name in models
        ],
        "positions": [
            {"topic": topic, "partition": partition, "offset": max(offset, 0)}
            for topic, partition, offset, *_ in daemon.get("positions", ())
        ],
        "history": [
            {name: entry[name] for name in ("version", "time", "learned", "gmean")}
            for entry in store.get("history", ())
        ],
    }


def _live_fields(engine: dict[str, Any]) -> dict[str, str]:
    if engine and is_format_1(engine):
        return dict(engine["schema"]["fields"])
    fields = engine.get("schema", ())
    return {field["name"]: field["parser"]["kind"] for field in fields if field["status"] == "live"}
