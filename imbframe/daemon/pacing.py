"""A learner's pace: never ahead of its scorers, and on a sample of the labels if it must."""

import logging
from contextlib import suppress
from time import monotonic

from imbframe.daemon.session import POLL_SECONDS, Session
from imbframe.io.kafka.errors import TransientError
from imbframe.io.kafka.offsets import GroupOffsets
from imbframe.io.threads import PeriodicTask

log = logging.getLogger(__name__)

SHEDDING_SECONDS = 10.0
_LAG_MESSAGES, _LAG_SECONDS = 50_000, 10.0  # a backlog that is less than either is none
_LOWEST_RATIO, _RECOVERY = 1 / 64, 1.25


class ScorerOffsets:
    """A thread that limits a learner's source to the offsets which its scorers have committed.

    So no profile holds a record's future. A group without any offsets has had no scorer, and sets
    no limit.
    """

    def __init__(self, session: Session) -> None:
        self._session, group = session, session.settings.group
        self._offsets = GroupOffsets(session.runtime.cluster, group, await_transactions=False)
        self._task = PeriodicTask("scorers' offsets", self._poll, POLL_SECONDS)
        session.closer.add(self._close)
        session.retry(self._read)

    def check(self) -> None:
        self._task.check()

    def _read(self) -> None:
        inputs = self._session.settings.input
        partitions = [own for own in self._session.metadata.partitions if own[0] in inputs]
        committed = self._offsets.read(partitions)
        limits = {p: committed[p].position.offset if p in committed else 0 for p in partitions}
        self._session.source.limits = limits if committed else {}

    def _poll(self) -> None:
        with suppress(TransientError):
            self._read()

    def _close(self) -> None:
        self._task.stop()
        self._offsets.close()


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
