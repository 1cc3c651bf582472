"""Classifiers, samplers and feature selectors for imbalanced, drifting streams."""

from importlib import import_module
from typing import Any

# Imported on first use, so that the command line starts without numba and scikit-learn.
_HOMES = {
    "ADWEBDO": "adwebdo",
    "AWELM": "awelm",
    "Blend": "blend",
    "Budget": "decision",
    "Cost": "decision",
    "ECISD": "ecisd",
    "FSLDL": "fsldl",
    "HoeffdingTree": "hoeffding",
    "IDESF": "idesf",
    "SMOTETomek": "smote",
    "Threshold": "decision",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'imbframe' has no attribute {name!r}")
    return getattr(import_module(f"imbframe.methods.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
