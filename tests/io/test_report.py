"""The report's numbers, and the page in a real browser."""

import os
import re
import sys
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, precision_score, roc_auc_score
from typer.testing import CliRunner

from imbframe.cli.app import app
from imbframe.engine.evaluation import pool
from imbframe.engine.evaluation.backtest import Backtest, ModelReport, Timeline
from imbframe.engine.evaluation.pool import Pool
from imbframe.engine.evaluation.prequential import Result
from imbframe.engine.rows import Predictions
from imbframe.errors import UserError
from imbframe.io.report import write_report
from imbframe.io.report.curves import RECALLS, compute_curves
from tests.support.records import stream, write_csv
from tests.support.tools import attempt, misspelt

AWKWARD = ["<script>", "$x^$ \\frac", '"><img src=x>', "日本語"]


def result(truth, proba, labels, model="m", drifts=()):
    pool = Pool()
    versions, proba = np.ones(len(truth), int), np.asarray(proba, float)
    pool.add(np.asarray(truth), Predictions(model, versions, proba.argmax(axis=1), proba), versions)
    return replace(Result.of(model, pool, labels), seconds=1.0, drifts=list(drifts))


def curves_of(result, labels, window, codes):
    return compute_curves(
        Backtest([ModelReport(result)], labels), ModelReport(result), window, codes
    )


def calibrated(rows, classes, seed=0):
    """Labels that are drawn from the probabilities beside them. The first class is common."""
    rng = np.random.default_rng(seed)
    proba = rng.dirichlet([1.5] + [0.15] * (classes - 1), rows)
    return (rng.random((rows, 1)) > proba.cumsum(axis=1)[:, :-1]).sum(axis=1), proba


def page(directory, results, labels, title="t", importances=None):
    backtest = Backtest(list(map(ModelReport, results)), labels, importances=importances or {})
    write_report(directory / "report.html", title, backtest, {})
    return (directory / "report.html").read_text()


def evaluated(directory, records, *flags, name="rows.csv"):
    """What `evaluate` prints, and its report."""
    data, report = write_csv(directory / name, records), directory / "report.html"
    arguments = "evaluate", data, "--chunk", 200, "--report", report, *flags
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return done.stdout, report.read_text()


def hourly(records):
    start = np.datetime64("2024-03-01T00:00:00")
    return [r | {"at": str(start + np.timedelta64(n, "h"))} for n, r in enumerate(records)]


def drawn_text(html):
    return set(map(unescape, re.findall(r"<text[^>]*>([^<]*)</text>", html)))


def elements_of(document):
    return re.findall(r"<([a-z]+)", re.sub(r'="[^"]*"', "", document))


def rows_of(html, kind):
    """The cells' text, of the first table of this class."""
    table = re.search(rf'<table class="{kind}.*?</table>', html, re.DOTALL)[0]
    cells = (re.findall(r"<t[hd]\b.*?</t[hd]>", row) for row in table.split("</tr>")[:-1])
    return [[unescape(re.sub("<.*?>", "", cell)) for cell in row] for row in cells]


def in_browser(file):
    """The document as Chromium has parsed it, without a network; and its console's lines."""
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--disable-quic"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={file}.profile"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    done = attempt("chromium", *flags, "--enable-logging=stderr", "--dump-dom", file.as_uri())
    assert done.returncode == 0, done.stderr
    return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]


def test_the_page_opens_offline_with_a_quiet_console_and_names_stay_text(tmp_path):
    model = result(*calibrated(600, 4), AWKWARD, model="<b>model", drifts=[300])
    title = "</title><script>alert(1)</script>"
    html = page(tmp_path, [model], AWKWARD, title, importances=dict.fromkeys(AWKWARD, 0.25))
    document, console = in_browser(tmp_path / "report.html")

    assert console == []
    elements = elements_of(document)
    assert elements.count("svg") == 9
    assert not {"script", "img", "b"} & set(elements)
    assert [row[0] for row in rows_of(document, "confusion")[1:]] == sorted(AWKWARD)
    assert [row[0] for row in rows_of(document, "importances")[1:]] == AWKWARD
    assert {"<script>", "$x^$ \\frac"} <= drawn_text(document)

    # The same check does hear of a page that wants another file.
    (tmp_path / "bad.html").write_text(misspelt(html, "<h1>", '<img src="logo.png"><h1>'))
    assert "logo.png" in "".join(in_browser(tmp_path / "bad.html")[1])


