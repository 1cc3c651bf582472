"""Defines the base class of the wrappers around imbalanced-learn's samplers."""

from numbers import Integral, Real
from typing import Any, ClassVar

from sklearn.utils import Tags

from imbframe.parts import Interval, Sampler


class ChunkSampler(Sampler):
    """A sampler of finite numbers that also handles chunks which imbalanced-learn rejects."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **Sampler._parameter_constraints,
        "ratio": [Interval(Real, 0, 1, closed="right")],
        "k_neighbors": [Interval(Integral, 1, None, closed="left")],
        "real": ["boolean"],
    }
    categorical = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = False
        return tags
