"""The source of imbframe.json: python deploy/grafana/dashboard.py > deploy/grafana/imbframe.json

Quality comes only from the daemons that learn, and is never averaged. A learner reads the same
records as its scorers, so what they read is summed by role.
"""

import json
from typing import Any

Json = dict[str, Any]
Queries = dict[str, str]  # PromQL, by legend

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
MODEL = 'model=~"$model"'
WIDTH = 24


def metric(name: str, *matchers: str) -> str:
    selector = ", ".join(['instance=~"$instance"', *matchers])
    return f"{name if name.startswith('process_') else f'imbframe_{name}'}{{{selector}}}"


def rate(name: str, *matchers: str) -> str:
    return f"rate({metric(name, *matchers)}[$__rate_interval])"


def growth(name: str, *matchers: str, over: str = "$__range") -> str:
    return f"increase({metric(name, *matchers)}[{over}])"


def publishing(query: str) -> str:
    return f"({query} and on (job, instance, model) {metric('info')})"


def by_role(query: str) -> str:
    return f"sum by (role) ({query} * on (job, instance) group_left (role) {metric('info')})"


def latency(quantile: float) -> str:
    return f"histogram_quantile({quantile}, sum by (le) ({rate('latency_seconds_bucket')}))"


def pooled_gmean() -> str:
    """From confusion counts, which can be added over daemons and over time. G-means cannot."""
    cells = f"sum by (model, class, predicted) ({growth('confusion_total', MODEL)})"
    rows = f"(sum by (model, class) ({cells}) > 0)"
    diagonal = f'label_replace({rows}, "predicted", "$1", "class", "(.*)")'
    recalls = f"sum by (model, class) ({cells} and {diagonal}) / {rows}"
    return f"exp(avg by (model) (ln({recalls}))) and (count by (model) {rows} > 1)"


def panel(kind: str, title: str, about: str, queries: Queries, size: Json, field: Json) -> Json:
    now = kind != "timeseries"
    targets = [
        {
            "refId": chr(65 + i),
            "expr": query,
            "legendFormat": legend,
            "instant": now,
            "range": not now,
        }
        for i, (legend, query) in enumerate(queries.items())
    ]
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": SOURCE,
        "gridPos": size,
        "targets": targets,
        "fieldConfig": {"defaults": field, "overrides": []},
    }


def stat(title: str, about: str, queries: Queries, unit: str = "short", width: int = 4) -> Json:
    undefined = {"type": "special", "options": {"match": "nan", "result": {"text": "undefined"}}}
    field = {"unit": unit, "mappings": [undefined]} | ({"decimals": 3} if unit == "none" else {})
    options = {
        "reduceOptions": {"calcs": ["last"]},
        "colorMode": "none",
        "graphMode": "none",
        "textMode": "value_and_name" if "{{" in "".join(queries) else "auto",
    }
    return panel("stat", title, about, queries, {"w": width, "h": 4}, field) | {"options": options}


def graph(
    title: str, about: str, queries: Queries, unit: str = "none", width: int = 8, log: bool = False
) -> Json:
    """Without a unit, the values are scores from 0 to 1."""
    custom: Json = {"lineWidth": 2, "showPoints": "never"}
    if log:
        custom["scaleDistribution"] = {"type": "log", "log": 10}
    else:
        custom |= {"axisSoftMin": 0} | ({"axisSoftMax": 1} if unit == "none" else {})
    field = {"unit": unit, "color": {"mode": "palette-classic"}, "custom": custom}
    options = {
        "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []},
        "tooltip": {"mode": "multi", "sort": "desc"},
    }
    size = {"w": width, "h": 8}
    return panel("timeseries", title, about, queries, size, field) | {"options": options}


def confusion() -> Json:
    about = "The publishing model's scored rows in the time range: labels down, answers across."
    query = f"sum by (class, predicted) {publishing(growth('confusion_total'))}"
    table = panel("table", "Confusion", about, {"": query}, {"w": 8, "h": 8}, {"decimals": 0})
    table["targets"][0]["format"] = "table"
    fields = {"rowField": "class", "columnField": "predicted", "valueField": "Value"}
    return table | {"transformations": [{"id": "groupingToMatrix", "options": fields}]}


