"""What the process knows of itself across sessions: its pulse, its counts, and when to stop."""

import secrets
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

import numpy as np

from imbframe.compiled import Floats
from imbframe.errors import UserError

LATENCY_BUCKETS = np.array([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300])
STUCK_AFTER = 120.0  # seconds without a pulse
_GRACE = 15.0  # seconds for which a stop waits for the brokers


@dataclass
class Vitals:
    counts: Counter[str] = field(default_factory=Counter)
    predictions: Counter[str] = field(default_factory=Counter)  # by class
    moments: dict[str, float] = field(default_factory=dict)  # when things last happened
    latencies: Floats = field(default_factory=lambda: np.zeros(len(LATENCY_BUCKETS) + 1))
    latency_sum: float = 0.0
    not_ready: Callable[[], str] = lambda: "starting"  # gives the reason, or nothing
    beat: float = field(default_factory=monotonic)
    token: str = field(default_factory=secrets.token_hex)  # tells this process from any other
    started: bool = False  # until then it is only loading and compiling, and has nothing to save
    stop_asked: float | None = None

    @property
    def stuck(self) -> bool:
        return self.started and monotonic() - self.beat > STUCK_AFTER

    def ask_to_stop(self) -> None:
        self.stop_asked = self.stop_asked or monotonic()

    def pulse(self) -> None:
        """Show that the loop is alive, even if it is waiting."""
        self.beat = monotonic()
        if self.stop_asked and self.beat - self.stop_asked > _GRACE:
            raise UserError(
                "Stopped without a last checkpoint, because a service is not answering. "
                "Nothing is lost: the next start goes on from the checkpoint before."
            )

    def observe_latency(self, seconds: Floats, weights: Floats) -> None:
        buckets = np.searchsorted(LATENCY_BUCKETS, seconds)
        self.latencies = self.latencies + np.bincount(buckets, weights, len(self.latencies))
        self.latency_sum += float(seconds @ weights)
