"""Every metric: its name after `imbframe_`, its labels, and what it means."""

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

METRICS: dict[str, tuple[str, str]] = {
    # Quality
    "gmean": ("model", "Geometric mean of the classes' recalls over the window."),
    "auc": ("model", "Area under the ROC curve over the window, averaged over pairs of classes."),
    "aucarea": ("model", "AUCarea over the window; with two classes, AUC squared."),
    "recall": ("model class", "Share of the class's rows in the window that were predicted right."),
    "precision": ("model class", "Share of the window's predictions of the class that were right."),
    "average_precision": ("model class", "Area under the class's precision-recall curve."),
    "window_rows": ("model class", "Scored rows of the class in the window."),
    "confusion_total": ("model class predicted", "Scored rows, by true and predicted class."),
    "confusion_retracted_total": ("model class predicted", "Those whose class was then corrected."),
    "member_weight": ("model member", "The weight of a member of a blend."),
    # Drift
    "class_share": ("class", "The class's prior: its share of the recent labels."),
    "predictions_total": ("class", "Answers acknowledged, by predicted class."),
    "drifts_total": (
        "model",
        "Drifts detected: sharp falls in a class's AUC, or jumps of a prior.",
    ),
    "bands_total": ("band", "Answers acknowledged, by band."),
    "feature_shift": ("feature", "Kolmogorov-Smirnov distance of the 20 most shifted fields."),
    "score_shift": ("", "Kolmogorov-Smirnov distance of the probabilities of an alert."),
    "missing_ratio": ("field", "The share of recent records that have no value."),
    "reference_missing_ratio": ("field", "The same share in the reference."),
    "out_of_range_ratio": ("field", "The share of recent records with a value new to the model."),
    "mean_probability": ("class", "The mean of the class's recent probabilities."),
    "estimated_precision": ("class", "The precision that the recent probabilities expect."),
    "estimated_recall": ("class", "The recall that the recent probabilities expect."),
    # Promotion
    "challenger_gain": ("model", "How much higher it ranks rare rows than the champion does."),
    "challenger_gain_lower_bound": ("model", "The lower bound of that gain, at 99.9%."),
    "challenger_compared_rows": ("model", "Rare rows in its comparison with the champion."),
    "challenger_won": ("model", "1 while it has been clearly better for long enough."),
    "promotions_total": ("", "Times that a challenger has taken over."),
    # Operation
    "records_total": ("", "Messages read from the input topics."),
    "answers_total": ("", "Answers acknowledged, null ones too."),
    "dead_letters_total": ("", "Dead letters acknowledged."),
    "deletions_total": ("", "Tombstones and Debezium's deletions, which are no records."),
    "fields": ("", "Fields that are features, and still have values."),
    "field_changes_total": ("change", "Fields added, retyped and retired after the first schema."),
    "unreadable_values_total": ("field", "Values that did not fit their field, taken as missing."),
    "replacements_total": ("model", "Times that a model with new features has taken over."),
    "derived_features": ("use", "Derived features: those built, and those that the champion uses."),
    "profiles": ("key", "Entities, or pairs of them, that have a profile."),
    "profile_evictions_total": ("key", "Profiles evicted from a full table."),
    "feature_failures_total": ("", "Calls in which a feature builder raised an exception."),
    "learned_rows_total": ("", "Labelled rows learned."),
    "stray_label_rows": ("", "Rows held because their label has not proven to be a class."),
    "refused_label_rows_total": ("", "Rows not learned because their label cannot be a class."),
    "known_ids_total": ("kind", "Records with a recent id: repeats, and others that reuse it."),
    "imputed_rows_total": (
        "",
        "Unlabelled rows learned by their predictions, as labels are selective.",
    ),
    "label_share": ("predicted score", "The share of recent rows that have a label."),
    "label_feed_silent": ("source", "1 while far fewer labels come than usual."),
    "lag_records": ("topic partition", "Messages of the partition that have not been read."),
    "model_version": ("model", "The version in service; 0 until there is one."),
    "fit_seconds": ("model", "How long the latest chunk or refit took to learn."),
    "model_seconds_total": (
        "model",
        "Time spent predicting and learning, without background fits.",
    ),
    "fits_total": ("model outcome", "Chunks and refits done or skipped; any call that failed."),
    "skipped_rows_total": ("model", "Rows that a lagging challenger did not see."),
    "waiting_rows": ("", "Rows that wait for their labels."),
    "waiting_sample_ratio": ("", "The share of unlabelled rows that are kept to wait."),
    "waiting_outcomes_total": ("outcome", "Unlabelled rows, by how their wait for a label ended."),
    "early_labels": ("", "Labels that wait for their records."),
    "labels_total": ("outcome", "Messages of the labels topic, by the outcome of their join."),
    "label_delay_seconds": ("", "Median time from record to label, of the last 1,000 joined."),
    "checkpoint_timestamp_seconds": ("", "When progress was last committed."),
    "checkpoint_seconds_total": ("", "Time spent saving checkpoints."),
    "state_bytes": ("", "The size of the state file."),
    "snapshot_timestamp_seconds": ("", "When the latest snapshot, or that in use, was published."),
    "snapshots_refused_total": (
        "",
        "Messages of snapshots or profiles that were damaged or foreign.",
    ),
    "profiles_timestamp_seconds": (
        "",
        "When the latest profiles, or those in use, were published.",
    ),
    "profile_lag_records": (
        "",
        "Messages that a scorer has read, and the learner's profiles lack.",
    ),
    "keyed_by": ("field", "1 for an entity whose records each stay in one partition."),
    "learning_sample_ratio": ("", "The share of the normal labelled rows that are learned."),
    "rewinds_total": ("", "Times that a failure made the daemon go back to its last commit."),
    "lost_positions_total": (
        "",
        "Times that Kafka had lost messages or offsets, and reading went on.",
    ),
    "ready": ("", "1 while the daemon is connected, and waiting records get their answers."),
    "not_ready": ("cause", "1 for the cause that keeps the daemon from being ready."),
    "stalled_seconds": ("", "How long records have waited with no answer acknowledged."),
    "info": ("version role name model", "Always 1; the labels describe the daemon."),
}
LATENCY = "imbframe_latency_seconds", "Time from a record's timestamp until its answer is sent."


def family(name: str) -> CounterMetricFamily | GaugeMetricFamily:
    labels, meaning = METRICS[name]
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"imbframe_{name}", meaning, labels=labels.split())
