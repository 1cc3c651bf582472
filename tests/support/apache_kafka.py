"""Apache Kafka in KRaft mode on loopback, with the controls that tests of faults need."""

import base64
import os
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import trustme
from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography.hazmat.primitives import serialization

from tests.support.brokers import Broker
from tests.support.servers import QUICK_START, free_port, java, kafka_jars, spawn, until

CONTROLLER = 100  # the node id of a cluster's own controller
PROTOCOLS = {"OPEN": "PLAINTEXT", "SASL": "SASL_PLAINTEXT", "TLS": "SASL_SSL"}
_SECURITY = "org.apache.kafka.common.security"
_SCRAM = f"{_SECURITY}.scram.ScramLoginModule required;"
_OAUTH = (
    f'{_SECURITY}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="b";'
)


class ApacheKafka(Broker):
    """Brokers 1 to n. One broker is its own controller; several have a separate one.

    `address` lets anyone do anything. The listeners `SASL` and `TLS` take SCRAM, the first also
    unsigned OAUTHBEARER tokens, and both enforce ACLs.
    """

    def __init__(self, folder, brokers, jvm, overrides):
        self.folder, self.brokers, self.processes = folder, list(range(1, brokers + 1)), {}
        self._java = [java(), *jvm, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        self._java += ["-cp", f"{kafka_jars()}/*"]
        self._ports = {node: {name: free_port() for name in PROTOCOLS} for node in self.brokers}
        self.controller, self._quorum_port = (1 if brokers == 1 else CONTROLLER), free_port()
        self.ca_file = self._issue_certificate()
        for node in {self.controller, *self.brokers}:
            settings = self._settings(node) | overrides
            self._file(node).write_text("".join(f"{k}={v}\n" for k, v in settings.items()))

    def addresses(self, listener):
        return ",".join(f"127.0.0.1:{ports[listener]}" for ports in self._ports.values())

    def boot(self):
        nodes = {self.controller, *self.brokers}
        name = base64.urlsafe_b64encode(b"k" + os.urandom(15)).decode().rstrip("=")
        storage = "kafka.tools.StorageTool", "format", f"--cluster-id={name}", "--config"
        for job in [self._launch(node, *storage, self._file(node)) for node in nodes]:
            assert job.wait() == 0, self.logs()
        super().__init__(self.addresses("OPEN"))
        self.start(*nodes)

    def start(self, *nodes):
        """Start these nodes, and wait until all running brokers are in the cluster."""
        for node in nodes:
            self.processes[node] = self._launch(node, "kafka.Kafka", self._file(node))

        def joined():
            assert all(p.poll() is None for p in self.processes.values()), self.logs()
            with suppress(KafkaException):
                listed = self.admin.list_topics(timeout=0.5).brokers
                return self.processes.keys() - {CONTROLLER} <= listed.keys()

        until(joined, 180, "the brokers' start")
        self.reconnect()

    def heal(self):
        """Start every node that is down, and wait until all replicas are in sync again."""
        if down := {self.controller, *self.brokers} - self.processes.keys():
            self.start(*down)

        def in_sync():
            with suppress(KafkaException):
                topics = self.admin.list_topics(timeout=1).topics.values()
                found = [partition for topic in topics for partition in topic.partitions.values()]
                return all(p.leader >= 0 and len(p.isrs) == len(p.replicas) for p in found)

        until(lambda: time.sleep(0.2) or in_sync(), 180, "the replicas' recovery")

    def stop(self, *nodes):
        """Shut these down cleanly, so that they hand their partitions over."""
        self._signal(nodes, signal.SIGTERM)

    def kill(self, *nodes):
        self._signal(nodes, signal.SIGKILL)

    @contextmanager
    def frozen(self):
        """A context in which no node answers, as behind a cut network."""
        for process in self.processes.values():
            process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for process in self.processes.values():
                process.send_signal(signal.SIGCONT)

    def run_tool(self, name, *arguments):
        """One of Kafka's command-line tools, by its class in `org.apache.kafka.tools`."""
        command = [*self._java, f"org.apache.kafka.tools.{name}", *arguments]
        done = subprocess.run([*command, "--bootstrap-server", self.address], capture_output=True)
        assert done.returncode == 0, done

    def new_user(self, listener="SASL"):
        """The name of a user without ACLs, and the settings that sign in as that user."""
        name, password = f"user-{uuid.uuid4().hex[:8]}", uuid.uuid4().hex
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        change = UserScramCredentialUpsertion(name, scram, password.encode())
        self.admin.alter_user_scram_credentials([change])[name].result(30)
        kafka = {"security.protocol": PROTOCOLS[listener], "sasl.mechanism": "SCRAM-SHA-512"}
        kafka |= {"sasl.username": name, "sasl.password": password}
        kafka |= {"ssl.ca.location": str(self.ca_file)} if listener == "TLS" else {}
        return name, {"brokers": self.addresses(listener), "kafka": kafka}

    def grant(self, user, *acls):
        """Each ACL is an operation, a kind of resource and a name; with a last *, a prefix."""
        for done in self.admin.create_acls([_acl(AclBinding, user, *acl) for acl in acls]).values():
            done.result(30)
        wanted = _acl(AclBindingFilter, user, *acls[-1])
        until(lambda: self.admin.describe_acls(wanted).result(30))

    def revoke(self, user, acl):
        unwanted = _acl(AclBindingFilter, user, *acl)
        self.admin.delete_acls([unwanted])[unwanted].result(30)
        until(lambda: not self.admin.describe_acls(unwanted).result(30))

    def logs(self):
        return "\n".join(file.read_text()[-3000:] for file in self.folder.glob("*.log"))

    def _launch(self, node, *arguments):
        with (self.folder / f"{node}.log").open("a") as log:
            return spawn([*self._java, *arguments], stdout=log, stderr=log)

    def _signal(self, nodes, number):
        stopping = [self.processes.pop(node) for node in nodes]
        for process in stopping:
            process.send_signal(number)
        for process in stopping:
            process.wait(120)

    def _file(self, node):
        return self.folder / f"{node}.properties"

    def _issue_certificate(self):
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1")
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        pkcs8 = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        (self.folder / "broker.pem").write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        return self.folder / "ca.pem"

    def _settings(self, node):
        listeners = dict(self._ports.get(node, {}))
        roles = ["broker"] if listeners else []
        if node == self.controller:
            listeners["QUORUM"] = self._quorum_port
            roles.append("controller")
        protocols = PROTOCOLS | {"QUORUM": "PLAINTEXT"}
        copies, in_sync = min(len(self.brokers), 3), min(len(self.brokers), 2)
        return {
            "node.id": node,
            "process.roles": ",".join(roles),
            "log.dirs": self.folder / f"data-{node}",
            "controller.quorum.voters": f"{self.controller}@127.0.0.1:{self._quorum_port}",
            "listeners": ",".join(f"{n}://127.0.0.1:{port}" for n, port in listeners.items()),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "controller.listener.names": "QUORUM",
            "inter.broker.listener.name": "OPEN",
            "auto.create.topics.enable": "false",
            "default.replication.factor": copies,
            "min.insync.replicas": in_sync,
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.replication.factor": copies,
            "transaction.state.log.min.isr": in_sync,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl.sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": _SCRAM,
            "listener.name.sasl.oauthbearer.sasl.jaas.config": _OAUTH,
            "listener.name.sasl.oauthbearer.connections.max.reauth.ms": 60_000,
            "listener.name.tls.scram-sha-512.sasl.jaas.config": _SCRAM,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "broker.pem",
            # Only so that tests are small and quick:
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.num.partitions": 3,
            "group.initial.rebalance.delay.ms": 0,
            "group.consumer.min.heartbeat.interval.ms": 500,
            "group.consumer.heartbeat.interval.ms": 500,
            "group.consumer.min.session.timeout.ms": 6000,
            "group.consumer.session.timeout.ms": 6000,
            "group.min.session.timeout.ms": 500,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "log.initial.task.delay.ms": 0,
            "log.retention.check.interval.ms": 500,
            "log.retention.ms": -1,  # since tests send records of long ago
        }


def _acl(kind, user, operation, resource, name):
    pattern = "PREFIXED" if name.endswith("*") else "LITERAL"
    resource = resource.upper().replace(" ", "_")
    return kind(resource, name.rstrip("*"), pattern, f"User:{user}", "*", operation, "ALLOW")


@contextmanager
def apache_kafka(brokers=1, jvm=(*QUICK_START, "-Xmx512m"), **overrides):
    """A running cluster. `overrides` are the brokers' properties, with `_` for `.`."""
    with tempfile.TemporaryDirectory(prefix="kafka-") as folder:
        dotted = {name.replace("_", "."): value for name, value in overrides.items()}
        cluster = ApacheKafka(Path(folder), brokers, jvm, dotted)
        try:
            cluster.boot()
            yield cluster
        finally:
            cluster.kill(*cluster.processes)
