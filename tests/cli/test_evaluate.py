"""`imbframe evaluate` and `imbframe feed`."""

import csv
import gzip
import json
import re

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, precision_score

from imbframe.engine.answers import Answers, Outcome
from imbframe.engine.rows import Predictions
from imbframe.io.predictions import PredictionFile
from imbframe.metrics import auc, gmean
from tests.support.records import answer, make_engine, stream, write_csv

QUICK = ("--model", "ecisd", "--chunk", 200)


def lines_of(result):
    assert result.code == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_figures_are_those_of_the_predictions_file(imbframe, tmp_path):
    data = write_csv(tmp_path / "data.csv", stream(2100))
    (zipped := tmp_path / "data.csv.gz").write_bytes(gzip.compress(data.read_bytes()))
    out = tmp_path / "out.csv"
    first, second = lines_of(
        imbframe("evaluate", zipped, *QUICK, "--model", "logreg", "--json", "--predictions", out)
    )

    rows = read_rows(out)
    assert rows[0] == {"row": "0", "label": "0", "prediction": "", "p_0": "", "p_1": ""}
    truth, said = ([row[name] for row in rows[200:]] for name in ("label", "prediction"))
    area = auc(truth, [float(row["p_1"]) for row in rows[200:]])
    assert (first["model"], first["rows"], len(rows)) == ("ecisd", 2100, 2100)
    assert [first[k] for k in ("gmean", "auc", "aucarea")] == pytest.approx(
        [gmean(truth, said), area, area**2]
    )
    assert first["scored"] == second["scored"] == 1900
    assert [first["precision"][c] for c in "01"] == pytest.approx(
        precision_score(truth, said, average=None)
    )
    assert first["average_precision"] == pytest.approx(
        average_precision_score(truth, [float(row["p_1"]) for row in rows[200:]], pos_label="1")
    )


def test_kept_columns_follow_the_probabilities_and_stay_text(imbframe, tmp_path):
    notes = ["=1+1", "-2 dollars", "a, b", "c\r=cmd", None, {"k": 1}]
    records = [r | {"@note": notes[n % 6], "row": -1e-7 * n} for n, r in enumerate(stream(402))]
    (data := tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, records)))
    keep, out = ("--keep", "ID", "--keep", "@note", "--keep", "row"), tmp_path / "out.csv"
    assert imbframe("evaluate", data, *QUICK, "--delay", 5, "--predictions", out, *keep).code == 0
    rows = read_rows(out)
    assert [*rows[0]] == ["row", "label", "prediction", "p_0", "p_1", "id", "'@note", "input_row"]
    assert [(row["id"], float(row["input_row"])) for row in rows] == [
        (record["id"], record["row"]) for record in records
    ]
    shown = ["'=1+1", "'-2 dollars", "a, b", "c\n=cmd", "", '{"k": 1}']
    assert [row["'@note"] for row in rows] == shown * 67


def test_a_predictions_file_can_do_without_labels(tmp_path):
    written, answers = PredictionFile(tmp_path / "out.csv", ["why"], has_labels=False), []
    predictions = Predictions("m", np.ones(1), np.array([1]), np.array([[0.25, 0.75]]))
    answers.append(Answers(np.array([1]), predictions, ["ok", "bad"], None, np.array([0.75])))
    written.add(Outcome([None, None], {0: "unusable"}, answers), further=[[None, "+big"]])
    written.finish(["ok", "bad"])
    lines = ["row,prediction,p_bad,p_ok,why", "0,,,,", "1,bad,0.75,0.25,'+big"]
    assert (tmp_path / "out.csv").read_text().splitlines() == lines


