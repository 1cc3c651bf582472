"""Start the daemon, and keep a session going until it is asked to stop."""

import gc
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from time import monotonic

from threadpoolctl import threadpool_limits

from imbframe.daemon.exporter import Exporter
from imbframe.daemon.fitter import stop_workers
from imbframe.daemon.health import STARTING, Health, Stopped, stopped_uncommitted
from imbframe.daemon.heap import use_one_arena
from imbframe.daemon.learner import LearnerSession
from imbframe.daemon.runtime import Runtime, build_runtime
from imbframe.daemon.scorer import ScorerSession
from imbframe.daemon.server import metrics_server
from imbframe.daemon.serving import ServedSnapshot
from imbframe.daemon.session import Session
from imbframe.daemon.settings import Settings
from imbframe.engine.engine import Engine
from imbframe.engine.warm_up import warm_up, warm_up_features
from imbframe.io.kafka.errors import TransientError, classified
from imbframe.io.write_behind import WriteBehindStateFile
from imbframe.methods.numerics.async_update import second_core

log = logging.getLogger(__name__)

_HEALTHY_SECONDS = 10.0  # of a session, after which the backoff starts from its shortest again


def run(settings: Settings, health: Health) -> None:
    """Return once `health` is asked to stop, with everything committed; or raise `UserError`."""
    settings.require("brokers", "input", "output")
    use_one_arena()
    with suppress(Stopped), ExitStack() as stack:
        stack.callback(stop_workers)
        runtime = build_runtime(settings, health)
        exporter = Exporter(settings, health)
        store = (
            None
            if settings.role == "scorer"
            else stack.enter_context(WriteBehindStateFile(settings.state))
        )
        if store is not None:  # now, and not only once the topics exist
            Engine.check_state(runtime.model_specs, store)
        stack.enter_context(metrics_server(settings, exporter, health))
        runtime.cluster.connect(settings.connect_timeout, health.heartbeat)
        for spec in runtime.model_specs[: 1 if store is None else None]:
            warm_up(spec, late_labels=settings.has_late_labels)
        warm_up_features(runtime.model_specs[0], has_scorers=settings.role == "learner")
        health.last_heartbeat, health.started = monotonic(), True
        stack.enter_context(threadpool_limits(1))  # the matrices are small, and idle threads spin
        stack.enter_context(second_core())

        if store is None:
            served = ServedSnapshot(runtime)
            stack.callback(served.stop)
            new_session = partial(ScorerSession, runtime, served=served)
            _run_sessions(runtime, exporter, new_session)
        else:
            _run_sessions(runtime, exporter, partial(LearnerSession, runtime, store=store))
    log.info("Stopped.")


def _run_sessions(
    runtime: Runtime, exporter: Exporter, new_session: Callable[[ExitStack], Session]
) -> None:
    """Start a new session after each transient failure, for as long as it takes."""
    health, failures = runtime.health, 0
    while True:
        began = monotonic()
        try:
            with classified("A call to Kafka"), ExitStack() as stack:
                session = new_session(stack)  # meanwhile, the last one's metrics are still exported
                if exporter.session:  # free its engine, so that two are never in memory
                    exporter.session = exporter.engine = None
                    gc.collect()
                exporter.engine = session.start()
                exporter.session = session
                gc.freeze()  # so that garbage collections skip the loaded state
                stack.callback(gc.unfreeze)
                return session.run()
        except TransientError as error:
            health.waiting_for = reason = runtime.cluster.explain(error)
            if health.streaming and health.stop_asked:
                raise stopped_uncommitted(reason) from error
            if health.streaming:
                log.warning("%s. Going back to the last commit.", reason.message)
                health.metrics.counts["rewinds"] += 1
        health.streaming, health.probe = False, lambda: STARTING
        failures = 0 if monotonic() - began > _HEALTHY_SECONDS else failures + 1
        health.back_off(failures)
