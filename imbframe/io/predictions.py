"""Write the champion's predictions to a CSV file, one line for each input row."""

import csv
import json
import re
import tempfile
from collections.abc import Iterable, Sequence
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
from imbframe.methods.numerics.columns import with_columns
from imbframe.values.columns import listed

_FORMULA = re.compile(r"[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class PredictionFile:
    """A CSV file of predictions. They are spooled until the end, when all classes are known.

    Args:
        further: The names of the columns that follow the probabilities. One that the file has
            already gets "input_" in front.
        has_labels: Whether the column "label" follows "row".
    """

    def __init__(self, path: Path, further: Sequence[str] = (), *, has_labels: bool = True) -> None:
        self._path, self._further, self._has_labels = path, further, has_labels
        is_regular = path.is_file() or not path.exists()  # and no pipe or device
        folder = path.resolve().parent if is_regular else None
        self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._parts = 0

    def add(
        self, outcome: Outcome, labels: Iterable[Any] = (), further: Iterable[Iterable[Any]] = ()
    ) -> None:
        """Take a batch's outcome, its labels, and its values for each of the further columns."""
        width = max(
            (part.predictions.probabilities.shape[1] for part in outcome.answers), default=0
        )
        codes, proba = outcome.codes(), outcome.probabilities(width)
        cells = [[_text(value)[:1000] for value in listed(labels)]] * self._has_labels
        cells += [list(map(_text, listed(column))) for column in further]
        for array in (np.frombuffer(json.dumps(cells).encode(), np.uint8), codes, proba):
            np.save(self._spool, array)
        self._parts += 1

    def finish(self, labels: list[Any]) -> None:
        """Write the file. `labels` are the classes, by code."""
        order, names = sorted_codes(labels), [label_text(label) for label in labels]
        classes, first = [*map(_cell, names), ""], 0  # NULL, which is −1, picks the last
        self._spool.seek(0)
        file = self._path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
        with self._spool, file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(self._header([names[code] for code in order]))
            for _ in range(self._parts):
                texts, codes, proba = (np.load(self._spool) for _ in range(3))
                cells, proba = (
                    json.loads(texts.tobytes()),
                    with_columns(proba, len(labels))[:, order],
                )
                proba[codes == NULL] = np.nan
                chosen = map(classes.__getitem__, codes.tolist())
                before, after = cells[: self._has_labels], cells[self._has_labels :]
                columns = count(first), *before, chosen, *map(_numerals, proba.T), *after
                writer.writerows(zip(*columns, strict=False))
                first += len(codes)

    def _header(self, classes: list[str]) -> list[str]:
        names = ["row", *["label"] * self._has_labels, "prediction", *(f"p_{c}" for c in classes)]
        for name in self._further:
            while name in names:
                name = f"input_{name}"
            names.append(name)
        return list(map(_cell, names))


def _text(value: Any) -> str:
    """A value as a cell: nothing if it is missing, and an object or a list as JSON."""
    if isinstance(value, str):
        return _cell(value)
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None or value != value else label_text(value)


def _numerals(values: Floats) -> list[str]:
    """The shortest digits, as `repr` gives them but in a tenth of the time; nothing for NaN."""
    return msgspec.json.encode(values.tolist()).decode()[1:-1].replace("null", "").split(",")


@lru_cache(maxsize=1024)
def _cell(text: str) -> str:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text.

    A carriage return becomes a line feed, since `csv` may leave it unquoted, to end the line.
    """
    text = f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
    return text.replace("\r\n", "\n").replace("\r", "\n")
