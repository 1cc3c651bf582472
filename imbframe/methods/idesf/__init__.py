"""IDESF (Cui, Xu and Zhu), and its sampling and its feature search as estimators of their own."""

from imbframe.methods.idesf.ensemble import IDESF
from imbframe.methods.idesf.sampling import TwoStageSampler
from imbframe.methods.idesf.selector import SPSO

__all__ = ["IDESF", "SPSO", "TwoStageSampler"]
