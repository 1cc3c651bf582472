"""Small trees on a decaying reservoir, bagged or boosted, of which a few are regrown each chunk."""

from imbframe.methods.trees.estimators import WindowBoosting, WindowForest

__all__ = ["WindowBoosting", "WindowForest"]
