"""Earlier models, kept in the store so that an operator can go back to one."""

from typing import Any

from imbframe.engine.engine import ROLLED_BACK, Engine
from imbframe.engine.labels.pending import forget_fingerprints
from imbframe.engine.migration import is_format_1
from imbframe.engine.store import Store
from imbframe.errors import UserError

_SPANS = (60, 3600, 86_400, 604_800)  # a minute, an hour, a day and a week
_KEPT = 3  # of each span, how many of the latest keep their first copy


def record_history(engine: Engine, store: Store, now: float) -> None:
    """Keep a copy of the models that have just been saved, at most one a minute."""
    entries, version = store.get("history", []), engine.models.champion.version
    if not version or (
        entries and (entries[-1]["version"] == version or now // 60 == entries[-1]["time"] // 60)
    ):
        return
    models = {model.name: store.get(f"model/{model.name}") for model in engine.models}
    number = entries[-1]["number"] + 1 if entries else 1
    store[f"history/{number}"] = {name: state for name, state in models.items() if state}
    store[f"history-labels/{number}"] = engine.stage.profiles.label_statistics()
    gmean = engine.quality().gmean
    entry = {
        "number": number,
        "time": now,
        "version": version,
        "learned": engine.trainer.rows_learned,
    }
    entries = [*entries, entry | {"gmean": gmean}]

    kept: set[int] = set()
    for span in _SPANS:
        firsts = {entry["time"] // span: entry["number"] for entry in reversed(entries)}
        kept.update(sorted(firsts.values())[-_KEPT:])
    for entry in entries:
        if entry["number"] not in kept:
            del store[f"history/{entry['number']}"]
            store.pop(f"history-labels/{entry['number']}", None)  # format 1 has none
    store["history"] = [entry for entry in entries if entry["number"] in kept]


def roll_back(store: Store, version: int) -> dict[str, Any]:
    """Restore the models as of that version of the champion, and drop the unfinished chunk.

    At the next start, later labels leave the long memories and the profiles too. The offsets stay,
    so the labels since then are learned again only if they are replayed.
    """
    entries = {entry["version"]: entry for entry in store.get("history", [])}
    if version not in entries:
        kept = ", ".join(map(str, entries)) or "none yet"
        raise UserError(f"Version {version} has not been kept. These have: {kept}.")
    for name, state in store[f"history/{entries[version]['number']}"].items():
        # An answer's version never goes back, so that one number never means two models.
        store[f"model/{name}"] = state | {"version": store[f"model/{name}"]["version"] + 1}
    store["engine"] = _without_unlearned_rows(store["engine"])
    store[ROLLED_BACK] = store.get(f"history-labels/{entries[version]['number']}", {})
    forget_fingerprints(store)
    return entries[version]


def _without_unlearned_rows(engine: dict[str, Any]) -> dict[str, Any]:
    """The engine's section without the unfinished chunk, or any other sample of labelled rows."""
    if is_format_1(engine):
        return engine | {"chunks": {"rows": None, "on_trial": []}}
    admission = engine["trainer"]["admission"] | {"held": []}
    trainer = engine["trainer"] | {"chunk": None, "admission": admission}
    return engine | {"trainer": trainer, "selector": engine["selector"] | {"sample": None}}
