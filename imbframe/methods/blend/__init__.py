"""The default model: several stream learners, weighted by their out-of-sample scores."""

from imbframe.methods.blend.estimator import Blend, default_members

__all__ = ["Blend", "default_members"]
