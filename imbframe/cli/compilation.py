"""The first start, at which numba compiles the kernels: a notice, and a second process to help.

That process runs this module. It compiles kernels into numba's cache before the command needs them.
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
from imbframe.engine.settings import EngineSettings, folded
from imbframe.engine.warm_up import warm_up, warm_up_features, warm_up_hoeffding_growth
from imbframe.plugin.registry import Registry

log = logging.getLogger(__name__)

_WITH_HOEFFDING_TREES = {"blend", "ecisd", "ecisd-paper", "hoeffding-tree"}


def watch_compilation(models: Sequence[str] = ()) -> None:
    """If a kernel turns out to be missing, say so, and help with these models on another core."""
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
        log.info("Compiling the kernels. This takes about a minute, and is done only once.")
        if self._models and (os.process_cpu_count() or 1) > 1:
            helper = run_module(
                __name__, *self._models, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL
            )
            Thread(target=helper.wait, name="compilation", daemon=True).start()
            atexit.register(helper.kill)

    @override
    def on_end(self, compilation: event.Event) -> None:
        return


def _compile_ahead(models: Sequence[str]) -> None:
    """In another order than the command, or both processes would compile the same kernels."""
    settings, registry = EngineSettings(), Registry(installed=False)
    if _WITH_HOEFFDING_TREES.intersection(map(folded, models)):
        warm_up_hoeffding_growth()  # the slowest kernel, which the command needs only halfway
    simple = ModelSpec("window-logistic", settings, registry)
    warm_up(simple)  # the engine's, which the command needs after its model's
    warm_up_features(simple)


if __name__ == "__main__":
    _compile_ahead(sys.argv[1:])
