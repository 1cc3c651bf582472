"""Small trees, bagged or boosted, of which a few are regrown each chunk."""

from imbframe.methods.trees.estimators import WindowBoosting, WindowForest
from imbframe.methods.trees.long_boosting import LongBoosting

__all__ = ["LongBoosting", "WindowBoosting", "WindowForest"]
