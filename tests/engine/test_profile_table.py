"""The bounded table of profiles, and its incremental saving."""

import numpy as np
import pytest

from imbframe.engine.features.table import MOST_USES, ProfileTable
from imbframe.packing import pack
from tests.support.stores import CountingStore

PROFILE = np.dtype([("key", "i8"), ("padding", "f8", 10)])


def opened(store, capacity):
    table = ProfileTable("profiles/0", capacity, store)
    table.set_arrays({"own": PROFILE})
    table.load()
    return table


def touch(table, keys, uses=1.0):
    slots = table.locate(keys, np.full(len(keys), uses)).slots
    table.arrays["own"]["key"][slots] = keys
    return slots


def test_a_full_table_keeps_regulars_and_known_positives_among_keys_that_come_once():
    table, regulars, positives = opened({}, 1000), np.arange(100), np.arange(100, 200)
    touch(table, positives, MOST_USES)
    touch(table, regulars)
    for start in range(1000, 6000, 500):
        touch(table, regulars)
        touch(table, np.arange(start, start + 500))
    assert (len(table), len(table.arrays["own"])) == (1000, 1000)
    assert 4200 <= table.evicted < 4220
    assert np.isin([*regulars, *positives], table.arrays["own"]["key"]).mean() > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_a_restored_table_goes_on_as_the_saved_one(seed):
    rng, store = np.random.default_rng(seed), CountingStore()
    steady, restarted = opened({}, 40_000), opened(store, 40_000)
    for _ in range(40):
        keys = rng.integers(60_000, size=rng.choice([1, 300, 5000, 30_000]))
        assert (touch(steady, keys) == touch(restarted, keys)).all()
        restarted.save()
        if rng.random() < 0.4:
            restarted = opened(store, 40_000)
        assert (restarted.arrays["own"][: len(steady)] == steady.arrays["own"][: len(steady)]).all()


def test_the_bytes_written_follow_the_changes_and_the_store_stays_bounded():
    rng, table = np.random.default_rng(0), opened(store := CountingStore(), 400_000)
    touch(table, np.arange(400_000))
    table.save()
    whole = store.written.pop("profiles")
    for _ in range(150):
        touch(table, rng.integers(400_000, size=4000))  # a hundredth
        table.save()
    assert store.written["profiles"] / 150 < 0.025 * whole
    assert len(pack(dict(store))) < 2.2 * whole
    table.delete()
    assert not store
