"""Kill a daemon at random moments while a stream flows, and see what is left."""

import time
from collections import Counter
from typing import NamedTuple

import numpy as np

from imbframe.io.state import StateFile
from imbframe.packing import pack
from tests.support.records import answer, make_engine, stream


class Aftermath(NamedTuple):
    records: int
    unanswered: int
    repeated: int
    wrong: int  # answers that differ from an uninterrupted run's
    learned: int
    same_model: bool


def kill_repeatedly(site, kills, seed, rows_per_life=2000, make_records=stream):
    """Each life gets a trickle of records, and ends within its start-up or in mid-stream."""
    rng, records = np.random.default_rng(seed), make_records(rows_per_life * kills, seed)
    start_up = 0.0
    for life in range(kills):
        part = records[life * rows_per_life : (life + 1) * rows_per_life]
        began, daemon = time.monotonic(), site.launch(process=True, checkpoint_interval=0.05)
        if life and rng.random() < 0.2:
            time.sleep(rng.uniform(0.7, 1.0) * start_up)
            sent = 0
        else:
            daemon.await_ready()
            start_up, sent = time.monotonic() - began, int(rng.integers(rows_per_life))
            for first in range(0, sent, 50):
                site.send(part[first : min(first + 50, sent)])
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.02))
        assert daemon.running, daemon.last_words
        daemon.kill()
        site.send(part[sent:])

    daemon = site.start(process=True)
    daemon.await_metric("model_version", len(records) // site.settings["chunk"], timeout=240)
    daemon.stop()

    engine = make_engine(
        expected_state := {}, model=site.settings["model"], chunk=site.settings["chunk"]
    )
    expected = {a["id"]: a for a in answer(engine, records)}
    engine.save()
    answers, section = site.answers(), f"model/{engine.models.champion.name}"
    counts = Counter(a["id"] for a in answers)
    with StateFile(site.state) as state:
        return Aftermath(
            records=len(records),
            unanswered=len(expected.keys() - counts.keys()),
            repeated=len(answers) - len(counts),
            wrong=sum(a != expected[a["id"]] for a in answers),
            learned=state["engine"]["trainer"]["learned"],
            same_model=pack(state[section]) == pack(expected_state[section]),
        )
