"""Registers LightGBM with imbframe. The library is imported only when it is used."""

from imbframe.plugin import Component, Components, hookimpl


@hookimpl
def imbframe_classifiers() -> Components:
    summary = "LightGBM's boosted trees, with native categories and missing values"
    return {"lightgbm": Component("imbframe_lightgbm.model:LightGBM", summary)}
