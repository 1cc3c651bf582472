"""Generates imbframe.json: python deploy/grafana/dashboard.py > deploy/grafana/imbframe.json

Quality metrics come only from the daemons that learn, and are never averaged across daemons. A
learner reads the same records as its scorers, so counts of records read are summed by role.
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


def increase(name: str, *matchers: str, over: str = "$__range") -> str:
    return f"increase({metric(name, *matchers)}[{over}])"


def champion(query: str) -> str:
    """Restrict a query to each daemon's champion, the model that publishes."""
    return f"({query} and on (job, instance, model) {metric('info')})"


def by_role(query: str) -> str:
    return f"sum by (role) ({query} * on (job, instance) group_left (role) {metric('info')})"


def latency(quantile: float) -> str:
    return f"histogram_quantile({quantile}, sum by (le) ({rate('latency_seconds_bucket')}))"


def confusion_counts(*filters: str) -> str:
    """Count scored rows over the time range, each under its class after any correction."""
    added, retracted = (
        increase(name, *filters) for name in ("confusion_total", "confusion_retracted_total")
    )
    return f"clamp_min({added} - {retracted} or {added}, 0)"


def pooled_gmean() -> str:
    """Compute G-mean from confusion counts, which unlike G-means add up over daemons and time."""
    cells = f"sum by (model, class, predicted) ({confusion_counts(MODEL)})"
    rows = f"(sum by (model, class) ({cells}) > 0)"
    diagonal = f'label_replace({rows}, "predicted", "$1", "class", "(.*)")'
    recalls = f"sum by (model, class) ({cells} and {diagonal}) / {rows}"
    return f"exp(avg by (model) (ln({recalls}))) and (count by (model) {rows} > 1)"


def panel(
    kind: str, title: str, description: str, queries: Queries, size: Json, field: Json
) -> Json:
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
        "description": description,
        "datasource": SOURCE,
        "gridPos": size,
        "targets": targets,
        "fieldConfig": {"defaults": field, "overrides": []},
    }


def stat(
    title: str, description: str, queries: Queries, unit: str = "short", width: int = 4
) -> Json:
    undefined = {"type": "special", "options": {"match": "nan", "result": {"text": "undefined"}}}
    field = {"unit": unit, "mappings": [undefined]} | ({"decimals": 3} if unit == "none" else {})
    options = {
        "reduceOptions": {"calcs": ["last"]},
        "colorMode": "none",
        "graphMode": "none",
        "textMode": "value_and_name" if "{{" in "".join(queries) else "auto",
    }
    return panel("stat", title, description, queries, {"w": width, "h": 4}, field) | {
        "options": options
    }


def graph(
    title: str,
    description: str,
    queries: Queries,
    unit: str = "none",
    width: int = 8,
    log: bool = False,
) -> Json:
    """Build a time series panel. Without a unit, the values are scores from 0 to 1."""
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
    return panel("timeseries", title, description, queries, size, field) | {"options": options}


def confusion() -> Json:
    description = "The champion over the time range: true classes down, predictions across."
    query = f"sum by (class, predicted) {champion(confusion_counts())}"
    table = panel("table", "Confusion", description, {"": query}, {"w": 8, "h": 8}, {"decimals": 0})
    table["targets"][0]["format"] = "table"
    fields = {"rowField": "class", "columnField": "predicted", "valueField": "Value"}
    return table | {"transformations": [{"id": "groupingToMatrix", "options": fields}]}


def per_instance(name: str, *labels: str) -> Queries:
    """Query a gauge, with one series for each daemon and each value of the labels."""
    legend = " · ".join(f"{{{{{label}}}}}" for label in (*labels, "instance"))
    return {legend: metric(name, *[MODEL] * ("model" in labels))}


