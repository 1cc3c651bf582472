"""Serve /metrics, /healthz and /readyz."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.registry import Collector

from imbframe.daemon.health import Health
from imbframe.daemon.logs import printable
from imbframe.daemon.settings import Settings
from imbframe.errors import UserError
from imbframe.io.kafka.errors import NotReady
from imbframe.io.threads import Task

log = logging.getLogger(__name__)


@contextmanager
def metrics_server(settings: Settings, exporter: Collector, health: Health) -> Iterator[None]:
    host, port, secrets = settings.metrics_host, settings.metrics_port, settings.secrets
    metrics = CollectorRegistry()
    metrics.register(exporter)
    ProcessCollector(registry=metrics)

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    try:
                        super().do_GET()
                    except OSError:  # the client has gone
                        raise
                    except Exception:
                        log.exception("The metrics could not be worked out.")
                        self._reply("see the log", HTTPStatus.INTERNAL_SERVER_ERROR)
                case "/healthz":
                    self._report(health.stuck)
                case "/readyz":
                    self._report(health.not_ready)
                case _:
                    self._reply("try /metrics, /healthz or /readyz", HTTPStatus.NOT_FOUND)

        def _report(self, reason: NotReady | None) -> None:
            if reason:
                self._reply(printable(reason.message, secrets), HTTPStatus.SERVICE_UNAVAILABLE)
            else:
                self._reply("ok", HTTPStatus.OK)

        def _reply(self, text: str, status: int) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, request: object, client_address: object) -> None:
            log.debug("A request failed.", exc_info=True)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise UserError(
            f"Metrics cannot be served on {host}:{port}: {error.strerror}. "
            "Choose another --metrics-port."
        ) from None
    with server:
        health.tasks.append(Task("metrics", partial(server.serve_forever, 0.2)))
        log.info("Metrics are at http://%s:%d/metrics", host, server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()
