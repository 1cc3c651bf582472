# promtool test rules rules.test.yml
# In each case the instance "bad" must fire, and the others, which come close, must not.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a fall in the champion's G-mean fires, even after a spell of NaN
    interval: 1m
    input_series:
      - { series: 'imbframe_info{instance="bad",model="a"}', values: 1x200 }
      - { series: 'imbframe_gmean{instance="bad",model="a"}', values: NaN 0.9x159 0.45x39 }
      - { series: 'imbframe_gmean{instance="bad",model="challenger"}', values: 0.9x160 0.1x39 }
      - { series: 'imbframe_info{instance="dip",model="a"}', values: 1x200 }
      - { series: 'imbframe_gmean{instance="dip",model="a"}', values: 0.9x160 0.8x39 }
      - { series: 'imbframe_info{instance="hard",model="a"}', values: 1x200 }
      - { series: 'imbframe_gmean{instance="hard",model="a"}', values: 0.4x200 }
    alert_rule_test:
      - { alertname: ImbframeGmeanFell, eval_time: 170m }
      - alertname: ImbframeGmeanFell
        eval_time: 200m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, model: a }
            exp_annotations: # 0.45 / ((160 × 0.9 + 40 × 0.45) / 200)
              summary: a on bad is at 55.56% of its last day's G-mean.
              action: See which class lost recall, and which features shifted. If a challenger does better, list it first to make it the champion.

  - name: a missed class fires once it has enough rows
    interval: 1m
    input_series:
      - { series: 'imbframe_info{instance="bad",model="a"}', values: 1x20 }
      - { series: 'imbframe_recall{instance="bad",model="a",class="fraud"}', values: 0.05x20 }
      - { series: 'imbframe_window_rows{instance="bad",model="a",class="fraud"}', values: 100x20 }
      - { series: 'imbframe_recall{instance="bad",model="a",class="new"}', values: 0x20 }
      - { series: 'imbframe_window_rows{instance="bad",model="a",class="new"}', values: 5x20 }
      - { series: 'imbframe_recall{instance="bad",model="b",class="fraud"}', values: 0x20 }
      - { series: 'imbframe_window_rows{instance="bad",model="b",class="fraud"}', values: 100x20 }
    alert_rule_test:
      - alertname: ImbframeClassMissed
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, model: a, class: fraud }
            exp_annotations:
              summary: a on bad finds 5% of the class fraud.
              action: Check the class's labels, and whether a cost, budget or threshold in [decision] rules it out.

  - name: having no model fires only while records are answered with null
    interval: 1m
    input_series:
      - { series: 'imbframe_info{instance="bad",model="a"}', values: 1x40 }
      - { series: 'imbframe_model_version{instance="bad",model="a"}', values: 0x40 }
      - { series: 'imbframe_model_version{instance="bad",model="challenger"}', values: 0x40 }
      - { series: 'imbframe_answers_total{instance="bad"}', values: 0+10x40 }
      - { series: 'imbframe_info{instance="idle",model="a"}', values: 1x40 }
      - { series: 'imbframe_model_version{instance="idle",model="a"}', values: 0x40 }
      - { series: 'imbframe_answers_total{instance="idle"}', values: 0x40 }
      - { series: 'imbframe_info{instance="provisional",model="a"}', values: 1x40 }
      - { series: 'imbframe_model_version{instance="provisional",model="a"}', values: 0x40 }
      - { series: 'imbframe_answers_total{instance="provisional"}', values: 0+10x40 }
      - { series: 'imbframe_predictions_total{instance="provisional",class="ok"}', values: 0+10x40 }
    alert_rule_test:
      - alertname: ImbframeNoModel
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, model: a }
            exp_annotations:
              summary: bad answers null, because it has no model.
              action: Check that labels arrive under the field that --label names; for a scorer, that its learner runs.

  - name: a failed fit fires for a quarter of an hour
    interval: 1m
    input_series:
      - { series: 'imbframe_fits_total{instance="bad",model="a",outcome="failed"}', values: 0x5 1x30 }
      - { series: 'imbframe_fits_total{instance="busy",model="a",outcome="skipped"}', values: 0+1x35 }
    alert_rule_test:
      - { alertname: ImbframeFitsFailing, eval_time: 30m }
      - alertname: ImbframeFitsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, model: a, outcome: failed }
            exp_annotations:
              summary: a on bad has raised errors.
              action: Read the model's error in the log, then correct its parameters or remove it.

  - name: a brief shift fires for half an hour, and NaN never does
    interval: 1m
    input_series:
      - { series: 'imbframe_feature_shift{instance="bad",feature="amount"}', values: NaN 0.05 0.5 0.05x40 }
      - { series: 'imbframe_feature_shift{instance="bad",feature="hour"}', values: 0.1x40 }
      - { series: 'imbframe_score_shift{instance="bad"}', values: 0.5x20 }
      - { series: 'imbframe_score_shift{instance="young"}', values: NaN+0x20 }
    alert_rule_test:
      - { alertname: ImbframeFeatureShifted, eval_time: 40m }
      - alertname: ImbframeFeatureShifted
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: info, instance: bad, feature: amount }
            exp_annotations:
              summary: The feature amount has shifted on bad.
              action: Ask its producer whether its unit, coding or missing values changed. Exclude a feature that follows the season.
      - alertname: ImbframeScoresShifted
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: info, instance: bad }
            exp_annotations:
              summary: The probabilities on bad have shifted.
              action: Check feature shift and each class's share of the predictions. Whether quality fell will show only once the labels arrive.

  - name: a field fires when it is missing more than usual, or is out of range
    interval: 1m
    input_series:
      - { series: 'imbframe_missing_ratio{instance="bad",field="amount"}', values: NaN 0.02 1x20 }
      - { series: 'imbframe_reference_missing_ratio{instance="bad",field="amount"}', values: NaN 0.02x21 }
      - { series: 'imbframe_missing_ratio{instance="bad",field="coupon"}', values: 0.95x20 }
      - { series: 'imbframe_reference_missing_ratio{instance="bad",field="coupon"}', values: 0.9x20 }
      - { series: 'imbframe_out_of_range_ratio{instance="bad",field="amount"}', values: NaN 0.14 0x20 }
      - { series: 'imbframe_out_of_range_ratio{instance="bad",field="age"}', values: 0.04x20 }
    alert_rule_test:
      - alertname: ImbframeFieldMissing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, field: amount }
            exp_annotations:
              summary: The field amount is missing from 98% more of the records on bad than usual.
              action: Ask its producer whether it was renamed or dropped. Until the model has learned without it, expect worse answers.
      - alertname: ImbframeValuesOutOfRange
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, field: amount }
            exp_annotations:
              summary: In 14% of the records on bad, amount has a value unlike any that the model has learned.
              action: Ask its producer whether its unit or coding changed, for all records or for some.

  - name: the mean score and the estimates fire against their own last day, even after NaN
    interval: 1m
    input_series:
      - { series: 'imbframe_mean_probability{instance="bad",class="fraud"}', values: NaN 0.01x179 0.001x19 }
      - { series: 'imbframe_mean_probability{instance="busy",class="fraud"}', values: 0.01x180 0.018x19 }
      - { series: 'imbframe_estimated_precision{instance="bad",class="fraud"}', values: NaN 0.8x179 0.3x19 }
      - { series: 'imbframe_estimated_precision{instance="dip",class="fraud"}', values: 0.8x180 0.6x19 }
      - { series: 'imbframe_estimated_recall{instance="bad",class="fraud"}', values: NaN 0.8x179 0.3x19 }
      - { series: 'imbframe_estimated_recall{instance="hard",class="fraud"}', values: 0.2x200 }
    alert_rule_test:
      - alertname: ImbframeMeanScoreChanged
        eval_time: 200m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, class: fraud }
            exp_annotations:
              summary: The mean probability of fraud on bad is under half or over twice that of the last day.
              action: If a field has shifted or is missing, the model may be blind. If none has, the class may really be rarer or commoner.
      - alertname: ImbframeEstimatedPrecisionFell
        eval_time: 200m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, class: fraud }
            exp_annotations: # 0.3 / ((180 × 0.8 + 20 × 0.3) / 200)
              summary: The estimated precision of fraud on bad is at 40% of the last day's.
              action: See which fields shifted. If reviews cannot keep up, raise the threshold or set a budget in [decision].
      - alertname: ImbframeEstimatedRecallFell
        eval_time: 200m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, class: fraud }
            exp_annotations:
              summary: The estimated recall of fraud on bad is at 40% of the last day's.
              action: See which fields shifted, and whether a budget in [decision] is used up.

  - name: a challenger that has won fires, unless it is promoted
    interval: 1m
    input_series:
      - { series: 'imbframe_challenger_won{instance="bad",model="b"}', values: 1x20 }
      - { series: 'imbframe_challenger_won{instance="auto",model="b"}', values: 0x10 1 stale }
    alert_rule_test:
      - alertname: ImbframeChallengerBetter
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: info, instance: bad, model: b }
            exp_annotations:
              summary: b on bad has been clearly better than the champion for long enough.
              action: List it first to make it the champion, or set promotion = "auto".

  - name: labels that stop fire, unless the records stopped too or labels have yet to begin
    interval: 1m
    input_series:
      - { series: 'imbframe_learned_rows_total{instance="bad"}', values: 0+100x10 1000x440 }
      - { series: 'imbframe_records_total{instance="bad"}', values: 0+100x450 }
      - { series: 'imbframe_learned_rows_total{instance="idle"}', values: 1000x450 }
      - { series: 'imbframe_records_total{instance="idle"}', values: 1000x450 }
      - { series: 'imbframe_learned_rows_total{instance="young"}', values: 0x450 }
      - { series: 'imbframe_records_total{instance="young"}', values: 0+100x450 }
    alert_rule_test:
      - { alertname: ImbframeLabelsStopped, eval_time: 6h }
      - alertname: ImbframeLabelsStopped
        eval_time: 450m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations:
              summary: bad reads records, but has learned nothing for six hours.
              action: Check the labels' producer and their ids. Until labels arrive, the quality metrics are out of date.

  - name: a silent feed of labels fires, but not one that is soon back
    interval: 1m
    input_series:
      - { series: 'imbframe_label_feed_silent{instance="bad",source="chargebacks"}', values: 0x5 1x25 }
      - { series: 'imbframe_label_feed_silent{instance="bad",source="analysts"}', values: 0x30 }
      - { series: 'imbframe_label_feed_silent{instance="brief",source="all"}', values: 0x15 1x8 0x5 }
    alert_rule_test:
      - { alertname: ImbframeLabelFeedSilent, eval_time: 15m }
      - alertname: ImbframeLabelFeedSilent
        eval_time: 24m
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, source: chargebacks }
            exp_annotations:
              summary: Far fewer labels than usual reach bad from the source chargebacks.
              action: Restore the labels' producer, and have it send what it missed. Until then, no row gets the default label.

  - name: being down or unready fires, but a restart does not
    interval: 1m
    input_series:
      - { series: 'up{job="imbframe",instance="bad"}', values: 0x10 }
      - { series: 'up{job="imbframe",instance="restarting"}', values: 1x8 0 0 }
      - { series: 'up{job="node",instance="other"}', values: 0x10 }
      - { series: 'imbframe_ready{instance="bad"}', values: 0x10 }
      - { series: 'imbframe_ready{instance="restarting"}', values: 1x8 0 0 }
    alert_rule_test:
      - alertname: ImbframeDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: imbframe, instance: bad }
            exp_annotations:
              summary: bad cannot be scraped.
              action: Read the last line of its log, which names the cause. If it runs, check metrics_host.
      - alertname: ImbframeNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad }
            exp_annotations:
              summary: bad runs, but is not ready.
              action: GET /readyz gives the reason. Restore Kafka or the topic; restart the daemon only if its loop is stuck.

  - name: a stall fires after a minute, with its cause
    interval: 1m
    input_series:
      - { series: 'imbframe_stalled_seconds{instance="bad"}', values: 0 30 90 }
      - { series: 'imbframe_not_ready{instance="bad",cause="replicas"}', values: 0 1 1 }
      - { series: 'imbframe_not_ready{instance="bad",cause="brokers"}', values: 0 0 0 }
      - { series: 'imbframe_stalled_seconds{instance="failing-over"}', values: 0 0 20 }
      - { series: 'imbframe_not_ready{instance="failing-over",cause="leader"}', values: 0 0 1 }
    alert_rule_test:
      - { alertname: ImbframeStalled, eval_time: 1m }
      - alertname: ImbframeStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad, cause: replicas }
            exp_annotations:
              summary: "Records have waited on bad for 1m 30s without an acknowledged answer. Cause: replicas."
              action: GET /readyz and the log name the topic and the cause. The daemon resumes by itself once that is fixed.

  - name: lag is summed over partitions, and does not fire while it shrinks
    interval: 1m
    input_series:
      - { series: 'imbframe_lag_records{instance="bad",topic="t",partition="0"}', values: 6000+100x20 }
      - { series: 'imbframe_lag_records{instance="bad",topic="t",partition="1"}', values: 6000x20 }
      - { series: 'imbframe_lag_records{instance="mending",topic="t",partition="0"}', values: 900000-1000x20 }
    alert_rule_test:
      - alertname: ImbframeFallingBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations:
              summary: bad is 14k messages behind, and not catching up.
              action: Add scorers and partitions, or drop the model that takes most time, before retention deletes unread records.

  - name: dead letters fire by their share
    interval: 1m
    input_series:
      - { series: 'imbframe_dead_letters_total{instance="bad"}', values: 0+5x20 }
      - { series: 'imbframe_records_total{instance="bad"}', values: 0+100x20 }
      - { series: 'imbframe_dead_letters_total{instance="busy"}', values: 0+50x20 }
      - { series: 'imbframe_records_total{instance="busy"}', values: 0+100000x20 }
    alert_rule_test:
      - alertname: ImbframeDeadLetters
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations:
              summary: bad rejects 5% of its messages.
              action: Read the header imbframe.reason on the dead-letter topic, correct the producer, and send them again.

  - name: unreadable values fire by their share, and name the field
    interval: 1m
    input_series:
      - { series: 'imbframe_unreadable_values_total{instance="bad",field="amount"}', values: 0+5x20 }
      - { series: 'imbframe_unreadable_values_total{instance="bad",field="age"}', values: 0+0.5x20 }
      - { series: 'imbframe_records_total{instance="bad"}', values: 0+100x20 }
    alert_rule_test:
      - alertname: ImbframeUnreadableValues
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, field: amount }
            exp_annotations:
              summary: bad cannot read amount in 5% of its records.
              action: Those values count as missing. Correct the producer, or set the field's type, decimal mark or date order in [features].

  - name: a lost position fires at once, even if it was lost before the first scrape
    interval: 1m
    input_series:
      - { series: 'imbframe_lost_positions_total{instance="bad"}', values: _x70 1x70 }
      - { series: 'imbframe_lost_positions_total{instance="long-ago"}', values: 0 1x140 }
      - { series: 'imbframe_lost_positions_total{instance="new"}', values: _x70 0x70 }
    alert_rule_test:
      - { alertname: ImbframeRecordsLost, eval_time: 135m }
      - alertname: ImbframeRecordsLost
        eval_time: 72m
        exp_alerts:
          - exp_labels: { severity: critical, instance: bad }
            exp_annotations:
              summary: bad continued after Kafka had lost messages or offsets.
              action: The log names the partition, and whether retention, truncation or topic recreation removed them. Send those records again.

  - name: an old checkpoint fires only if there is something to commit
    interval: 1m
    input_series:
      - { series: 'imbframe_checkpoint_timestamp_seconds{instance="bad"}', values: NaN+0x30 }
      - { series: 'imbframe_records_total{instance="bad"}', values: 0+10x30 }
      - { series: 'imbframe_checkpoint_timestamp_seconds{instance="idle"}', values: 1x30 }
      - { series: 'imbframe_records_total{instance="idle"}', values: 10x30 }
      - { series: 'imbframe_checkpoint_timestamp_seconds{instance="well"}', values: 0+60x30 }
      - { series: 'imbframe_records_total{instance="well"}', values: 0+10x30 }
    alert_rule_test:
      - alertname: ImbframeNotCommitting
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations:
              summary: bad reads records, but has committed nothing for 15 minutes.
              action: Check the state's disk and the log. A restart now would repeat everything since the last commit.

  - name: a scorer is compared with its own learner
    interval: 1m
    input_series:
      - { series: 'imbframe_info{instance="learner",name="a",role="learner"}', values: 1x30 }
      - { series: 'imbframe_snapshot_timestamp_seconds{instance="learner"}', values: 0+60x30 }
      - { series: 'imbframe_info{instance="bad",name="a",role="scorer"}', values: 1x30 }
      - { series: 'imbframe_snapshot_timestamp_seconds{instance="bad"}', values: 0x30 }
      - { series: 'imbframe_info{instance="well",name="a",role="scorer"}', values: 1x30 }
      - { series: 'imbframe_snapshot_timestamp_seconds{instance="well"}', values: 0 0+60x29 }
      - { series: 'imbframe_info{instance="orphan",name="b",role="scorer"}', values: 1x30 }
      - { series: 'imbframe_snapshot_timestamp_seconds{instance="orphan"}', values: 0x30 }
    alert_rule_test:
      - alertname: ImbframeSnapshotStale
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad, name: a }
            exp_annotations:
              summary: The model of bad is 30m 0s older than its learner's.
              action: Its log says why snapshots are refused. Give it the learner's version, model settings and snapshot_key.
      - alertname: ImbframeLearnerMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, name: b }
            exp_annotations:
              summary: The scorers of b have no learner.
              action: Start the learner on its volume. Until then, the scorers keep using their last snapshot.

  - name: old profiles matter only to a scorer that has read past them
    interval: 1m
    input_series:
      - { series: 'imbframe_profiles_timestamp_seconds{instance="bad"}', values: 0x30 }
      - { series: 'imbframe_profile_lag_records{instance="bad"}', values: 0+100x30 }
      - { series: 'imbframe_profiles_timestamp_seconds{instance="well"}', values: 0+60x30 }
      - { series: 'imbframe_profile_lag_records{instance="well"}', values: 100x30 }
      - { series: 'imbframe_profiles_timestamp_seconds{instance="idle"}', values: 0x30 }
      - { series: 'imbframe_profile_lag_records{instance="idle"}', values: 0x30 }
    alert_rule_test:
      - alertname: ImbframeProfilesStale
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations:
              summary: bad has had no profiles from its learner for 30m 0s.
              action: Its profiles lack recent labels and other scorers' records. Check that the learner runs, and this scorer's log for refused messages.

  - name: a learner that samples for an hour, and one that did so for a burst
    interval: 1m
    input_series:
      - { series: 'imbframe_learning_sample_ratio{instance="bad"}', values: 0.25x70 }
      - { series: 'imbframe_learning_sample_ratio{instance="well"}', values: 1x50 0.5x19 }
    alert_rule_test:
      - alertname: ImbframeLearnerSampling
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, instance: bad }
            exp_annotations:
              summary: Labels outrun bad, which learns 25% of the normal rows.
              action: It still learns every rare row. To learn all rows, give it a faster core, fewer challengers or a faster model.
