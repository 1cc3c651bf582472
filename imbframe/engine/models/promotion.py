"""Which model is the champion: at a start, and when a challenger has proved better."""

from typing import Any

import numpy as np

from imbframe.engine.models.comparison import PairedComparison
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.rows import Predictions
from imbframe.engine.store import Store, model_section
from imbframe.methods.base.chunker import Chunk

_LEAD = 0.1  # in log rank, by which a challenger must be better
_WINNING_CHUNKS, _WINNING_ROWS = 20, 100  # and rare rows, throughout which it must be
_READY_ROWS = 20  # rare ones, that a model must have learned to take over by hand


class ChampionComparison:
    """A challenger's paired comparison with the champion, by predictions made before the labels.

    Attributes:
        champion: Its name.
        winning_chunks: Those with rare rows, for which it has been clearly ahead without a break.
    """

    def __init__(self, chunk_size: int, champion: str) -> None:
        self._fewest_rows = chunk_size / 2
        self._parts: list[tuple[Chunk, Predictions, Predictions]]
        self.restart(champion)

    @property
    def is_won(self) -> bool:
        return bool(self.winning_chunks >= _WINNING_CHUNKS and self._winning_rows >= _WINNING_ROWS)

    def add(self, chunk: Chunk, champion: Predictions, own: Predictions) -> None:
        """Take the rows that both were trained for. One that a model left null ranks last."""
        if (is_paired := (champion.versions > 0) & (own.versions > 0)).any():
            rows = Chunk(chunk.X[:, :0], chunk.y, chunk.weights)[is_paired]
            self._parts.append((rows, champion[is_paired], own[is_paired]))
        if sum(len(rows) for rows, *_ in self._parts) >= self._fewest_rows:
            (chunks, *predictions), self._parts = zip(*self._parts, strict=True), []
            rows, scores = Chunk.concatenate(chunks), map(Predictions.concatenate, predictions)
            if rare_rows := self.paired.add(rows, *(own.probabilities for own in scores)):
                self.winning_chunks += 1
                self._winning_rows += rare_rows
                if not self.paired.is_won(-_LEAD):
                    self.reset_streak()

    def restart(self, champion: str) -> None:
        self.champion, self.paired = champion, PairedComparison()
        self._parts = []
        self.reset_streak()

    def reset_streak(self) -> None:
        self.winning_chunks = self._winning_rows = 0

    def get_state(self) -> dict[str, Any]:
        winning = [self.winning_chunks, self._winning_rows]
        return {"champion": self.champion, "chunks": self.paired.chunks, "winning": winning}

    def set_state(self, state: dict[str, Any]) -> None:
        """Continue, unless that was with another champion."""
        if state["champion"] == self.champion:
            self.paired = PairedComparison(state["chunks"])
            self.winning_chunks, self._winning_rows = state["winning"]


def champion_at_start(specs: list[ModelSpec], store: Store, state: Store) -> tuple[str, str | None]:
    """The champion's name; and that of the model that is to take over once it is ready, if any is.

    `state` names the last champion as "first", and the model that the settings then put first.
    """
    names, last = [spec.name for spec in specs], state.get("first")
    is_promoted = specs[0].settings.promotion == "auto" and state.get("listed", last) == names[0]
    wanted = str(last) if is_promoted and last in names else names[0]
    if wanted == last or len(names) == 1:
        return wanted, None
    rows = {name: _saved_rare_rows(store.get(model_section(name))) for name in names}
    best = str(last) if last in names else max(rows, key=rows.__getitem__)
    return (wanted, None) if rows[wanted] >= min(rows[best], _READY_ROWS) else (best, wanted)


def is_ready(model: ServedModel, champion: ServedModel) -> bool:
    """Whether a model that the settings put first has learned enough rare rows to take over."""
    own, other = (m.pipeline.decision.class_rows if m.pipeline else () for m in (model, champion))
    return _rare_rows(own) >= min(_rare_rows(other), _READY_ROWS)


def _saved_rare_rows(state: dict[str, Any] | None) -> float:
    return _rare_rows(
        state["serving"]["decision"]["tallies"][:, -1] if state and state["serving"] else ()
    )


def _rare_rows(class_rows: Any) -> float:
    """−1 for an untrained model."""
    return float(np.sum(class_rows) - np.max(class_rows)) if len(class_rows) else -1.0
