"""The adaptive weighted extreme learning machine (Sun, Ying, Bi, Wang and Gong)."""

from imbframe.methods.awelm.estimator import AWELM

__all__ = ["AWELM"]
