"""Generates imbframe.json: python deploy/grafana/dashboard.py > deploy/grafana/imbframe.json

Quality metrics come only from the daemons that learn, and are never averaged across daemons. A
learner reads the same records as its scorers, so counts of records read are summed by role.
"""

import json

from panels import SOURCE, Json, graph, layout, panel, stat, variable
from queries import (
    MODEL,
    by_role,
    champion,
    confusion_counts,
    increase,
    latency,
    metric,
    per_instance,
    pooled_gmean,
    rate,
)


def confusion() -> Json:
    description = "The champion over the time range: true classes down, predictions across."
    query = f"sum by (class, predicted) {champion(confusion_counts())}"
    table = panel("table", "Confusion", description, {"": query}, {"w": 8, "h": 8}, {"decimals": 0})
    table["targets"][0]["format"] = "table"
    fields = {"rowField": "class", "columnField": "predicted", "valueField": "Value"}
    return table | {"transformations": [{"id": "groupingToMatrix", "options": fields}]}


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
