"""Hoeffding trees (Domingos and Hulten), in flat arrays, grown a block of rows at a time."""

from imbframe.methods.hoeffding.estimator import HoeffdingTree

__all__ = ["HoeffdingTree"]
