"""The report's numbers, and the page in a real browser."""

import os
import re
import sys
from html import unescape

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, roc_auc_score
from typer.testing import CliRunner

from imbframe.cli.app import app
from imbframe.engine.evaluation import pool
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
    return Result(model, 1.0, 0, pool.quality(labels), pool, list(drifts))


def calibrated(rows, classes, seed=0):
    """Labels that are drawn from the probabilities beside them. The first class is common."""
    rng = np.random.default_rng(seed)
    proba = rng.dirichlet([1.5] + [0.15] * (classes - 1), rows)
    return (rng.random((rows, 1)) > proba.cumsum(axis=1)[:, :-1]).sum(axis=1), proba


def page(directory, results, labels, title="t"):
    write_report(directory / "report.html", title, results, labels)
    return (directory / "report.html").read_text()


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
    html = page(tmp_path, [model], AWKWARD, title="</title><script>alert(1)</script>")
    document, console = in_browser(tmp_path / "report.html")

    assert console == []
    elements = re.findall(r"<([a-z]+)", re.sub(r'="[^"]*"', "", document))
    assert elements.count("svg") == 4
    assert not {"script", "img", "b"} & set(elements)
    assert [row[0] for row in rows_of(document, "confusion")[1:]] == sorted(AWKWARD)
    drawn = set(map(unescape, re.findall(r"<text[^>]*>([^<]*)</text>", document)))
    assert {"<script>", "$x^$ \\frac"} <= drawn

    # The same check does hear of a page that wants another file.
    (tmp_path / "bad.html").write_text(misspelt(html, "<h1>", '<img src="logo.png"><h1>'))
    assert "logo.png" in "".join(in_browser(tmp_path / "bad.html")[1])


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
    curves = compute_curves(result(truth, proba, [0, 1, 2]), [0, 1, 2], 1000, [0, 1, 2])
    hits = np.eye(3)[truth]
    observed, stated = calibration_curve(hits.ravel(), proba.ravel(), n_bins=10)

    assert curves.average_precision == pytest.approx(average_precision_score(hits, proba))
    assert np.trapezoid(curves.precisions, RECALLS) == pytest.approx(curves.average_precision, 0.01)
    assert curves.predicted == pytest.approx(stated)
    assert curves.observed == pytest.approx(observed)


def test_a_window_covers_the_rows_before_its_point():
    truth, proba = calibrated(4000, 2)
    proba[2000:] = proba[2000:, ::-1]
    curves = compute_curves(result(truth, proba, [0, 1]), [0, 1], 500, [1])
    for point, rows in ((0, slice(0, 500)), (-1, slice(3500, 4000))):
        right, own = proba[rows].argmax(axis=1) == truth[rows], truth[rows] == 1
        assert curves.ends[point] == rows.stop
        assert curves.gmeans[point] == pytest.approx(
            (right[own].mean() * right[~own].mean()) ** 0.5
        )
        assert curves.aucareas[point] == pytest.approx(roc_auc_score(own, proba[rows, 1]) ** 2)


def test_a_thinned_sample_gives_the_precision_and_calibration_of_all_rows(monkeypatch):
    truth, proba = calibrated(100_000, 2)
    monkeypatch.setattr(pool, "SAMPLE_VALUES", 50_000)
    thinned = result(truth, proba, [0, 1])
    curves = compute_curves(thinned, [0, 1], 10_000, [1])

    assert thinned.pool.steps[0] >= 8 * thinned.pool.steps[1]
    whole = average_precision_score(truth, proba[:, 1])
    assert curves.average_precision == pytest.approx(whole, abs=0.02)
    assert curves.observed == pytest.approx(curves.predicted, abs=0.05)


@pytest.mark.filterwarnings("error")
def test_twenty_classes_and_a_model_that_never_answered_make_a_page(tmp_path):
    labels = list(range(20))
    silent = Result("broken", 0.0, 7, Pool().quality(labels), Pool(), [])
    html = page(tmp_path, [result(*calibrated(2000, 20), labels), silent], labels)

    assert rows_of(html, "confusion")[0][1:21] == list(map(str, labels))
    assert rows_of(html, "models")[2][:3] == ["brokenfailed on 7 of its chunks", "–", "–"]
    assert "190 pairs" in html


@pytest.mark.filterwarnings("error")
def test_a_stream_of_one_class_says_so(tmp_path):
    html = page(tmp_path, [result([0] * 5, [[0.9, 0.1]] * 5, ["a", "b"])], ["a", "b"])
    assert "All are “a”" in html


def test_evaluate_writes_the_report_of_each_model(tmp_path):
    data, report = write_csv(tmp_path / "rows.csv", stream(2500)), tmp_path / "out.html"
    models = ["--model", "ecisd", "--model", "hoeffding-tree"]
    done = CliRunner().invoke(app, ["evaluate", str(data), *models, "--report", str(report)])

    printed = [line.split() for line in done.stdout.splitlines()[2:]]
    shown = rows_of(report.read_text(), "models")[1:]
    assert [row[:4] for row in shown] == [[row[0], *row[3:6]] for row in printed]
    assert len(shown) == 2


def test_without_matplotlib_evaluate_names_the_extra_before_it_reads(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    (tmp_path / "empty.csv").touch()
    arguments = ["evaluate", str(tmp_path / "empty.csv"), "--report", str(tmp_path / "out.html")]
    with pytest.raises(UserError, match=r"^[^\n]*the extra 'report'[^\n]*$"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
