"""`imbframe.load`: the champion of a state directory, for rows of raw fields."""

import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Labels
from imbframe.daemon.settings import load_settings
from imbframe.engine.answers import Outcome
from imbframe.engine.continuation import Continuation
from imbframe.engine.fields.batch import Batch, Columns, Records
from imbframe.engine.labels.classes import sorted_codes
from imbframe.engine.reasons.explainer import Reason
from imbframe.engine.rows import NULL
from imbframe.trained.checkpoint import open_checkpoint
from imbframe.trained.inputs import InputWarnings, matching_columns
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
        codes = self._outcome(X).codes()
        classes: Labels = self.classes_[np.argsort(self._codes)[codes]]
        return np.where(codes == NULL, np.array(None), classes) if NULL in codes else classes

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes) probabilities in the order of `classes_`; NaN for a row without any."""
        return self._outcome(X).probabilities(len(self._codes))[:, self._codes]

    def explain(self, X: Any, reasons: int = 3, *, alerts_only: bool = False) -> list[list[Reason]]:
        """For each row, up to so many reasons for an alert, strongest first, as the daemon's are.

        A row that is no alert gets what speaks for one, unless `alerts_only`.
        """
        if reasons < 1:
            raise ValueError(f"reasons must be at least 1, not {reasons}")
        self._continuation.predictor.explains_all = not alerts_only
        return [own or [] for own in self._outcome(X, reasons).reasons()]

    def _outcome(self, X: Any, reasons: int = 0) -> Outcome:
        """The answers, with their indices among all the rows."""
        continuation, batch, answers = self._continuation, self._batch(X), []
        continuation.predictor.reasons, input_warnings = reasons, InputWarnings(continuation)
        with continuation.undoing(len(batch)):
            for start in range(0, len(batch), _BATCH_ROWS):
                part = batch[start : start + _BATCH_ROWS]
                input_warnings.add(part, outcome := continuation.answer(part))
                answers += [replace(own, indices=start + own.indices) for own in outcome.answers]
        for sentence in input_warnings.sentences():
            warnings.warn(sentence, stacklevel=3)
        return Outcome([None] * len(batch), {}, answers)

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