@pytest.mark.parametrize("decision", ["cost = {frod = {ok = 9}}", 'budget = 0.1\nnormal = "frod"'])
@pytest.mark.parametrize("has_folds", [False, True])
def test_a_decision_that_names_no_class_of_the_file_is_an_error(
    imbframe, tmp_path, decision, has_folds
):
    records = [r | {"label": ["ok", "fraud"][r["label"]]} for r in stream(500)]
    data, config = write_csv(tmp_path / "data.csv", records), tmp_path / "c.toml"
    config.write_text(f"[decision]\n{decision}\n")
    state, report, out = (tmp_path / name for name in ("state", "out.html", "out.csv"))
    outputs = "--chunk", 200, "--state", state, "--report", report, "--predictions", out
    command = "evaluate", data, "--model", "ecisd", "--config", config
    command += ("--folds", 2) if has_folds else outputs
    ran = imbframe(*command)
    assert (ran.code, ran.out, report.exists(), out.exists()) == (1, "", False, False)
    assert "'frod', but the file's classes are fraud, ok. Did you mean 'fraud'?" in ran.err

    # This also finds the state directory empty.
    config.write_text(f'classes = ["ok", "fraud", "frod"]\n[decision]\n{decision}\n')
    assert imbframe(*command).code == 0


def test_the_predictions_file_quotes_a_class_with_a_comma(imbframe, tmp_path):
    names, out = ['a, "b"', "c"], tmp_path / "out.csv"
    records = [r | {"label": names[r["label"]]} for r in stream(500)]
    imbframe("evaluate", write_csv(tmp_path / "data.csv", records), *QUICK, "--predictions", out)
    rows = read_rows(out)
    assert [row["label"] for row in rows] == [record["label"] for record in records]
    assert float(rows[-1]['p_a, "b"']) + float(rows[-1]["p_c"]) == pytest.approx(1)


def test_the_table_names_each_model_and_class(imbframe, tmp_path):
    records = [r | {"label": ["ok", "[red]\x1b[2J"][r["label"]]} for r in stream(500)]
    result = imbframe("evaluate", write_csv(tmp_path / "data.csv", records), *QUICK)
    header, _, row = result.out.splitlines()
    assert header.split()[:6] == ["model", "rows", "scored", "G-mean", "AUC", "AUCarea"]
    assert row.split()[:3] == ["ecisd", "500", "300"]
    assert r"avg precision   precision [red]\x1b[2J" in header
    assert r"recall [red]\x1b[2J" in header
    assert "\x1b" not in result.out + result.err


def test_the_table_breaks_no_word_at_100_columns(imbframe, tmp_path, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "NO_COLOR": "1", "COLUMNS": "100"}.items():
        monkeypatch.setenv(name, value)
    records = [r | {"label": ["ok", "fraud"][r["label"]]} for r in stream(500)]
    data = write_csv(tmp_path / "data.csv", records)
    out = imbframe("evaluate", data, "--model", "hoeffding-tree", "--chunk", 200).out
    out = re.sub("\x1b.*?m", "", out)
    assert max(map(len, out.splitlines())) <= 100
    assert (out.count("precision"), out.count("hoeffding-tree")) == (2, 1)


def test_the_daemon_fed_a_file_answers_as_evaluate_does(imbframe, tmp_path, kafka, deploy):
    records = [
        {"Label" if k == "label" else k: v for k, v in r.items() if k != "id"} for r in stream(1500)
    ]
    for record in records[::13]:
        record["x1"] = ""
    data, out, site = write_csv(tmp_path / "data.csv", records), tmp_path / "out.csv", deploy(kafka)
    assert imbframe("evaluate", data, *QUICK, "--predictions", out).code == 0
    fed = imbframe("feed", data, "--brokers", kafka.address, "--topic", site.input)
    assert fed.out == f"Sent 1,500 rows to {site.input}.\n"
    site.start()

    found = [(a["id"], a["prediction"], a["probabilities"]["1"]) for a in site.answers(1500)[200:]]
    assert found == [
        (int(r["row"]), int(r["prediction"]), float(r["p_1"])) for r in read_rows(out)[200:]
    ]


