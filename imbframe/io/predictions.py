"""Write the first model's answers to a CSV file, one line for each input row."""

import csv
import re
import tempfile
from collections.abc import Iterable
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from imbframe.compiled import Floats
from imbframe.engine.answers import Outcome
from imbframe.engine.fields.batch import listed
from imbframe.engine.labels.classes import label_text, sorted_codes
from imbframe.engine.rows import padded

_FORMULA = re.compile(r"[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class PredictionFile:
    """The header names every class, and the last may come late, so the answers are spooled."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._spool = tempfile.TemporaryFile(dir=path.parent if path.is_file() else None)  # noqa: SIM115
        self._parts = 0

    def add(self, labels: Iterable[Any], outcome: Outcome) -> None:
        texts = ["" if x is None or x != x else label_text(x)[:1000] for x in listed(labels)]
        width = max((answers.said.shape[1] for answers in outcome.answers), default=1)
        said = np.full((len(texts), width), -1.0)
        for answers in outcome.answers:
            said[answers.rows] = padded(answers.said, width)
        np.save(self._spool, np.array(texts, str))
        np.save(self._spool, said)
        self._parts += 1

    def finish(self, labels: list[Any]) -> None:
        order, names = sorted_codes(labels), [label_text(label) for label in labels]
        answers, first = [*map(_cell, names), ""], 0  # no answer has the code −1
        self._spool.seek(0)
        with self._spool, self._path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["row", "label", "prediction", *(f"p_{names[code]}" for code in order)])
            for _ in range(self._parts):
                truths, said = np.load(self._spool).tolist(), np.load(self._spool)
                proba = np.where(
                    said[:, :1] < 0, np.nan, padded(said[:, 1:], len(labels))[:, order]
                )
                chosen = map(answers.__getitem__, said[:, 0].astype(int).tolist())
                columns = count(first), map(_cell, truths), chosen, *map(_numerals, proba.T)
                writer.writerows(zip(*columns, strict=False))
                first += len(truths)


def _numerals(values: Floats) -> list[str]:
    """The shortest digits, as `repr` gives them but in a tenth of the time; nothing for NaN."""
    return msgspec.json.encode(values.tolist()).decode()[1:-1].replace("null", "").split(",")


@lru_cache(maxsize=1024)
def _cell(text: str) -> str:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
