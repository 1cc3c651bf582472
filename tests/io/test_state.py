"""The state file, and the bytes of its sections."""

import sqlite3
from contextlib import closing

import msgspec
import numpy as np
import pytest

from imbframe.errors import UserError
from imbframe.io.state import FORMAT, StateFile
from imbframe.packing import pack, unpack

SECTIONS = {f"section/{n}": {"values": list(range(n, n + 3000))} for n in range(8)}


@pytest.fixture
def file(tmp_path):
    with StateFile(tmp_path) as state:
        state.update(SECTIONS)
        state.commit()
    return state.path


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.empty((0, 4)),
        np.array(["é", "bc"]),
        np.array(True),
        np.int8([1]),
    ],
)
def test_an_array_comes_back_as_it_was_and_writable(array):
    found = unpack(pack({"a": [array]}))["a"][0]
    np.testing.assert_array_equal(found, array, strict=True)
    assert found.flags.writeable


def test_objects_are_neither_packed_nor_unpacked():
    with pytest.raises(TypeError, match="not an array of object"):
        pack(np.array([print]))
    forged = msgspec.msgpack.Ext(1, msgspec.msgpack.encode(["O", [1], bytes(8)]))
    with pytest.raises(ValueError, match="OBJECT"):
        unpack(msgspec.msgpack.encode(forged))


def test_nothing_takes_effect_without_a_commit(file):
    with StateFile(file.parent) as state:
        state["section/0"], state["new"] = 1, 2
        del state["section/1"]
    with StateFile(file.parent) as state:
        assert dict(state) == SECTIONS


def test_damage_anywhere_is_either_harmless_or_reported(file):
    whole, rng, messages = file.read_bytes(), np.random.default_rng(0), []
    spoilt = [whole[:cut] for cut in (0, 50, 20_000, len(whole) - 1000)]
    for at in [
        *range(0, 120, 4),
        *rng.integers(len(whole), size=60),
        *range(16_384, len(whole), 16_384),
    ]:
        spoilt.append(whole[:at] + rng.bytes(8) + whole[at + 8 :])
    for data in spoilt:
        file.write_bytes(data)
        try:
            with StateFile(file.parent) as state:
                assert {name: state[name] for name in SECTIONS} == SECTIONS
        except UserError as error:
            messages.append(str(error))
    assert len(messages) > len(spoilt) / 3
    assert all("is damaged" in message or "has format" in message for message in messages)


def test_a_file_of_a_later_release_is_refused(file):
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match=r"has format 99.*Upgrade imbframe"):
        StateFile(file.parent)


def test_a_section_larger_than_sqlite_allows_is_saved_read_replaced_and_deleted(file, monkeypatch):
    monkeypatch.setattr("imbframe.io.state._ROW_BYTES", 10_000)
    large, smaller = np.arange(50_000), np.arange(3000)
    with StateFile(file.parent) as state:
        state._db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 20_000)  # by default it is 1 GB
        state["section"] = large
        state.commit()
    with StateFile(file.parent) as state:
        assert list(state) == ["section", *SECTIONS]
        np.testing.assert_array_equal(state["section"], large)
        state["section"] = smaller
        np.testing.assert_array_equal(state["section"], smaller)
        del state["section"]
        assert state._run("SELECT count(*) FROM sections") == [(len(SECTIONS),)]


def test_an_older_file_takes_the_current_format_only_with_a_commit(file):
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA user_version = 1")
    for commits in (False, True):
        with StateFile(file.parent) as state:
            assert state.format == 1
            state["new"] = 1
            if commits:
                state.commit()
    with StateFile(file.parent) as state:
        assert state.format == FORMAT > 1


@pytest.mark.parametrize("is_new", [True, False])
def test_the_state_is_private_in_a_directory_that_others_can_read(tmp_path, is_new):
    tmp_path.chmod(0o755)
    if not is_new:
        with StateFile(tmp_path) as store:
            store.path.chmod(0o644)
    with StateFile(tmp_path) as store:
        store["rows"] = [1]
        store.commit()
        modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.glob("state.*")}
    assert modes == {f"state.sqlite{suffix}": 0o600 for suffix in ("", "-wal", "-shm")}
