"""Try a deployment's settings against its cluster, without publishing or changing anything."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from time import sleep
from typing import Literal, NamedTuple

from imbframe.daemon.compacted import retention_problem
from imbframe.daemon.positions import SavedPositions, lost_group_offsets, published_positions
from imbframe.daemon.runtime import build_cluster, build_codecs
from imbframe.daemon.sample import describe_labels, describe_records
from imbframe.daemon.settings import Settings
from imbframe.daemon.topics import missing_topic, profile_topic, read_topics, written_topics
from imbframe.engine.engine import Engine
from imbframe.engine.models.spec import model_specs
from imbframe.errors import UserError, counted
from imbframe.io.json_codec import JsonCodec
from imbframe.io.kafka.cluster import Cluster
from imbframe.io.kafka.errors import Acl, TransientError
from imbframe.io.kafka.limits import ProducerLimits
from imbframe.io.kafka.metadata import MetadataPoller
from imbframe.io.kafka.offsets import GroupOffsets, check_lineage
from imbframe.io.kafka.probes import last_messages, probe_group, probe_transactional_id
from imbframe.io.kafka.sink import Sink
from imbframe.io.kafka.source import recreation_error, retention_error
from imbframe.io.kafka.topics import (
    TopicInfo,
    TopicSpec,
    create_topic,
    describe_topic,
    start_offsets,
    topic_config,
)
from imbframe.io.state import FILE_NAME, StateFile, check_writable
from imbframe.io.threads import Closer
from imbframe.plugin import Codec, CodecUnavailable
from imbframe.plugin.registry import Registry

_ATTEMPTS = 3  # at a step that fails with a transient error
_SMALL_MESSAGES = 1000  # bytes; a topic with a lower limit refuses ordinary answers


class Finding(NamedTuple):
    status: Literal["ok", "note", "FAIL"]
    message: str


Findings = Iterator[Finding]


class Preflight:
    """The steps of `imbframe check`. A step that fails stops only those that need it."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._registry = settings, Registry()
        self._cluster: Cluster | None = None
        self._codecs: tuple[Codec, Codec] | None = None
        self._saved: SavedPositions | None = None
        self._readable: dict[str, TopicInfo] = {}
        self._group_is_allowed = False

    def run(self) -> Findings:
        """Each finding once, though one cause may fail several steps."""
        seen = set()
        for finding in self._run_steps():
            if finding not in seen:
                seen.add(finding)
                yield finding

    def _run_steps(self) -> Findings:
        settings = self._settings
        settings.require("brokers", "input", "output")
        yield from (Finding("note", problem) for problem in self._registry.problems)
        for step in (self._models_and_state, self._codec, self._connection):
            yield from _attempt(step)
        if (cluster := self._cluster) is None:
            return
        for topic in read_topics(settings):
            yield from _attempt(partial(self._read_topic, cluster, topic))
        for spec in written_topics(settings, self._readable):
            yield from _attempt(partial(self._written_topic, cluster, spec))
        for other in (
            self._clients,
            self._snapshots,
            self._profiles,
            self._group,
            self._transactions,
            self._offsets,
        ):
            yield from _attempt(partial(other, cluster))
        for topic in self._readable:
            yield from _attempt(partial(self._sample, cluster, topic))

    def _models_and_state(self) -> Findings:
        settings = self._settings
        models = model_specs(settings, self._registry)
        yield Finding("ok", f"The models can be built: {', '.join(settings.model)}.")
        if settings.role == "scorer":
            return
        check_writable(settings.state)
        if not (settings.state / FILE_NAME).exists():
            self._saved = SavedPositions()
            yield Finding("ok", f"A new state can be made in {settings.state}.")
            return
        with StateFile(settings.state, create=False, read_only=True) as store:
            self._saved = SavedPositions.load(store)
            Engine.check_state(models, store)
        yield Finding("ok", f"The state in {settings.state} fits the settings.")

    def _codec(self) -> Findings:
        self._codecs = build_codecs(self._settings, self._registry)
        if sum(codec.probe() for codec in self._codecs if isinstance(codec, JsonCodec)):
            yield Finding("ok", "The Schema Registry answers.")

    def _connection(self) -> Findings:
        cluster = build_cluster(self._settings, "check", self._registry)
        cluster.connect(self._settings.connect_timeout)
        self._cluster = cluster
        yield Finding("ok", f"Kafka answers at {cluster.brokers}.")

    def _read_topic(self, cluster: Cluster, name: str) -> Findings:
        metadata = MetadataPoller(cluster, {name: read_topics(self._settings)[name]})
        metadata.refresh()
        if metadata.missing:
            raise UserError(missing_topic(cluster, name))
        self._readable |= metadata.topics
        partitions = counted(len(metadata.topics[name].partitions), "partition")
        yield Finding("ok", f"{Acl('Read', 'topic', name)}, with {partitions}.")

    def _written_topic(self, cluster: Cluster, spec: TopicSpec) -> Findings:
        name, acl = spec.name, Acl("Write", "topic", spec.name)
        if not (topic := describe_topic(cluster, acl)):
            if not self._settings.topics.create:
                raise UserError(f"The topic {name!r} does not exist, and topics.create is false.")
            create_topic(cluster, spec, dry_run=True)
            yield Finding("ok", f"The topic {name!r} does not exist, and can be created.")
            yield Finding("note", f"{acl} cannot be tried until it does.")
            return
        yield Finding("ok", f"{acl}.")
        config = topic_config(cluster, name)
        if not config:
            yield Finding("note", f"The settings of {name} cannot be read without DescribeConfigs.")
        for _, cause in topic.write_problems(name, config.get("min.insync.replicas", "1")):
            yield Finding("FAIL", f"{cause}.")
        if (largest := int(config.get("max.message.bytes", _SMALL_MESSAGES))) < _SMALL_MESSAGES:
            yield Finding("FAIL", f"{name} has max.message.bytes={largest}. Raise it.")
        if name in (self._settings.snapshot_topic, self._settings.profile_topic):
            if problem := retention_problem(name, config):
                yield Finding("FAIL", problem)
        elif "compact" in config.get("cleanup.policy", ""):
            yield Finding("note", f"{name} is compacted, so it keeps one message for each key.")

    def _clients(self, cluster: Cluster) -> Findings:
        """They are made as the role makes them, but not started."""
        settings, limits = self._settings, ProducerLimits(cluster.properties)
        with Closer() as closer:
            closer.add(
                Sink(cluster, limits, lambda: None, settings.transactional_id("check")).close
            )
            closer.add(cluster.consumer(settings.offsets_group).close)
            if settings.role == "scorer":
                closer.add(cluster.group_member(settings.group).close)
        yield Finding("ok", "The clients take the properties in [kafka].")

    def _snapshots(self, cluster: Cluster) -> Findings:
        if self._settings.role == "scorer":
            acl = Acl("Read", "topic", self._settings.snapshot_topic)
            if describe_topic(cluster, acl):
                yield Finding("ok", f"{acl}.")
            else:
                yield Finding("note", f"A scorer will wait until its learner creates {acl.name}.")

    def _profiles(self, cluster: Cluster) -> Findings:
        """A problem is a failure only where the settings show that there will be profiles."""
        settings, features = self._settings, self._settings.features
        if settings.role == "all" or features.builders == [] or settings.partitions:
            return
        is_sure = (
            settings.entity or features.windows or {"entity", "text"} & {*features.types.values()}
        )
        for status, message in _attempt(partial(self._profile_access, cluster)):
            is_doubtful = status == "FAIL" and not is_sure
            yield (
                Finding("note", f"If the stream has entities or text: {message}")
                if is_doubtful
                else Finding(status, message)
            )

    def _profile_access(self, cluster: Cluster) -> Findings:
        settings = self._settings
        if settings.role == "learner":
            probe_group(cluster, acl := Acl("Describe", "group", settings.group))
            yield Finding("ok", f"{acl}.")
            yield from self._written_topic(cluster, profile_topic(settings))
        elif describe_topic(cluster, acl := Acl("Read", "topic", settings.profile_topic)):
            yield Finding("ok", f"{acl}.")

    def _group(self, cluster: Cluster) -> Findings:
        acl = Acl("Read", "group", self._settings.offsets_group)
        members = probe_group(cluster, acl)
        self._group_is_allowed = True
        yield Finding("ok", f"{acl}.")
        if members and self._settings.role != "scorer":
            yield Finding("FAIL", f"The group {acl.name} has members, such as scorers. Stop them.")

    def _transactions(self, cluster: Cluster) -> Findings:
        if name := self._settings.transactional_id("check"):
            probe_transactional_id(cluster, acl := Acl("Write", "transactional id", name))
            yield Finding("ok", f"{acl}.")

    def _offsets(self, cluster: Cluster) -> Findings:
        settings, saved = self._settings, self._saved
        if not (self._group_is_allowed and self._readable):
            return
        wanted = {
            name: subset for name, subset in read_topics(settings).items() if name in self._readable
        }
        metadata = MetadataPoller(cluster, wanted)
        metadata.refresh()
        partitions, losses = metadata.partitions, []
        with ExitStack() as stack:
            offsets = GroupOffsets(cluster, settings.offsets_group, await_transactions=False)
            stack.enter_context(Closer()).add(offsets.close)
            if settings.role == "scorer":
                committed, loss = lost_group_offsets(settings, cluster, offsets, partitions)
                positions, losses = {p: found.position for p, found in committed.items()}, [loss]
            elif saved:
                committed, positions = offsets.read(partitions), saved.positions
                if settings.on_lost_state == "stop":
                    check_lineage(committed, offsets.group, saved.lineage, is_new=saved.is_new)
                published_positions(settings, saved, committed, metadata)
            else:
                return
        starts = start_offsets(cluster, positions.keys() & set(partitions))
        for partition, start in sorted(starts.items()):
            at, topic_id = positions[partition], metadata.topics[partition[0]].id
            losses.append(
                recreation_error(partition, at, topic_id) or retention_error(partition, at, start)
            )
        for loss in dict.fromkeys(filter(None, losses)):
            yield Finding("FAIL" if settings.on_lost_offsets == "stop" else "note", loss)
        if not any(losses):
            yield Finding("ok", "No offsets are lost.")

    def _sample(self, cluster: Cluster, topic: str) -> Findings:
        if self._codecs is None:
            return
        settings, is_labels = self._settings, topic in self._settings.labels
        partitions = [(topic, number) for number in self._readable[topic].partitions]
        if not (messages := last_messages(cluster, settings.offsets_group, partitions)):
            yield Finding("note", f"{topic} has no messages to sample.")
            return
        describe = describe_labels if is_labels else describe_records
        for is_problem, message in describe(settings, self._codecs[is_labels], messages):
            yield Finding("FAIL" if is_problem else "ok", f"{topic}: {message}")


def _attempt(step: Callable[[], Findings]) -> Findings:
    for attempts_left in reversed(range(_ATTEMPTS)):
        findings: list[Finding] = []
        try:
            findings += step()
        except (UserError, TransientError, CodecUnavailable) as error:
            if attempts_left and not isinstance(error, UserError):
                sleep(0.5)
                continue
            findings.append(Finding("FAIL", str(error)))
        yield from findings
        return