def test_the_names_of_columns_and_the_settings_stay_text_in_a_browser(tmp_path):
    score, amount, card, rare = (f"<b>{name}<img src=x>" for name in ("s", "a", "c", "r"))
    records = [
        r | {score: r["x0"], amount: 5, card: f"c{n % 50}", "label": ["ok", rare][r["label"]]}
        for n, r in enumerate(hourly(stream(1000)))
    ]
    (config := tmp_path / "c.toml").write_text('[features.types]\n"<script>" = "text"\n')
    flags = "--baseline", score, "--amount", amount, "--entity", card, "--capacity", "3/day"
    evaluated(tmp_path, records, "--model", "ecisd", "--config", config, *flags, name="<b>.csv")
    document, console = in_browser(tmp_path / "report.html")

    assert console == []
    assert not {"script", "img", "b"} & set(elements_of(document))
    findings = unescape(re.search(r'class="findings".*?</section>', document)[0])
    assert [name in findings for name in (score, amount, rare)] == [True] * 3
    assert f"By {card}" in unescape(document)
    assert rows_of(document, "reviews")[0][-1] == f"Share of {amount}"
    assert rows_of(document, "differences")[0][-1] == f"{score}baseline"
    assert rows_of(document, "differences")[-1][0] == f"Precision at capacity, by {card}"
    assert ["features.types.<script>", "text"] in rows_of(document, "settings")


def test_the_first_screen_and_the_axes_give_hand_counted_figures_and_dates(tmp_path):
    records, out = [r | {"usd": 10} for r in hourly(stream(2600))], tmp_path / "out.csv"
    _, html = evaluated(
        tmp_path, records, "--model", "ecisd", "--amount", "usd", "--predictions", out
    )
    truth, said = np.loadtxt(out, int, delimiter=",", skiprows=201, usecols=(1, 2)).T
    caught, frauds, alerts = truth @ said, truth.sum(), said.sum()

    assert "2,400 rows from 9 Mar 2024 to 17 Jun 2024" in html
    assert (
        f"caught {caught} of the {frauds} rows labelled “1”, and missed {frauds - caught}" in html
    )
    assert f"{alerts} alerts, of which {alerts - caught} were false" in html
    assert f"it caught {10 * caught:,} of {10 * frauds:,}" in html
    assert f"<strong>{alerts / (2399 / 24):.3g}</strong>alerts per day" in html
    assert f"ran at {caught / frauds:.1%} recall and {caught / alerts:.1%} precision" in html
    assert {"Apr", "May", "Jun"} <= drawn_text(html)
    assert "A spoke is" not in html
    assert "important features" in html


def test_a_drift_is_marked_on_an_axis_of_dates(tmp_path):
    timeline, sizes = Timeline(np.array([0, 599]), np.array([1.7e9, 1.71e9])), []
    for drifts in ([], [100, 300]):
        entry = ModelReport(result(*calibrated(600, 2), [0, 1], drifts=drifts))
        write_report(tmp_path / "r.html", "t", Backtest([entry], [0, 1], 0, timeline), {})
        sizes.append((tmp_path / "r.html").read_text().count("<use "))
    assert sizes[1] - sizes[0] == 2


def test_the_settings_are_shown_without_secrets_or_kafkas(tmp_path):
    (config := tmp_path / "c.toml").write_text(
        'entity_key = "hidden-key-of-some-length"\nbrokers = "hidden:9092"\nseed = 7\n'
        '[kafka]\n"sasl.username" = "hidden"\n[decision]\nbudget = 0.1\n'
        '[parameters.remote]\napi_key = "hidden"\nurl = "https://me:hidden@example.org"\n'
        'base = "ecisd"\n'
    )
    _, html = evaluated(tmp_path, stream(500), "--model", "ecisd", "--config", config, "--delay", 9)
    shown = dict(rows_of(html, "settings"))
    assert "hidden" not in str(shown)
    assert [shown[name] for name in ("seed", "decision.budget", "--delay")] == ["7", "0.1", "9"]
    assert shown["parameters.remote.url"] == "https://example.org"


def test_the_important_features_are_bars_and_the_least_are_summed(tmp_path):
    shares = {"amount": 0.4, "hour": 0.2} | {f"x{n}": 0.025 for n in range(16)}
    html = page(tmp_path, [result(*calibrated(600, 2), [0, 1])], [0, 1], importances=shares)
    rows = [row[:2] for row in rows_of(html, "importances")[1:]]
    assert [*rows[:2], rows[-1]] == [["amount", "40.0%"], ["hour", "20.0%"], ["3 more", "7.5%"]]
    assert re.findall(r'"width:([\d.]+)%"', html)[:2] == ["100.0", "50.0"]


