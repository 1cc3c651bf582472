"""Records what a backtest needs of each row, while the file goes through the engine."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.engine import Engine
from imbframe.engine.evaluation.baselines import Baseline
from imbframe.engine.evaluation.capacity import Capacity
from imbframe.engine.evaluation.spool import RowSpool
from imbframe.engine.fields.batch import Batch
from imbframe.engine.fields.rules import pattern
from imbframe.engine.rows import NULL, Predictions, Rows
from imbframe.values.columns import listed
from imbframe.values.entities import EntityHasher
from imbframe.values.parser import Parser


@dataclass(frozen=True)
class Measures:
    """What is to be measured besides the models' metrics.

    Attributes:
        amount: The name and parser of the column of amounts.
    """

    baselines: tuple[Baseline, ...] = ()
    amount: tuple[str, Parser] | None = None
    capacity: Capacity | None = None

    def __bool__(self) -> bool:
        return any(vars(self).values())


class Page(NamedTuple):
    """Some of the rows that the champion was scored on, in the file's order.

    Attributes:
        positions: Their places among all of those rows.
        rows: Their numbers in the file.
        baselines: (rows, baselines, 2), as from `Baseline.read`.
        entities: (rows, entity columns): hashes, or NaN.
    """

    positions: Ints
    rows: Ints
    truth: Ints
    times: Floats
    amounts: Floats
    baselines: Floats
    entities: Floats


class Recorder:
    """Spools each row's time, amount, baselines and entities, and every model's prediction for it.

    Labels come in any order and may be corrected, and which class is rare is only known at the
    end. So nothing is summed until then.

    Attributes:
        entities: The entity columns, if there is a capacity: the named ones, or else the inferred.
    """

    def __init__(self, engine: Engine, measures: Measures) -> None:
        self._engine, self.measures, self._hasher = engine, measures, EntityHasher(b"")
        self._columns, self._models = RowSpool(), {own.name: RowSpool() for own in engine.models}
        self.entities: list[str] = []
        for model in engine.models:
            model.on_score = partial(_write_scored, self._models[model.name])

    def add(self, batch: Batch, start: int, times: Floats) -> None:
        """Take a batch that starts at the row `start`, once the engine has."""
        amount, amounts = self.measures.amount, np.zeros(len(batch))
        if amount:
            amounts = amount[1].encode(batch.values(amount[0])).features[0]
        if self.measures.capacity:
            self.entities = list(dict.fromkeys(self.entities + self._entity_columns()))
        columns = [times, np.where(np.isfinite(amounts), amounts, 0)]
        columns += [baseline.read(batch) for baseline in self.measures.baselines]
        for name in self.entities:
            high, low = self._hasher.encode(listed(batch.values(name)))[0]
            columns.append(high * 2**21 + low // 2**11)  # the 53 bits that a float holds
        self._columns.write(start + np.arange(len(batch)), np.column_stack(columns))

    def pages(self) -> Iterator[Page]:
        champion, scored = self._models[self._engine.models.champion.name], 0
        entities = 2 + 2 * len(self.measures.baselines)
        for number in champion.pages:
            truth = champion.read(number)[:, 0]
            at = np.flatnonzero(~np.isnan(truth))
            values = self._columns.read(number)[at]
            yield Page(
                scored + np.arange(len(at)),
                number * champion.page_rows + at,
                truth[at].astype(np.int64),
                values[:, 0],
                values[:, 1],
                values[:, 2:entities].reshape(len(at), -1, 2),
                values[:, entities:],
            )
            scored += len(at)

    def predictions(self, model: str, page: Page, classes: int) -> tuple[Ints, Floats]:
        """A model's classes and probabilities for a page; NULL and zeros where it had none."""
        spool = self._models[model]
        values = spool.read(page.rows[0] // spool.page_rows, 2 + classes)[
            page.rows % spool.page_rows
        ]
        return np.nan_to_num(values[:, 1], nan=NULL).astype(np.int64), np.nan_to_num(values[:, 2:])

    def close(self) -> None:
        for spool in (self._columns, *self._models.values()):
            spool.close()

    def _entity_columns(self) -> list[str]:
        named, kinds = self._engine.settings.entity, self._engine.schema.kinds
        is_wanted = pattern(named or ["*"]).match
        found = [name for name, kind in kinds.items() if kind == "entity" and is_wanted(name)]
        return [name for name in named if "*" not in name] + found


def _write_scored(spool: RowSpool, rows: Rows, y: Ints, predictions: Predictions) -> None:
    """A file's row numbers are its offsets."""
    is_scored = (y >= 0) & (predictions.codes >= 0)
    values = np.column_stack([y, predictions.codes, predictions.probabilities])
    spool.write(rows.sources[is_scored, 2], values[is_scored])
