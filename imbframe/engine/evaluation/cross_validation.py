"""Stratified cross-validation, with sampling, selection and scaling inside the training fold."""

import warnings
from collections.abc import Iterable, Iterator
from time import perf_counter

import numpy as np
from sklearn.model_selection import StratifiedKFold

from imbframe.compiled import Floats, Ints
from imbframe.engine.fields.batch import Columns
from imbframe.engine.fields.sample import SAMPLE_RECORDS
from imbframe.engine.fields.schema import Schema
from imbframe.engine.fields.values import Faults
from imbframe.engine.labels.classes import MAX_CLASSES, NO_LABEL, Classes
from imbframe.engine.models.served import wrap_errors
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.monitoring.rolling import confusion_matrix, measure
from imbframe.engine.settings import EngineSettings
from imbframe.errors import UserError
from imbframe.methods.base.chunker import Chunk


class Dataset:
    """A whole file in memory, without the rows that lack a label or cannot be used."""

    def __init__(self, settings: EngineSettings, batches: Iterable[Columns]) -> None:
        self.schema, self.classes = Schema(settings), Classes()
        self.rejected: Faults = {}
        self.rows = 0
        parts: list[tuple[Floats, Ints]] = []
        for batch in batches:
            if not self.rows:
                try:
                    self.schema.infer(list(map(self.schema.flat, batch[:SAMPLE_RECORDS].records())))
                except ValueError as error:
                    raise UserError(f"A row cannot be used: {error}.") from None
            if not self.schema.fields:
                raise UserError("The file has no column that is a feature.")
            X, bad_values = self.schema.encode(batch)
            y, bad_labels = self.classes.read(batch.values(settings.label))
            y[list(bad_values)] = NO_LABEL
            parts.append((X[y != NO_LABEL], y[y != NO_LABEL]))
            self.rejected |= {
                self.rows + row: why for row, why in (bad_values | bad_labels).items()
            }
            self.rows += len(batch)
        if not 2 <= len(self.classes.spellings) <= MAX_CLASSES:
            raise UserError(
                f"The column {settings.label!r} has {len(self.classes.spellings)} values, "
                f"but there must be 2 to {MAX_CLASSES} classes. Name their column with --label."
            )
        for label in range(len(self.classes.spellings)):
            self.classes.add_class(label)
        self.X, self.y = map(np.concatenate, zip(*parts, strict=True))


def cross_validate(spec: ModelSpec, data: Dataset, folds: int) -> Iterator[dict[str, float]]:
    """Each fold's metrics, with the classifier's own `predict`, as in the papers.

    Precision, recall and F1 are the minority's or, with more than two classes, macro averages.
    """
    sizes, keys, seed = np.bincount(data.y), data.classes.names, spec.settings.seed
    if np.sort(sizes)[-2:].min() < folds:
        raise UserError(
            f"{folds} folds need two classes of at least {folds} rows. Use fewer folds."
        )
    with warnings.catch_warnings(action="ignore"):  # of a third class that is smaller
        splits = list(StratifiedKFold(folds, shuffle=True, random_state=seed).split(data.X, data.y))
    for train, test in splits:
        train = np.random.default_rng(seed).permutation(train)  # files are often sorted by class
        start = perf_counter()
        with wrap_errors(spec.name):
            estimators = spec.build(data.schema.categorical, seed, standalone=True)
            rows = Chunk(data.X[train], data.y[train], np.ones(len(train)))
            estimators.fit(rows, keys, np.random.default_rng(seed))
            proba = estimators.finite_scores(data.X[test])
            predicted = estimators.predict(data.X[test])
        seconds = perf_counter() - start
        confusion = confusion_matrix(data.y[test], predicted, len(keys))
        quality = measure(confusion, data.y[test], proba, data.classes.labels)
        reported = [sizes.argmin()] if len(keys) == 2 else np.flatnonzero(quality.rows)
        precision, recall = np.nan_to_num(quality.precision[reported]), quality.recall[reported]
        yield {
            "seconds": seconds,
            "gmean": quality.gmean,
            "auc": quality.auc,
            "aucarea": quality.aucarea,
            "precision": precision.mean(),
            "recall": recall.mean(),
            "f1": (2 * precision * recall / np.maximum(precision + recall, 1e-300)).mean(),
        }
