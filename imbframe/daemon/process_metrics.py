"""The process's own counts and timings, which outlast its sessions."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from imbframe.compiled import Floats

LATENCY_BUCKETS = np.array([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300])


@dataclass
class ProcessMetrics:
    """What /metrics shows of the process, rather than of its models."""

    counts: Counter[str] = field(default_factory=Counter)
    predictions: Counter[str] = field(default_factory=Counter)  # by class
    bands: Counter[str] = field(default_factory=Counter)
    timestamps: dict[str, float] = field(default_factory=dict)  # when things last happened
    checkpoint_seconds: float = 0.0
    latencies: Floats = field(default_factory=lambda: np.zeros(len(LATENCY_BUCKETS) + 1))
    latency_sum: float = 0.0

    def add_answers(self, answers: int, classes: Counter[str], bands: Counter[str]) -> None:
        self.counts["answers"] += answers
        self.predictions.update(classes)
        self.bands.update(bands)

    def observe_latency(self, seconds: Floats, weights: Floats) -> None:
        buckets = np.searchsorted(LATENCY_BUCKETS, seconds)
        self.latencies = self.latencies + np.bincount(buckets, weights, len(self.latencies))
        self.latency_sum += float(seconds @ weights)
