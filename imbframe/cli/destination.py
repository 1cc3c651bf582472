"""Where `imbframe evaluate` saves what it has learned: nowhere, in a new state, or beside one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from imbframe.engine.addition import Addition
from imbframe.engine.engine import Engine
from imbframe.engine.evaluation.prequential import PrequentialEvaluator
from imbframe.engine.settings import EngineSettings
from imbframe.errors import listing
from imbframe.io.state import ADDED, FILE_NAME, StateFile, new_state

log = logging.getLogger(__name__)


class Destination:
    """Where `evaluate` saves its models. This base class saves nothing.

    Attributes:
        settings: Those to learn with.
        is_kept: Whether the models are saved.
    """

    is_kept = False

    def __init__(self, settings: EngineSettings) -> None:
        self.settings = settings

    def prepare(self, engine: Engine) -> None:
        """Is called before the first row."""

    def save(self, evaluator: PrequentialEvaluator) -> None:
        """Is called after the last."""


class _NewState(Destination):
    is_kept = True

    def __init__(self, settings: EngineSettings, store: StateFile) -> None:
        self.settings, self._store = settings, store

    def save(self, evaluator: PrequentialEvaluator) -> None:
        self._store.update(evaluator.learned())
        self._store.commit()  # now, so that a challenger's failure or the report's loses no model


class _ExistingState(Destination):
    """Saves challengers beside a state, for its daemon's next start: that may hold the lock."""

    is_kept = True

    def __init__(self, addition: Addition, directory: Path) -> None:
        self.settings, self._addition, self._directory = addition.settings, addition, directory

    def prepare(self, engine: Engine) -> None:
        self._addition.prepare(engine)

    def save(self, evaluator: PrequentialEvaluator) -> None:
        with StateFile(self._directory / ADDED) as added:
            added.update(self._addition.trained(evaluator.engine))
            added.commit()
        models = listing(self.settings.model)
        log.info("Add %s to the daemon's models, and start it again.", models)


@contextmanager
def open_destination(directory: Path | None, settings: EngineSettings) -> Iterator[Destination]:
    """Open the destination that `--state` names."""
    if directory is None:
        yield Destination(settings)
    elif addition := _addition(directory, settings):
        yield _ExistingState(addition, directory)
    else:
        with new_state(directory) as store:
            yield _NewState(settings, store)


def _addition(directory: Path, settings: EngineSettings) -> Addition | None:
    if not (directory / FILE_NAME).exists():
        return None
    with StateFile(directory, read_only=True) as store:
        return Addition(settings, store) if "engine" in store else None
