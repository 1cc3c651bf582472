"""A plugin whose probability is one of its features, so that an answer shows a scorer's profile."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from imbframe.methods.base.stream import StreamClassifier
from imbframe.plugin import hookimpl

SCALE = 2**20
SETTINGS = {
    "model": ["echo"],
    "entity": ["card", "terminal"],
    "classes": ["ok", "fraud"],
    "decision": {"policy": "raw"},
    "features": {
        "include": ["card", "terminal", "amount", "time"],
        "builders": ["windows", "activity", "amounts", "label-rates", "pairs"],
        "windows": ["count by card over 520w"],
    },
}
_COUNT = 3  # the column after the amount, the hour and the weekday


@dataclass(eq=False, repr=False)
class Echo(StreamClassifier):
    """Gives the class "fraud" its record's count by card, over `SCALE`."""

    def _start(self):
        pass

    def _learn(self, X, y, classes, rng):
        pass

    def _scores(self, X):
        share = X[:, _COUNT] / SCALE if X.shape[1] > _COUNT else np.zeros(len(X))
        share = np.nan_to_num(share).clip(0, 1)
        return np.column_stack([share if own == "fraud" else 1 - share for own in self._labels])

    def _state(self):
        return {}

    def _restore(self, state):
        pass


@hookimpl
def imbframe_classifiers():
    return {"echo": Echo}


def install(folder):
    """Returns the variables with which a process finds the plugin."""
    (info := folder / "echo-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: echo\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[imbframe]\necho = {__name__}\n")
    return {"PYTHONPATH": os.pathsep.join([str(folder), str(Path.cwd())])}


def count_in(answer):
    """None unless a trained model gave it."""
    return round(answer["probabilities"]["fraud"] * SCALE) if answer["version"] else None
