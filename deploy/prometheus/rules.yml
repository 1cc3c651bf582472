# The thresholds are starting points. rules.test.yml shows when each alert fires, and when not.
groups:
  - name: imbframe-quality
    rules:
      # The champion's G-mean, without NaN: one NaN would make the daily average NaN for a day.
      - record: imbframe:gmean:published
        expr: (imbframe_gmean >= 0) and on (job, instance, model) imbframe_info

      - alert: ImbframeGmeanFell
        expr: imbframe:gmean:published / avg_over_time(imbframe:gmean:published[1d]) < 0.85
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of its last day's G-mean."
          action: See which class lost recall, and which features shifted. If a challenger does better, list it first to make it the champion.

      - alert: ImbframeClassMissed
        expr: >-
          (imbframe_recall < 0.1) and (imbframe_window_rows >= 30)
          and on (job, instance, model) imbframe_info
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} finds {{ $value | humanizePercentage }} of the class {{ $labels.class }}."
          action: Check the class's labels, and whether a cost, budget or threshold in [decision] rules it out.

      - alert: ImbframeChallengerBetter
        expr: imbframe_challenger_won == 1
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} has been clearly better than the champion for long enough."
          action: List it first to make it the champion, or set promotion = "auto".

      - alert: ImbframeNoModel
        expr: >-
          (imbframe_model_version == 0) and on (job, instance, model) imbframe_info
          and on (job, instance) (rate(imbframe_answers_total[5m]) > 0)
          unless on (job, instance) (rate(imbframe_predictions_total[5m]) > 0)
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} answers null, because it has no model."
          action: Check that labels arrive under the field that --label names; for a scorer, that its learner runs.

      - alert: ImbframeFitsFailing
        expr: increase(imbframe_fits_total{outcome="failed"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} has raised errors."
          action: Read the model's error in the log, then correct its parameters or remove it.

  - name: imbframe-change
    rules:
      # Shift fades once the model has learned the new rows. On a fast stream that takes less time
      # than a `for` clause, so these alerts use the recent maximum.
      - alert: ImbframeFeatureShifted
        expr: max_over_time(imbframe_feature_shift[30m]) > 0.15
        labels: { severity: info }
        annotations:
          summary: "The feature {{ $labels.feature }} has shifted on {{ $labels.instance }}."
          action: Ask its producer whether its unit, coding or missing values changed. Exclude a feature that follows the season.

      - alert: ImbframeFieldMissing
        expr: max_over_time(imbframe_missing_ratio[30m]) - min_over_time(imbframe_reference_missing_ratio[30m]) > 0.1
        labels: { severity: warning }
        annotations:
          summary: "The field {{ $labels.field }} is missing from {{ $value | humanizePercentage }} more of the records on {{ $labels.instance }} than usual."
          action: Ask its producer whether it was renamed or dropped. Until the model has learned without it, expect worse answers.

      - alert: ImbframeValuesOutOfRange
        expr: max_over_time(imbframe_out_of_range_ratio[30m]) > 0.05
        labels: { severity: warning }
        annotations:
          summary: "In {{ $value | humanizePercentage }} of the records on {{ $labels.instance }}, {{ $labels.field }} has a value unlike any that the model has learned."
          action: Ask its producer whether its unit or coding changed, for all records or for some.

      - alert: ImbframeMeanScoreChanged
        expr: >-
          abs(log2(imbframe_mean_probability / avg_over_time((imbframe_mean_probability > 0)[1d:1m]))) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The mean probability of {{ $labels.class }} on {{ $labels.instance }} is under half or over twice that of the last day."
          action: If a field has shifted or is missing, the model may be blind. If none has, the class may really be rarer or commoner.

      - alert: ImbframeEstimatedPrecisionFell
        expr: imbframe_estimated_precision / avg_over_time((imbframe_estimated_precision > 0)[1d:1m]) < 0.7
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The estimated precision of {{ $labels.class }} on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of the last day's."
          action: See which fields shifted. If reviews cannot keep up, raise the threshold or set a budget in [decision].

      - alert: ImbframeEstimatedRecallFell
        expr: imbframe_estimated_recall / avg_over_time((imbframe_estimated_recall > 0)[1d:1m]) < 0.7
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The estimated recall of {{ $labels.class }} on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of the last day's."
          action: See which fields shifted, and whether a budget in [decision] is used up.

      - alert: ImbframeScoresShifted
        expr: max_over_time(imbframe_score_shift[30m]) > 0.3
        labels: { severity: info }
        annotations:
          summary: "The probabilities on {{ $labels.instance }} have shifted."
          action: Check feature shift and each class's share of the predictions. Whether quality fell will show only once the labels arrive.

      - alert: ImbframeLabelsStopped
        expr: >-
          (changes(imbframe_learned_rows_total[6h]) == 0) and (imbframe_learned_rows_total > 0)
          and (increase(imbframe_records_total[6h]) > 10000)
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} reads records, but has learned nothing for six hours."
          action: Check the labels' producer and their ids. Until labels arrive, the quality metrics are out of date.

      - alert: ImbframeLabelFeedSilent
        expr: imbframe_label_feed_silent == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "Far fewer labels than usual reach {{ $labels.instance }} from the source {{ $labels.source }}."
          action: Restore the labels' producer, and have it send what it missed. Until then, no row gets the default label.

  - name: imbframe-service
    rules:
      - alert: ImbframeDown
        expr: up{job=~"imbframe.*"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          action: Read the last line of its log, which names the cause. If it runs, check metrics_host.

      - alert: ImbframeNotReady
        expr: imbframe_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} runs, but is not ready."
          action: GET /readyz gives the reason. Restore Kafka or the topic; restart the daemon only if its loop is stuck.

      - alert: ImbframeStalled
        expr: >-
          (imbframe_stalled_seconds > 60)
          * on (job, instance) group_right () (imbframe_not_ready == 1)
        labels: { severity: critical }
        annotations:
          summary: "Records have waited on {{ $labels.instance }} for {{ $value | humanizeDuration }} without an acknowledged answer. Cause: {{ $labels.cause }}."
          action: GET /readyz and the log name the topic and the cause. The daemon resumes by itself once that is fixed.

      - alert: ImbframeFallingBehind
        expr: >-
          (sum without (topic, partition) (imbframe_lag_records) > 10000)
          and (sum without (topic, partition) (deriv(imbframe_lag_records[10m])) >= 0)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanize }} messages behind, and not catching up."
          action: Add scorers and partitions, or drop the model that takes most time, before retention deletes unread records.

      - alert: ImbframeDeadLetters
        expr: rate(imbframe_dead_letters_total[5m]) / rate(imbframe_records_total[5m]) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} rejects {{ $value | humanizePercentage }} of its messages."
          action: Read the header imbframe.reason on the dead-letter topic, correct the producer, and send them again.

      - alert: ImbframeUnreadableValues
        expr: >-
          rate(imbframe_unreadable_values_total[5m])
          / ignoring (field) group_left () rate(imbframe_records_total[5m]) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot read {{ $labels.field }} in {{ $value | humanizePercentage }} of its records."
          action: Those values count as missing. Correct the producer, or set the field's type, decimal mark or date order in [features].

      # Positions are mostly lost at startup, before the first scrape, which increase() cannot see.
      - alert: ImbframeRecordsLost
        expr: >-
          (increase(imbframe_lost_positions_total[1h]) > 0)
          or ((imbframe_lost_positions_total > 0) unless imbframe_lost_positions_total offset 1h)
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} continued after Kafka had lost messages or offsets."
          action: The log names the partition, and whether retention, truncation or topic recreation removed them. Send those records again.

      - alert: ImbframeNotCommitting
        expr: >-
          (changes(imbframe_checkpoint_timestamp_seconds[15m]) == 0)
          and (increase(imbframe_records_total[15m]) > 0)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} reads records, but has committed nothing for 15 minutes."
          action: Check the state's disk and the log. A restart now would repeat everything since the last commit.

      - alert: ImbframeLearnerMissing
        expr: >-
          count by (name) (imbframe_info{role="scorer"})
          unless count by (name) (imbframe_info{role="learner"})
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The scorers of {{ $labels.name }} have no learner."
          action: Start the learner on its volume. Until then, the scorers keep using their last snapshot.

      # Compared with the learner's snapshot, not the clock: without new labels, an old one is current.
      - alert: ImbframeSnapshotStale
        expr: >-
          max by (name) (
            imbframe_snapshot_timestamp_seconds
            * on (job, instance) group_left (name) imbframe_info{role="learner"}
          ) - on (name) group_right () (
            imbframe_snapshot_timestamp_seconds
            * on (job, instance) group_left (name) imbframe_info{role="scorer"}
          ) > 600
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The model of {{ $labels.instance }} is {{ $value | humanizeDuration }} older than its learner's."
          action: Its log says why snapshots are refused. Give it the learner's version, model settings and snapshot_key.

      - alert: ImbframeProfilesStale
        expr: >-
          (time() - imbframe_profiles_timestamp_seconds > 600)
          and (imbframe_profile_lag_records > 0)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has had no profiles from its learner for {{ $value | humanizeDuration }}."
          action: Its profiles lack recent labels and other scorers' records. Check that the learner runs, and this scorer's log for refused messages.

      - alert: ImbframeLearnerSampling
        expr: imbframe_learning_sample_ratio < 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Labels outrun {{ $labels.instance }}, which learns {{ $value | humanizePercentage }} of the normal rows."
          action: It still learns every rare row. To learn all rows, give it a faster core, fewer challengers or a faster model.
