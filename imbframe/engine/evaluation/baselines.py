"""A baseline: a column with another system's scores or verdicts, read as a model's predictions."""

from collections.abc import Sequence

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.fields.batch import Batch
from imbframe.engine.labels.classes import MAX_CLASSES
from imbframe.errors import UserError, excerpt
from imbframe.values.classes import class_key
from imbframe.values.columns import listed
from imbframe.values.missing import is_missing
from imbframe.values.parser import Parser

LOWEST = -1e300  # the score of a row that has none
_IS_ALERT = {"0": False, "1": True, "no": False, "yes": True}  # `class_key` makes true 1


class Baseline:
    """Reads one column. Whether it holds verdicts is decided at the end, by the classes.

    Attributes:
        name: The column's.
    """

    def __init__(self, name: str, parser: Parser) -> None:
        self.name, self._parser = name, parser
        self._words: dict[str, int] = {}  # the distinct values, for as long as they are few
        self._numbers = self._others = 0
        self._example = ""

    def read(self, batch: Batch) -> Floats:
        """(rows, 2): each value as a number, and as an index among the distinct values."""
        (numbers,), unreadable = self._parser.encode(values := batch.values(self.name))
        words = np.full(len(batch), np.nan)
        self._numbers += int(np.count_nonzero(~np.isnan(numbers)))
        self._others += len(unreadable)
        if not self._has_many_values:
            texts = list(map(str, listed(values)))
            indices = {text: self._index(text) for text in dict.fromkeys(texts)}
            words[:] = list(map(indices.__getitem__, texts))
        if unreadable and not self._example:
            self._example = str(listed(values)[unreadable[0]])
        if self._has_many_values and self._others > self._numbers:
            raise self._unusable(self._example)
        return np.column_stack([numbers, words])

    def verdicts(self, names: Sequence[str], normal: int, alert: int) -> Ints | None:
        """The class code of each distinct value, or None if they are scores.

        Args:
            names: The classes' keys, by code.
            normal: The class that 0, false or no stands for, unless that is the name of one.
            alert: The same for 1, true or yes.
        """
        if not (self._numbers or self._others):
            raise UserError(f"The baseline {self.name!r} has no values. Name another column.")
        words = [word for word in self._words if word in names or not is_missing(word)]
        codes = {name: code for code, name in enumerate(names)}
        flags = {word: alert if is_alert else normal for word, is_alert in _IS_ALERT.items()}
        for meanings in () if self._has_many_values else (codes, flags):
            if meanings.keys() >= set(words):
                return np.array([meanings.get(word, -1) for word in self._words])
        if self._others > self._numbers:
            raise self._unusable(next((w for w in words if w not in codes), self._example))
        return None

    @property
    def _has_many_values(self) -> bool:
        return len(self._words) > 2 * MAX_CLASSES

    def _index(self, text: str) -> float:
        if self._has_many_values:
            return np.nan
        return self._words.setdefault(class_key(text), len(self._words))

    def _unusable(self, value: str) -> UserError:
        return UserError(
            f"The baseline {self.name!r} holds {excerpt(value)}, which is no number and no class. "
            "Give it scores, or verdicts: the classes' names, 0 and 1, true and false, or yes and "
            "no."
        )


def as_predictions(
    values: Floats, verdicts: Ints | None, classes: int, normal: int
) -> tuple[Ints, Floats, int]:
    """What `Baseline.read` gave as classes and their scores, and how many rows had no value.

    Such a row is no alert, and ranks lowest. Scores alone raise no alerts.
    """
    numbers, words = values.T
    if verdicts is not None:
        codes = verdicts[words.astype(np.int64)]
        predicted = np.where(codes < 0, normal, codes)
        return predicted, np.eye(classes)[predicted], int(np.count_nonzero(codes < 0))
    scores = np.clip(np.nan_to_num(numbers, nan=LOWEST), LOWEST, -LOWEST)
    signs = np.where(np.arange(classes) == normal, -1, 1)
    return np.full(len(scores), normal), scores[:, None] * signs, int(np.isnan(numbers).sum())
