"""The built-in components, registered through the same hooks as any plugin's."""

from typing import Any

from imbframe.plugin.component import Component
from imbframe.plugin.hooks import Components, hookimpl

# Names that the project's own plugins provide, to point users to them.
_PLUGINS = {
    "imbframe-imblearn": "smote adasyn borderline-smote-1 borderline-smote-2 smoteenn random-over "
    "random-under nearmiss cluster-centroids cluster-centroids-nn balanced-random-forest",
    "imbframe-lightgbm": "lightgbm",
    "imbframe-rivals": "cbso vfdt aue2 learn-nie",
}
ELSEWHERE = {name: plugin for plugin, names in _PLUGINS.items() for name in names.split()}


def _ours(path: str, summary: str, **options: Any) -> Component:
    return Component(f"imbframe.methods.{path}", summary, **options)


def _theirs(path: str, summary: str, **defaults: Any) -> Component:
    return Component(f"sklearn.{path}", summary, defaults)


def _companion(name: str, summary: str, **defaults: Any) -> Component:
    return Component(f"imbframe.methods.companions:{name}", summary, defaults)


@hookimpl
def imbframe_samplers() -> Components:
    return {
        "smote-tomek": _ours("smote:SMOTETomek", "SMOTE, then the removal of Tomek links"),
        "adwebdo": _ours("adwebdo:ADWEBDO", "Oversampling by weighted fuzzy clusters"),
        "adwebdo-paper": _ours(
            "adwebdo:ADWEBDO",
            "ADWEBDO, drawing between each cluster's bounds as its paper does",
            defaults={"synthesis": "bounds", "max_noise": 1.0},
        ),
        "two-stage": _ours("idesf:TwoStageSampler", "IDESF's bootstrap, SMOTE and cleaning"),
    }


@hookimpl
def imbframe_selectors() -> Components:
    return {
        "fsldl": _ours("fsldl:FSLDL", "Feature selection by label distribution learning"),
        "spso": _ours("idesf:SPSO", "IDESF's particle swarm search for features"),
        "pca": _theirs("decomposition:PCA", "Principal components", n_components=0.95),
        "svm-rfe": _companion("svm_rfe", "Recursive elimination by a linear SVM's weights"),
        "anova": _companion("ANOVA", "The better half by ANOVA F", percentile=51),
    }


@hookimpl
def imbframe_classifiers() -> Components:
    return {
        "blend": _ours(
            "blend:Blend",
            "Stream learners weighted by their recent scores",
            samples=True,
            parts=("members",),
        ),
        "ecisd": _ours("ecisd:ECISD", "Hoeffding trees on sampled chunks", samples=True),
        "ecisd-paper": _ours(
            "ecisd:paper_ecisd", "ECISD with its paper's literal settings", samples=True
        ),
        "hoeffding-tree": _ours("hoeffding:HoeffdingTree", "One incremental decision tree"),
        "streaming-awelm": _ours("awelm.stream:StreamingAWELM", "AWELM on fading sums"),
        "window-boosting": _ours("trees:WindowBoosting", "Boosted trees on a fading sample"),
        "window-forest": _ours("trees:WindowForest", "A random forest on a fading sample"),
        "window-logistic": _ours("linear:WindowLogistic", "Softmax regression on a fading sample"),
        "idesf": _ours(
            "idesf:IDESF", "Bagging with sampling and a feature search", parts=("estimator",)
        ),
        "awelm": _ours("awelm:AWELM", "An adaptively weighted extreme learning machine"),
        "tree": _theirs("tree:DecisionTreeClassifier", "A decision tree"),
        "knn": _companion("KNN", "k nearest neighbours"),
        "logreg": _theirs("linear_model:LogisticRegression", "Logistic regression", max_iter=500),
        "random-forest": _theirs("ensemble:RandomForestClassifier", "A random forest"),
        "svm": _companion("SVM", "A support vector machine"),
        "gradient-boosting": _theirs("ensemble:HistGradientBoostingClassifier", "Boosted trees"),
        "mlp": _theirs("neural_network:MLPClassifier", "A multi-layer perceptron"),
    }


@hookimpl
def imbframe_codecs() -> Components:
    registry = "imbframe.io.schema_registry"
    return {
        "json": Component("imbframe.io.json_codec:JsonCodec", "One JSON object a message"),
        "avro": Component(f"{registry}:avro_codec", "Avro, with Confluent's Schema Registry"),
        "json-schema": Component(
            f"{registry}:json_schema_codec", "JSON Schema, with Confluent's Schema Registry"
        ),
    }


@hookimpl
def imbframe_token_providers() -> Components:
    summary = "A bearer token from a file that another program renews"
    return {"token-file": Component("imbframe.io.kafka.oauth:TokenFile", summary)}
