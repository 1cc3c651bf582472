"""Hoeffding trees (Domingos and Hulten), held in flat arrays and grown a block of rows at a time."""

from imbframe.methods.hoeffding.estimator import HoeffdingTree

__all__ = ["HoeffdingTree"]
