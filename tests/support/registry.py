"""Apicurio's schema registry on loopback, a proxy that can fail, and Confluent's framing."""

import io
import json
import threading
import uuid
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from subprocess import DEVNULL

import fastavro

from tests.support.servers import QUICK_START, apicurio_jar, free_port, java, spawn, until

JSON_SCHEMA = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
API = "/apis/ccompat/v6"


def framed(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def avro_body(schema, record):
    fastavro.schemaless_writer(body := io.BytesIO(), schema, record)
    return body.getvalue()


class Registry:
    def __init__(self, port):
        self._port, self.url = port, f"http://127.0.0.1:{port}{API}"

    def register(self, schema, kind="AVRO", references=None):
        """Add a schema under a new subject, and return its id and that subject.

        `references` gives the subject of each type that it names.
        """
        subject, named = uuid.uuid4().hex, (references or {}).items()
        listed = [{"name": name, "subject": other, "version": 1} for name, other in named]
        text = schema if kind == "PROTOBUF" else json.dumps(schema)
        body = json.dumps({"schema": text, "schemaType": kind, "references": listed})
        status, reply = self.request("POST", f"/subjects/{subject}/versions", body)
        assert status == 200, reply
        return json.loads(reply)["id"], subject

    def request(self, method, path, body=None):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=60)
        try:
            headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
            connection.request(method, API + path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()


@contextmanager
def apicurio():
    registry = Registry(port := free_port())
    command = [java(), *QUICK_START, "-Xmx384m", "-Dquarkus.http.host=127.0.0.1"]
    command += [f"-Dquarkus.http.port={port}", "-jar", apicurio_jar()]
    with spawn(command, stdout=DEVNULL, stderr=DEVNULL) as server:

        def answers():
            assert server.poll() is None
            with suppress(OSError):
                return registry.request("GET", "/subjects")[0] == 200

        try:
            until(answers, 180, "the registry's start")
            yield registry
        finally:
            server.kill()


@contextmanager
def proxy_to(registry):
    """Passes each GET on, or answers with the status and body of `.outage` if that is set.

    `.rewrites` maps a path to another, for the requests that Apicurio does not know.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = server.rewrites.get(self.path.partition("?")[0], self.path)
            status, body = server.outage or registry.request("GET", path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            return

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.outage, server.rewrites = None, {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
