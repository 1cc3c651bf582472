"""Write the first model's answers to a CSV file, one line for each input row."""

import re
import tempfile
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from imbframe.engine.answers import Outcome
from imbframe.engine.batch import listed
from imbframe.engine.classes import label_text, sorted_codes
from imbframe.engine.rows import padded

_FORMULA = re.compile(r"[=+\-@\t\r]")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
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
        cells, no_answer, first = [_cell(name) for name in names], "," * len(labels), 0
        with self._spool, self._path.open("w", encoding="utf-8", newline="") as file:
            self._spool.seek(0)
            titles = ["row", "label", "prediction", *(f"p_{names[code]}" for code in order)]
            print(*map(_cell, titles), sep=",", file=file)
            for _ in range(self._parts):
                truths, said = np.load(self._spool).tolist(), np.load(self._spool)
                proba = padded(said[:, 1:], len(labels))[:, order]
                # msgspec writes the shortest digits as repr does, in a tenth of the time.
                numbers = msgspec.json.encode(proba.tolist()).decode()[2:-2].split("],[")
                rows = zip(
                    map(_cell, truths), said[:, 0].astype(int).tolist(), numbers, strict=True
                )
                file.writelines(
                    f"{row},{truth},{no_answer if code < 0 else f'{cells[code]},{shares}'}\n"
                    for row, (truth, code, shares) in enumerate(rows, first)
                )
                first += len(truths)


@lru_cache(maxsize=1024)
def _cell(text: str) -> str:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text
