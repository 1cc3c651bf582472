"""The learner's end of the topic of profiles."""

import logging
import secrets
from collections.abc import Iterable
from functools import partial
from itertools import chain
from time import time

from imbframe.daemon.compacted import DeletionWatch, retention_problem
from imbframe.daemon.session import Session
from imbframe.daemon.topics import profile_topic
from imbframe.engine.engine import Engine
from imbframe.engine.replication.changes import ProfileChanges, Reader
from imbframe.engine.replication.layout import ProfileRows
from imbframe.engine.store import Store
from imbframe.errors import listing
from imbframe.io.kafka.profiles import CheckpointEnd, Generation, ProfileCodec, ProfileMessage
from imbframe.io.kafka.snapshots import PART_BYTES

log = logging.getLogger(__name__)

_SECTION = "published-profiles"
_FRAMING = 200  # bytes of a message besides its generation and its rows, and again for each array
_MESSAGES_IN_FLIGHT = 64


class ProfilePublisher:
    """Publishes each checkpoint's changes to the profiles that the champion needs.

    The topic is a log of numbered messages, whose oldest are deleted by tombstones. A session
    begins a new generation, with all rows, so whatever a crash has kept from the topic is sent
    again. The state holds only the range of numbers that may be in use.
    """

    def __init__(self, session: Session, engine: Engine, store: Store, lineage: str) -> None:
        self._session, self._engine, self._store, self._lineage = session, engine, store, lineage
        settings = session.settings
        self._topic, self._codec = (
            settings.profile_topic,
            ProfileCodec(settings.group, settings.snapshot_key),
        )
        self._deleted_to, self._next = store.get(_SECTION, (0, 0))
        self._first = self._sweep_start = self._deletable_to = self._deleted_to
        self._generation: Generation | None = None
        self._changes: ProfileChanges | None = None
        self._planned: list[Reader] = []
        self._watch: DeletionWatch | None = None

    @property
    def is_publishing(self) -> bool:
        return self._generation is not None

    @property
    def is_due(self) -> bool:
        """Whether there is something to send, even though no record has come."""
        return self._deleted_to < self._first or bool(self._watch and self._watch.is_deleted)

    def plan(self) -> bool:
        """After a save and before its commit: choose what to send, and reserve its numbers.

        All that was sent before must have been acknowledged. Returns whether a generation begins.
        """
        layout, earlier = self._engine.serving.profile_layout, self._generation
        fields = {name for table in layout.tables for name in table.key} if layout else set()
        keyed = sorted(fields.intersection(self._engine.keyed))
        self._deletable_to = self._first
        is_same = earlier and (earlier.layout, earlier.keyed) == (layout, keyed)
        if not layout:
            self._generation, self._changes, self._first = None, None, self._next
        elif not is_same or (self._watch and self._watch.is_deleted):
            self._begin(Generation(secrets.token_hex(8), layout, keyed))
        if self._changes and self._generation:
            self._sweep_start = self._next if self._changes.is_between_sweeps else self._sweep_start
            self._planned = self._changes.take(self._room(self._generation))
            self._first = self._sweep_start if self._changes.is_between_sweeps else self._first
        if self._next or self._generation:
            self._store[_SECTION] = self._deleted_to, self._next + len(self._planned) + bool(layout)
        return self._generation is not earlier

    def publish(self) -> None:
        """After that commit: delete what the last checkpoint made obsolete, and send this one."""
        sink, obsolete = self._session.sink, range(self._deleted_to, self._deletable_to)
        if obsolete:
            self._ensure_topic()
            sink.send(self._topic, [None] * len(obsolete), [*map(self._key, obsolete)], partition=0)
            self._deleted_to = obsolete.stop
        if not (self._generation and self._watch):
            return
        self._watch.expect(0)
        inputs = self._session.settings.input
        positions = {p: at for p, at in self._session.source.positions.items() if p[0] in inputs}
        planned, self._planned = self._planned, []
        contents: Iterable[ProfileRows | CheckpointEnd] = chain(
            (read() for read in planned), [CheckpointEnd(self._first, positions)]
        )
        for count, content in enumerate(contents, 1):
            value = self._codec.encode(ProfileMessage(self._next, self._generation, content))
            sink.send(self._topic, [value], [self._key(self._next)], partition=0)
            self._next += 1
            if count % _MESSAGES_IN_FLIGHT == 0:
                sink.flush()
        sink.when_acknowledged(partial(self._on_acknowledged, self._next - self._first, time()))

    def check(self) -> None:
        if self._watch:
            self._watch.task.check()

    def stop(self) -> None:
        if self._watch:
            self._watch.task.stop()

    def _begin(self, generation: Generation) -> None:
        self._ensure_topic()
        if not self._generation or self._generation.keyed != generation.keyed:
            which = listing(generation.keyed) or "no entity"
            log.info("The input is keyed by %s. Scorers keep only such profiles exact.", which)
        self._generation = generation
        self._changes = ProfileChanges(self._engine.stage.profiles, generation.layout)

    def _ensure_topic(self) -> None:
        """Only now, so that a stream without entities needs neither the topic nor its ACLs."""
        if not self._watch:
            config = self._session.ensure_topic(profile_topic(self._session.settings))
            if problem := retention_problem(self._topic, config):
                log.warning("%s Meanwhile, the learner sends again what is deleted.", problem)
            self._watch = DeletionWatch(self._session.runtime.cluster, self._topic)

    def _room(self, generation: Generation) -> int:
        """The bytes of rows that fit a message."""
        header = self._codec.encode(ProfileMessage(self._next, generation, CheckpointEnd(0, {})))
        arrays = max(len(table.sizes) for table in generation.layout.tables)
        limit = self._session.sink.limits.topics[self._topic].message_bytes
        return min(PART_BYTES, limit - len(header) - _FRAMING - _FRAMING // 4 * arrays)

    def _key(self, number: int) -> str:
        return f"{self._lineage}/{number}"

    def _on_acknowledged(self, needed: int, published: float) -> None:
        assert self._watch is not None
        self._watch.expect(needed)
        self._session.health.metrics.timestamps["profiles"] = published
