"""A learning daemon's checkpoints."""

from math import inf
from time import monotonic, time
from typing import Any, NamedTuple

from imbframe.daemon.heap import return_memory
from imbframe.daemon.ownership import GroupOwnership
from imbframe.daemon.positions import SavedPositions
from imbframe.daemon.profile_publisher import ProfilePublisher
from imbframe.daemon.session import Session
from imbframe.daemon.snapshots import SnapshotPublisher
from imbframe.daemon.timer import Timer
from imbframe.engine.engine import Engine
from imbframe.engine.history import record_history
from imbframe.io.threads import Task
from imbframe.io.write_behind import WriteBehindStateFile

# The share of the time that saving may take, under a backlog and otherwise.
_BUSY_SHARE, _IDLE_SHARE = 0.02, 0.1  # slower checkpoints come less often,
_MAX_INTERVAL = 300.0  # though at least every so many seconds
_PROFILES_SHARE = 0.25  # with profiles to publish, which are as old as the last checkpoint
_MAX_UNCOMMITTED_BYTES = 128 << 20


class _Commit(NamedTuple):
    """A checkpoint whose commit is under way."""

    task: Task[float]
    time: float
    save_seconds: float
    profiles_share: float  # of those seconds
    was_behind: bool


class Checkpointer:
    """Saves the engine and the read positions together, whenever its `timer` finds a change."""

    def __init__(
        self,
        session: Session,
        engine: Engine,
        store: WriteBehindStateFile,
        saved: SavedPositions,
        ownership: GroupOwnership,
        snapshots: SnapshotPublisher | None,
        profiles: ProfilePublisher | None,
    ) -> None:
        self._session, self._engine, self._store, self._saved = session, engine, store, saved
        self._ownership, self._snapshots, self._profiles = ownership, snapshots, profiles
        self.timer = Timer(self._checkpoint_if_changed, session.settings.checkpoint_interval)
        self._last_progress = self._progress()
        self._commit: _Commit | None = None

    def start(self) -> None:
        """Record the deployment, and give scorers the state that has been loaded."""
        self._save_positions()
        self._store.commit()
        self._publish(with_snapshot=True)

    def checkpoint(self, *, last: bool = False, in_background: bool = False) -> None:
        """With `in_background`, it returns while the commit goes on, and `poll` must follow."""
        self.poll(inf)
        session = self._session
        # 1. Every answer so far is acknowledged, or its transaction committed. Were the state saved
        #    first, a crash between the two would leave records unanswered for good.
        self._ownership.commit_answers()
        # 2. Models, pending rows, metrics and positions change in one transaction, so a restart
        #    learns each row exactly once. Only this counts as the checkpoint's cost: a wait for
        #    the brokers is no reason to put the next one off.
        start, now = monotonic(), time()
        self._engine.save(timeout=5.0 if last else 0.02)
        profiles_share = self._engine.stage.profiles.save_seconds / (monotonic() - start)
        record_history(self._engine, self._store, now, session.settings.keep_versions)
        is_new = self._save_positions()
        self._commit = _Commit(
            self._store.begin_commit(),
            now,
            monotonic() - start,
            profiles_share,
            session.source.behind,
        )
        self.poll(0 if in_background else inf)
        # 3. The group's offsets follow, from the committer's thread. They say only what has been
        #    answered, so they may safely lag the state, or lead it.
        self._ownership.committer.to_commit = self._ownership.answered_positions()
        # 4. Scorers get only what has been committed, so no restart can take a version back.
        self._publish(
            with_snapshot=is_new or bool(self._snapshots and self._snapshots.is_due(last=last))
        )
        if last:
            session.sink.flush()

    def checkpoint_if_large(self) -> None:
        """Checkpoint ahead of the timer once many pending rows have been written.

        A commit takes as long as the disk needs for them, and the last one must fit in a stop.
        """
        if self._store.uncommitted_bytes > _MAX_UNCOMMITTED_BYTES:
            self._checkpoint_if_changed()

    def poll(self, timeout: float = 0) -> None:
        """Once a commit has ended, count it and schedule the next. Raises if it has failed."""
        if not ((commit := self._commit) and commit.task.wait(timeout)):
            return
        self._commit, health = None, self._session.health
        cost = commit.save_seconds + commit.task.result()
        share = _BUSY_SHARE if commit.was_behind else _IDLE_SHARE
        share = _PROFILES_SHARE if self._profiles and self._profiles.is_publishing else share
        # Waiting would not make the profiles cheaper: their cost follows their changes.
        interval = min(cost * (1 - commit.profiles_share) / share, _MAX_INTERVAL)
        self.timer.period = max(self._session.settings.checkpoint_interval, interval)
        health.metrics.timestamps["checkpoint"] = commit.time
        health.metrics.checkpoint_seconds += cost

    def _publish(self, *, with_snapshot: bool) -> None:
        """A snapshot follows the profiles that it names, or a crash could leave it without."""
        if self._profiles:
            self._profiles.publish()
        if self._snapshots and with_snapshot:
            self._session.sink.flush()
            self._snapshots.publish()

    def _save_positions(self) -> bool:
        """Write the positions to the store. Returns whether scorers' profiles start anew."""
        is_new = bool(self._profiles and self._profiles.plan())
        # Those of partitions that are no longer read are kept, in case they are read again.
        self._saved.positions |= self._session.source.positions
        self._saved.clock = self._session.metadata.stream_time()
        self._saved.record_deployment(self._session.settings)
        self._saved.save(self._store)
        return is_new

    def _checkpoint_if_changed(self) -> None:
        self.poll()
        if self._commit:
            return
        earlier, self._last_progress = self._last_progress, self._progress()
        is_due = (self._snapshots and self._snapshots.is_due()) or (
            self._profiles and self._profiles.is_due
        )
        if earlier != self._last_progress or self._ownership.committer.needs_renewal or is_due:
            self.checkpoint(in_background=not self._snapshots)  # see step 4
            return_memory()

    def _progress(self) -> Any:
        """A value that changes whenever there is something to save."""
        pending = self._engine.join.pending.size
        versions = [model.version for model in self._engine.models]
        return list(self._session.source.positions.values()), versions, pending
