"""Outside programs, which `.ci/tools` installs. A test skips without its own, but fails in CI."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEPLOY, TOOLS = ROOT / "deploy", ROOT / ".tools"


def tool(name):
    path = [str(TOOLS / "bin"), str(TOOLS / "node_modules/.bin"), *os.get_exec_path()]
    return shutil.which(name, path=os.pathsep.join(path)) or missing(name)


def missing(name):
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    give_up(f"{name} is not installed; .ci/tools installs it")


def attempt(name, *arguments, **options):
    command = [tool(name), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def passes(name, *arguments, **options):
    """Run a program that must succeed, and return what it printed."""
    done = attempt(name, *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def complaint(name, *arguments, **options):
    """Run a program that must fail, and return what it said."""
    done = attempt(name, *arguments, **options)
    assert done.returncode != 0, f"{name} saw nothing wrong"
    return done.stdout + done.stderr


def misspelt(text, right, wrong):
    assert right in text
    return text.replace(right, wrong, 1)
