"""What the process knows of itself across sessions: its readiness, and when to stop."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from random import uniform
from time import monotonic, sleep

from imbframe.daemon.process_metrics import ProcessMetrics
from imbframe.daemon.unusable import UnusableRecords
from imbframe.errors import UserError
from imbframe.io.kafka.errors import NotReady, TransientError
from imbframe.io.threads import Task

log = logging.getLogger(__name__)


STUCK_AFTER = 120.0  # seconds without a heartbeat
STOP_GRACE = 15.0  # seconds for which a stop waits for the brokers
STARTING = NotReady("starting", "Starting")
_STUCK = NotReady("stuck", "The loop is stuck")
_PROBE_SECONDS, _REMINDER_SECONDS = 0.1, 60.0
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 5.0
_BLIP_SECONDS = 1.0  # a failure that passes sooner is not reported


class Stopped(Exception):
    """A stop was asked for while there was nothing to save."""


@dataclass
class Health:
    """The state behind /healthz and /readyz.

    Attributes:
        started: False while the process is only loading and compiling.
        streaming: Whether a session is reading records, so that a stop needs a last commit.
        waiting_for: The failure that is being retried, if any.
        probe: The session's own reason not to be ready. It raises if one of its threads has died.
        stalled_since: Since when records have waited with no answer acknowledged, if they do.
        tasks: Threads that last as long as the process, which ends if one fails.
    """

    metrics: ProcessMetrics = field(default_factory=ProcessMetrics)
    started: bool = False
    streaming: bool = False
    stop_asked: float | None = None
    waiting_for: NotReady | None = None
    probe: Callable[[], NotReady | None] = lambda: STARTING
    stalled_since: float | None = None
    tasks: list[Task[None]] = field(default_factory=list)
    unusable: UnusableRecords = field(default_factory=UnusableRecords)
    last_heartbeat: float = field(default_factory=monotonic)
    _reason: NotReady | None = STARTING
    _probed_at: float = -inf
    _logged: NotReady | None = None
    _logged_at: float = -inf

    @property
    def stuck(self) -> NotReady | None:
        return _STUCK if self.started and monotonic() - self.last_heartbeat > STUCK_AFTER else None

    @property
    def not_ready(self) -> NotReady | None:
        return self.stuck or self._reason

    @property
    def stalled_seconds(self) -> float:
        since = self.stalled_since
        return 0.0 if since is None else monotonic() - since

    def ask_to_stop(self) -> None:
        self.stop_asked = self.stop_asked or monotonic()

    def heartbeat(self) -> None:
        """Show that the loop is alive, even if it is waiting. Raises if it must not go on."""
        self.last_heartbeat = now = monotonic()
        if self.stop_asked and not self.streaming:
            raise Stopped
        if self.stop_asked and now - self.stop_asked > STOP_GRACE:
            raise stopped_uncommitted(self._reason)
        if now - self._probed_at >= _PROBE_SECONDS:
            self.update_readiness()

    def update_readiness(self) -> None:
        self._probed_at = now = monotonic()
        for task in self.tasks:
            task.check()
        probed = self.probe()
        self._reason = reason = self.waiting_for or probed
        if reason is None and self._logged:
            self._logged = None
            log.info("Ready.")
        elif reason and reason.cause != STARTING.cause:
            is_new = self._logged is None or self._logged.cause != reason.cause
            if is_new or now - self._logged_at > _REMINDER_SECONDS:
                self._logged, self._logged_at = reason, now
                log.warning("Not ready. %s.", reason.message)

    def retry[Result](self, work: Callable[[], Result]) -> Result:
        """Call `work` until it raises no `TransientError`, and be unready meanwhile."""
        failures, before, start = 0, self.waiting_for, monotonic()
        try:
            while True:
                try:
                    return work()
                except TransientError as error:
                    if monotonic() - start > _BLIP_SECONDS:
                        self.waiting_for = error.reason
                self.back_off(failures)
                failures += 1
        finally:
            self.waiting_for = before

    def back_off(self, failures: int) -> None:
        """Sleep for longer with each failure in a row, and with jitter, which spreads a fleet."""
        self.update_readiness()
        longest = min(_FIRST_BACKOFF * 2 ** min(failures, 30), _LONGEST_BACKOFF)
        deadline = monotonic() + longest * uniform(0.5, 1)
        while (left := deadline - monotonic()) > 0:
            sleep(min(left, _PROBE_SECONDS))
            self.heartbeat()


def stopped_uncommitted(reason: NotReady | None) -> UserError:
    cause = reason.message if reason else "A service is not answering"
    return UserError(
        f"Stopped without a last checkpoint. {cause}. Nothing is lost: the next start goes on "
        "from the checkpoint before."
    )
