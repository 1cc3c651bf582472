"""The dashboard, the alerts and the scrape settings as files, and their place in the docs."""

import json
import re
import runpy
import shutil

import pytest
import yaml

from imbframe.daemon.catalogue import LATENCY, METRICS
from tests.support.monitoring import ALERTS, DASHBOARD, PANELS, RULES, interpolated, panel_query
from tests.support.tools import DEPLOY, ROOT, TOOLS, complaint, missing, misspelt, passes

DOCS = ROOT / "docs/metrics.md"
NAMES = {LATENCY[0], *(f"imbframe_{name}" for name in METRICS)}


def documented(prefix):
    """The first cell of each table row that begins with such a name, and the second."""
    return dict(re.findall(rf"^\| `({prefix}\w+)` \|([^|]*)\|", DOCS.read_text(), re.MULTILINE))


def test_the_docs_list_exactly_the_metrics_with_their_labels():
    listed = {name: re.findall(r"\w+", labels) for name, labels in documented("imbframe_").items()}
    exported = {f"imbframe_{name}": labels.split() for name, (labels, _) in METRICS.items()}
    assert listed == exported | {LATENCY[0]: []}


def test_each_alert_is_documented_tested_and_says_what_to_do():
    cases = yaml.safe_load(RULES.with_name("rules.test.yml").read_text())["tests"]
    fired = {t["alertname"] for case in cases for t in case["alert_rule_test"] if "exp_alerts" in t}
    advised = {name for name, rule in ALERTS.items() if rule["annotations"].get("action")}
    assert set(ALERTS) == fired == advised == set(documented("Imbframe"))


def test_queries_name_only_metrics_that_exist():
    """A live query cannot show this for the side of an `or` or `unless` that is not needed."""
    text = RULES.read_text() + json.dumps(DASHBOARD)
    assert {name.removesuffix("_bucket") for name in re.findall(r"imbframe_\w+", text)} <= NAMES


@pytest.mark.long
def test_the_alerts_pass_their_unit_tests_and_a_changed_threshold_does_not(tmp_path):
    passes("promtool", "test", "rules", RULES.with_name("rules.test.yml"))

    shutil.copy(RULES.with_name("rules.test.yml"), tmp_path)
    (tmp_path / "rules.yml").write_text(misspelt(RULES.read_text(), "< 0.85", "< 0.95"))
    assert "GmeanFell" in complaint("promtool", "test", "rules", tmp_path / "rules.test.yml")


@pytest.mark.parametrize("name", ["prometheus.yml", "kubernetes.yml"])
def test_scrape_settings_pass_promtool_and_a_typo_does_not(tmp_path, name):
    settings, file = yaml.safe_load(RULES.with_name(name).read_text()), tmp_path / name
    settings["scrape_configs"][0].pop("kubernetes_sd_configs", None)  # Debian builds without it
    shutil.copy(RULES, tmp_path)
    file.write_text(yaml.safe_dump(settings))
    passes("promtool", "check", "config", file)

    file.write_text(misspelt(file.read_text(), "job_name", "jobname"))
    assert "jobname" in complaint("promtool", "check", "config", file)


def evaluates(directory, query, series, expected):
    """Assert what a dashboard query gives after ten minutes of these series, a value a minute."""
    variables = {"instance": ".*", "model": ".*", "__range": "10m", "__rate_interval": "10m"}
    query = f"round(1000 * ({interpolated(query, variables)}))"
    samples = [{"labels": key, "value": round(1000 * value)} for key, value in expected.items()]
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "10m", "exp_samples": samples}],
    }
    (directory / "case.yml").write_text(yaml.safe_dump({"tests": [case]}))
    passes("promtool", "test", "rules", directory / "case.yml")


def test_the_gmean_of_several_daemons_comes_from_their_added_counts(tmp_path):
    # Alone, a has a G-mean of 1 and b of 0. Together, the recalls are 10/40 and 160/200.
    a_minute = {
        ("a", "m"): {"11": 10, "10": 0, "00": 100, "01": 0, "22": 0},
        ("b", "m"): {"11": 0, "10": 30, "00": 60, "01": 40, "22": 0},
        ("a", "one-class"): {"11": 0, "00": 100},
    }
    name = 'imbframe_confusion_total{{instance="{}",model="{}",class="{}",predicted="{}"}}'
    series = {
        name.format(*source, *cell): f"5000+{rows}x10"
        for source, cells in a_minute.items()
        for cell, rows in cells.items()
    }
    query = panel_query("G-mean over the time range")
    evaluates(tmp_path, query, series, {'{model="m"}': (0.25 * 0.8) ** 0.5})


def test_a_restart_is_no_burst_of_drifts(tmp_path):
    series = {'imbframe_drifts_total{instance="a",model="m"}': "40x3 0 0 1x4"}
    query = panel_query("Drifts in the last hour")
    evaluates(tmp_path, query, series, {'{instance="a",model="m"}': 1})


def test_the_dashboard_is_what_its_source_writes(monkeypatch):
    monkeypatch.syspath_prepend(DEPLOY / "grafana")
    assert runpy.run_path(DEPLOY / "grafana/dashboard.py")["dashboard"]() == DASHBOARD


def test_panels_tile_the_grid_under_the_three_questions():
    cells = [
        (place["x"] + x, place["y"] + y)
        for place in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for x in range(place["w"])
        for y in range(place["h"])
    ]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]
    rows = [panel["title"] for panel in DASHBOARD["panels"] if panel not in PANELS]
    assert rows == ["Is it good?", "Is the world changing?", "Is it keeping up?"]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (None, None),
        ("includeAll", "includeall"),
        ("lineWidth", "linewidth"),
        ("value_and_name", "name_and_value"),
    ],
)
def test_the_dashboard_fits_grafanas_schema_and_a_typo_does_not(tmp_path, right, wrong):
    if not (TOOLS / "node_modules/@grafana/schema").exists():
        missing("@grafana/schema")
    (tmp_path / "node_modules").symlink_to(TOOLS / "node_modules")
    text = json.dumps(DASHBOARD, indent=1)
    types = (ROOT / "tests/deploy/dashboard.ts").read_text()
    text = misspelt(text, right, wrong) if right else text
    (tmp_path / "check.ts").write_text(f"{types}\nexport const dashboard: Checked = {text};\n")
    command = "tsc", "--strict", "--noEmit", "--skipLibCheck", "--module", "preserve", "check.ts"
    if right:
        assert wrong in complaint(*command, cwd=tmp_path)
    else:
        passes(*command, cwd=tmp_path)
