"""Write the champion's predictions to a CSV file, one line for each input row."""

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
from imbframe.engine.labels.classes import label_text, sorted_codes
from imbframe.engine.rows import NULL
from imbframe.methods.base.validation import with_columns
from imbframe.values.columns import listed

_FORMULA = re.compile(r"[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class PredictionFile:
    """A CSV file of predictions. They are spooled until the end, when all classes are known."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._spool = tempfile.TemporaryFile(dir=path.parent if path.is_file() else None)  # noqa: SIM115
        self._parts = 0

    def add(self, labels: Iterable[Any], outcome: Outcome) -> None:
        texts = ["" if x is None or x != x else label_text(x)[:1000] for x in listed(labels)]
        width = max(
            (part.predictions.probabilities.shape[1] for part in outcome.answers), default=0
        )
        codes, proba = np.full(len(texts), NULL), np.zeros((len(texts), width))
        for part in outcome.answers:
            codes[part.indices] = part.predictions.codes
            proba[part.indices] = with_columns(part.predictions.probabilities, width)
        for array in (np.array(texts, str), codes, proba):
            np.save(self._spool, array)
        self._parts += 1

    def finish(self, labels: list[Any]) -> None:
        order, names = sorted_codes(labels), [label_text(label) for label in labels]
        cells, first = [*map(_cell, names), ""], 0  # NULL, which is −1, picks the last
        self._spool.seek(0)
        with self._spool, self._path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["row", "label", "prediction", *(f"p_{names[code]}" for code in order)])
            for _ in range(self._parts):
                truths, codes, proba = (np.load(self._spool) for _ in range(3))
                truths, proba = truths.tolist(), with_columns(proba, len(labels))[:, order]
                proba[codes == NULL] = np.nan
                chosen = map(cells.__getitem__, codes.tolist())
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
