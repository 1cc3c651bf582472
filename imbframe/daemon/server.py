"""Serve /metrics, /healthz and /readyz."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
from prometheus_client.registry import Collector

from imbframe.daemon.vitals import Vitals
from imbframe.errors import UserError

log = logging.getLogger(__name__)


@contextmanager
def serving(host: str, port: int, exporter: Collector, vitals: Vitals) -> Iterator[None]:
    metrics = CollectorRegistry()
    metrics.register(exporter)
    ProcessCollector(registry=metrics)

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

        def do_GET(self) -> None:
            stuck = "the loop is stuck" if vitals.stuck else ""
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
                    self._reply(stuck)
                case "/readyz":
                    self._reply(stuck or vitals.not_ready())
                case _:
                    self._reply("try /metrics, /healthz or /readyz", HTTPStatus.NOT_FOUND)

        def _reply(self, trouble: str, status: int = HTTPStatus.SERVICE_UNAVAILABLE) -> None:
            self.send_response(status if trouble else HTTPStatus.OK)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{trouble or 'ok'}\n".encode())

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
        threading.Thread(
            target=server.serve_forever, args=(0.2,), name="metrics", daemon=True
        ).start()
        log.info("Metrics are at http://%s:%d/metrics", host, server.server_address[1])
        try:
            yield
        finally:
            server.shutdown()
