"""The stage after every model: calibrate its scores, then pick a class by a policy."""

from imbframe.methods.decision.policies import Budget, Cost, Policy, Threshold
from imbframe.methods.decision.stage import Decision

__all__ = ["Budget", "Cost", "Decision", "Policy", "Threshold"]
