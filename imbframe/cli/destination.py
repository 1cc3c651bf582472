"""Where `imbframe evaluate` saves what it has learned: nowhere, in a new state, or beside one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from imbframe.engine.addition import Addition
from imbframe.engine.engine import Engine
from imbframe.engine.evaluation.prequential import PrequentialEvaluator
from imbframe.engine.settings import EngineSettings
from imbframe.engine.store import Store
from imbframe.errors import listing
from imbframe.io.state import ADDED, FILE_NAME, StateFile, new_state

log = logging.getLogger(__name__)


class Destination:
    """One that saves nothing.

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

    def __init__(self, settings: EngineSettings, store: Store) -> None:
        self.settings, self._store = settings, store

    def save(self, evaluator: PrequentialEvaluator) -> None:
        self._store.update(evaluator.learned())


class _ExistingState(Destination):
    """Its daemon may hold the lock, so the models wait in another file for its next start."""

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
    """That of `--state`."""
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
