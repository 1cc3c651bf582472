"""What the wrappers of imbalanced-learn's samplers share."""

from numbers import Integral, Real
from typing import Any, ClassVar

from sklearn.utils import Tags

from imbframe.parts import Interval, Sampler


class ChunkSampler(Sampler):
    """A sampler of finite numbers, which adapts to a chunk that imbalanced-learn would refuse."""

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