def test_a_daemon_warmed_on_a_file_gives_a_trained_first_answer(imbframe, tmp_path, kafka, deploy):
    site, records = deploy(kafka, model=["ecisd", "hoeffding-tree"]), stream(1500)
    history = write_csv(tmp_path / "history.csv", records[:1100])
    learn = "evaluate", history, *QUICK, "--model", "hoeffding-tree", "--state", site.state
    assert imbframe(*learn).code == 0
    assert "already holds a state" in imbframe(*learn).err

    daemon = site.start()
    assert daemon.metric("window_rows") == 0
    daemon.await_metric("model_version", 5, model="hoeffding-tree")
    site.send(records[1100:])
    assert site.answers(400) == answer(make_engine(), records)[1100:]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"id": n, "label": n % 2} for n in range(300)], "no column that is a feature"),
        (
            [{"x": n, "label": int(n < 50)} for n in range(300)],
            "sorted by class, so it is no stream",
        ),
    ],
)
def test_a_file_that_gives_no_figures_says_why(imbframe, tmp_path, records, message):
    assert message in imbframe("evaluate", write_csv(tmp_path / "data.csv", records), *QUICK).err


def test_feed_keys_by_a_field_and_paces_by_event_time(imbframe, tmp_path, kafka, monkeypatch):
    waits, topic = [], kafka.topic("keyed", 3)
    monkeypatch.setattr("imbframe.io.kafka.feed.monotonic", lambda: sum(waits))
    monkeypatch.setattr("imbframe.io.kafka.feed.sleep", waits.append)
    records = [
        {"Card": f"c{n % 2}", "at": f"2024-03-01 {hour:02}:00:00", "label": 0}
        for n, hour in enumerate([1, 2, 2, 5, 4, 9])
    ]
    command = "feed", write_csv(tmp_path / "data.csv", records), "--brokers", kafka.address
    pace = "--speed", 3600, "--time", "at"
    assert imbframe(*command, "--topic", topic, "--key", "card", *pace).code == 0
    assert waits == [1, 3, 4]
    keys = {json.loads(own.value())["id"]: own.key() for own in kafka.read(topic, 6)}
    assert keys == {n: b"c%d" % (n % 2) for n in range(6)}
    assert imbframe(*command, "--topic", topic, "--key", "shop").code == 1


def test_feed_can_send_the_labels_apart(imbframe, tmp_path, kafka):
    topic, labels, records = kafka.topic("in"), kafka.topic("labels"), stream(300)
    arguments = "--brokers", kafka.address, "--topic", topic, "--labels", labels, "--delay", 100
    assert imbframe("feed", write_csv(tmp_path / "data.csv", records), *arguments).code == 0
    joined = zip(kafka.answers(topic, 300), kafka.answers(labels, 300), strict=True)
    assert [record | label for record, label in joined] == records
    assert "label" not in kafka.answers(topic)[0]


@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize(
    "mode", [("--chunk", 200), ("--folds", 3), ("--chunk", 200, "--delay", 50)]
)
def test_the_label_is_no_feature_wherever_it_stands(imbframe, tmp_path, place, mode):
    rng, names = np.random.default_rng(0), ["a", "b", "c"]
    names.insert(place, "outcome")
    records = [
        {n: int(rng.random() < 0.3) if n == "outcome" else rng.random() for n in names}
        for _ in range(3000)
    ]
    data = write_csv(tmp_path / "noise.csv", records)
    models = "--model", "ecisd", "--model", "smote-tomek+tree"
    for line in lines_of(
        imbframe("evaluate", data, "--label", "outcome", *models, *mode, "--json")
    ):
        assert line["auc"] == pytest.approx(0.5, abs=0.04)


def test_five_rows_in_chunks_of_two_score_the_last_three(imbframe, tmp_path):
    data = write_csv(tmp_path / "five.csv", [{"x": n, "label": n % 2} for n in range(5)])
    (line,) = lines_of(imbframe("evaluate", data, "--model", "ecisd", "--chunk", 2, "--json"))
    assert (line["rows"], line["scored"]) == (5, 3)


