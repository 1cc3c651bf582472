"""Registers the papers' baseline methods with imbframe. They are imported only when used."""

from imbframe.plugin import Component, Components, hookimpl


@hookimpl
def imbframe_samplers() -> Components:
    return {"cbso": Component("imbframe_rivals.cbso:CBSO", "Oversampling within clusters")}


@hookimpl
def imbframe_classifiers() -> Components:
    return {
        "vfdt": Component("imbframe_rivals.ensemble:vfdt", "A Hoeffding tree with MOA's settings"),
        "aue2": Component(
            "imbframe_rivals.aue2:AUE2", "The accuracy updated ensemble", parts=("estimator",)
        ),
        "learn-nie": Component(
            "imbframe_rivals.nie:LearnNIE",
            "Learn++.NIE: a bag of undersampled learners from each chunk",
            samples=True,
            parts=("estimator",),
        ),
    }
