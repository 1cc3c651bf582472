"""The Docker, Compose, Kubernetes and systemd files pass their validators, and typos do not."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from imbframe.daemon.settings import PREFIX, Settings, load_settings
from tests.support.records import labels_of, stream, unlabelled
from tests.support.tools import DEPLOY, complaint, misspelt, passes

COMPOSE, DOCKERFILE = DEPLOY / "compose/compose.yaml", DEPLOY / "docker/Dockerfile"
SERVICES = yaml.safe_load(COMPOSE.read_text())["services"]
PATH = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])


def test_compose_is_valid_with_ports_on_loopback_and_mounts_that_exist(tmp_path):
    stack = json.loads(passes("docker-compose", "-f", COMPOSE, "config", "--format", "json"))
    services = stack["services"].values()
    assert {port["host_ip"] for s in services for port in s.get("ports", ())} == {"127.0.0.1"}
    paths = [
        Path(v["source"]) for s in services for v in s.get("volumes", ()) if v["type"] == "bind"
    ]
    paths += [
        Path(s["build"]["context"], s["build"]["dockerfile"]) for s in services if "build" in s
    ]
    assert [path for path in paths if not path.exists()] == []

    wrong = misspelt(COMPOSE.read_text(), "stop_grace_period", "stop_grace")
    assert "stop_grace" in complaint("docker-compose", "-f", "-", "config", "-q", input=wrong)


@pytest.mark.slow
def test_the_compose_feed_sends_what_the_compose_daemon_learns(own_kafka, monkeypatch, tmp_path):
    """Their own command and settings, outside containers and without the pace."""
    for name, value in SERVICES["learner"]["environment"].items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("IMBFRAME_BROKERS", own_kafka.address)
    settings = load_settings()
    (command,) = SERVICES["feed"]["command"]
    command = misspelt(command, "/payments.py |", f"{COMPOSE.parent}/payments.py | head -n 300 |")
    command = misspelt(misspelt(command, "entrypoint", "imbframe"), "--rate 500", "")
    passes("sh", "-c", command, env=os.environ | {"PATH": PATH}, cwd=tmp_path)

    records, labels = (
        own_kafka.answers(*settings.input, 300),
        own_kafka.answers(*settings.labels, 300),
    )
    assert len({r["id"] for r in records} & {label["id"] for label in labels}) == 300
    assert {label[settings.label] for label in labels} == {"ok", "fraud"}


def test_every_variable_in_deploy_is_a_setting():
    files = [DOCKERFILE, COMPOSE, DEPLOY / "systemd/imbframe.service"]
    names = {name for file in files for name in re.findall(rf"{PREFIX}(\w+)", file.read_text())}
    assert {"STATE", "BROKERS"} <= names <= set(map(str.upper, Settings.model_fields))


@pytest.fixture(scope="module")
def rendered():
    return passes("kubectl", "kustomize", DEPLOY / "kubernetes")


def test_kubernetes_objects_fit_the_schema_and_a_typo_does_not(rendered, tmp_path):
    (tmp_path / "right.yaml").write_text(rendered)
    verdicts = passes("kubernetes-validate", "--strict", tmp_path / "right.yaml")
    assert verdicts.count("INFO") == rendered.count("\nkind: ")  # it only warns of unknown kinds

    (tmp_path / "wrong.yaml").write_text(misspelt(rendered, "livenessProbe", "livelinessProbe"))
    assert "liveliness" in complaint("kubernetes-validate", "--strict", tmp_path / "wrong.yaml")


def test_kubernetes_runs_one_learner_on_a_volume_and_scorers_on_the_same_settings(rendered):
    objects = {item["kind"]: item for item in yaml.safe_load_all(rendered)}
    learner = objects["StatefulSet"]["spec"]
    for role, workload in {"learner": learner, "scorer": objects["Deployment"]["spec"]}.items():
        pod = workload["template"]["spec"]
        (container,) = pod["containers"]
        mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        _, file, *flags = container["args"]
        settings = load_settings(DEPLOY / "kubernetes" / Path(file).name)
        settings.require("brokers", "input", "output")

        source = volumes[mounts[str(Path(file).parent)]]["configMap"]["name"]
        assert (source, flags) == (objects["ConfigMap"]["metadata"]["name"], ["--role", role])
        assert container["ports"][0]["containerPort"] == settings.metrics_port
        assert (pod["enableServiceLinks"], "emptyDir" in volumes[mounts["/tmp"]]) == (False, True)
        if role == "learner":
            state = re.search(r"IMBFRAME_STATE=(\S+)", DOCKERFILE.read_text())[1]
            claims = [claim["metadata"]["name"] for claim in learner["volumeClaimTemplates"]]
            assert (learner["replicas"], claims) == (1, [mounts[state]])


def test_the_systemd_unit_verifies_and_a_typo_does_not(tmp_path):
    unit = tmp_path / "imbframe.service"
    text = (DEPLOY / "systemd" / unit.name).read_text()
    text = misspelt(text, "/opt/imbframe/bin", str(Path(sys.executable).parent))  # it must exist
    command = "systemd-analyze", "verify", "--recursive-errors=no", unit
    unit.write_text(text)
    passes(*command)
    unit.write_text(misspelt(text, "TimeoutStopSec", "StopTimeoutSec"))
    assert "StopTimeoutSec" in complaint(*command)


def test_the_dockerfile_passes_its_linter_and_a_typo_does_not(tmp_path):
    passes("dockerfile-utils", "lint", DOCKERFILE)
    wrong = tmp_path / "Dockerfile"
    wrong.write_text(misspelt(DOCKERFILE.read_text(), "--start-period", "--startperiod"))
    assert "startperiod" in complaint("dockerfile-utils", "lint", wrong)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_daemon_compiles_nothing_after_the_images_build_step(
    own_kafka, deploy, monkeypatch, tmp_path
):
    built, used = tmp_path / "kernels", tmp_path / "tmp/kernels"
    monkeypatch.setenv("PATH", PATH)
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(built))
    subprocess.run([sys.executable, DEPLOY / "docker/compile_kernels.py"], check=True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(used))
    (tmp_path / "bin").mkdir()
    passes("sh", shutil.copy(DEPLOY / "docker/entrypoint", tmp_path / "bin"), "--version")

    models = SERVICES["learner"]["environment"]["IMBFRAME_MODEL"].split(",")
    site, records = deploy(own_kafka, model=models, labels=own_kafka.topic("labels")), stream(6000)
    for part in (records[:3000], records[3000:]):  # the second start reads the state
        daemon = site.start(process=True)
        site.send(unlabelled(part))
        own_kafka.send(site.settings["labels"], labels_of(part))
        daemon.await_metric("learned_rows_total", len(part))
        daemon.stop()
    before, after = ({file.name for file in cache.rglob("*.nbc")} for cache in (built, used))
    assert before
    assert after ^ before == set()