def test_a_delay_puts_off_the_first_scored_answer_by_exactly_that_many_rows(imbframe, tmp_path):
    data, out = write_csv(tmp_path / "data.csv", stream(2000)), tmp_path / "out.csv"
    (line,) = lines_of(
        imbframe("evaluate", data, *QUICK, "--delay", 333, "--json", "--predictions", out)
    )
    rows = read_rows(out)
    assert not any(row["prediction"] for row in rows[: 333 + 50])
    assert line["scored"] == 1467
    assert line["gmean"] == pytest.approx(
        gmean(*([r[k] for r in rows[533:]] for k in ("label", "prediction")))
    )


def test_folds_report_the_minoritys_precision_recall_and_f1(imbframe, tmp_path):
    records = [{"x": int(n < 30), "label": "rare" if n < 20 else "common"} for n in range(200)]
    data = write_csv(tmp_path / "data.csv", records)
    (line,) = lines_of(imbframe("evaluate", data, "--model", "tree", "--folds", 2, "--json"))
    expected = {"recall": 1, "precision": 2 / 3, "f1": 0.8, "gmean": (170 / 180) ** 0.5}
    expected["average_precision"] = 2 / 3
    assert {name: line[name] for name in expected} == pytest.approx(expected, abs=0.03)


def test_an_unusable_row_is_reported_and_keeps_its_line(imbframe, tmp_path):
    records, out = stream(400), tmp_path / "out.csv"
    records[299]["x0"] = "twelve"
    records[300] |= {"x0": "twelve", "x1": "", "x2": "", "colour": ""}
    result = imbframe(
        "evaluate", write_csv(tmp_path / "data.csv", records), *QUICK, "--predictions", out
    )
    assert "row 300, counting from 0: x0: 'twelve' is not a number" in result.err
    assert "were missing: 2 of x0." in result.err
    assert [row["prediction"] == "" for row in read_rows(out)[299:302]] == [False, True, False]


def test_a_label_that_looks_like_a_formula_stays_text(imbframe, tmp_path):
    records = [r | {"label": ["-1", "=HYPERLINK(1)"][r["label"]]} for r in stream(400)]
    imbframe(
        "evaluate",
        write_csv(tmp_path / "data.csv", records),
        *QUICK,
        "--predictions",
        tmp_path / "out.csv",
    )
    cells = {
        row[name] for row in read_rows(tmp_path / "out.csv") for name in ("label", "prediction")
    }
    assert cells == {"", "-1", "'=HYPERLINK(1)"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ("--label", "lable"),
            "Did you mean 'label'? Name the class with --label. The columns are id, x0, x1",
        ),
        (("--label", "x0"), "'x0' has more than 32 different values"),
        (("--chunk", 5000), "Use a smaller --chunk, or --folds"),
        (("--folds", 400), "400 folds need two classes of at least 400 rows"),
        (("--folds", 3, "--delay", 5), "--delay is for a stream in order"),
        (("--chunk", 1), "Setting chunk: Input should be greater than or equal to 2"),
        (("--predictions", "no/such/folder.csv"), "cannot be written"),
        (("--delay", "7 days"), "--delay 7 days needs an event time"),
        (("--delay", "1.5"), "--delay '1.5' is no number of rows and no duration"),
        (("--delay", "-1"), "--delay '-1' is no number of rows and no duration"),
        (("--label-time", "x0"), "--label-time needs an event time"),
        (("--capacity", "100/day"), "--capacity needs an event time"),
        (("--capacity", "100"), "Write it as in 100/day"),
        (("--capacity", "0/day"), "Write it as in 100/day"),
        (("--amount", "colour"), "'colour' holds no numbers"),
        (("--baseline", "x9"), "No column is named 'x9'"),
        (("--baseline", "label"), "The column 'label' is the label"),
        (("--baseline", "id"), "holds 'r0', which is no number and no class"),
        (("--chunk", 200, "--baseline", "colour"), "which is no number and no class"),
        (("--keep", "id"), "Add --predictions"),
        (("--folds", 3, "--baseline", "x0"), "--baseline is for a stream in order"),
    ],
)
def test_a_mistake_is_one_clear_line(imbframe, tmp_path, arguments, message):
    result = imbframe(
        "evaluate", write_csv(tmp_path / "data.csv", stream(500)), "--model", "ecisd", *arguments
    )
    assert (result.code, result.out) == (1, "")
    assert message in result.err.splitlines()[-1]


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "row"])
def test_row_numbers_give_no_label_away_in_a_file_sorted_by_class(tmp_path, imbframe, name):
    numbers = range(3000) if name == "row" else [*range(2700), *range(300)]
    noise = np.random.default_rng(0).random(3000).tolist()
    rows = zip(numbers, noise, [0] * 2700 + [1] * 300, strict=True)
    path = write_csv(tmp_path / "a.csv", [{name: n, "x": x, "label": y} for n, x, y in rows])
    ran = imbframe("evaluate", path, "--model", "tree", "--folds", "3", "--json")
    assert json.loads(ran.out)["auc"] < 0.55
    assert "so it is no feature" in ran.err


