"""Fill numba's cache, by replaying a short stream through every installed component."""

import warnings

from imbframe.cli.demo.payments import payments
from imbframe.engine.batch import Columns
from imbframe.engine.recipe import recipes
from imbframe.engine.replay import Replay
from imbframe.engine.settings import EngineSettings
from imbframe.plugin.registry import Registry

CHUNK = 500


def specs(registry: Registry) -> list[str]:
    """Each classifier, and each sampler and selector in front of one."""
    endings = {"classifier": "", "sampler": "+tree", "selector": "+tree"}
    return [entry.name + endings[entry.kind] for entry in registry if entry.kind in endings]


def replay(spec: str, registry: Registry) -> None:
    """With late labels and a drift, which have kernels of their own."""
    (recipe,) = recipes(EngineSettings(model=[spec], chunk=CHUNK), registry)
    batches = (
        Columns({name: [record[name] for record in records] for name in records[0]})
        for records in payments(CHUNK * (30 if recipe.is_stream else 3))
    )
    run = Replay([recipe], delay=100)
    for _ in run.run(batches):
        pass
    run.results()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    registry = Registry()
    for spec in specs(registry):
        print(spec, flush=True)
        replay(spec, registry)
