"""Write the first model's answers to a CSV file, one line for each input row."""

import csv
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from imbframe.engine.answers import Outcome
from imbframe.engine.batch import listed
from imbframe.engine.classes import label_text, sorted_codes

_FORMULA = re.compile(r"[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class PredictionFile:
    """The header names every class, and the last may come late, so the lines are spooled."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._spool = tempfile.TemporaryFile(  # noqa: SIM115
            "w+", encoding="utf-8", newline="", dir=path.parent if path.is_file() else None
        )
        self._rows = 0

    def add(self, labels: Iterable[Any], outcome: Outcome) -> None:
        lines = [[self._rows + i, _cell(label), ""] for i, label in enumerate(listed(labels))]
        for answers in outcome.answers:
            if not answers.is_null:
                names = np.array([_cell(label) for label in answers.labels], dtype=object)
                said = names[answers.said[:, 0].astype(np.int64)], answers.said[:, 1:].tolist()
                for row, name, proba in zip(answers.rows.tolist(), *said, strict=True):
                    lines[row][2:] = name, *proba
        csv.writer(self._spool).writerows(lines)
        self._rows += len(lines)

    def finish(self, labels: list[Any]) -> None:
        order = sorted_codes(labels)
        with self._spool, self._path.open("w", encoding="utf-8", newline="") as file:
            self._spool.seek(0)
            writer = csv.writer(file, lineterminator="\n")
            classes = [f"p_{label_text(labels[code])}" for code in order]
            writer.writerow(["row", "label", "prediction", *classes])
            for line in csv.reader(self._spool):
                proba = line[3:] + ["0.0" if line[3:] else ""] * len(labels)
                writer.writerow(line[:3] + [proba[code] for code in order])


def _cell(label: Any) -> str:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    if label is None or label != label:
        return ""
    text = label_text(label)[:1000]
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
