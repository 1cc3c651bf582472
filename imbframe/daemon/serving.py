"""What a scorer answers with: the newest snapshot for which it also has the profiles."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from imbframe.daemon.decoder import Decoded, record_metadata
from imbframe.daemon.profile_consumer import ProfileConsumer, ReceivedProfiles
from imbframe.daemon.runtime import Runtime
from imbframe.daemon.snapshots import SnapshotConsumer
from imbframe.engine.answers import Outcome
from imbframe.engine.predictor import Derive, Predictor, Snapshot
from imbframe.engine.rows import topic_number
from imbframe.io.kafka.cluster import Partition
from imbframe.io.kafka.errors import NotReady
from imbframe.io.kafka.merge import message_times


class ServedSnapshot:
    """A scorer's model and profiles, which are swapped as the learner publishes them.

    Attributes:
        profiles: Those that the predictor's model needs, if it needs any.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._snapshots = runtime, SnapshotConsumer(runtime)
        runtime.health.tasks.append(self._snapshots.task)
        self.predictor = Predictor.untrained(runtime.model_specs[0])
        self._snapshot: Snapshot | None = None
        self._consumer: ProfileConsumer | None = None
        self.profiles: ReceivedProfiles | None = None

    @property
    def waiting_for(self) -> NotReady | None:
        """Why it has nothing to answer with yet."""
        return None if self._snapshot else (self._consumer or self._snapshots).waiting_for

    def update(self) -> bool:
        """Swap in what has come. Returns whether the profiles are others now."""
        earlier = self.profiles
        for snapshot in filter(None, (self._snapshots.latest, self._snapshot)):
            if (profiles := self._find(snapshot)) or not snapshot.profiles:
                if snapshot is not self._snapshot:
                    self.predictor.swap(snapshot)
                self._snapshot, self.profiles = snapshot, profiles
                break
        return self.profiles is not earlier

    def answer(self, decoded: Decoded) -> Outcome:
        return self.predictor.process(decoded.records, self._derive(decoded, is_replay=False))

    def replay(self, decoded: Decoded) -> None:
        """Put records that have had their answers into the profiles."""
        if derive := self._derive(decoded, is_replay=True):
            self.predictor.replay(decoded.records, derive)

    def release(self, partitions: Iterable[Partition]) -> None:
        """Go back to the learner's profiles for these partitions."""
        if self.profiles:
            self.profiles.replica.release((topic_number(t), number) for t, number in partitions)

    def stop(self) -> None:
        for follower in filter(None, (self._snapshots, self._consumer)):
            follower.stop()

    def _find(self, snapshot: Snapshot) -> ReceivedProfiles | None:
        """The topic is read only once a snapshot needs it."""
        if not snapshot.profiles:
            return None
        if not self._consumer:
            self._consumer = ProfileConsumer(self._runtime)
            self._runtime.health.tasks.append(self._consumer.task)
        return self._consumer.find(snapshot.profiles)

    def _derive(self, decoded: Decoded, *, is_replay: bool) -> Derive | None:
        if not self.profiles:
            return None
        stage = self.predictor.stage
        needs_times = stage.clock.source == "message"
        times = message_times(decoded.messages) if needs_times else np.zeros(len(decoded.messages))
        metadata = record_metadata(decoded.origins, self._runtime.settings.input, times)
        return partial(self.profiles.replica.derive, stage, metadata, is_replay=is_replay)