def quality() -> list[Json]:
    window = "over the last 10,000 scored rows, or more if a class is rare. Gaps mean undefined."
    estimated = (
        "from its probabilities alone. It is ahead of late labels, but blind to new concepts."
    )
    now = "The current value for the champion, the model that publishes."
    return [
        stat("G-mean", now, {"{{model}}": champion(metric("gmean"))}, "none"),
        stat("AUCarea", now, {"{{model}}": champion(metric("aucarea"))}, "none"),
        stat(
            "Worst recall",
            now,
            {"{{class}}": f"bottomk(1, {champion(metric('recall'))})"},
            "none",
        ),
        stat(
            "G-mean over the time range",
            "Each model, on all rows that the chosen daemons scored in the range.",
            {"{{model}}": pooled_gmean()},
            "none",
            width=12,
        ),
        graph("G-mean", f"Each model, {window}", per_instance("gmean", "model"), width=12),
        graph("AUCarea", f"Each model, {window}", per_instance("aucarea", "model"), width=12),
        graph("Recall", f"Each class, {window}", per_instance("recall", "model", "class")),
        graph("Precision", f"Each class, {window}", per_instance("precision", "model", "class")),
        graph(
            "Average precision",
            "The area under each class's precision-recall curve, whatever the threshold.",
            per_instance("average_precision", "model", "class"),
        ),
        confusion(),
        graph(
            "Rows in the window",
            "Rows of each class in the metrics' window. With few rows, recall is noisy.",
            {"{{class}} · {{instance}}": champion(metric("window_rows"))},
            "short",
            log=True,
        ),
        graph(
            "Blend's members",
            "The weight of each member. Empty unless a model is a blend.",
            per_instance("member_weight", "model", "member"),
        ),
        graph(
            "Estimated precision",
            f"The champion's, {estimated}",
            per_instance("estimated_precision", "class"),
        ),
        graph(
            "Estimated recall",
            f"The champion's, {estimated}",
            per_instance("estimated_recall", "class"),
        ),
        graph(
            "Challengers against the champion",
            "The gain in the log rank of rare rows. A lower bound that stays over 0.1 wins.",
            {
                "{{model}} · {{instance}}": metric("challenger_gain", MODEL),
                "lower bound of {{model}} · {{instance}}": metric(
                    "challenger_gain_lower_bound", MODEL
                ),
                "promotions · {{instance}}": metric("promotions_total"),
            },
            "short",
        ),
    ]


def change() -> list[Json]:
    predicted = f"sum by (class) ({rate('predictions_total')})"
    distance = "Kolmogorov-Smirnov distance of the last 5,000 records from the model's reference."
    missing = f"{metric('missing_ratio')} - {metric('reference_missing_ratio')}"
    return [
        graph(
            "Class priors",
            "Each class's share of the recent labels.",
            per_instance("class_share", "class"),
            "percentunit",
            log=True,
        ),
        graph(
            "Alert rate",
            "Each class's share of the published predictions. It needs no labels.",
            {"{{class}}": f"{predicted} / ignoring (class) group_left () sum({predicted})"},
            "percentunit",
            log=True,
        ),
        graph(
            "Drifts in the last hour",
            "Drifts detected: sharp falls in a class's AUC, or jumps in a class's prior.",
            {"{{model}} · {{instance}}": f"round({increase('drifts_total', MODEL, over='1h')})"},
            "short",
        ),
        graph("Feature shift", distance, per_instance("feature_shift", "feature"), width=16),
        graph("Score shift", distance, per_instance("score_shift")),
        graph(
            "Missing values",
            "The share of records without the field, beyond the usual. The five worst fields.",
            {"{{field}}": f"topk(5, max by (field) ({missing}))"},
            "percentunit",
            width=6,
        ),
        graph(
            "Values out of range",
            "Numbers beyond the reference's, and new categories. The five worst fields.",
            {"{{field}}": f"topk(5, max by (field) ({metric('out_of_range_ratio')}))"},
            "percentunit",
            width=6,
        ),
        graph(
            "Mean score",
            "The mean of each class's recent probabilities. Compare it with the class's prior.",
            per_instance("mean_probability", "class"),
            "percentunit",
            width=6,
            log=True,
        ),
        graph(
            "Bands",
            "Answers in each band. Empty without decision.bands.",
            {"{{band}}": f"sum by (band) ({rate('bands_total')})"},
            "cps",
            width=6,
        ),
    ]


