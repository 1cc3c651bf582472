import numpy as np
import pytest
from imbframe_imblearn import over, under
from imblearn import combine, over_sampling, under_sampling

from imbframe.plugin.conformance import cases


@pytest.mark.parametrize("case", cases("imbframe-imblearn"), ids=str)
def test_it_conforms(case):
    case.run()


def rows(*sizes, gap=1.0):
    y = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(0).normal(size=(len(y), 3)) + gap * y[:, None], y


# What a wrapper whose seed is 0 passes on.
SEED = np.random.default_rng(0).integers(2**31)
ORIGINALS = [
    (over.SMOTE(), over_sampling.SMOTE()),
    (over.ADASYN(), over_sampling.ADASYN()),
    (over.BorderlineSMOTE1(), over_sampling.BorderlineSMOTE()),
    (over.BorderlineSMOTE2(), over_sampling.BorderlineSMOTE(kind="borderline-2")),
    (over.SMOTEENN(), combine.SMOTEENN()),
    (over.RandomOver(), over_sampling.RandomOverSampler()),
    (under.RandomUnder(), under_sampling.RandomUnderSampler()),
    (under.NearMiss(), under_sampling.NearMiss()),
    (under.ClusterCentroids(), under_sampling.ClusterCentroids()),
    (under.ClusterCentroids(real=True), under_sampling.ClusterCentroids(voting="hard")),
]


@pytest.mark.parametrize(("ours", "theirs"), ORIGINALS, ids=repr)
def test_an_ordinary_chunk_gets_the_rows_of_imbalanced_learn(ours, theirs):
    ours.random_state, theirs.random_state = 0, SEED
    made = [np.column_stack(each.fit_resample(*rows(200, 40))) for each in (ours, theirs)]
    assert sorted(made[0].tolist()) == sorted(made[1].tolist())


@pytest.mark.parametrize("sampler", [ours for ours, _ in ORIGINALS], ids=repr)
def test_identical_rows_are_no_error(sampler):
    _, y = sampler.fit_resample(np.ones((30, 2)), np.repeat([0, 1, 2], [24, 4, 2]))
    assert set(y) == {0, 1, 2}


@pytest.mark.parametrize(
    ("sampler", "sizes"),
    [
        (over.SMOTE(0.29), [100, 29, 29]),
        (over.RandomOver(0.29), [100, 29, 29]),
        (under.RandomUnder(0.25), [40, 28, 10]),
        (under.NearMiss(0.5), [20, 20, 10]),
    ],
)
def test_the_ratio_holds_for_each_class(sampler, sizes):
    assert np.bincount(sampler.fit_resample(*rows(100, 28, 10))[1]).tolist() == sizes


@pytest.mark.parametrize(("positives", "gap", "simpler"), [(1, 1, 39), (10, 50, 30), (10, 0, 0)])
def test_adasyn_counts_the_rows_that_it_made_another_way(positives, gap, simpler):
    sampler = over.ADASYN(random_state=0)
    _, y = sampler.fit_resample(*rows(40, positives, gap=gap))
    assert (sampler.n_fallback_, y.sum()) == (simpler, pytest.approx(40, abs=5))
