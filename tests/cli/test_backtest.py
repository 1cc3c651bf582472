"""`evaluate` with baselines, amounts and a capacity, against pandas and scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, precision_score, recall_score, roc_auc_score

from imbframe.engine.evaluation import spool
from tests.support.records import stream

QUICK = ("--model", "ecisd", "--chunk", 200)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(spool, "PAGE_ROWS", 512)


def payments(rows=3000):
    rng, frame = np.random.default_rng(1), pd.DataFrame(stream(rows))
    return frame.assign(
        at=pd.date_range("2024-01-01", periods=rows, freq="17min"),
        card=[f"c{n}" for n in rng.integers(60, size=rows)],
        usd=rng.lognormal(3, 1, rows).round(2),
        old=500 * (frame.x0 + rng.normal(size=rows)) - 9000,
    )


@pytest.fixture
def evaluate(imbframe, tmp_path):
    """Run on a frame. The result has the JSON's `lines`, and the `frame` with its predictions."""

    def call(frame, *flags):
        data, out = tmp_path / "a.csv", tmp_path / "out.csv"
        frame.to_csv(data, index=False)
        ran = imbframe("evaluate", data, *QUICK, "--json", "--predictions", out, *flags)
        assert ran.code == 0, ran.err
        ran.lines = [json.loads(line) for line in ran.out.splitlines()]
        ran.frame = frame.join(pd.read_csv(out, float_precision="round_trip").iloc[:, 2:])
        return ran

    return call


def reviewed(rows, score, k):
    """The rows with their shares of each day's `k` reviews."""
    low, high = (rows.groupby("day")[score].rank(own, ascending=False) for own in ("min", "max"))
    return rows.assign(share=((k - low + 1) / (high - low + 1)).clip(0, 1))


def assert_catch(found, rows):
    caught, money = rows.share @ rows.label, rows.share @ rows.stolen
    assert found["reviews"] == round(rows.share.sum())
    assert found["precision"] == pytest.approx(caught / rows.share.sum())
    assert found["recall"] == pytest.approx(caught / rows.label.sum())
    assert found["amount"] == pytest.approx(
        {"total": rows.stolen.sum(), "caught": money, "share": money / rows.stolen.sum()}
    )


@pytest.mark.parametrize(("flags", "first"), [((), 200), (("--delay", "17h"), 260)])
def test_capacity_and_money_are_those_of_the_predictions_file(evaluate, flags, first):
    frame = payments()
    frame["id"], frame["rule"] = frame.card, frame.x1 > 1.5  # ids that are used again and again
    measures = "--amount", "usd", "--capacity", "6/day", "--entity", "card"
    ran = evaluate(frame, *flags, *measures, "--baseline", "old", "--baseline", "rule")
    rows = ran.frame[first:].assign(day=frame["at"].dt.date, stolen=frame.usd * frame.label)

    for line, score in zip(ran.lines, ("p_1", "old", "rule"), strict=True):
        assert line["scored"] == len(rows)
        assert line["average_precision"] == pytest.approx(
            average_precision_score(rows.label, rows[score])
        )
        assert line["auc"] == pytest.approx(roc_auc_score(rows.label, rows[score]))
        assert_catch(line["capacity"], reviewed(rows, score, 6))
        cards = rows.groupby(["day", "card"]).agg({score: "max", "label": "max", "stolen": "sum"})
        assert_catch(line["capacity"]["entities"]["card"], reviewed(cards, score, 6))
    model, old, rule = ran.lines
    assert model["amount"]["caught"] == pytest.approx(rows.stolen @ rows.prediction)
    assert rule["amount"]["caught"] == pytest.approx(rows.stolen @ rows.rule)
    assert rule["precision"]["1"] == pytest.approx(precision_score(rows.label, rows.rule))
    assert (old["baseline"], old["gmean"], old["recall"]["1"]) == (True, None, None)
    difference = old["differences"]["average_precision"]
    assert difference["difference"] == old["average_precision"] - model["average_precision"]
    assert difference["low"] < difference["difference"] < difference["high"] < 0


def test_measuring_changes_no_answer_and_a_baseline_is_no_feature(evaluate, tmp_path, monkeypatch):
    monkeypatch.setenv("IMBFRAME_LATE_LABELS__DEFAULT", "0")
    frame = payments(1500).drop(columns="old")
    plain = evaluate(frame)
    flags = "--baseline", "leak", "--amount", "usd", "--capacity", "2/hour"
    measured = evaluate(frame.assign(leak=frame.label), *flags, "--report", tmp_path / "out.html")
    assert measured.frame.p_1.equals(plain.frame.p_1)
    assert [line["scored"] for line in measured.lines] == [plain.lines[0]["scored"]] * 2
    assert measured.lines[1]["average_precision"] == 1
    assert [*measured.lines[0]["capacity"]["entities"]] == ["card"]


