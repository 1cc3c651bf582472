"""The names that `imbframe` exports lazily have their types for a type checker."""

import subprocess
import sys

import pytest

import imbframe


@pytest.mark.slow
def test_a_type_checker_knows_every_exported_name(tmp_path):
    names = imbframe.__all__
    lines = [f"from imbframe import {name}\nreveal_type({name})\n" for name in names]
    (script := tmp_path / "program.py").write_text("".join(lines))
    found = subprocess.run([sys.executable, "-m", "mypy", script], capture_output=True, text=True)
    revealed = [line for line in found.stdout.splitlines() if "Revealed type" in line]
    assert (found.returncode, len(revealed)) == (0, len(names)), found.stdout
    for name, line in zip(names, revealed, strict=True):
        if name == "load":
            assert line.endswith('-> imbframe.trained.model.TrainedModel"')
        else:
            assert "-> imbframe.methods." in line
            assert line.endswith(f'.{name}"')
