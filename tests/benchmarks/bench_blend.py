"""`Blend` against its peers: quality, speed, calibration, budgets, noise and chunk sizes."""

from functools import cache

import numpy as np
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from imbframe import Blend
from imbframe.methods.decision import Budget, Decision
from tests.benchmarks.harness import heading, row
from tests.benchmarks.peers import PEERS, SEED, prequential
from tests.benchmarks.streams import CATEGORICAL, held_out_streams, ten_streams

RIVALS = ["brf-w5", "lgbmreg-w5", "logreg-w5", "river-arf-rus"]
CHUNKS = [250, 500, 1000, 2000, 4000]
BUDGETS = [0.005, 0.05]

TEN = {name: (X, y) for name, X, y in ten_streams()}
HELD_OUT = {name: (X, y) for name, X, y in held_out_streams()}


@cache
def run(model, stream, chunk=1000):
    X, y = (TEN | HELD_OUT)[stream]
    categorical = CATEGORICAL.get(stream, [])
    if model == "blend":
        blend = Blend(chunk_size=chunk, categorical=categorical, random_state=SEED)
        return prequential(blend, X, y, chunk)
    return prequential(PEERS[model](X, y, categorical), X, y, chunk)


def quality(title, streams):
    """Beside the best peer on each stream and for each measure, picked in hindsight."""
    heading(title, "stream", "G-mean", "best peer's", "peer", "AUC", "best peer's", "peer")
    table = []
    for stream in streams:
        cells = []
        for measure in ("gmean", "auc"):
            best, peer = max((getattr(run(peer, stream), measure), peer) for peer in RIVALS)
            cells += [getattr(run("blend", stream), measure), best, peer]
        row(stream, *cells)
        table.append(cells[:2] + cells[3:5])
    means = [f"{mean:.4f}" for mean in np.mean(table, axis=0)]
    row("mean", *means[:2], "", *means[2:], "")


def speed():
    models = ["blend", "brf-w5", "lgbmreg-w5"]
    heading("Rows a second, on one thread", "stream", *models, "× brf-w5", "× lgbmreg-w5")
    rates = np.array([[run(model, stream).rows_per_second for model in models] for stream in TEN])
    rates = np.vstack([rates, np.exp(np.log(rates).mean(axis=0))])
    for name, own in zip([*TEN, "geometric mean"], rates, strict=True):
        row(name, *own, *own[0] / own[1:])


def alert_shares(X, y):
    """The share of rows flagged under each budget, with credit carried on as the daemon does."""
    model = Blend(policy="raw", random_state=SEED).partial_fit(X[:1000], y[:1000])
    decisions = [Decision(Budget(share, normal=0)) for share in BUDGETS]
    credits, alerts = np.zeros((2, len(BUDGETS)))
    for start in range(0, len(y), 1000):
        rows = slice(start, start + 1000)
        scores = model.predict_proba(X[rows])
        for k, decision in enumerate(decisions):
            if start:
                _, answers, credits[k] = decision.decide(scores, credits[k])
                alerts[k] += answers.sum()
            decision.learn(scores, y[rows], [0, 1], in_sample=not start)
        if start:
            model.partial_fit(X[rows], y[rows])
    return alerts / (len(y) - 1000)


def calibration():
    heading(
        "Probabilities after three chunks, and alerts",
        *["stream", "true rate", "mean probability ÷ rate", "Brier ÷ the rate's"],
        *[f"alerts ÷ a budget of {share:.1%}" for share in BUDGETS],
    )
    for stream, (X, y) in TEN.items():
        result = run("blend", stream)
        truth, said = result.truth[2000:], result.proba[2000:, 1]  # the first chunk is not in there
        brier = np.mean((said - truth) ** 2) / truth.var()
        row(stream, truth.mean(), said.mean() / truth.mean(), brier, *alert_shares(X, y) / BUDGETS)


def several_classes():
    """Gaussian classes of 90%, 6%, 3% and 1%, whose true probabilities are known."""
    heading("Several classes", "probabilities", "pairwise AUC", "one-against-the-rest AUC")
    rng, shares, centres = np.random.default_rng(SEED), [0.9, 0.06, 0.03, 0.01], 1.2 * np.eye(4, 6)
    y = rng.choice(4, 40_000, p=shares)
    X = rng.normal(size=(len(y), 6)) + centres[y]
    found = {
        "`blend`, raw": prequential(Blend(policy="raw", random_state=SEED), X, y).proba,
        "`blend`, calibrated": prequential(Blend(random_state=SEED), X, y).proba,
        "true, for equal classes": softmax(X[1000:] @ centres.T, axis=1),
        "true": softmax(X[1000:] @ centres.T + np.log(shares), axis=1),
    }
    for name, proba in found.items():
        row(name, *(roc_auc_score(y[1000:], proba, multi_class=how) for how in ("ovo", "ovr")))


def noise():
    heading("100,000 rows of noise, 5% positive", "AUC", "G-mean")
    rng = np.random.default_rng(SEED)
    X, y = rng.normal(size=(100_000, 20)), (rng.random(100_000) < 0.05).astype(int)
    result = prequential(Blend(random_state=SEED), X, y)
    row(result.auc, result.gmean)


def chunk_sizes():
    heading("G-mean / AUC by chunk size, over the rows after the 4,000th", "stream", *CHUNKS)
    table = np.empty((len(TEN), len(CHUNKS), 2))
    for stream, cells in zip(TEN, table, strict=True):
        for k, chunk in enumerate(CHUNKS):
            whole = run("blend", stream, chunk)
            rest = type(whole)(*(part[max(CHUNKS) - chunk :] for part in whole[:3]), 0)
            cells[k] = rest.gmean, rest.auc
        row(stream, *(f"{gmean:.3f} / {auc:.3f}" for gmean, auc in cells))
    row("mean", *(f"{gmean:.3f} / {auc:.3f}" for gmean, auc in table.mean(axis=0)))


if __name__ == "__main__":
    X, y = TEN["stagger"]
    for warm in (Blend(), *(PEERS[peer](X, y, []) for peer in RIVALS)):  # compile and import
        prequential(warm, X[:3000], y[:3000])
    quality("The ten streams", TEN)
    speed()
    calibration()
    several_classes()
    noise()
    chunk_sizes()
    quality("The held-out streams", HELD_OUT)
