"""What lasts as long as the daemon's process, and how it is made from the settings."""

import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from typing import Any

from imbframe.daemon.fitter import ProcessFitter
from imbframe.daemon.health import Health
from imbframe.daemon.settings import Settings
from imbframe.engine.models.refit import Fitter
from imbframe.engine.models.spec import ModelSpec, model_specs
from imbframe.io.kafka.cluster import Cluster, Partition
from imbframe.io.kafka.limits import ProducerLimits
from imbframe.plugin import Codec
from imbframe.plugin.registry import Registry

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runtime:
    """The parts that every session of a process shares.

    Attributes:
        process_id: Tells this process from any other.
        claimed: The partitions whose offsets this process has committed as its own.
    """

    settings: Settings
    model_specs: list[ModelSpec]
    codec: Codec
    labels_codec: Codec
    cluster: Cluster
    limits: ProducerLimits
    health: Health
    fitters: Callable[[], Fitter]
    process_id: str = field(default_factory=lambda: secrets.token_hex(8))
    claimed: set[Partition] = field(default_factory=set)


def build_runtime(settings: Settings, health: Health) -> Runtime:
    registry = Registry()
    for problem in registry.problems:
        log.warning("%s", problem)
    models = model_specs(settings, registry)
    codecs = build_codecs(settings, registry)
    cluster = build_cluster(settings, settings.role, registry)
    limits = ProducerLimits(cluster.properties)
    # Each session asks for one in the order of the models, and so gets the same ones again.
    batch_learners = [spec for spec in models if not spec.is_stream]
    fitters = cycle(
        [ProcessFitter() for _ in batch_learners[: 1 if settings.role == "scorer" else None]]
    )
    return Runtime(settings, models, *codecs, cluster, limits, health, partial(next, fitters))


def build_codecs(settings: Settings, registry: Registry) -> tuple[Codec, Codec]:
    """The codec of the records, and that of the labels."""
    labels_codec = settings.labels_codec or settings.codec
    return (
        _build(settings.codec, "codec", settings, registry),
        _build(labels_codec, "codec", settings, registry),
    )


def build_cluster(settings: Settings, purpose: str, registry: Registry | None = None) -> Cluster:
    """`purpose`, a role or a command, ends the clients' ids."""
    provider = None
    if name := settings.token_provider:
        provider = _build(name, "token provider", settings, registry or Registry())
    deployment = [settings.group.removeprefix("imbframe.")] if settings.is_named else []
    client_id = ".".join(["imbframe", *deployment, purpose])
    return Cluster(str(settings.brokers), settings.kafka, client_id, provider)


def _build(name: str, kind: str, settings: Settings, registry: Registry) -> Any:
    return registry.find(name, kind).component.build(name, settings.parameters.get(name, {}), {})
