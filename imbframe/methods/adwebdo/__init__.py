"""Exports ADWEBDO, Gao and Song's adaptive double-weight oversampling with denoising."""

from imbframe.methods.adwebdo.estimator import ADWEBDO

__all__ = ["ADWEBDO"]
