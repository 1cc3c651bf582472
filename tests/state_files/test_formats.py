"""A state file of each format opens whole, answers as it did, and goes on learning."""

import json
import lzma
from pathlib import Path

import pytest

from imbframe.daemon.positions import SavedPositions
from imbframe.daemon.summary import summarise
from imbframe.engine.history import roll_back
from imbframe.io.state import FORMAT, StateFile
from tests.support.records import answer, give_labels, labels_of, make_engine, stream, unlabelled


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_state_file_of_this_format_opens_whole(version, tmp_path):
    stem = Path(__file__).with_name(f"format-{version}")
    known = json.loads(stem.with_suffix(".json").read_text())
    (tmp_path / "state.sqlite").write_bytes(
        lzma.decompress(stem.with_suffix(".sqlite.xz").read_bytes())
    )

    with StateFile(tmp_path) as store:
        summary = summarise(store)
        assert [position["offset"] for position in summary["positions"]] == [450, 51]
        assert [at.last_offset for at in SavedPositions.load(store).positions.values()] == [449, 50]
        assert (summary["waiting_rows"], summary["rows_in_unfinished_chunk"]) == (100, 50)
        engine = make_engine(store, late=True, **known["settings"])
        assert [contender.version for contender in engine.contenders] == [3, 3, 3]
        assert (engine.first.board.scored, engine.late.waiting.early) == (250, 1)

        give_labels(engine, labels_of(known["records"]))
        assert engine.chunks.filled == 70
        for found, said in zip(
            answer(engine, unlabelled(known["records"])), known["answers"], strict=True
        ):
            assert found == said | {"probabilities": pytest.approx(said["probabilities"], abs=1e-4)}

        answer(engine, stream(230, seed=1, start=450))
        assert [contender.version for contender in engine.contenders] == [6, 6, 6]
        engine.save()
        roll_back(store, 3)
        assert make_engine(store, **known["settings"]).first.serving.chunks == 3
