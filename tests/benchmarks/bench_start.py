"""How long commands take to start, beside the imports that they cannot do without."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import imbframe
from tests.benchmarks.harness import heading, row, timed
from tests.benchmarks.streams import shaped

REPEATS = 7  # each time is the best of so many


def install_read_only(folder):
    """A copy of the package that has no place for numba's cache."""
    copy = folder / "imbframe"
    shutil.copytree(Path(imbframe.__file__).parent, copy, ignore=lambda *_: ["__pycache__"])
    for package in list(copy.rglob("__init__.py")):
        package.with_name("__pycache__").touch()  # a file of that name stops even root


def main(folder):
    install_read_only(folder)
    X, y, _ = shaped(3000, 10)
    header = ",".join([*(f"x{j}" for j in range(10)), "label"])
    np.savetxt(folder / "small.csv", np.c_[X, y], "%.5g", ",", header=header, comments="")
    variables = {"XDG_CACHE_HOME": f"{folder}/cache", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
    variables |= {"NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": ""}

    def python(*arguments):
        options = {"cwd": folder, "env": os.environ | variables, "capture_output": True}
        return subprocess.run([sys.executable, *arguments], check=True, **options).stderr

    def seconds(*arguments):
        return timed(lambda: python(*arguments), REPEATS)[0]

    heading(
        "Starting from a read-only install", "", "Seconds", "Imports alone", "Ratio", "Compiles"
    )
    floor, ours = seconds("-c", "import typer"), seconds("-m", "imbframe", "--help")
    row("`--help`, beside Typer", ours, floor, ours / floor, "")
    floor = seconds("-c", "import sklearn.base, numba")
    for model in ("blend", "ecisd"):
        command = "-m", "imbframe", "evaluate", "small.csv", "--model", model
        for name, repeats in (("first", 1), ("later", REPEATS)):
            ours, log = timed(lambda command=command: python(*command), repeats)
            row(f"`evaluate`, `{model}`, {name}", ours, floor, ours / floor, b"Compiling" in log)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
