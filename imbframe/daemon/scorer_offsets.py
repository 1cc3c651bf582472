"""Keeps a learner from reading ahead of its scorers."""

from contextlib import suppress

from imbframe.daemon.session import Session
from imbframe.daemon.timer import POLL_SECONDS
from imbframe.io.kafka.errors import TransientError
from imbframe.io.kafka.offsets import GroupOffsets
from imbframe.io.threads import PeriodicTask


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
        self._session.source.max_offsets = limits if committed else {}

    def _poll(self) -> None:
        with suppress(TransientError):
            self._read()

    def _close(self) -> None:
        self._task.stop()
        self._offsets.close()
