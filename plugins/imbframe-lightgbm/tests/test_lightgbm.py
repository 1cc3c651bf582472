import numpy as np
import pytest
from imbframe_lightgbm.model import LightGBM
from lightgbm import LGBMClassifier

from imbframe.plugin.conformance import cases


@pytest.mark.parametrize("case", cases("imbframe-lightgbm"), ids=str)
def test_it_conforms(case):
    case.run()


@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.7, 0.2, 0.1]])
def test_numbers_get_the_scores_of_lightgbms_own_classifier(shares):
    rng = np.random.default_rng(0)
    y = rng.choice(len(shares), 600, p=shares)
    X = rng.normal(size=(600, 3)) + y[:, None]
    theirs = LGBMClassifier(n_estimators=20, class_weight="balanced", max_bin=15, verbosity=-1)
    ours = LightGBM(20, options={"max_bin": 15})
    assert ours.fit(X, y).predict_proba(X) == pytest.approx(theirs.fit(X, y).predict_proba(X))


def test_a_category_beyond_32_bits_and_a_gap_both_carry_meaning():
    X = np.tile([[5e9, 1.0], [6e9, 1.0], [7e9, 1.0], [5e9, np.nan]], (150, 1))
    model = LightGBM(categorical=[0]).fit(X, np.tile(["ok", "fraud", "ok", "fraud"], 150))

    assert model.predict(X[:4]).tolist() == ["ok", "fraud", "ok", "fraud"]
    assert np.array_equal(*model.predict_proba([[6.1e9, 1.0], [np.nan, 1.0]]))
