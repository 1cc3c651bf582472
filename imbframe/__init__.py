"""Classifiers, samplers and feature selectors for imbalanced, drifting streams."""

# Lazy, so that the command line starts without numba and scikit-learn.
lazy from imbframe.methods.adwebdo import ADWEBDO
lazy from imbframe.methods.awelm import AWELM
lazy from imbframe.methods.blend import Blend
lazy from imbframe.methods.decision import Budget, Cost, Threshold
lazy from imbframe.methods.ecisd import ECISD
lazy from imbframe.methods.fsldl import FSLDL
lazy from imbframe.methods.hoeffding import HoeffdingTree
lazy from imbframe.methods.idesf import IDESF
lazy from imbframe.methods.smote import SMOTETomek
lazy from imbframe.trained.model import load

__all__ = [
    "ADWEBDO",
    "AWELM",
    "ECISD",
    "FSLDL",
    "IDESF",
    "Blend",
    "Budget",
    "Cost",
    "HoeffdingTree",
    "SMOTETomek",
    "Threshold",
    "load",
]
