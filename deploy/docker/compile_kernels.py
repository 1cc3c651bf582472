"""Fill numba's cache, by taking a short stream through every installed component."""

import warnings
from collections.abc import Iterator
from typing import Any

from imbframe.cli.demo.payments import payments
from imbframe.engine.batch import Columns
from imbframe.engine.engine import Engine
from imbframe.engine.recipe import Recipe, recipes
from imbframe.engine.replay import Replay
from imbframe.engine.settings import EngineSettings
from imbframe.plugin.registry import Registry

CHUNK = 500
ENDINGS = {"classifier": "", "sampler": "+tree", "selector": "+tree"}  # that make a name a model


def batches(chunks: int) -> Iterator[Columns]:
    for records in payments(CHUNK * chunks):
        yield Columns({name: [record[name] for record in records] for name in records[0]})


def replay(models: list[Recipe]) -> None:
    """With late labels and drifts, which have kernels of their own."""
    run = Replay(models, delay=100)
    for _ in run.run(batches(30 if models[0].is_stream else 3)):
        pass
    run.results()


def restart(models: list[Recipe]) -> None:
    """What only a daemon does: read waiting rows back from the state, and let them expire."""
    store: dict[str, Any] = {}
    engine = Engine(models, store, late=True)
    for batch in batches(3):
        engine.process(batch)
    engine.save()
    Engine(models, store, late=True).advance(2.0 * engine.settings.late_labels.max_age)


def main() -> None:
    registry = Registry()

    def models(spec: str, **settings: Any) -> list[Recipe]:
        return recipes(EngineSettings(model=[spec], chunk=CHUNK, **settings), registry)

    for entry in registry:
        if entry.kind in ENDINGS:
            print(entry.name, flush=True)
            replay(models(entry.name + ENDINGS[entry.kind]))
    replay(models("hoeffding-tree", decision={"budget": 0.05}))
    restart(models("hoeffding-tree"))


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
