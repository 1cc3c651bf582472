"""The default model: several stream learners, weighted by their out-of-sample scores."""

from imbframe.methods.blend.estimator import Blend

__all__ = ["Blend"]
