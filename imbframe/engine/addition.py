"""Models that are trained on a file for an existing state, and must read rows as it does."""

import logging
from typing import Any

import msgspec

from imbframe.engine.engine import Engine
from imbframe.engine.fields.schema import Field
from imbframe.engine.labels.classes import Classes
from imbframe.engine.migration import upgrade_store
from imbframe.engine.models.saved_models import SavedModels, without_row_keys
from imbframe.engine.settings import EngineSettings, folded
from imbframe.engine.store import Overlay, Store, model_names, model_section
from imbframe.errors import UserError, listing
from imbframe.plugin.features import Stream

log = logging.getLogger(__name__)


class Addition:
    """Prepares an engine to train challengers with a state's classes, field types and features.

    Attributes:
        settings: Those given, with only the models that the state lacks.
    """

    def __init__(self, settings: EngineSettings, store: Store) -> None:
        upgrade_store(store := Overlay(store), settings)
        self._saved = store["engine"]
        self._has_scorers = store.get("daemon", {}).get("role") == "learner"
        present = set(map(folded, model_names(store)))
        if not (models := [name for name in settings.model if folded(name) not in present]):
            raise UserError(
                f"That directory already holds a state, with {listing(settings.model)}. To add a "
                "challenger to it, name another --model. To start anew, move it away."
            )
        if len(labels := Classes(settings, self._saved["classes"]).labels) < 2:
            raise UserError(
                "That state has yet to learn two classes. Move it away, and start anew."
            )
        self._fields = msgspec.convert(self._saved["schema"], list[Field])
        kinds = {field.name: field.parser.kind for field in self._fields if field.status == "live"}
        features = settings.features.model_copy(update={"types": kinds | settings.features.types})
        changes = {"model": models, "classes": labels, "features": features}
        self.settings = settings.model_copy(update=changes)

    def prepare(self, engine: Engine) -> None:
        """Give a new engine, which has `settings`, the state's codes and names for everything."""
        engine.classes.activate(engine.classes.fixed)
        engine.schema.presets = {
            field.name: field.parser for field in self._fields if field.parser.kind == "category"
        }
        engine.stage.catalogue.has_scorers = self._has_scorers
        stream = msgspec.convert(self._saved.get("features", {}).get("stream", {}), Stream)
        is_enabled = self._saved["selector"]["state"]["is_enabled"]
        engine.selector.follow(stream, is_enabled=is_enabled)

    @staticmethod
    def trained(engine: Engine) -> dict[str, Any]:
        """The sections that `adopt` takes."""
        return {model_section(own.name): without_row_keys(own.get_state()) for own in engine.models}


def adopt(store: Store, added: Store, settings: EngineSettings) -> None:
    """Put the models of an `Addition` into the store."""
    for name in model_names(added):
        upgrade_store(store, settings)
        section = model_section(name)
        if section in store:
            log.warning("The state has %s already, so the one trained on a file is left out.", name)
        else:
            log.info("%s has been trained on a file, and joins the state.", name)
            SavedModels(store).write({section: added[section]})
