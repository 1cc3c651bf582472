"""Earlier models, kept in the store so that an operator can use one, or go back to it."""

from typing import Any

from imbframe.engine.engine import ROLLED_BACK, Engine
from imbframe.engine.labels.saved_records import forget_fingerprints
from imbframe.engine.migration import is_format_1
from imbframe.engine.store import Store, model_section
from imbframe.errors import UserError, listing

HistoryEntry = dict[str, Any]

_DAY = 86_400
_SPANS = (60, 3600, _DAY, 7 * _DAY)
_KEPT = 3  # of each span, how many of the latest keep their first copy


def record_start(engine: Engine, store: Store, now: float) -> None:
    """Keep the models of a warm start, before a backlog has changed them."""
    if engine.models.champion.version and not store.get("history"):
        store["history"] = [_keep(engine, store, 1, now) | {"is_start": True}]


def record_history(engine: Engine, store: Store, now: float, max_age: float | None = None) -> None:
    """Keep a copy of the models that have just been saved, at most one a minute.

    With a `max_age`, each day's first is kept for that long, and no copy for longer.
    """
    entries, version = store.get("history", []), engine.models.champion.version
    if not version or (
        entries and (entries[-1]["version"] == version or now // 60 == entries[-1]["time"] // 60)
    ):
        return
    entries = [*entries, _keep(engine, store, entries[-1]["number"] + 1 if entries else 1, now)]
    young = [entry for entry in entries if max_age is None or now - entry["time"] <= max_age]
    kept = {entry["number"] for entry in young if entry.get("is_start")}
    for span in _SPANS:
        firsts = {entry["time"] // span: entry["number"] for entry in reversed(young)}
        kept.update(sorted(firsts.values())[0 if max_age and span == _DAY else -_KEPT :])
    for entry in entries:
        if entry["number"] not in kept:
            del store[f"history/{entry['number']}"]
            store.pop(f"history-labels/{entry['number']}", None)  # format 1 has none
    store["history"] = [entry for entry in entries if entry["number"] in kept]


def find_version(store: Store, version: int | str) -> HistoryEntry:
    """The entry of the history with this version of the champion, or with this model id."""
    entries = store.get("history", [])
    for entry in reversed(entries):
        if str(version) in (str(entry["version"]), entry.get("model_id")):
            return {"model": store["engine"].get("first")} | entry  # format 1 names none
    kept = listing([str(entry["version"]) for entry in entries]) or "none yet"
    raise UserError(f"Version {version} has not been kept. These have: {kept}.")


def roll_back(store: Store, version: int | str) -> HistoryEntry:
    """Restore the models as of that version of the champion, and drop the unfinished chunk.

    At the next start, later labels leave the long memories and the profiles too. The offsets stay,
    so the labels since then are learned again only if they are replayed.
    """
    entry, engine = find_version(store, version), store["engine"]
    published = store.get(model_section(engine.get("first", "")), {}).get("version", 0)
    for name, state in store[f"history/{entry['number']}"].items():
        # An answer's version never goes back, so that one number never means two models.
        latest = max(store[model_section(name)]["version"], published * (name == entry["model"]))
        store[model_section(name)] = state | {"version": latest + 1}
    for section in [name for name in store if name.startswith("comparison/")]:
        del store[section]
    store["engine"] = _without_unlearned_rows(engine) | {"first": entry["model"]}
    store[ROLLED_BACK] = store.get(f"history-labels/{entry['number']}", {})
    forget_fingerprints(store)
    return entry


def _keep(engine: Engine, store: Store, number: int, now: float) -> HistoryEntry:
    models = {model.name: store.get(model_section(model.name)) for model in engine.models}
    store[f"history/{number}"] = {name: state for name, state in models.items() if state}
    store[f"history-labels/{number}"] = engine.stage.profiles.label_statistics()
    champion = engine.models.champion
    return {
        "number": number,
        "time": now,
        "model": champion.name,
        "model_id": champion.id,
        "version": champion.version,
        "learned": engine.trainer.rows_learned,
        "gmean": engine.quality().gmean,
    }


def _without_unlearned_rows(engine: dict[str, Any]) -> dict[str, Any]:
    """The engine's section without the unfinished chunk, or any other sample of labelled rows."""
    if is_format_1(engine):
        return engine | {"chunks": {"rows": None, "on_trial": []}}
    admission = engine["trainer"]["admission"] | {"held": []}
    trainer = engine["trainer"] | {"chunk": None, "sampled": None, "admission": admission}
    return engine | {"trainer": trainer, "selector": engine["selector"] | {"sample": None}}