def each(name: str, *labels: str) -> Queries:
    """A gauge as it is, a line for each daemon and each value of the labels."""
    legend = " · ".join(f"{{{{{label}}}}}" for label in (*labels, "instance"))
    return {legend: metric(name, *[MODEL] * ("model" in labels))}


def quality() -> list[Json]:
    window = "over the last 10,000 scored rows, or more if a class is rare. A gap is undefined."
    now = "Of the publishing model, now."
    return [
        stat("G-mean", now, {"{{model}}": publishing(metric("gmean"))}, "none"),
        stat("AUCarea", now, {"{{model}}": publishing(metric("aucarea"))}, "none"),
        stat(
            "Worst recall",
            now,
            {"{{class}}": f"bottomk(1, {publishing(metric('recall'))})"},
            "none",
        ),
        stat(
            "G-mean over the time range",
            "Each model, on all rows that the chosen daemons scored in the range.",
            {"{{model}}": pooled_gmean()},
            "none",
            width=12,
        ),
        graph("G-mean", f"Each model, {window}", each("gmean", "model"), width=12),
        graph("AUCarea", f"Each model, {window}", each("aucarea", "model"), width=12),
        graph("Recall", f"Each class, {window}", each("recall", "model", "class")),
        graph("Precision", f"Each class, {window}", each("precision", "model", "class")),
        graph(
            "Average precision",
            "The area under each class's precision-recall curve, whatever the threshold.",
            each("average_precision", "model", "class"),
        ),
        confusion(),
        graph(
            "Rows in the window",
            "The evidence behind the metrics. A class with few rows has a noisy recall.",
            {"{{class}} · {{instance}}": publishing(metric("window_rows"))},
            "short",
            log=True,
        ),
        graph(
            "Blend's members",
            "The weight of each member. Empty unless a model is a blend.",
            each("member_weight", "model", "member"),
        ),
    ]


def change() -> list[Json]:
    answers = f"sum by (class) ({rate('predictions_total')})"
    distance = "Kolmogorov-Smirnov distance, the last 5,000 rows from the last 100,000. No labels."
    return [
        graph(
            "Class shares",
            "Each class's share of the recent labels.",
            each("class_share", "class"),
            "percentunit",
            log=True,
        ),
        graph(
            "Alert rate",
            "Each class's share of the published answers. It needs no labels.",
            {"{{class}}": f"{answers} / ignoring (class) group_left () sum({answers})"},
            "percentunit",
            log=True,
        ),
        graph(
            "Drifts in the last hour",
            "Times that a model lost its grip on a class, or that a class's share jumped.",
            {"{{model}} · {{instance}}": f"round({growth('drifts_total', MODEL, over='1h')})"},
            "short",
        ),
        graph("Feature shift", distance, each("feature_shift", "feature"), width=16),
        graph("Score shift", distance, each("score_shift")),
    ]


