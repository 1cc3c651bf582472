"""TLS and SASL. No test broker has them, so a gateway adds both in front of one."""

import socket
import socketserver
import ssl
import struct
import threading
from contextlib import suppress

import pytest
import trustme

from tests.support.records import stream

API_VERSIONS, SASL_HANDSHAKE, SASL_AUTHENTICATE = 18, 17, 36
AUTHENTICATION_FAILED = 58


def receive(file):
    (size,) = struct.unpack(">i", file.read(4))
    return file.read(size)


def framed(body):
    return struct.pack(">i", len(body)) + body


def with_sasl(reply, version):
    """A reply to ApiVersions that also offers the two SASL requests."""
    if reply[4:6] != bytes(2):
        return reply
    added = [
        struct.pack(">hhh", SASL_HANDSHAKE, 0, 1),
        struct.pack(">hhh", SASL_AUTHENTICATE, 0, 0),
    ]
    if version >= 3:
        return reply[:6] + bytes([reply[6] + 2]) + b"\0".join([*added, reply[7:]])
    return reply[:6] + (int.from_bytes(reply[6:10]) + 2).to_bytes(4) + b"".join(added) + reply[10:]


class Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError, struct.error):
            self.relay(self.server.tls.wrap_socket(self.request, server_side=True))

    def relay(self, client):
        ports = self.server.broker_port, self.server.server_address[1]
        hidden, shown = (b"127.0.0.1" + port.to_bytes(4) for port in ports)
        with client, socket.create_connection(("127.0.0.1", ports[0])) as broker:
            requests, replies, admitted = client.makefile("rb"), broker.makefile("rb"), False
            while request := receive(requests):
                kind, version = struct.unpack(">hh", request[:4])
                if kind == SASL_HANDSHAKE:
                    reply = request[4:8] + struct.pack(">hih5s", 0, 1, 5, b"PLAIN")
                elif kind == SASL_AUTHENTICATE:
                    admitted = request.endswith(b"\0analyst\0open-sesame")
                    error = 0 if admitted else AUTHENTICATION_FAILED
                    reply = request[4:8] + struct.pack(
                        ">hh21si", error, 21, b"Authentication failed", 0
                    )
                else:
                    assert admitted or kind == API_VERSIONS
                    broker.sendall(framed(request))
                    reply = receive(replies).replace(hidden, shown)
                client.sendall(framed(with_sasl(reply, version) if kind == API_VERSIONS else reply))


@pytest.fixture
def secured(mock, tmp_path):
    """The settings that reach `mock` through the gateway, all but the password."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection) as server:
        server.daemon_threads, server.broker_port = True, int(mock.address.partition(":")[2])
        server.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(server.tls)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        kafka = {"security.protocol": "sasl_ssl", "ssl.ca.location": str(tmp_path / "ca.pem")}
        kafka |= {"sasl.mechanism": "PLAIN", "sasl.username": "analyst"}
        yield {"brokers": f"127.0.0.1:{server.server_address[1]}", "kafka": kafka}
        server.shutdown()


def test_a_password_from_the_environment_gets_in_and_is_stored_nowhere(
    mock, deploy, secured, monkeypatch
):
    monkeypatch.setenv("IMBFRAME_KAFKA__SASL_PASSWORD", "open-sesame")
    site = deploy(mock, **secured)
    daemon = site.start()
    site.send(stream(300))
    assert site.answers(300)[-1]["version"] == 1
    assert "open-sesame" not in daemon.get("/metrics")[1]
    daemon.stop()
    assert b"open-sesame" not in (site.state / "state.sqlite").read_bytes()


def test_a_wrong_password_is_named_as_the_cause(mock, deploy, secured, monkeypatch):
    monkeypatch.setenv("IMBFRAME_KAFKA__SASL_PASSWORD", "guess")
    assert "Authentication failed" in deploy(mock, **secured).launch(connect_timeout=1).failure()


def test_a_certificate_from_another_authority_is_refused(mock, deploy, secured, monkeypatch):
    monkeypatch.setenv("IMBFRAME_KAFKA__SASL_PASSWORD", "open-sesame")
    trustme.CA().cert_pem.write_to_path(secured["kafka"]["ssl.ca.location"])
    assert (
        "certificate verify failed" in deploy(mock, **secured).launch(connect_timeout=1).failure()
    )
