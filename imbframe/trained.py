"""`imbframe.load`: the champion of a state directory, for rows of raw fields."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Labels
from imbframe.daemon.settings import load_settings
from imbframe.engine.answers import Answers, Outcome
from imbframe.engine.continuation import Continuation
from imbframe.engine.fields.batch import Batch, Columns, Records
from imbframe.engine.history import find_version
from imbframe.engine.labels.classes import sorted_codes
from imbframe.engine.migration import saved_settings, upgrade_store
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.reasons.explainer import Reason
from imbframe.engine.rows import NULL
from imbframe.engine.settings import MOST_ENTITIES, EngineSettings
from imbframe.engine.store import Overlay, model_section
from imbframe.errors import UserError, listing
from imbframe.io.state import StateFile
from imbframe.methods.numerics.columns import with_columns
from imbframe.plugin.registry import Registry
from imbframe.values.columns import to_json_type
from imbframe.values.frames import as_frame, frame_columns, zoned_columns

_BATCH_ROWS = 5000


def load(
    state: str | PathLike[str],
    *,
    version: int | str | None = None,
    config: str | PathLike[str] | None = None,
) -> TrainedModel:
    """The champion of a state directory, as of its last checkpoint. The daemon may be running.

    Parameters
    ----------
    state : str or path
        The directory.
    version : int or str, default=None
        A version or a model id that `imbframe state show` lists in the history.
    config : str or path, default=None
        A settings file. The state has the daemon's settings, so it is needed only for secrets,
        which `IMBFRAME_*` variables can give too, or to try another `[decision]`.
    """
    settings = load_settings(Path(config) if config else None)
    return TrainedModel(open_checkpoint(Path(state), settings, version, evicts=False))


def open_checkpoint(
    directory: Path, given: EngineSettings, version: int | str | None, *, evicts: bool
) -> Continuation:
    """A private copy of the last checkpoint. What is set in `given` beats its own settings."""
    with StateFile(directory, create=False, read_only=True) as file:
        if "engine" not in (store := Overlay(file)):
            raise UserError(f"{directory} holds no model yet.")
        settings = saved_settings(store, given)
        if not evicts:
            features = settings.features.model_copy(update={"max_entities": MOST_ENTITIES})
            settings = settings.model_copy(update={"features": features})
        upgrade_store(store, settings)
        model = store[model_section(name := store["engine"]["first"])]
        if version is not None and str(version) not in (str(model["version"]), model.get("id")):
            entry = find_version(store, version)
            model = store[f"history/{entry['number']}"][name := entry["model"]]
        return Continuation(ModelSpec(name, settings, Registry()), model, store)


def matching_columns(columns: list[Any], continuation: Continuation) -> dict[Any, str]:
    """The field for each column that has its name in another letter case, or with padding."""
    fields = [*continuation.fields, continuation.predictor.schema.settings.id]
    wanted = {name.casefold(): name for name in fields if name not in columns}
    folded = {column: str(column).strip().casefold() for column in columns if column not in fields}
    return {column: wanted[name] for column, name in folded.items() if name in wanted}


class Cautions:
    """Collects what makes a continuation's answers less than they seem."""

    def __init__(self, continuation: Continuation) -> None:
        self._continuation, self._absent = continuation, continuation.fields
        self._rows, self._rejected, self._first_rejected = 0, 0, ""

    def add(self, batch: Batch, outcome: Outcome) -> None:
        """Take the next rows. Raises if the first have none of the model's fields."""
        self._absent = [n for n in self._absent if all(own is None for own in batch.values(n))]
        if len(batch) and self._absent == self._continuation.fields:
            raise UserError(f"The rows have none of the model's fields: {listing(self._absent)}.")
        if (faults := outcome.rejected) and not self._rejected:
            row = min(faults)
            self._first_rejected = f"row {self._rows + row}, counting from 0: {faults[row]}"
        self._rows, self._rejected = self._rows + len(batch), self._rejected + len(faults)

    def sentences(self) -> Iterator[str]:
        continuation = self._continuation
        if continuation.old_rows:
            yield (
                f"{continuation.old_rows:,} rows are from before the checkpoint. The profiles and "
                "the model may hold their labels, so these answers can be too good."
            )
        if lost := listing(continuation.lost_features):
            yield f"The state no longer has these features of the model: {lost}."
        if self._absent and self._rows:
            yield f"Fields that the rows lack, and that count as missing: {listing(self._absent)}."
        unreadable = continuation.predictor.schema.unreadable.most_common()
        if counts := [f"{count:,} of {name}" for name, count in unreadable]:
            yield f"Values that could not be read, and were missing: {listing(counts)}."
        if self._rejected:
            yield f"{self._rejected:,} rows could not be used. The first is {self._first_rejected}."