def service() -> list[Json]:
    answers, lag = f"sum({rate('answers_total')})", by_role(metric("lag_records"))
    nulls = f"{answers} - (sum({rate('predictions_total')}) or vector(0))"
    wait = "From a record's timestamp until its answer is sent, so lag counts."
    troubles = {
        name.replace("_", " "): f"sum({rate(f'{name}_total')})"
        for name in ("dead_letters", "rewinds", "lost_positions", "snapshots_refused")
    }
    fits = rate("fits_total", MODEL, 'outcome!="done"')
    return [
        stat("Ready", "Daemons that are ready.", {"{{role}}": by_role(metric("ready"))}, width=6),
        stat("Answers", "Acknowledged a second.", {"answers": answers}, "cps", width=6),
        stat("Lag", "Messages not yet read.", {"{{role}}": lag}, width=6),
        stat("Latency, 99th percentile", wait, {"p99": latency(0.99)}, "s", width=6),
        graph(
            "Rates",
            "A learner reads the same records as its scorers. A null answer had no model.",
            {
                "read by {{role}}": by_role(rate("records_total")),
                "answered": answers,
                "answered null": nulls,
                "learned": f"sum({rate('learned_rows_total')})",
            },
            "cps",
        ),
        graph(
            "Lag",
            "Messages not yet read, of records and of labels.",
            {"{{topic}} · {{instance}}": f"sum by (instance, topic) ({metric('lag_records')})"},
            "short",
        ),
        graph("Latency", wait, {"median": latency(0.5), "p99": latency(0.99)}, "s", log=True),
        graph(
            "Not ready, by cause",
            "Daemons that are not ready. Their /readyz and their logs give the details.",
            {"{{cause}}": f"sum by (cause) ({metric('not_ready')})"},
            "short",
            width=12,
        ),
        graph(
            "Stalled",
            "How long records have waited with no answer acknowledged.",
            each("stalled_seconds"),
            "s",
            width=12,
        ),
        graph("Fit time", "Of the latest chunk or refit.", each("fit_seconds", "model"), "s"),
        graph(
            "Time in each model",
            "The share of a core spent predicting and learning, without background fits.",
            {"{{model}} · {{instance}}": rate("model_seconds_total", MODEL)},
            "percentunit",
        ),
        graph(
            "Dead letters and other trouble",
            "All of these should be 0.",
            troubles | {"{{model}}: fits {{outcome}}": f"sum by (model, outcome) ({fits})"},
            "cps",
        ),
        graph(
            "Label delay",
            "The median wait for a label. Empty without a labels topic.",
            each("label_delay_seconds"),
            "s",
        ),
        graph(
            "Waiting rows",
            "Rows that wait for their labels. Empty without a labels topic.",
            each("waiting_rows"),
            "short",
        ),
        graph(
            "Late labels",
            "What came of the messages on the labels topic.",
            {"{{outcome}}": f"sum by (outcome) ({rate('labels_total')})"},
            "cps",
        ),
        graph(
            "Checkpoint and snapshot age",
            "Both grow while there is nothing new to save.",
            {
                f"{name} · {{{{instance}}}}": f"time() - {metric(f'{name}_timestamp_seconds')}"
                for name in ("checkpoint", "snapshot")
            },
            "s",
        ),
        graph(
            "Model version",
            "Scorers should follow their learner closely.",
            {"{{instance}}": publishing(metric("model_version"))},
            "short",
        ),
        graph(
            "Memory and state",
            "Resident memory, without the workers that refit; and the state file.",
            {
                "memory · {{instance}}": metric("process_resident_memory_bytes"),
                "state · {{instance}}": metric("state_bytes"),
            },
            "bytes",
        ),
    ]


def laid_out(rows: dict[str, list[Json]]) -> list[Json]:
    """Number the panels, and place them from left to right."""
    placed: list[Json] = []
    x = y = 0
    for title, panels in rows.items():
        size = {"w": WIDTH, "h": 1}
        heading = {"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": size}
        for item in (heading, *panels):
            size = item["gridPos"]
            placed.append({"id": len(placed) + 1, **item, "gridPos": {"x": x, "y": y, **size}})
            x = (x + size["w"]) % WIDTH
            y += 0 if x else size["h"]
    return placed


def variable(name: str, series: str, label: str, *, multi: bool) -> Json:
    """It has no `allValue`, so All means the values listed, and no other deployment's."""
    return {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": SOURCE,
        "query": f"label_values({series}, {label})",
        "refresh": 2,  # with the time range, so that new scorers appear
        "sort": 1,
        "multi": multi,
        "includeAll": multi,
    } | ({"current": {"text": "All", "value": "$__all"}} if multi else {})


def dashboard() -> Json:
    drifts = {
        "name": "Drifts",
        "datasource": SOURCE,
        "enable": True,
        "iconColor": "orange",
        "expr": publishing(growth("drifts_total", over="$__rate_interval")) + " > 0",
        "titleFormat": "{{model}} detected a drift",
    }
    variables = [
        {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"},
        variable("deployment", "imbframe_info", "name", multi=False),
        variable("instance", 'imbframe_info{name="$deployment"}', "instance", multi=True),
        variable("model", metric("model_version"), "model", multi=True),
    ]
    rows = {
        "Is it good?": quality(),
        "Is the world changing?": change(),
        "Is it keeping up?": service(),
    }
    return {
        "uid": "imbframe",
        "title": "imbframe",
        "tags": ["imbframe", "kafka"],
        "schemaVersion": 41,
        "time": {"from": "now-30m", "to": "now"},
        "refresh": "30s",
        "graphTooltip": 1,
        "templating": {"list": variables},
        "annotations": {"list": [drifts]},
        "panels": laid_out(rows),
    }


if __name__ == "__main__":
    print(json.dumps(dashboard(), indent=2))
