"""Streams of raw records with late labels, and the engine's answers to them.

The nine field streams are files under `DATA`. The figure is the average precision over the last
70% of the rows.
"""

import json
import time
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

from imbframe.engine.evaluation.prequential import PrequentialEvaluator
from imbframe.engine.fields.batch import Columns
from imbframe.engine.models.spec import model_specs
from imbframe.engine.settings import EngineSettings
from imbframe.engine.warm_up import warm_up_features
from imbframe.plugin.registry import Registry
from tests.benchmarks.harness import data_files


@dataclass(frozen=True, eq=False)
class FieldStream:
    """Its labels come `delay` rows late. `amounts` and `sensors` are told to the peers alone."""

    table: pd.DataFrame
    delay: int
    entities: list
    amounts: list = field(default_factory=list)
    sensors: list = field(default_factory=list)

    @property
    def y(self):
        return self.table["label"].to_numpy()

    @property
    def first_scored(self):
        return max(len(self.table) * 3 // 10, self.delay + 1000)

    def average_precision(self, scores):
        return average_precision_score(self.y[self.first_scored :], scores[self.first_scored :])

    def with_whole_numbers(self):
        """Each id as the digits in it, or else as its rank among the sorted ids."""
        table = self.table.copy()
        for name in self.entities:
            digits = table[name].str.extract(r"^\D*(\d{1,18})$")[0]
            is_numbered = digits.notna().all()
            table[name] = digits.astype(int) if is_numbered else pd.factorize(table[name], True)[0]
        return replace(self, table=table)


def field_streams():
    return {
        name: FieldStream(pd.read_parquet(path.with_name(f"{name}.parquet")), **about)
        for path in data_files("field/streams.json")
        for name, about in json.loads(path.read_text()).items()
    }


def card_streams():
    return {name: own for name, own in field_streams().items() if name in ("handbook", "sparkov")}


def batches(table):
    numeric = {name for name in table if table[name].dtype.kind in "ifM"}
    whole = Columns({n: table[n].to_numpy() if n in numeric else table[n].tolist() for n in table})
    return [whole[start : start + 1000] for start in range(0, len(whole), 1000)]


def replay(table, delay=0, **settings):
    """Each row's probability of the class 1, and its prediction; and the rows a second."""
    specs = model_specs(EngineSettings(**settings), Registry(installed=False))
    warm_up_features(specs[0])
    proba, predicted, done, start = *np.zeros((2, len(table))), 0, None

    def timed_batches(parts):
        nonlocal start
        start = time.process_time()  # after the warm-up
        yield from parts

    for batch, outcome in PrequentialEvaluator(specs, delay).run(timed_batches(batches(table))):
        for answers in (own for own in outcome.answers if not own.predictions.is_null):
            is_positive = (
                np.array(answers.labels[: answers.predictions.probabilities.shape[1]]) == 1
            )
            proba[done + answers.indices] = answers.predictions.probabilities @ is_positive
            predicted[done + answers.indices] = is_positive[answers.predictions.codes]
        done += len(batch)
    return proba, predicted, len(table) / (time.process_time() - start)
