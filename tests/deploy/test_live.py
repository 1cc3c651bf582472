"""The dashboard and the alerts, asked of a real Prometheus that scrapes real daemons."""

import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from imbframe.daemon.catalogue import METRICS
from tests.support.daemons import QUICK_GROUP, ThreadDaemon
from tests.support.monitoring import (
    ALERTS,
    DASHBOARD,
    PANELS,
    interpolated,
    panel_query,
    prometheus,
)
from tests.support.records import labels_of, stream, unlabelled
from tests.support.servers import until
from tests.support.tools import complaint, misspelt, passes, tool

pytestmark = pytest.mark.long

ROWS = 6000
MODELS = ["blend", "smote-tomek+hoeffding-tree"]  # a plus means something in a regular expression
SERIES = re.compile(r"label_values\((.*), (\w+)\)")


@pytest.fixture(scope="module")
def live(tmp_path_factory, own_kafka):
    """The deployment "split", a learner and two scorers; and beside it "whole", one daemon."""
    tool("prometheus")
    directory, broker = tmp_path_factory.mktemp("live"), own_kafka
    records, labels = broker.topic("records", 2), broker.topic("labels")
    shared = {"brokers": broker.address, "input": [records], "labels": labels, "model": MODELS}
    shared |= {"checkpoint_interval": 0.2, "snapshot_interval": 0.2, "kafka": QUICK_GROUP}
    shared |= {"decision": {"bands": {"approve": 0, "review": 0.2}}, "entity": ["card"]}
    split = shared | {"name": "split", "output": broker.topic("answers", 2)}
    whole = {"name": "whole", "output": "other", "input": [broker.topic("few")], "labels": None}

    with ExitStack() as stack:
        daemons = [
            ThreadDaemon(**split, role="learner", state=directory / "split"),
            ThreadDaemon(**split, role="scorer"),
            ThreadDaemon(**split, role="scorer"),
            ThreadDaemon(**shared | whole, state=directory / "whole"),
        ]
        for daemon in daemons:
            stack.callback(daemon.kill)
        server = stack.enter_context(prometheus(directory, [daemon.port for daemon in daemons]))
        learner, *scorers, _ = (daemon.await_ready() for daemon in daemons)

        def send(rows):
            broker.send(records, unlabelled(rows), by="card")
            broker.send(labels, labels_of(rows))

        def scraped(query):
            until(lambda: server.query(query), what=query)

        # Rates need the first scrapes to come before the last rows.
        rows = [own | {"card": f"c{n % 97}"} for n, own in enumerate(stream(ROWS + 2000))]
        broker.send(whole["input"][0], rows[:1500])
        for start in range(0, ROWS, 2000):
            send(rows[start : start + 2000])
            learner.await_metric("learned_rows_total", start + 1000)
        for scorer in scorers:
            scorer.await_metric("model_version", 1)
        send(rows[ROWS : ROWS + 500])
        scraped("count(imbframe_ready == 1) == 4 and sum(imbframe_predictions_total > 0)")
        scraped("count(count by (instance) (imbframe_confusion_total > 0)) == 2")
        scraped(f"sum(imbframe_answers_total) >= {ROWS + 500 + 1500}")
        send(rows[ROWS + 500 :])
        scraped(f"sum(imbframe_answers_total) >= {len(rows) + 1500}")
        scraped(f"imbframe_learned_rows_total >= {len(rows)}")
        scraped("imbframe:gmean:published")
        yield SimpleNamespace(server=server, daemons=daemons, learner=learner)


def chosen(server, deployment):
    """The dashboard's variables for a deployment, with All for the rest, by their own queries."""
    variables = {"__range": "5m", "__rate_interval": "5m"}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            query = interpolated(variable["query"], variables)
            values = server.label_values(*SERIES.fullmatch(query).groups())
            assert values if variable["multi"] else deployment in values
            everything = "|".join(re.sub(r"[.+]", r"\\\\\g<0>", value) for value in values)
            variables[variable["name"]] = f"({everything})" if variable["multi"] else deployment
    return variables


def without_thresholds(query):
    """An alert's query returns nothing while all is well. This returns all that it looks at."""
    query = query.replace("[1d:1m]", "[5m:1s]")  # the daemons may not have run for a minute
    return re.sub(r"(==|[<>]=?) [\d.]+", "> -Inf", query).replace("unless count", "and count")


def test_every_panel_has_numbers_for_a_learner_with_scorers(live):
    variables = chosen(live.server, "split")
    empty = [
        (panel["title"], target["legendFormat"])
        for panel in PANELS
        for target in panel["targets"]
        if not live.server.query(interpolated(target["expr"], variables))
    ]
    assert empty == []


def test_every_legend_names_labels_that_tell_its_lines_apart(live):
    variables = chosen(live.server, "split")
    for panel in (panel for panel in PANELS if panel["type"] != "table"):
        for target in panel["targets"]:
            names = re.findall(r"{{(\w+)}}", target["legendFormat"])
            found = live.server.query(interpolated(target["expr"], variables))
            legends = {tuple(labels[name] for name in names) for labels, _ in found}
            assert len(legends) == len(found), panel["title"]


def test_the_drift_annotation_follows_the_publishing_model(live):
    (annotation,) = DASHBOARD["annotations"]["list"]
    query = interpolated(without_thresholds(annotation["expr"]), chosen(live.server, "split"))
    assert [labels["model"] for labels, _ in live.server.query(query)] == MODELS[:1]


def test_a_deployment_shows_its_own_daemons_and_its_learners_gmeans(live):
    def shown(deployment, title, label, legend=None):
        query = interpolated(panel_query(title, legend), chosen(live.server, deployment))
        return {labels[label]: value for labels, value in live.server.query(query)}

    assert shown("split", "Ready", "role") == {"learner": 1, "scorer": 2}
    assert shown("whole", "Ready", "role") == {"all": 1}
    assert sum(shown("split", "Alert rate", "class").values()) == pytest.approx(1)
    gmeans = {model: live.learner.metric("gmean", model=model) for model in MODELS}
    until(lambda: shown("split", "G-mean", "model", "{{model}} · {{instance}}") == gmeans)


@pytest.mark.parametrize("name", ALERTS)
def test_an_alert_looks_at_series_that_exist(live, name):
    assert live.server.query(without_thresholds(ALERTS[name]["expr"]))


def test_every_rule_is_evaluated_and_none_fires_for_healthy_daemons(live):
    until(lambda: all(rule["health"] != "unknown" for rule in live.server.rules()))
    rules = live.server.rules()
    assert {rule["name"] for rule in rules if rule["health"] == "ok"} > set(ALERTS)
    assert [rule["name"] for rule in rules if rule.get("state") == "firing"] == []


def test_the_exposition_of_every_role_passes_promtool_and_they_hold_every_metric(live):
    pages = [daemon.get("/metrics")[1] for daemon in live.daemons]
    for page in pages:
        passes("promtool", "check", "metrics", input=page)
    families = [family for page in pages for family in text_string_to_metric_families(page)]
    exported = {sample.name for family in families for sample in family.samples}
    assert exported >= {f"imbframe_{name}" for name in METRICS}

    wrong = misspelt(pages[0], "imbframe_gmean gauge", "imbframe_gmean counter")
    assert "_total" in complaint("promtool", "check", "metrics", input=wrong)
