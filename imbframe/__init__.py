"""Classifiers, samplers and feature selectors for imbalanced, drifting streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from imbframe.methods.adwebdo import ADWEBDO as ADWEBDO
    from imbframe.methods.awelm import AWELM as AWELM
    from imbframe.methods.blend import Blend as Blend
    from imbframe.methods.decision import Budget as Budget
    from imbframe.methods.decision import Cost as Cost
    from imbframe.methods.decision import Threshold as Threshold
    from imbframe.methods.ecisd import ECISD as ECISD
    from imbframe.methods.fsldl import FSLDL as FSLDL
    from imbframe.methods.hoeffding import HoeffdingTree as HoeffdingTree
    from imbframe.methods.idesf import IDESF as IDESF
    from imbframe.methods.smote import SMOTETomek as SMOTETomek
    from imbframe.trained import load as load

# Imported on first use, so that the command line starts without numba and scikit-learn.
_MODULES = dict.fromkeys(("Budget", "Cost", "Threshold"), "decision")
_MODULES |= {"HoeffdingTree": "hoeffding", "SMOTETomek": "smote"}
_MODULES |= {
    name: name.lower() for name in ("ADWEBDO", "AWELM", "Blend", "ECISD", "FSLDL", "IDESF")
}
_MODULES = {name: f"methods.{module}" for name, module in _MODULES.items()} | {"load": "trained"}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'imbframe' has no attribute {name!r}")
    return getattr(import_module(f"imbframe.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
