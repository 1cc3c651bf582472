"""Child processes that run a module of this package."""

import os
import sys
from collections.abc import Mapping
from subprocess import Popen
from typing import Any


def run_module(
    module: str, *arguments: str, env: Mapping[str, str] = os.environ, **options: Any
) -> Popen[Any]:
    """Start it with this process's import path: `-m` alone would add the working directory."""
    env = {**env, "PYTHONPATH": os.pathsep.join(sys.path)}
    return Popen([sys.executable, "-P", "-m", module, *arguments], env=env, **options)
