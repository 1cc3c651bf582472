"""Stratified cross-validation, with sampling, selection and scaling inside the training fold."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, chain, repeat
from time import perf_counter

import numpy as np
lazy from sklearn.model_selection import StratifiedKFold

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.fields.batch import Columns, Faults
from imbframe.engine.fields.layout import UNNAMED
from imbframe.engine.fields.monitor import SchemaMonitor
from imbframe.engine.fields.parser import BatchParser
from imbframe.engine.fields.rules import field_filter
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.classes import MAX_CLASSES, Classes
from imbframe.engine.models.errors import wrap_errors
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.monitoring.diagnostics import Diagnostics
from imbframe.engine.monitoring.ranking import mean_average_precision
from imbframe.engine.monitoring.rolling import confusion_matrix, measure
from imbframe.engine.settings import EngineSettings, FieldChoice
from imbframe.errors import UserError
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.numerics.columns import with_columns
from imbframe.values.column_statistics import SAMPLE_ROWS
from imbframe.values.parser import Parser


class Dataset:
    """A whole file in memory, without the rows that lack a label or cannot be used."""

    def __init__(
        self, settings: EngineSettings, batches: Iterable[Columns], formats: Mapping[str, Parser]
    ) -> None:
        self.schema, self.classes = Schema(settings), Classes(settings)
        self.rejected: Faults = {}
        self.rows = 0
        parts: list[tuple[Floats, Ints]] = []
        self._infer_schema(batches := list(batches), formats)
        for batch in batches:
            parser = BatchParser(batch, self.schema)
            y, bad_labels = self.classes.read(batch.values(settings.label))
            parsed = parser.take(len(batch))
            is_labelled = y[parsed.indices] >= 0
            parts.append((parsed.X[is_labelled], y[parsed.indices][is_labelled]))
            faults = parser.rejected | bad_labels
            self.rejected |= {self.rows + row: why for row, why in faults.items()}
            self.rows += len(batch)
        X, labels = map(np.concatenate, zip(*parts, strict=True))
        found = [i for i in np.unique(labels).tolist() if i in (self.classes.fixed or [i])]
        if len(found) == 1 and len(labels) < self.rows:
            raise UserError(
                f"Only rows of the class {self.classes.spellings[found[0]]!r} have a label. Name "
                "the class of the others as default in [late_labels]."
            )
        if not 2 <= len(found) <= MAX_CLASSES:
            raise UserError(
                f"The column {settings.label!r} has {len(found)} values, "
                f"but there must be 2 to {MAX_CLASSES} classes. Name their column with --label."
            )
        self.classes.activate(found)
        y = self.classes.codes(labels)
        self.X, self.y = X[y >= 0], y[y >= 0]
        visible = self.schema.layout.visible(self.X, np.empty(0, np.int64))
        rows = Chunk(visible, self.y, np.ones(len(self.y)))
        Diagnostics(settings, self.classes).check_leaks(rows, self.schema.layout)

    def features_of(self, spec: ModelSpec) -> tuple[Floats, Bools]:
        """The columns that a model may see, and which of them are categories."""
        allows, layout = field_filter(spec.fields or FieldChoice()), self.schema.layout
        columns = [
            column
            for field in self.schema.fields
            for column, feature in zip(field.columns, field.features, strict=True)
            if allows(field.name) and feature != UNNAMED
        ]
        if not columns:
            raise UserError(f"No column is a feature of {spec.name}: --folds derives none.")
        return self.X.take(columns, axis=1), layout.categorical[columns]

    def _infer_schema(self, batches: list[Columns], formats: Mapping[str, Parser]) -> None:
        """From rows all through the file, which may be sorted."""
        stride, monitor = -(-sum(map(len, batches)) // SAMPLE_ROWS), SchemaMonitor(self.schema)
        starts = accumulate(map(len, batches), initial=0)
        rows = (slice(-start % stride, None, stride) for start in starts)
        sample = chain.from_iterable(map(Columns.records, batches, repeat(frozenset[str]()), rows))
        monitor.formats = formats
        try:
            monitor.infer(list(map(self.schema.rules.features, sample)), stride)
        except ValueError as error:
            raise UserError(f"A row cannot be used: {error}.") from None
        if not self.schema.fields:
            raise UserError("The file has no column that is a feature.")


def cross_validate(spec: ModelSpec, data: Dataset, folds: int) -> Iterator[dict[str, float]]:
    """Each fold's metrics, with the classifier's own `predict`, as in the papers.

    Precision, its average, recall and F1 are the minority's or, with more classes, macro averages.
    """
    sizes, keys, seed = np.bincount(data.y), data.classes.for_models.names, spec.settings.seed
    if np.sort(sizes)[-2:].min() < folds:
        raise UserError(
            f"{folds} folds need two classes of at least {folds} rows. Use fewer folds."
        )
    X, categorical = data.features_of(spec)
    with warnings.catch_warnings(action="ignore"):  # of a third class that is smaller
        splits = list(StratifiedKFold(folds, shuffle=True, random_state=seed).split(X, data.y))
    for train, test in splits:
        train = np.random.default_rng(seed).permutation(train)  # files are often sorted by class
        start = perf_counter()
        with wrap_errors(spec.name):
            estimators = spec.build(categorical, seed, standalone=True)
            rows = Chunk(X[train], data.y[train], np.ones(len(train)))
            estimators.fit(rows, keys, np.random.default_rng(seed))
            proba = estimators.finite_scores(X[test])
            predicted = estimators.predict(X[test])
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
            "average_precision": mean_average_precision(
                data.y[test], with_columns(proba, len(keys)), np.ones(len(test)), [*reported]
            ),
            "precision": precision.mean(),
            "recall": recall.mean(),
            "f1": (2 * precision * recall / np.maximum(precision + recall, 1e-300)).mean(),
        }
