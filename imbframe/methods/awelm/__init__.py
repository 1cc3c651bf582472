"""The adaptive weighted extreme learning machine (Sun, Ying, Bi, Wang and Gong)."""

from imbframe.methods.awelm.estimator import AWELM
from imbframe.methods.awelm.stream import StreamingAWELM

__all__ = ["AWELM", "StreamingAWELM"]
