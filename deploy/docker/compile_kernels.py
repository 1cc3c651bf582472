"""Fill numba's cache, by warming up every installed component as a daemon would."""

from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.settings import EngineSettings
from imbframe.engine.warm_up import warm_up, warm_up_features
from imbframe.plugin.registry import Registry

ENDINGS = {"classifier": "", "sampler": "+tree", "selector": "+tree"}  # that make a name a model

registry = Registry()
for entry in registry:
    if entry.kind in ENDINGS:
        print(entry.name, flush=True)
        warm_up(ModelSpec(entry.name + ENDINGS[entry.kind], EngineSettings(), registry))
warm_up(
    ModelSpec("hoeffding-tree", EngineSettings(decision={"budget": 0.05}), registry),
    late_labels=True,
)
warm_up_features(
    ModelSpec("ecisd", EngineSettings(features={"windows": ["count over 1h"]}), registry)
)
