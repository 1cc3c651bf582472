"""What the sequence of a file's labels says about how to evaluate it."""

from itertools import groupby

from imbframe.engine.labels.classes import MAX_CLASSES, Classes
from imbframe.values.columns import Column

_CHANCE_ROWS = 5  # of a class, which could be together by chance


class LabelOrder:
    """The runs of equal labels in a file, for as long as each class has had only one."""

    def __init__(self, classes: Classes) -> None:
        self._classes, self._runs = classes, list[tuple[int, int]]()
        self._is_mixed = self._has_unlabelled = False

    def add(self, labels: Column) -> None:
        for key, run in groupby(() if self._is_mixed else self._classes.read(labels)[0].tolist()):
            if key < 0:
                self._has_unlabelled = True
                continue
            size = len(list(run))
            if self._runs and self._runs[-1][0] == key:
                size += self._runs.pop()[1]
            self._is_mixed = key in dict(self._runs) or len(self._runs) > MAX_CLASSES
            if self._is_mixed:
                return
            self._runs.append((key, size))

    def advice(self) -> str:
        """A sentence for a file that is sorted by class, or has labels for only one."""
        if len(self._runs) == 1 and self._has_unlabelled:
            label = self._classes.spellings[self._runs[0][0]]
            return (
                f"Only rows of the class {label!r} have a label. Name the class of the "
                "others as default in [late_labels]."
            )
        is_sorted = not self._is_mixed and sum(size >= _CHANCE_ROWS for _, size in self._runs) > 1
        return "The file is sorted by class, so it is no stream. Use --folds." * is_sorted
