"""ECISD on the ten streams, beside MOA's AUE2 with 15 trees and River's single Hoeffding tree."""

import numpy as np
from scipy.stats import gmean as geometric

from imbframe import ECISD
from imbframe.engine.evaluation.prequential import PrequentialEvaluator
from imbframe.engine.fields.batch import Columns
from imbframe.engine.models.spec import model_specs
from imbframe.engine.settings import EngineSettings
from imbframe.plugin.registry import Registry
from tests.benchmarks.harness import heading, row
from tests.benchmarks.moa import AUE2, run_moa
from tests.benchmarks.peers import prequential, river_ht
from tests.benchmarks.streams import ten_streams

REPEATS = 2  # each speed is the best of so many runs, the peers' too


def evaluate(spec, X, y):
    """As `imbframe evaluate` does it: the quality, rows a second, and the mean number of trees."""
    replay = PrequentialEvaluator(
        model_specs(EngineSettings(model=[spec]), Registry(installed=False))
    )
    table = Columns({f"x{j:03}": column for j, column in enumerate(X.T)} | {"label": y})
    sizes = [
        len(replay.engine.models.champion.pipeline.estimators.classifier.weights_)
        for _ in replay.run(table[start : start + 1000] for start in range(0, len(y), 1000))
    ]
    (result,) = replay.results()
    return result.quality, len(y) / result.seconds, np.mean(sizes)


def main():
    heading(
        "ECISD on the ten streams; speeds in thousands of rows a second",
        *("Stream", "G-mean", "AUC", "Trees", "`ecisd-paper` G-mean", "`evaluate`", "Python"),
        *("MOA AUE2", "River tree", "× MOA", "× River"),
    )
    lines = []
    for name, X, y in ten_streams():
        runs = [evaluate("ecisd", X, y) for _ in range(REPEATS)]
        quality, ours, trees = max(runs, key=lambda run: run[1])
        direct = max(prequential(ECISD(), X, y).rows_per_second for _ in range(REPEATS))
        moa = max(len(y) / (run_moa(AUE2, X, y) or (0, np.nan))[1] for _ in range(REPEATS))
        river = max(prequential(river_ht(X, y, []), X, y).rows_per_second for _ in range(REPEATS))
        literal = evaluate("ecisd-paper", X, y)[0].gmean
        speeds = np.array([ours, direct, moa, river]) / 1000
        lines.append(
            [quality.gmean, quality.auc, trees, literal, *speeds, ours / moa, ours / river]
        )
        row(name, *lines[-1])
    table = np.array(lines)
    row("**mean; geometric for speeds**", *table[:, :4].mean(axis=0), *geometric(table[:, 4:]))


if __name__ == "__main__":
    main()
