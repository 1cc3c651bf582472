"""Earlier models, kept in the store so that an operator can go back to one."""

from typing import Any

from imbframe.engine.engine import Engine
from imbframe.engine.store import Store
from imbframe.errors import UserError

_SPANS = (60, 3600, 86_400, 604_800)  # the first model of each of the latest three of these stays
_KEPT = 3


def remember(engine: Engine, store: Store, now: float) -> None:
    """Just after `Engine.save`: keep the saved models, if they are the first of this minute."""
    entries, version = store.get("history", []), engine.first.version
    if not version or (
        entries and (entries[-1]["version"] == version or now // 60 == entries[-1]["time"] // 60)
    ):
        return
    models = {c.name: store.get(f"model/{c.name}") for c in engine.contenders}
    number = entries[-1]["number"] + 1 if entries else 1
    store[f"history/{number}"] = {name: state for name, state in models.items() if state}
    gmean = engine.first.board.gmean(len(engine.classes.ids))
    entry = {"number": number, "time": now, "version": version, "learned": engine.learned}
    entries = [*entries, entry | {"gmean": gmean}]

    kept: set[int] = set()
    for span in _SPANS:
        firsts = {entry["time"] // span: entry["number"] for entry in reversed(entries)}
        kept.update(sorted(firsts.values())[-_KEPT:])
    for entry in entries:
        if entry["number"] not in kept:
            del store[f"history/{entry['number']}"]
    store["history"] = [entry for entry in entries if entry["number"] in kept]


def roll_back(store: Store, version: int) -> dict[str, Any]:
    """Put the models back as they were at that version of the first, and drop the unfinished
    chunk. The place in the stream stays, so the labels since then are not learned again."""
    entries = {entry["version"]: entry for entry in store.get("history", [])}
    if version not in entries:
        kept = ", ".join(map(str, entries)) or "none yet"
        raise UserError(f"Version {version} has not been kept. These have: {kept}.")
    for name, state in store[f"history/{entries[version]['number']}"].items():
        # An answer's version never goes back, so that one number never means two models.
        store[f"model/{name}"] = state | {"version": store[f"model/{name}"]["version"] + 1}
    store["engine"] = store["engine"] | {"chunks": {"rows": None, "on_trial": []}}
    return entries[version]
