"""A stand-in for Confluent's Schema Registry on a local port, and messages in its framing."""

import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro


def framed(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def avro_body(schema, record):
    fastavro.schemaless_writer(body := io.BytesIO(), schema, record)
    return body.getvalue()


@contextmanager
def schema_registry(pages):
    """Answers a GET of each path of `pages` with its JSON, or with `.outage` if that is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page = pages.get(self.path.partition("?")[0])
            absent = {"error_code": 40403, "message": "Schema not found"}
            status, body = server.outage or (200 if page else 404, json.dumps(page or absent))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            return

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.outage, server.url = None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
