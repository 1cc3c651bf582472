"""ECISD against VFDT, AUE2 and Learn++.NIE, and with chunks of other sizes."""

import numpy as np
from scipy.stats import rankdata

from imbframe.metrics import gmean
from tests.benchmarks.harness import data_files
from tests.benchmarks.streams import spiral, stagger
from tests.benchmarks.tables import load
from tests.reproduce.protocol import SEED, by_size, make, prequential
from tests.reproduce.report import beats, holds, plot, table, verdicts

ROWS, WINDOWS = 1_000_000, 40
CHUNK_SIZES = (500, 750, 1000, 1250, 1500, 2000)
OWN, OURS = "ecisd-paper", "ecisd"
COMPARED = ("vfdt", "aue2", "learn-nie", OWN)


def sea(rng, n):
    """SEA at its natural shares, with two abrupt drifts and a tenth of the labels flipped."""
    X = rng.uniform(0, 10, (n, 3))
    limits = np.array([8.0, 9.0, 7.0])[np.arange(n) * 3 // n]
    return X, (X[:, 0] + X[:, 1] <= limits) != (rng.random(n) < 0.1)


def streams():
    for name, generate in {"STAGGER": stagger, "SEA": sea, "spiral": spiral}.items():
        X, y = generate(np.random.default_rng(SEED), ROWS)
        yield name, X.astype(float), y.astype(int)
    for path in data_files("streams/spam500.csv.gz"):
        yield "Spam", *by_size(*load(path))


def answers(model, stream, X, y, **parameters):
    """The truth and the model's answers, from the second chunk on."""
    categorical = [0, 1, 2] if stream == "STAGGER" else None
    said = prequential(make(model, categorical=categorical, **parameters), X, y, "predict")
    return y[-len(said) :], said


def curve(truth, said):
    windows = np.array_split(np.arange(len(truth)), WINDOWS)
    return {rows[-1] / 1000: gmean(truth[rows], said[rows]) for rows in windows}


def main():
    scores, curves = {model: {} for model in (*COMPARED, OURS)}, {}
    for stream, X, y in streams():
        for model in scores:
            result = answers(model, stream, X, y)
            scores[model][stream] = gmean(*result)
            if len(y) == ROWS:
                curves.setdefault(f"{stream}, thousands of rows", {})[model] = curve(*result)
    means = table("G-mean", "Model", scores)
    plot("ecisd", "G-mean", curves)

    first = next(streams())
    sweep = {
        model: {size: gmean(*answers(model, *first, chunk_size=size)) for size in CHUNK_SIZES}
        for model in (OWN, OURS)
    }
    table("G-mean on STAGGER, by chunk size", "Model", sweep, mean=False)

    on = {stream: {model: scores[model][stream] for model in COMPARED} for stream in scores[OWN]}
    ranks = np.mean([rankdata([-s for s in each.values()]) for each in on.values()], axis=0)
    low, high = min(sweep[OWN].values()), max(sweep[OWN].values())
    verdicts(
        *(
            beats(f"ECISD is best on {stream}", on[stream], OWN, COMPARED)
            for stream in ("STAGGER", "Spam")
            if stream in on
        ),
        holds(
            "ECISD has the best mean rank",
            ranks[-1] < ranks[:-1].min(),
            "; ".join(f"{model}: {rank:.2f}" for model, rank in zip(COMPARED, ranks, strict=True)),
        ),
        holds(
            "VFDT is worst on average",
            min(COMPARED, key=means.get) == "vfdt",
            "; ".join(f"{model}: {means[model]:.3f}" for model in sorted(COMPARED, key=means.get)),
        ),
        holds("The chunk size matters little", high - low < 0.02, f"{low:.3f} to {high:.3f}"),
        beats("G-mean peaks at chunks of 1,000", sweep[OWN], 1000, CHUNK_SIZES),
    )
