"""Exports IDESF (Cui, Xu and Zhu), and its sampler and feature selector as separate estimators."""

from imbframe.methods.idesf.ensemble import IDESF
from imbframe.methods.idesf.sampling import TwoStageSampler
from imbframe.methods.idesf.selector import SPSO

__all__ = ["IDESF", "SPSO", "TwoStageSampler"]
