"""Registers the built-in components, through the same hooks as any plugin."""

from typing import Any

from imbframe.plugin.component import Component
from imbframe.plugin.hooks import Components, hookimpl

# The components of the project's own plugins, so that an error can say which plugin to install.
_PLUGINS = {
    "imbframe-imblearn": "smote adasyn borderline-smote-1 borderline-smote-2 smoteenn random-over "
    "random-under nearmiss cluster-centroids cluster-centroids-nn balanced-random-forest",
    "imbframe-lightgbm": "lightgbm",
    "imbframe-rivals": "cbso vfdt aue2 learn-nie",
}
PLUGIN_BY_COMPONENT = {name: plugin for plugin, names in _PLUGINS.items() for name in names.split()}


def _own(path: str, summary: str, **options: Any) -> Component:
    return Component(f"imbframe.methods.{path}", summary, **options)


def _sklearn(path: str, summary: str, **defaults: Any) -> Component:
    return Component(f"sklearn.{path}", summary, defaults)


def _wrapped(name: str, summary: str, **defaults: Any) -> Component:
    return Component(f"imbframe.methods.sklearn_wrappers:{name}", summary, defaults)


@hookimpl
def imbframe_samplers() -> Components:
    return {
        "smote-tomek": _own("smote:SMOTETomek", "SMOTE, then the removal of Tomek links"),
        "adwebdo": _own("adwebdo:ADWEBDO", "Oversampling by weighted fuzzy clusters"),
        "adwebdo-paper": _own(
            "adwebdo:ADWEBDO",
            "ADWEBDO, drawing between each cluster's bounds as its paper does",
            defaults={"synthesis": "bounds", "max_noise": 1.0},
        ),
        "two-stage": _own("idesf:TwoStageSampler", "IDESF's bootstrap, SMOTE and cleaning"),
    }


@hookimpl
def imbframe_selectors() -> Components:
    return {
        "fsldl": _own("fsldl:FSLDL", "Feature selection by label distribution learning"),
        "spso": _own("idesf:SPSO", "IDESF's particle swarm search for features"),
        "pca": _sklearn("decomposition:PCA", "Principal components", n_components=0.95),
        "svm-rfe": _wrapped("svm_rfe", "Recursive elimination by a linear SVM's weights"),
        "anova": _wrapped("ANOVA", "The better half by ANOVA F", percentile=51),
    }


@hookimpl
def imbframe_classifiers() -> Components:
    return {
        "blend": _own(
            "blend:Blend",
            "Stream learners weighted by their recent scores",
            samples=True,
            parts=("members",),
        ),
        "ecisd": _own("ecisd:ECISD", "Hoeffding trees on sampled chunks", samples=True),
        "ecisd-paper": _own(
            "ecisd:paper_ecisd", "ECISD with its paper's literal settings", samples=True
        ),
        "hoeffding-tree": _own("hoeffding:HoeffdingTree", "One incremental decision tree"),
        "streaming-awelm": _own("awelm.stream:StreamingAWELM", "AWELM on decayed sums"),
        "window-boosting": _own("trees:WindowBoosting", "Boosted trees on a decayed sample"),
        "long-boosting": _own("trees:LongBoosting", "Boosted trees on a memory of months"),
        "window-forest": _own("trees:WindowForest", "A random forest on a decayed sample"),
        "window-logistic": _own("linear:WindowLogistic", "Softmax regression on a decayed sample"),
        "idesf": _own(
            "idesf:IDESF", "Bagging with sampling and a feature search", parts=("estimator",)
        ),
        "awelm": _own("awelm:AWELM", "An adaptively weighted extreme learning machine"),
        "tree": _sklearn("tree:DecisionTreeClassifier", "A decision tree"),
        "knn": _wrapped("KNN", "k nearest neighbours"),
        "logreg": _sklearn("linear_model:LogisticRegression", "Logistic regression", max_iter=500),
        "random-forest": _sklearn("ensemble:RandomForestClassifier", "A random forest"),
        "svm": _wrapped("SVM", "A support vector machine"),
        "gradient-boosting": _sklearn("ensemble:HistGradientBoostingClassifier", "Boosted trees"),
        "mlp": _sklearn("neural_network:MLPClassifier", "A multi-layer perceptron"),
    }


@hookimpl
def imbframe_features() -> Components:
    builders = {
        "activity": ("activity:Activity", "An entity's recency and decayed counts"),
        "amounts": ("amounts:Amounts", "An amount against its entity's usual, and recent peaks"),
        "label-rates": ("label_rates:LabelRates", "The rate and recency of known positives"),
        "pairs": ("activity:Pairs", "How new a pair of entities is, and distinct partners"),
        "series": ("series:Series", "A number against its own recent past"),
        "arithmetic": ("arithmetic:Arithmetic", "Products, ratios, differences and time gaps"),
        "token-scores": ("token_scores:TokenScores", "Online linear scores of text and categories"),
        "windows": ("windows:Windows", "The exact windows that the settings declare"),
    }
    return {
        name: Component(f"imbframe.engine.features.builders.{path}", summary)
        for name, (path, summary) in builders.items()
    }


@hookimpl
def imbframe_codecs() -> Components:
    registry = "imbframe.io.schema_registry"
    return {
        "json": Component("imbframe.io.json_codec:JsonCodec", "One JSON object a message"),
        "avro": Component(f"{registry}:avro_codec", "Avro, with Confluent's Schema Registry"),
        "protobuf": Component(
            f"{registry}:protobuf_codec", "Protobuf, with Confluent's Schema Registry"
        ),
        "json-schema": Component(
            f"{registry}:json_schema_codec", "JSON Schema, with Confluent's Schema Registry"
        ),
    }


@hookimpl
def imbframe_token_providers() -> Components:
    summary = "A bearer token from a file that another program renews"
    return {"token-file": Component("imbframe.io.kafka.oauth:TokenFile", summary)}
