"""`demo`, `state`, and how the command line starts."""

import json
import re
import subprocess
import sys

import pytest

from tests.support.records import answer, make_engine, stream, unlabelled


def test_help_needs_none_of_the_heavy_libraries():
    code = "import sys, imbframe.cli.app; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "sklearn", "pydantic", "confluent_kafka"}


@pytest.mark.long
def test_the_demo_ends_by_itself_and_shows_the_drifts_in_plain_lines(imbframe, monkeypatch):
    monkeypatch.setenv("IMBFRAME_LABEL", "meant-for-another-daemon")
    result = imbframe("demo", "--rows", 15_000)
    assert result.code == 0, result.err
    assert "\x1b" not in result.out
    assert "15,000 records answered, 0 dead letters." in result.out
    before, lowest = re.search(r"5,000: G-mean went from (\S+) down to (\S+),", result.out).groups()
    assert float(before) > 0.98
    assert float(lowest) < 0.9


def test_state_is_shown_while_running_and_rolled_back_when_stopped(imbframe, kafka, deploy):
    site, good, probe = deploy(kafka), stream(1000), unlabelled(stream(20, seed=2))
    site.send(good)
    daemon = site.start()
    site.answers(1000)
    daemon.stop()
    daemon = site.start()
    site.send([r | {"label": 1 - r["label"]} for r in stream(1000, seed=1)])
    site.answers(2000)

    shown = json.loads(imbframe("state", "show", "--state", site.state, "--json").out)
    assert shown["positions"] == [{"topic": site.input, "partition": 0, "offset": 1000}]
    assert (shown["classes"], shown["history"][0]["version"]) == ([0, 1], 5)
    assert "colour (category)" in imbframe("state", "show", "--state", site.state).out
    assert "Another imbframe process" in imbframe("state", "rollback", 5, "--state", site.state).err

    daemon.stop()
    assert imbframe("state", "rollback", 5, "--state", site.state).code == 0
    site.start()
    site.send(probe)
    expected = answer(make_engine(), good + probe)[1000:]
    assert site.answers(2020)[2000:] == [a | {"version": 11} for a in expected]


def test_state_show_does_not_make_a_state(imbframe, tmp_path):
    assert "holds no state.sqlite" in imbframe("state", "show", "--state", tmp_path / "typo").err
    assert not (tmp_path / "typo").exists()
