"""Adaptive double-weight oversampling with boundary enhancement and denoising (Gao and Song)."""

from imbframe.methods.adwebdo.estimator import ADWEBDO

__all__ = ["ADWEBDO"]