def test_the_tables_hold_hand_worked_numbers_in_the_order_of_the_classes(tmp_path):
    labels, score = ["ok", "fraud"], np.array([0.1, 0.2, 0.3, 0.7, 0.6, 0.9])
    model = result([0, 0, 0, 0, 1, 1], np.column_stack([1 - score, score]), labels, drifts=[3])
    html = page(tmp_path, [model], labels)

    # G-mean is the root of 3/4; 7 of 8 pairs are in order; fraud ranks first and third.
    scores = ["0.866", "0.875", "0.766", "0.833", "0.750"]
    assert rows_of(html, "models")[1] == ["m", *scores, "6", "1", "1.00"]
    assert rows_of(html, "confusion")[1:] == [
        ["fraud", "2", "0", "2", "1.000", "0.667"],
        ["ok", "1", "3", "4", "0.750", "1.000"],
    ]


def test_curves_agree_with_scikit_learn():
    truth, proba = calibrated(5000, 3)
    model = result(truth, proba, [0, 1, 2])
    curves = curves_of(model, [0, 1, 2], 1000, [0, 1, 2])
    hits = np.eye(3)[truth]
    observed, stated = calibration_curve(hits.ravel(), proba.ravel(), n_bins=10, strategy="uniform")

    assert model.average_precision == pytest.approx(average_precision_score(hits, proba))
    assert np.trapezoid(curves.precisions, RECALLS) == pytest.approx(model.average_precision, 0.01)
    assert curves.predicted == pytest.approx(stated)
    assert curves.observed == pytest.approx(observed)


def test_a_window_covers_the_rows_before_its_point():
    truth, proba = calibrated(4000, 2)
    proba[2000:] = proba[2000:, ::-1]
    curves = curves_of(result(truth, proba, [0, 1]), [0, 1], 500, [1])
    for point, rows in ((0, slice(0, 500)), (-1, slice(3500, 4000))):
        right, own = proba[rows].argmax(axis=1) == truth[rows], truth[rows] == 1
        series = {name: values[point] for name, values in curves.series.items()}
        said = proba[rows].argmax(axis=1)
        assert curves.ends[point] == rows.stop
        assert series["G-mean"] == pytest.approx((right[own].mean() * right[~own].mean()) ** 0.5)
        assert series["AUCarea"] == pytest.approx(roc_auc_score(own, proba[rows, 1]) ** 2)
        assert series["Precision"] == pytest.approx(precision_score(own, said))
        assert series["Recall"] == pytest.approx(said[own].mean())
        assert series["Alerts"] == pytest.approx(1000 * said.mean())


def test_a_thinned_sample_gives_the_precision_and_calibration_of_all_rows(monkeypatch):
    truth, proba = calibrated(100_000, 2)
    monkeypatch.setattr(pool, "SAMPLE_VALUES", 50_000)
    thinned = result(truth, proba, [0, 1])
    curves = curves_of(thinned, [0, 1], 10_000, [1])

    assert thinned.pool.steps[0] >= 8 * thinned.pool.steps[1]
    whole = average_precision_score(truth, proba[:, 1])
    assert thinned.average_precision == pytest.approx(whole, abs=0.02)
    assert curves.observed == pytest.approx(curves.predicted, abs=0.05)


@pytest.mark.filterwarnings("error")
def test_twenty_classes_and_a_model_that_never_answered_make_a_page(tmp_path):
    labels = list(range(20))
    silent = replace(Result.of("broken", Pool(), labels), failures=7)
    html = page(tmp_path, [result(*calibrated(2000, 20), labels), silent], labels)

    assert rows_of(html, "confusion")[0][1:21] == list(map(str, labels))
    assert rows_of(html, "models")[2][:3] == ["brokenfailed on 7 of its chunks", "–", "–"]
    assert "190 pairs" in html


@pytest.mark.filterwarnings("error")
def test_a_stream_of_one_class_says_so(tmp_path):
    html = page(tmp_path, [result([0] * 5, [[0.9, 0.1]] * 5, ["a", "b"])], ["a", "b"])
    assert "All are “a”" in html


def test_evaluate_writes_the_report_of_each_model(tmp_path):
    out, html = evaluated(tmp_path, stream(2500), "--model", "ecisd", "--model", "hoeffding-tree")
    printed = [line.split() for line in out.splitlines()[2:4]]
    shown = rows_of(html, "models")[1:]
    assert [row[:5] for row in shown] == [[row[0], *row[3:7]] for row in printed]
    assert len(shown) == 2
    assert rows_of(html, "differences")[1][1] in out


def test_without_matplotlib_evaluate_names_the_extra_before_it_reads(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    (tmp_path / "empty.csv").touch()
    arguments = ["evaluate", str(tmp_path / "empty.csv"), "--report", str(tmp_path / "out.html")]
    with pytest.raises(UserError, match=r"^[^\n]*the extra 'report'[^\n]*$"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
