"""How much of the labels a learner samples, when they outrun it."""

import logging
from time import monotonic

log = logging.getLogger(__name__)

SHEDDING_SECONDS = 10.0
_LAG_MESSAGES, _LAG_SECONDS = 50_000, 10.0  # a backlog that is less than either is none
_LOWEST_RATIO, _RECOVERY = 1 / 64, 1.25


class SheddingControl:
    """Halves the share of normal rows that are learned while a backlog grows, and raises it after.

    A backlog that shrinks is left to do so, with every row.
    """

    def __init__(self) -> None:
        self.ratio = 1.0
        self._last: tuple[float, int, int] | None = None

    def update(self, read: int, lag: int, now: float | None = None) -> float:
        """Take how many messages have been read, and how many more could be. Returns the share."""
        now = monotonic() if now is None else now
        (then, read_then, lag_then), self._last = (
            self._last or (now, read, lag + 1),
            (now, read, lag),
        )
        rate, earlier = (read - read_then) / max(now - then, 1e-9), self.ratio
        if lag < max(_LAG_MESSAGES, _LAG_SECONDS * rate):
            self.ratio = (
                min(self.ratio * _RECOVERY, 1.0) if lag <= max(lag_then, 2 * rate) else earlier
            )
        elif lag >= lag_then and lag_then >= _LAG_MESSAGES:
            self.ratio = max(self.ratio / 2, _LOWEST_RATIO)
        if earlier == 1 > self.ratio:
            log.warning("The labels outrun the learner: it now learns a sample of the normal rows.")
        elif earlier < 1 == self.ratio:
            log.info("The learner keeps up, and learns every row again.")
        return self.ratio
