"""The state file whose commits run on a thread."""

import sqlite3
import threading

import numpy as np
import pytest

from imbframe.errors import UserError
from imbframe.io.state import StateFile
from imbframe.io.write_behind import WriteBehindStateFile


def on_disk(directory):
    with StateFile(directory, read_only=True) as file:
        return dict(file)


@pytest.mark.parametrize("buffer_bytes", [0, 50, 10**6])
def test_it_reads_as_a_dict_would_and_the_disk_holds_the_last_commit(
    tmp_path, monkeypatch, buffer_bytes
):
    monkeypatch.setattr("imbframe.io.write_behind._BUFFER_BYTES", buffer_bytes)
    rng, expected, committed = np.random.default_rng(buffer_bytes), {}, {}
    with WriteBehindStateFile(tmp_path) as store:
        for step in range(600):
            name, action = f"section/{rng.integers(8)}", rng.integers(12)
            if action < 5:
                store[name] = expected[name] = [step] * 5
            elif action < 7:
                assert store.pop(name, None) == expected.pop(name, None)
            elif action < 9:
                store.begin_commit()
                committed = dict(expected)
            elif action == 9:
                store.rollback()
                expected = dict(committed)
                assert on_disk(tmp_path) == committed
            elif action == 10:
                assert list(store) == sorted(expected)
            assert store.get(name) == expected.get(name)
        store["uncommitted"] = 1
    assert on_disk(tmp_path) == committed


def test_other_sections_are_read_and_written_while_a_commit_waits_for_the_disk(tmp_path):
    is_held, is_released = threading.Event(), threading.Event()

    def hold(statement):
        if statement == "COMMIT":
            is_held.set()
            is_released.wait(10)

    with WriteBehindStateFile(tmp_path) as store:
        store.update(old=1, changed=1)
        store.commit()
        store._db.set_trace_callback(hold)
        store["changed"] = 2
        store.begin_commit()
        assert is_held.wait(10)
        store["later"] = 3
        assert (store["old"], store["later"], store.get("absent")) == (1, 3, None)
        assert store.is_committing
        is_released.set()
        assert store["changed"] == 2
    assert on_disk(tmp_path) == {"old": 1, "changed": 2}


def test_a_full_disk_fails_the_commit_and_leaves_the_last_one_whole(tmp_path):
    with WriteBehindStateFile(tmp_path) as store:
        store["small"] = 1
        store.commit()
        store._db.execute("PRAGMA max_page_count = 10")
        store.update(small=2, large=bytes(10**6))
        store.begin_commit()
        with pytest.raises(UserError, match="free space") as raised:
            store["small"]
    assert raised.value.__cause__.sqlite_errorcode == sqlite3.SQLITE_FULL
    assert on_disk(tmp_path) == {"small": 1}