def service() -> list[Json]:
    answers, lag = f"sum({rate('answers_total')})", by_role(metric("lag_records"))
    nulls = f"{answers} - (sum({rate('predictions_total')}) or vector(0))"
    wait = "From a record's timestamp until its answer is sent. It includes consumer lag."
    errors = {
        name.replace("_", " "): f"sum({rate(f'{name}_total')})"
        for name in ("dead_letters", "rewinds", "lost_positions", "snapshots_refused")
    }
    evictions = rate("profile_evictions_total")
    fits = rate("fits_total", MODEL, 'outcome!="done"')
    return [
        stat("Ready", "Daemons that are ready.", {"{{role}}": by_role(metric("ready"))}, width=6),
        stat("Answers", "Answers acknowledged per second.", {"answers": answers}, "cps", width=6),
        stat("Lag", "Messages not yet read.", {"{{role}}": lag}, width=6),
        stat("Latency, 99th percentile", wait, {"p99": latency(0.99)}, "s", width=6),
        graph(
            "Rates",
            "A learner reads the same records as its scorers. Answers are null without a model.",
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
            per_instance("stalled_seconds"),
            "s",
            width=12,
        ),
        graph(
            "Unreadable values",
            "Values that did not fit their field, and count as missing. The five worst fields.",
            {"{{field}}": f"topk(5, max by (field) ({rate('unreadable_values_total')}))"},
            "cps",
            width=12,
        ),
        graph(
            "Changes of fields",
            "Since the daemon started. Its log names the fields.",
            {
                "{{change}}": f"sum by (change) ({metric('field_changes_total')})",
                "{{model}} replaced": f"sum by (model) ({metric('replacements_total', MODEL)})",
            },
            "short",
            width=12,
        ),
        graph(
            "Profiles",
            "Entities and pairs that have one, over all fields, in the daemon that has most.",
            {"profiles": f"max(sum by (instance) ({metric('profiles')})) or vector(0)"},
            "short",
        ),
        graph(
            "Evicted profiles",
            "If regulars lose their history, raise features.max_entities.",
            {"evictions": f"max(sum by (instance) ({evictions})) or vector(0)"},
            "cps",
        ),
        graph(
            "Derived features",
            "Candidates are built in rounds. A builder that fails gives missing values.",
            {
                "{{use}}": f"max by (use) ({metric('derived_features')})",
                "failures": f"max({metric('feature_failures_total')})",
            },
            "short",
        ),
        graph(
            "Scorers' profiles ahead of the learner's",
            "Messages that a scorer has read, and the other scorers' profiles lack as yet.",
            per_instance("profile_lag_records"),
            "short",
        ),
        graph(
            "Entities that key the input",
            "1 for an entity whose profiles scorers keep exact. Empty without a learner.",
            per_instance("keyed_by", "field"),
            "short",
        ),
        graph(
            "Normal rows learned",
            "Under 100% while labels outrun a learner. It still learns every rare row.",
            per_instance("learning_sample_ratio"),
            "percentunit",
        ),
        graph("Fit time", "Of the last chunk or refit.", per_instance("fit_seconds", "model"), "s"),
        graph(
            "Time in each model",
            "The share of a core spent predicting and learning, excluding background fits.",
            {"{{model}} · {{instance}}": rate("model_seconds_total", MODEL)},
            "percentunit",
        ),
        graph(
            "Dead letters and other errors",
            "All of these should be 0.",
            errors | {"{{model}}: fits {{outcome}}": f"sum by (model, outcome) ({fits})"},
            "cps",
        ),
        graph(
            "Label delay",
            "The median wait for a label. Empty without a labels topic.",
            per_instance("label_delay_seconds"),
            "s",
        ),
        graph(
            "Rows waiting for labels",
            "Rows that wait for their labels. Empty without a labels topic.",
            per_instance("waiting_rows"),
            "short",
        ),
        graph(
            "Late labels",
            "Messages on the labels topic, by outcome.",
            {"{{outcome}}": f"sum by (outcome) ({rate('labels_total')})"},
            "cps",
        ),
        graph(
            "Share of rows with a label",
            "By predicted class and the upper edge of its probability. Unequal shares are "
            "selective labels.",
            per_instance("label_share", "predicted", "score"),
            "percentunit",
        ),
        graph(
            "Silent label feeds",
            "1 while far fewer labels come from a source than usual.",
            per_instance("label_feed_silent", "source"),
            "short",
        ),
        graph(
            "Repeats and reused ids",
            "Records whose id was seen recently. A repeat is answered, but learned only once.",
            {"{{kind}}": f"sum by (kind) ({rate('known_ids_total')})"},
            "cps",
        ),
        graph(
            "Age of checkpoints, snapshots and profiles",
            "All grow while there is nothing new to save.",
            {
                f"{name} · {{{{instance}}}}": f"time() - {metric(f'{name}_timestamp_seconds')}"
                for name in ("checkpoint", "snapshot", "profiles")
            },
            "s",
        ),
        graph(
            "Model version",
            "Scorers should follow their learner closely.",
            {"{{instance}}": champion(metric("model_version"))},
            "short",
        ),
        graph(
            "Memory and state",
            "Resident memory, excluding the refit workers, and the size of the state file.",
            {
                "memory · {{instance}}": metric("process_resident_memory_bytes"),
                "state · {{instance}}": metric("state_bytes"),
            },
            "bytes",
        ),
    ]


def layout(rows: dict[str, list[Json]]) -> list[Json]:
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
    """Build a dashboard variable. It has no `allValue`, so All stays within one deployment."""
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
        "expr": champion(increase("drifts_total", over="$__rate_interval")) + " > 0",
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
        "panels": layout(rows),
    }


if __name__ == "__main__":
    print(json.dumps(dashboard(), indent=2))
