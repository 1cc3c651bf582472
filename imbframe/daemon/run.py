"""Start the daemon, and keep a session going until it is asked to stop."""

import gc
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle
from time import monotonic

from confluent_kafka import KafkaException
from threadpoolctl import threadpool_limits

from imbframe.daemon.exporter import Exporter
from imbframe.daemon.fitter import ProcessFitter, stop_workers
from imbframe.daemon.follower import Follower
from imbframe.daemon.learning import Learning
from imbframe.daemon.scoring import Scoring
from imbframe.daemon.server import serving
from imbframe.daemon.session import Equipment, Session
from imbframe.daemon.settings import Settings
from imbframe.daemon.vitals import Vitals
from imbframe.engine.recipe import recipes
from imbframe.engine.warm_up import warm_up
from imbframe.errors import UserError
from imbframe.io.kafka.cluster import Cluster
from imbframe.io.kafka.sink import DeliveryFailed
from imbframe.io.state import StateFile
from imbframe.methods.aside import second_core
from imbframe.plugin import Codec
from imbframe.plugin.registry import Registry

log = logging.getLogger(__name__)

_ATTEMPTS = 3  # sessions in a row that may fail to deliver anything


class _Stopped(Exception):
    """A stop was asked for while there was nothing to save."""


def run(settings: Settings, vitals: Vitals) -> None:
    """Return once `vitals` is asked to stop, with everything committed; or raise `UserError`."""
    settings.require("brokers", "input", "output")
    with suppress(_Stopped), ExitStack() as stack:
        stack.callback(stop_workers)
        equipment = _equip(settings, vitals)
        exporter = Exporter(settings, vitals)
        store = (
            None if settings.role == "scorer" else stack.enter_context(StateFile(settings.state))
        )
        stack.enter_context(serving(settings.metrics_host, settings.metrics_port, exporter, vitals))
        _connect(equipment, settings.connect_timeout)
        for recipe in equipment.recipes:
            warm_up(recipe, late=bool(settings.labels or settings.late_labels.default is not None))
        vitals.beat, vitals.started = monotonic(), True
        stack.enter_context(threadpool_limits(1))  # the matrices are small, and idle threads spin
        stack.enter_context(second_core())

        if store is None:
            follower = Follower(equipment)
            stack.callback(follower.stop.set)
            _keep_going(equipment, exporter, partial(Scoring, equipment, follower=follower))
        else:
            _keep_going(equipment, exporter, partial(Learning, equipment, store=store))
    log.info("Stopped.")


def _equip(settings: Settings, vitals: Vitals) -> Equipment:
    registry = Registry()
    for problem in registry.problems:
        log.warning("%s", problem)
    models = recipes(settings, registry)[: 1 if settings.role == "scorer" else None]

    def codec(name: str) -> Codec:
        return registry.find(name, "codec").component.build(
            name, settings.parameters.get(name, {}), {}
        )

    codecs = codec(settings.codec), codec(settings.labels_codec or settings.codec)
    cluster = Cluster(str(settings.brokers), settings.kafka)
    # Each session asks for one in the order of the models, and so gets the same ones again.
    fitters = cycle([ProcessFitter() for recipe in models if not recipe.is_stream])
    return Equipment(settings, models, *codecs, cluster, vitals, partial(next, fitters))


def _keep_going(
    equipment: Equipment, exporter: Exporter, start: Callable[[ExitStack], Session]
) -> None:
    vitals, failures = equipment.vitals, 0
    while True:
        commits = vitals.counts["commits"]
        try:
            with ExitStack() as stack:
                exporter.session = session = start(stack)
                commits, vitals.not_ready = vitals.counts["commits"], session.not_ready
                gc.freeze()  # so that a sweep need not visit all that has been loaded
                stack.callback(gc.unfreeze)
                return session.run()
        except (DeliveryFailed, KafkaException) as error:
            cause = (
                f"Kafka failed: {error.args[0].str()}."
                if isinstance(error, KafkaException)
                else error
            )
            failures = 1 if vitals.counts["commits"] > commits else failures + 1
            if failures == _ATTEMPTS or vitals.stop_asked:
                raise UserError(
                    f"{cause} Nothing is lost: fix the cause and start again."
                ) from error
            log.warning("%s Going back to the last commit.", cause)
            vitals.counts["rewinds"] += 1
            vitals.not_ready = lambda: "reconnecting"
            _connect(equipment, float("inf"))


def _connect(equipment: Equipment, timeout: float) -> None:
    def pulse() -> None:
        if equipment.vitals.stop_asked:
            raise _Stopped
        equipment.vitals.pulse()

    equipment.cluster.connect(timeout, pulse)
