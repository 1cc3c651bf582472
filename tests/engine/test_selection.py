"""Which derived features are built and used; builders of plugins; and roles without profiles."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest

from imbframe.engine.fields.batch import Columns, Records
from imbframe.engine.predictor import Predictor, Snapshot
from imbframe.errors import UserError
from imbframe.packing import pack, unpack
from imbframe.plugin import FeatureGroup, hookimpl
from imbframe.plugin.registry import Registry
from tests.support.raw import raw_stream
from tests.support.records import answer, make_engine, published, stream, unlabelled


def used(engine):
    return {name for name, _ in engine.stage.layout.derived} & {
        name for name, _ in engine.models.champion.pipeline.features
    }


def loads(rows, seed=0):
    """A machine fails within a narrow band of the product of two of its numbers."""
    rng = np.random.default_rng(seed)
    columns = {name: rng.uniform(1, 10, rows) for name in ("torque", "speed", "heat")}
    return Columns(columns | {"label": (abs(columns["torque"] * columns["speed"] - 30) < 1.5) * 1})


def test_a_product_that_helps_is_found_and_takes_over():
    (engine := make_engine(chunk=500)).process(loads(10_000))
    assert "speed * torque" in used(engine)
    assert len(used(engine)) <= 3
    assert engine.quality().auc > 0.99


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_on_a_plain_stream_nothing_is_added_and_soon_nothing_is_built(seed):
    rng = np.random.default_rng(seed)
    columns = {f"x{j}": rng.normal(size=30_000) for j in range(6)}
    batch = Columns(columns | {"label": (columns["x0"] + rng.normal(size=30_000) > 1.2) * 1})
    engine, bare = make_engine(chunk=1000), make_engine(chunk=1000, features={"builders": []})
    assert published(engine.process(batch)) == published(bare.process(batch))
    assert not engine.stage.profiles.groups


def test_the_features_of_a_useless_entity_are_dropped():
    rng = np.random.default_rng(0)
    records = [r | {"session": f"s{rng.integers(300)}"} for r in stream(30_000, share=0.3)]
    answer(engine := make_engine(chunk=500), records[:1000])
    at_first = len(used(engine))
    answer(engine, records[1000:])
    assert (at_first > 10, used(engine), engine.stage.profiles.tables) == (True, set(), {})


def test_wide_records_get_a_bounded_number_of_candidates():
    rng = np.random.default_rng(0)
    columns = {f"x{j}": rng.exponential(size=600) for j in range(300)}
    columns |= {f"e{j}_id": rng.integers(200, size=600) for j in range(30)}
    (engine := make_engine()).process(Columns(columns | {"label": rng.integers(2, size=600)}))
    assert 100 < len(engine.stage.columns.names) <= 176


def registry_with(transform):
    builder = SimpleNamespace(groups=lambda _: [FeatureGroup(["mine"], transform, use="always")])
    plugin = SimpleNamespace(imbframe_features=hookimpl(lambda: {"mine": lambda: builder}))
    (registry := Registry(installed=False)).register(plugin, "imbframe-mine")
    return registry


def test_a_plugins_feature_reaches_the_model():
    registry = registry_with(
        lambda events: (events.values("torque") * events.values("speed"))[:, None]
    )
    (engine := make_engine(registry=registry, features={"builders": ["mine"]})).process(loads(6000))
    assert (used(engine), engine.quality().auc > 0.99) == ({"mine"}, True)


@pytest.mark.parametrize("transform", [lambda events: 1 / 0, lambda events: np.zeros((1, 7))])
def test_a_builder_that_fails_stops_nothing(transform, caplog):
    engine = make_engine(registry=registry_with(transform))
    assert None not in [a["prediction"] for a in answer(engine, stream(1000))[200:]]
    assert engine.stage.profiles.failures >= 5
    assert caplog.text.count("The feature 'mine' failed") == 1


def test_a_scorer_builds_the_features_that_need_no_profiles():
    engine, probe = (
        make_engine(chunk=500, has_scorers=True),
        Records(unlabelled(loads(50, 1).records())),
    )
    engine.process(loads(10_000))
    assert "speed * torque" in used(engine)
    scorer = Predictor.untrained(spec := engine.models.champion.spec)
    scorer.swap(Snapshot.restore(spec, state := unpack(pack(engine.predictor.get_snapshot()))))
    assert published(scorer.process(probe)) == published(engine.process(probe))

    with pytest.raises(UserError, match="features that this process does not build"):
        Snapshot.restore(make_engine(features={"builders": []}).models.champion.spec, state)


def test_a_learner_of_some_partitions_serves_no_model_that_needs_profiles(caplog):
    records = raw_stream(1600)
    answer(engine := make_engine(store := {}), records[:1000])
    engine.save()
    with caplog.at_level(logging.WARNING):
        learner = make_engine(store, has_scorers=True, is_partial=True)
    assert "ecisd starts anew, since scorers cannot build" in caplog.text
    answers = answer(learner, records[1000:])
    assert [a["prediction"] is None for a in answers] == [True] * 200 + [False] * 400
    assert answers[-1]["version"] > engine.models.champion.version
    assert (used(learner), learner.stage.profiles.tables) == (set(), {})


def test_a_model_that_is_split_keeps_its_profiles_and_loses_only_the_whole_streams(caplog):
    records, windows = raw_stream(1200), {"windows": ["count over 1h", "count by card over 1h"]}
    answer(engine := make_engine(store := {}, features=windows), records[:1000])
    engine.save()
    learner = make_engine(store, features=windows, has_scorers=True)
    assert "ecisd goes on without count over 1h, which scorers cannot build" in caplog.text
    assert None not in [own["prediction"] for own in answer(learner, records[1000:])]
    built = learner.stage.columns.names
    assert {"count by card over 1h", "amount / usual amount by card"} <= set(built)
    assert [name for name in built if name.endswith((" labels", "count over 1h"))] == []