@pytest.mark.parametrize("words", [(0, 1), (False, True), ("OK", "Fraud"), ("no", "yes")])
def test_verdicts_may_be_flags_or_classes_and_a_missing_one_is_no_alert(evaluate, words):
    frame = payments(1000)
    is_alert, truth = (frame.x1 > 1) & (frame.index % 10 > 0), frame.label
    frame["rule"] = is_alert.map(dict(zip((False, True), words, strict=True))).astype(object)
    frame.loc[::10, "rule"], frame["label"] = None, truth.map({0: "ok", 1: "fraud"})
    ran = evaluate(frame, "--baseline", "rule")
    line, rows = ran.lines[1], (truth[200:], is_alert[200:])
    assert line["recall"]["fraud"] == pytest.approx(recall_score(*rows))
    assert line["precision"]["fraud"] == pytest.approx(precision_score(*rows))
    assert "rule has no usable value in 80 scored rows" in ran.err


def test_a_missing_score_ranks_lowest_and_a_reversed_one_is_named(evaluate):
    frame = payments(1000)
    frame["old"] = (-frame.old).where(frame.index % 10 > 0)
    ran = evaluate(frame, "--baseline", "old")
    area = roc_auc_score(frame.label[200:], frame.old[200:].fillna(-1e9))
    assert ran.lines[1]["auc"] == pytest.approx(area)
    assert "old ranks the rows backwards" in ran.err


def test_with_three_classes_all_but_the_commonest_are_positives(evaluate):
    frame = payments()
    frame["label"] = np.where(frame.x2 < -1.3, 2, frame.label)
    frame["rule"] = np.select([frame.x2 < -1, frame.x0 > 1], [2, 1])
    flags = "--baseline", "rule", "--capacity", "9/day", "--amount", "usd", "--model", "logreg"
    ran = evaluate(frame, *flags)
    (model, other, rule), rows = ran.lines, ran.frame[200:]
    assert model["average_precision"] == pytest.approx(
        average_precision_score(np.eye(3)[rows.label], rows[["p_0", "p_1", "p_2"]])
    )
    recalls = recall_score(rows.label, rows.rule, average=None)
    assert [*rule["recall"].values()] == pytest.approx(recalls)
    assert other["differences"]["gmean"]["difference"] == pytest.approx(
        other["gmean"] - model["gmean"]
    )
    rows = rows.assign(day=rows["at"].dt.date, label=1 * (rows.label > 0), p=rows.p_1 + rows.p_2)
    assert_catch(model["capacity"], reviewed(rows.assign(stolen=rows.usd * rows.label), "p", 9))


def test_a_label_that_corrects_the_default_counts_in_every_figure(evaluate, tmp_path):
    frame = payments(4000)
    frame["label"], frame["usd"] = frame.label.where(frame.label == 1), 1
    (config := tmp_path / "c.toml").write_text('[late_labels]\ndefault = 0\nmax_age = "1d"\n')
    flags = "--config", config, "--delay", "3d", "--amount", "usd", "--baseline", "old"
    ran = evaluate(frame, *flags)
    last = 4000 - 85  # younger rows have no default yet
    rows = ran.frame[last - ran.lines[0]["scored"] : last].fillna(0)
    assert ran.lines[0]["amount"]["total"] == rows.label.sum()
    assert ran.lines[1]["auc"] == pytest.approx(roc_auc_score(rows.label, rows.old))


def test_the_tables_show_the_figures_of_the_json(evaluate, imbframe, tmp_path):
    flags = "--baseline", "old", "--amount", "usd", "--capacity", "30/week"
    model, old = evaluate(payments(), *flags).lines
    out = imbframe("evaluate", tmp_path / "a.csv", *QUICK, *flags).out
    lines, reviews = [" ".join(line.split()) for line in out.splitlines()], old["capacity"]
    assert f"rows old {30 * 6} {reviews['precision']:.3f} {reviews['recall']:.3f}" in " ".join(
        lines
    )
    assert f"{model['amount']['caught']:,.0f} {model['amount']['share']:.3f}" in " ".join(lines)
    interval = "AUC {difference:+.3f} ({low:+.3f} to {high:+.3f}) *"
    assert interval.format(**old["differences"]["auc"]) in lines
    assert max(map(len, out.splitlines())) <= 120