class TrainedModel:
    """A daemon's model, which answers as if the rows followed its last checkpoint, in their order.

    Each call starts from that checkpoint, and changes nothing. `X` is a pandas, polars or Arrow
    frame of raw fields, or a list of records. A label among them is ignored.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted classes.
    name, version, model_id
        As in the daemon's answers.
    fields : list of str
        Those that it reads.
    """

    def __init__(self, continuation: Continuation) -> None:
        self._continuation, predictor = continuation, continuation.predictor
        model, self._labels = predictor.model, predictor.classes.labels
        self.name, self.version, self.model_id = model.name, model.version, model.id
        self._codes, self.fields = sorted_codes(self._labels), continuation.fields
        is_mixed = len({isinstance(label, str) for label in self._labels}) > 1
        self.classes_: Labels = np.array(self._labels, object if is_mixed else None)[self._codes]

    def __repr__(self) -> str:
        return f"<TrainedModel {self.name}, version {self.version}, {self.model_id}>"

    def predict(self, X: Any) -> Labels:
        """Each row's class by the decision policy, or None if it has none of the model's fields."""
        size, answers = self._answers(X)
        codes = np.full(size, NULL)
        for own in answers:
            codes[own.indices] = own.predictions.codes
        classes: Labels = self.classes_[np.argsort(self._codes)[codes]]
        return np.where(codes == NULL, np.array(None), classes) if NULL in codes else classes

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes) probabilities in the order of `classes_`; NaN for a row without any."""
        size, answers = self._answers(X)
        proba = np.full((size, len(self._codes)), np.nan)
        for own in (own[own.predictions.codes != NULL] for own in answers):
            proba[own.indices] = with_columns(own.predictions.probabilities, len(self._codes))
        return proba[:, self._codes]

    def explain(self, X: Any, reasons: int = 3, *, alerts_only: bool = False) -> list[list[Reason]]:
        """For each row, up to so many reasons for an alert, strongest first, as the daemon's are.

        A row that is no alert gets what speaks for one, unless `alerts_only`.
        """
        if reasons < 1:
            raise ValueError(f"reasons must be at least 1, not {reasons}")
        self._continuation.predictor.explains_all = not alerts_only
        size, answers = self._answers(X, reasons)
        found: list[list[Reason]] = [[] for _ in range(size)]
        for own in (own for own in answers if own.reasons is not None):
            for index, its_reasons in zip(own.indices.tolist(), own.reasons, strict=True):  # type: ignore[arg-type]
                found[index] = its_reasons or []
        return found

    def _answers(self, X: Any, reasons: int = 0) -> tuple[int, list[Answers]]:
        """The number of rows, and answers whose indices are among them all."""
        continuation, batch, answers = self._continuation, self._batch(X), []
        continuation.predictor.reasons, cautions = reasons, Cautions(continuation)
        with continuation.undoing():
            for start in range(0, len(batch), _BATCH_ROWS):
                part = batch[start : start + _BATCH_ROWS]
                cautions.add(part, outcome := continuation.answer(part))
                answers += [replace(own, indices=start + own.indices) for own in outcome.answers]
        for caution in cautions.sentences():
            warnings.warn(caution, stacklevel=3)
        return len(batch), answers

    def _batch(self, X: Any) -> Batch:
        if isinstance(X, list) and all(isinstance(record, dict) for record in X):
            return Records(list(map(to_json_type, X)))
        if (frame := as_frame(X)) is None:
            raise TypeError(f"X must be a DataFrame or a list of dicts, not {type(X).__name__}")
        names, fields = matching_columns(frame.columns, self._continuation), self.fields
        known = {self._continuation.predictor.schema.settings.id, *fields}
        nested = [n for n in frame.columns if any(field.startswith(f"{n}.") for field in fields)]
        plain = [name for name in frame.columns if names.get(name, name) in known - {*nested}]
        columns = {own.name: own.values for own in frame_columns(frame[plain])} if plain else {}
        columns |= {name: list(map(to_json_type, frame[name].to_list())) for name in nested}
        for name in {*zoned_columns(frame)} & {*plain}:  # as text, which keeps the offset from UTC
            times = zip(frame[name].to_list(), frame[name].is_null().to_list(), strict=True)
            columns[name] = [None if is_null else own.isoformat() for own, is_null in times]
        return Columns(columns or {"": [None] * len(frame)}).renamed(names)
