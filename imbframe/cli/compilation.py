"""The first start, at which numba compiles the kernels: a notice, and a second process to help.

That process runs this module. It compiles the models' kernels into numba's cache, while the command
compiles the engine's.
"""

import atexit
import logging
import os
import sys
from collections.abc import Sequence
from subprocess import DEVNULL
from threading import Thread
from typing import override

from numba.core import event

from imbframe.cli.children import run_module
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.settings import EngineSettings
from imbframe.engine.warm_up import warm_up_estimators
from imbframe.plugin.registry import Registry

log = logging.getLogger(__name__)


def watch_compilation(models: Sequence[str] = ()) -> None:
    """If a kernel turns out to be missing, say so, and compile these models on another core."""
    event.register("numba:compile", _FirstCompilation(models))


class _FirstCompilation(event.Listener):
    has_begun = False

    def __init__(self, models: Sequence[str]) -> None:
        self._models = models

    @override
    def on_start(self, compilation: event.Event) -> None:
        is_ours = compilation.data["dispatcher"].py_func.__module__.startswith("imbframe.")
        if _FirstCompilation.has_begun or not is_ours:
            return
        _FirstCompilation.has_begun = True
        log.info("Compiling the kernels. This takes up to a minute, and is done only once.")
        if self._models and (os.process_cpu_count() or 1) > 1:
            helper = run_module(
                __name__, *self._models, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL
            )
            Thread(target=helper.wait, name="compilation", daemon=True).start()
            atexit.register(helper.kill)

    @override
    def on_end(self, compilation: event.Event) -> None:
        return


if __name__ == "__main__":
    # Blend would start on its boosted trees, which the engine is compiling just then.
    for name in ["ecisd"] * ("blend" in sys.argv) + sys.argv[1:]:
        warm_up_estimators(ModelSpec(name, EngineSettings(), Registry(installed=False)))
