"""docs/tutorial.md, run as it is written."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import free_port, until
from tests.support.tools import ROOT

pytestmark = pytest.mark.long


def test_the_tutorial_goes_from_a_raw_file_through_a_backtest_to_a_live_topic(tmp_path, kafka):
    topics = {name: kafka.topic(name) for name in ("payments", "verdicts")}
    topics["outcomes"], text = (
        f"{topics['payments']}-outcomes",
        (ROOT / "docs/tutorial.md").read_text(),
    )
    for old, new in {"localhost:9092": kafka.address, **topics}.items():
        text = re.sub(rf'(?<="){old}(?=")|(?<=--topic ){old}', new, text)
    *steps, last = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = {
        "cwd": tmp_path,
        "env": os.environ | {"PATH": path, "IMBFRAME_METRICS_PORT": str(free_port())},
    }
    done = subprocess.run(
        ["bash", "-euc", "\n".join(steps)], capture_output=True, text=True, **shell
    )
    assert done.returncode == 0, done.stderr
    assert "times this card's usual" in done.stdout
    assert "before the checkpoint" not in done.stderr
    report = (tmp_path / "report.html").read_text()
    assert re.search(r"most important features of.*?<th[^>]*>amount<", report, re.DOTALL)

    with subprocess.Popen(["bash", "-c", f"exec {last}"], **shell) as daemon:
        try:
            until(lambda: daemon.poll() is not None or kafka.read(topics["verdicts"]), 240)
            answers = kafka.answers(topics["verdicts"], 1000)
        finally:
            daemon.terminate()
    assert daemon.returncode == 0
    with (tmp_path / "answers.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row, own in zip(rows, answers, strict=True):
        assert [row[name] for name in ("id", "band", "model_id")] == [
            own["id"],
            own["band"],
            own["model_id"],
        ]
        assert float(row["p_fraud"]) == pytest.approx(own["probabilities"]["fraud"])
        assert row["reason_1"] == own.get("reasons", [{"text": ""}])[0]["text"]
    assert {row["band"] for row in rows} == {"approve", "review", "decline"}
