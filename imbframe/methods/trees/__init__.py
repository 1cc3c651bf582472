"""Small trees on a fading window, bagged or boosted, of which a few are regrown each chunk."""

from imbframe.methods.trees.estimators import WindowBoosting, WindowForest

__all__ = ["WindowBoosting", "WindowForest"]
