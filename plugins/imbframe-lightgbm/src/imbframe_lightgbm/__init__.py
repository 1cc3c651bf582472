"""LightGBM for imbframe. Only its name lives here, so that loading the plugin costs nothing."""

from imbframe.plugin import Component, Components, hookimpl


@hookimpl
def imbframe_classifiers() -> Components:
    summary = "LightGBM's boosted trees, on categories and missing values as they are"
    return {"lightgbm": Component("imbframe_lightgbm.model:LightGBM", summary)}
