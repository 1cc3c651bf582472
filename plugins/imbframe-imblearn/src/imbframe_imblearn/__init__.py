"""Registers imbalanced-learn's methods with imbframe. They are imported only when used."""

from typing import Any

from imbframe.plugin import Component, Components, hookimpl


def _sampler(path: str, summary: str, **defaults: Any) -> Component:
    return Component(f"imbframe_imblearn.{path}", summary, defaults)


@hookimpl
def imbframe_samplers() -> Components:
    return {
        "smote": _sampler("over:SMOTE", "Interpolation between neighbours of one class"),
        "adasyn": _sampler("over:ADASYN", "SMOTE, most where other classes are near"),
        "borderline-smote-1": _sampler("over:BorderlineSMOTE1", "SMOTE of the rows on a border"),
        "borderline-smote-2": _sampler(
            "over:BorderlineSMOTE2", "SMOTE of the rows on a border, also towards other classes"
        ),
        "smoteenn": _sampler("over:SMOTEENN", "SMOTE, then edited nearest neighbours"),
        "random-over": _sampler("over:RandomOver", "Random copies of the smaller classes' rows"),
        "random-under": _sampler("under:RandomUnder", "A random part of the larger classes"),
        "nearmiss": _sampler("under:NearMiss", "The rows nearest to the smallest class"),
        "cluster-centroids": _sampler(
            "under:ClusterCentroids", "k-means centres in place of the larger classes (Centers)"
        ),
        "cluster-centroids-nn": _sampler(
            "under:ClusterCentroids", "The rows nearest to k-means centres (Centers_NN)", real=True
        ),
    }


@hookimpl
def imbframe_classifiers() -> Components:
    forest = "imblearn.ensemble:BalancedRandomForestClassifier"
    return {"balanced-random-forest": Component(forest, "A forest of trees on balanced samples")}
