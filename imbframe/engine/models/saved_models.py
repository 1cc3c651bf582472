"""Models in the store. A long memory is kept apart, once, and only its changes are written."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from imbframe.engine.models.served import ServedModel
from imbframe.engine.store import Store, model_names, model_section
from imbframe.engine.table_log import TableLog
from imbframe.methods.numerics.long_memory import ROW

State = dict[str, Any]


class SavedModels:
    """Reads and writes the sections "model/NAME", which then lack their memories' tables.

    So the copies in the history lack them too. One that is rolled back to gets the present table,
    of which it leaves out the rows that came after it.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        # By section, the table's "rows" as they are in the store.
        self._written: dict[str, Any] = {}

    def comparison(self, model: ServedModel) -> State | None:
        """That of a challenger with the champion."""
        return self._store.get(f"comparison/{model.name}")

    def forget_comparison(self, model: ServedModel) -> None:
        self._store.pop(f"comparison/{model.name}", None)

    def read(self, model: ServedModel) -> State | None:
        """Load a model's metrics. Returns its state, if it has one."""
        model.metrics.load(self._store)
        state = model.saved_state(self._store)
        for section, features, memory in _memories(model.name, state) if state else ():
            log = TableLog(section, self._store)
            if not log.header:
                continue
            size, widths = log.header["size"], log.header["widths"]
            rows, X = np.zeros((size, widths[0]), np.uint8), np.zeros((size, widths[1]), np.float32)
            log.load({"rows": rows, "x": X})
            if (saved := log.header["features"]) != features:  # it has been replaced since
                columns = [saved.index(own) if own in saved else -1 for own in features]
                X = np.where(np.array(columns) >= 0, X[:, columns], np.nan)
            memory["table_seen"] = log.header["seen"]
            memory["table"], self._written[section] = {"rows": rows, "x": X}, rows
        return state

    def write(self, sections: Store) -> None:
        """Write a model's sections."""
        for name in model_names(sections):
            self._move_tables(name, sections[model_section(name)])
        self._store.update(sections)

    def _move_tables(self, name: str, state: State) -> None:
        sections = set()
        for section, features, memory in _memories(name, state):
            table, memory["table"] = memory["table"], None
            self._write_table(section, features, table, memory["seen"])
            sections.add(section)
        for section in [own for own in self._written if own.rpartition("/")[0] == f"memory/{name}"]:
            if section not in sections:
                TableLog(section, self._store).delete()
                del self._written[section]

    def _write_table(self, section: str, features: list[Any], table: State, seen: int) -> None:
        log, rows = TableLog(section, self._store), table["rows"]
        earlier = self._written.get(section, rows[:0])
        if log.header and (log.header["features"] != features or not 0 < len(earlier) <= len(rows)):
            log.delete()
            log, earlier = TableLog(section, self._store), rows[:0]
        is_changed = np.ones(len(rows), bool)
        is_changed[: len(earlier)] = (
            rows[: len(earlier)].view(np.int64) != earlier.view(np.int64)
        ).any(axis=1)
        widths = [rows.shape[1], table["x"].shape[1]]
        log.header |= {"size": len(rows), "widths": widths, "features": features, "seen": seen}
        if is_changed.any():
            log.save(table, len(rows), np.flatnonzero(is_changed))
        self._written[section] = rows


def without_row_keys(state: State) -> State:
    """A model's state for another stream, whose records' numbers must replace none of its rows."""
    for *_, memory in _memories("", state):
        memory["table"]["rows"].ravel().view(ROW)["key"] = 0
    return state


def _memories(name: str, state: State) -> Iterator[tuple[str, list[Any], State]]:
    """The section, the features and the state of each long memory of a model's pipelines."""
    pipelines = {"serving": state["serving"], "trial": state["replacement"]["pipeline"]}
    for role, pipeline in pipelines.items():
        for number, memory in enumerate(_find(pipeline and pipeline["model"].get("classifier"))):
            yield f"memory/{name}/{role}{number}", [[*own] for own in pipeline["features"]], memory


def _find(state: Any) -> Iterator[State]:
    if isinstance(state, dict):
        if isinstance(memory := state.get("long_memory"), dict) and "table" in memory:
            yield memory
        for inner in state.values():
            yield from _find(inner)
