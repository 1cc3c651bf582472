"""A private copy of a state directory's last checkpoint."""

from pathlib import Path

from imbframe.engine.continuation import Continuation
from imbframe.engine.history import find_version
from imbframe.engine.migration import saved_settings, upgrade_store
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.settings import MOST_ENTITIES, EngineSettings
from imbframe.engine.store import Overlay, model_section
from imbframe.errors import UserError
from imbframe.io.state import StateFile
from imbframe.plugin.registry import Registry


def open_checkpoint(
    directory: Path, given: EngineSettings, version: int | str | None, *, evicts: bool
) -> Continuation:
    """A private copy of the last checkpoint. What is set in `given` beats its own settings."""
    with StateFile(directory, create=False, read_only=True) as file:
        if "engine" not in (store := Overlay(file)):
            raise UserError(f"{directory} holds no model yet.")
        settings = saved_settings(store, given)
        if not evicts:
            features = settings.features.model_copy(update={"max_entities": MOST_ENTITIES})
            settings = settings.model_copy(update={"features": features})
        upgrade_store(store, settings)
        model = store[model_section(name := store["engine"]["first"])]
        if version is not None and str(version) not in (str(model["version"]), model.get("id")):
            entry = find_version(store, version)
            model = store[f"history/{entry['number']}"][name := entry["model"]]
        return Continuation(ModelSpec(name, settings, Registry()), model, store)
