"""FSLDL against three selectors on KC1, with four classifiers, alone and after three samplers."""

from collections import defaultdict

from sklearn.preprocessing import FunctionTransformer

from tests.reproduce.protocol import averaged, folds, judge, make, tables
from tests.reproduce.report import beats, table, verdicts

KEPT = 10  # of 21 features, by every selector
SAMPLERS = ("smoteenn", "nearmiss", "adasyn")
CLASSIFIERS = ("logreg", "random-forest", "svm", "gradient-boosting")
METRICS = ("precision", "recall", "F1", "AUC")
OWN, RIVALS = "fsldl", ("all features", "pca", "svm-rfe", "anova")


def selectors():
    return {
        "all features": FunctionTransformer(),
        "pca": make("pca", n_components=KEPT),
        "svm-rfe": make("svm-rfe", n_features_to_select=KEPT),
        "anova": make("anova", percentile=100 * (KEPT + 0.25) / 21),
        OWN: make("fsldl", n_features=KEPT),
        "fsldl, our defaults": make("fsldl"),
    }


def measure(X_all, y_all):
    """Each fold's metrics, by sampler, selector and classifier."""
    results = defaultdict(list)
    for X_fold, y_fold, X_test, y_test in folds(X_all, y_all):
        for sampler in (None, *SAMPLERS):
            X, y = make(sampler).fit_resample(X_fold, y_fold) if sampler else (X_fold, y_fold)
            for name, selector in selectors().items():
                kept, kept_test = selector.fit(X, y).transform(X), selector.transform(X_test)
                for classifier in CLASSIFIERS:
                    proba = make(classifier).fit(kept, y).predict_proba(kept_test)
                    results[sampler, name, classifier].append(judge(y_test, proba))
    return {key: averaged(each) for key, each in results.items()}


def main():
    if not (data := tables("nasa/kc1.arff")):
        return
    results, claims = measure(*data["kc1"]), []
    for setting, samplers in {"Alone": [None], "After sampling": SAMPLERS}.items():
        means = {
            name: averaged(results[s, name, c] for s in samplers for c in CLASSIFIERS)
            for name in selectors()
        }
        chosen = {name: {key: mean[key] for key in METRICS} for name, mean in means.items()}
        table(f"{setting}: means over the classifiers", "Selector", chosen, mean=False)
        for key in METRICS:
            scores = {name: mean[key] for name, mean in means.items()}
            claims.append(beats(f"{setting}, it leads in {key}", scores, OWN, RIVALS))
    aucs = {name: {c: results[None, name, c]["AUC"] for c in CLASSIFIERS} for name in selectors()}
    table("Alone: AUC by classifier", "Selector", aucs, mean=False)
    verdicts(*claims)
