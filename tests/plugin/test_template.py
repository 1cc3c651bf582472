"""`imbframe plugins new`, and the tutorial that starts with it."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from imbframe.metrics import auc
from tests.support.servers import free_port, until

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("folder", ["my-model", "imbframe-my-model"])
def test_a_new_plugin_passes_the_kit(folder, tmp_path, cli, install):
    assert cli("plugins", "new", tmp_path / folder)[0] == 0
    project = tomllib.loads((tmp_path / folder / "pyproject.toml").read_text())["project"]
    module = project["entry-points"]["imbframe"]["my-model"]
    install(project["name"], (tmp_path / folder / "src" / module / "__init__.py").read_text())

    assert cli("plugins", "check", "imbframe-my-model") == (
        0,
        "ok my-model passes 10 of 10 checks ok my-model-streaks passes 3 of 3 checks",
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("My Model", "cannot name a plugin"),
        ("a+b", "cannot name a plugin"),
        ("ecisd", "taken by imbframe."),
        ("aue2", "taken by imbframe-rivals"),
        ("full", "is not empty"),
        ("full/file", "Cannot write the plugin"),
    ],
)
def test_a_bad_name_or_a_used_folder_is_refused(name, message, tmp_path, cli):
    (tmp_path / "full").mkdir()
    (tmp_path / "full/file").write_text("mine")
    code, words = cli("plugins", "new", tmp_path / name)

    assert (code, message in words) == (1, True), words
    assert [path.name for path in tmp_path.rglob("*")] == ["full", "file"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_tutorial_works_beside_the_wheel_in_a_clean_environment(tmp_path, kafka):
    venv, home, uv = tmp_path / "venv", tmp_path / "home", ROOT / ".uv/bin/uv"
    home.mkdir()
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    environment["PATH"] = f"{venv}/bin{os.pathsep}{os.environ['PATH']}"
    environment["IMBFRAME_METRICS_PORT"] = str(free_port())

    def run(*command):
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(uv, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, ROOT)
    run(uv, "venv", "--python", sys.executable, venv)
    run(uv, "pip", "install", "--python", venv, "pip", *tmp_path.glob("*.whl"))

    tutorial = (ROOT / "docs/plugins.md").read_text().split("\n## ")[1]
    topics = {"payments": kafka.topic("payments"), "scores": kafka.topic("scores")}
    kafka.create(f"{topics['scores']}.dead-letters")
    for old, new in {"localhost:9092": kafka.address, **topics}.items():
        tutorial = re.sub(rf"(--\w+) {old}\b(?!\.)", rf"\1 {new}", tutorial)
    *steps, last = re.findall(r"```sh\n(.*?)```", tutorial, re.S)
    output = run("bash", "-euc", "\n".join(steps))
    assert re.search(r"\b14 passed", output)
    assert "my-model passes 10 of 10 checks" in output
    (evaluated,) = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    assert evaluated["auc"] > 0.9
    run(
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--python-executable",
        venv / "bin/python",
        "my-model",
    )

    with subprocess.Popen(["bash", "-c", f"exec {last}"], cwd=home, env=environment) as daemon:
        try:
            until(lambda: daemon.poll() is not None or kafka.read(topics["scores"]), 300)
            answers = kafka.answers(topics["scores"], 5000)
        finally:
            daemon.terminate()
    labels = [int(line[-1]) for line in (home / "payments.csv").read_text().split()[1:]]
    assert daemon.returncode == 0
    assert {each["model"] for each in answers} == {"my-model"}
    scores = [each["probabilities"]["1"] for each in answers[1000:]]
    assert auc(labels[1000:], scores) == pytest.approx(evaluated["auc"], abs=1e-6)