@pytest.mark.parametrize("hidden", ["when", "card", "x"])
def test_folds_hide_what_the_stream_hides_from_a_model(tmp_path, imbframe, hidden):
    """The seconds of a time, the hash of an entity, and a field that the model leaves out."""
    rng = np.random.default_rng(0)
    values = {"when": ("2026-01-05T10:00", "2026-01-12T10:00"), "card": "ab", "x": (0, 1)}[hidden]
    records = [{hidden: values[y], "noise": rng.random(), "label": y} for y in [0, 0, 1] * 300]
    (config := tmp_path / "a.toml").write_text('features.by_model.tree.exclude = ["x"]')
    options = "--model", "tree", "--folds", 2, "--json", "--config", config
    options += ("--entity", "card") * (hidden == "card")
    (line,) = lines_of(imbframe("evaluate", write_csv(tmp_path / "a.csv", records), *options))
    assert line["auc"] < 0.6


def test_a_failing_challenger_loses_no_state_and_logs_no_secret(tmp_path, imbframe, monkeypatch):
    def fail(*_, **__):
        raise ValueError("the key hunter2 is refused")

    monkeypatch.setenv("IMBFRAME_ENTITY_KEY", "hunter2")
    monkeypatch.setattr("sklearn.tree.DecisionTreeClassifier.fit", fail)
    data, state = write_csv(tmp_path / "a.csv", stream(700)), tmp_path / "state"
    ran = imbframe("evaluate", data, *QUICK, "--model", "tree", "--state", state)
    assert ran.code == 1
    assert "the key *** is refused" in ran.err
    assert (
        json.loads(imbframe("state", "show", "--state", state, "--json").out)["learned_rows"] == 600
    )


def test_folds_name_a_column_that_only_the_last_class_fills(tmp_path, imbframe):
    records = sorted(stream(3000), key=lambda record: record["label"])
    path = write_csv(tmp_path / "a.csv", [r | {"case": "stolen" * r["label"]} for r in records])
    assert "case alone tells" in imbframe("evaluate", path, "--model", "tree", "--folds", "2").err


@pytest.mark.parametrize("descending", [False, True])
def test_the_advice_for_a_file_sorted_by_class_is_folds(tmp_path, imbframe, descending):
    records = sorted(stream(3000), key=lambda record: record["label"], reverse=descending)
    said = imbframe("evaluate", write_csv(tmp_path / "a.csv", records), "--model", "ecisd").err
    assert "sorted by class, so it is no stream. Use --folds." in said
    assert "default" not in said


@pytest.mark.parametrize("options", [[], ["--chunk", "100"], ["--folds", "2"]])
def test_the_advice_for_a_file_with_only_frauds_labelled_is_a_default(
    tmp_path, imbframe, monkeypatch, options
):
    path = write_csv(
        tmp_path / "a.csv", [r | {"label": "fraud" * r["label"]} for r in stream(3000)]
    )
    said = imbframe("evaluate", path, "--model", "ecisd", *options).err
    assert "as default in [late_labels]" in said
    assert "--chunk" not in said
    monkeypatch.setenv("IMBFRAME_LATE_LABELS__DEFAULT", "ok")
    ran = imbframe("evaluate", path, "--model", "ecisd", "--json", *options)
    assert json.loads(ran.out)["gmean"] > 0.8
