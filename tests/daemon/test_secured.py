"""TLS, SASL and ACLs, on Apache Kafka."""

import base64
import json
import time

import pytest
import trustme

from imbframe.daemon.check import Preflight
from imbframe.daemon.settings import load_settings
from imbframe.errors import UserError
from imbframe.io.kafka import oauth
from imbframe.plugin import Token
from tests.support.acls import ROLES, documented_acls, least_privileged
from tests.support.records import labels_of, stream, unlabelled
from tests.support.servers import until

pytestmark = pytest.mark.long


@pytest.fixture
def tls(own_kafka, deploy):
    """A deployment that signs in over TLS, and the password that its settings lack."""
    site = deploy(own_kafka)
    site.settings |= least_privileged(own_kafka, site, listener="TLS")
    return site, site.settings["kafka"].pop("sasl.password")


def test_a_password_from_the_environment_gets_in_and_is_stored_nowhere(tls, monkeypatch):
    site, password = tls
    monkeypatch.setenv("IMBFRAME_KAFKA__SASL_PASSWORD", password)
    daemon = site.start()
    site.send(stream(300))
    assert site.answers(300)[-1]["version"] == 1
    assert password not in daemon.get("/metrics")[1]
    daemon.stop()
    assert password.encode() not in (site.state / "state.sqlite").read_bytes()


def test_a_wrong_password_is_named_as_the_cause(tls, monkeypatch):
    monkeypatch.setenv("IMBFRAME_KAFKA__SASL_PASSWORD", "guess")
    assert "Authentication failed" in tls[0].launch(connect_timeout=4).failure()


def test_a_certificate_from_another_authority_is_refused(tls, monkeypatch, tmp_path):
    site, password = tls
    monkeypatch.setenv("IMBFRAME_KAFKA__SASL_PASSWORD", password)
    trustme.CA().cert_pem.write_to_path(other := tmp_path / "other.pem")
    site.settings["kafka"]["ssl.ca.location"] = str(other)
    assert "certificate verify failed" in site.launch(connect_timeout=2).failure()


@pytest.fixture
def demanding(own_kafka, deploy):
    """A deployment that needs every row of the table of ACLs."""
    site = deploy(own_kafka, labels=own_kafka.topic("labels"), delivery="exactly-once")
    site.settings |= {"checkpoint_interval": 0.1, "snapshot_interval": 0.1}
    own_kafka.create(site.snapshots, cleanup_policy="compact")
    return site


def problems(site, **settings):
    findings = Preflight(load_settings(**site.settings | settings)).run()
    return [message for status, message in findings if status == "FAIL"]


@pytest.mark.parametrize("roles", [["all"], ["learner", "scorer"]], ids="+".join)
def test_the_documented_acls_are_enough(own_kafka, demanding, roles):
    site, records = demanding, stream(400)
    logins = [least_privileged(own_kafka, site, role) for role in roles]
    assert [problems(site, **login) for login in logins] == [[]] * len(roles)
    daemons = [site.start(**login) for login in logins]
    site.send([*unlabelled(records), b"junk"])
    own_kafka.send(site.settings["labels"], [*labels_of(records), b"junk"])
    daemons[-1].await_metric("model_version", 2)

    site.send(stream(1, start=400))
    assert site.answers(401)[-1]["version"] == 2
    assert len(own_kafka.read(site.dead_letters, 2)) == 2
    assert [daemon.metric("rewinds_total") for daemon in daemons] == [0] * len(roles)
    for daemon in daemons:
        daemon.stop()


@pytest.mark.slow
@pytest.mark.parametrize("role", ROLES)
def test_each_documented_acl_is_needed_and_is_named_when_it_is_missing(own_kafka, demanding, role):
    site = demanding
    if role == "scorer":
        site.start(role="learner")
    for operation, resource, name in documented_acls(site, role):
        login = least_privileged(own_kafka, site, role, without=[(operation, resource, name)])
        wanted = f"the ACL {operation} on the {resource} '{name.rstrip('*')}"
        assert wanted in site.launch(**login).failure()
        (problem,) = problems(site, **login)
        assert wanted in problem


def test_the_acls_for_profiles_are_enough_and_check_names_each(own_kafka, demanding):
    site, roles = demanding, ROLES[1:]
    usual = {role: documented_acls(site, role) for role in roles}
    site.settings["entity"] = ["colour"]
    own_kafka.create(site.profiles, cleanup_policy="compact")
    for role in roles:
        for acl in (acl for acl in documented_acls(site, role) if acl not in usual[role]):
            (problem,) = problems(site, **least_privileged(own_kafka, site, role, without=[acl]))
            assert "the ACL {} on the {} '{}'".format(*acl) in problem
    *_, scorer = (site.start(**least_privileged(own_kafka, site, role)) for role in roles)
    site.send(stream(1000), by="colour")
    scorer.await_metric("profiles", 3, key="colour")


def test_check_lists_every_missing_acl_even_where_describing_is_allowed(own_kafka, demanding):
    user, login = own_kafka.new_user()
    needed = documented_acls(demanding, "all")
    own_kafka.grant(user, *(("Describe", *acl[1:]) for acl in needed))
    assert problems(demanding, **login) == [
        f"Not authorized: grant this client's principal the ACL {op} on the {resource} {name!r}."
        for op, resource, name in needed
    ]


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_an_acl_that_is_revoked_in_mid_stream_is_named(own_kafka, deploy, delivery):
    site = deploy(own_kafka, delivery=delivery)
    daemon = site.start(**(login := least_privileged(own_kafka, site)))
    site.send(stream(10))
    site.answers(10)
    own_kafka.revoke(login["kafka"]["sasl.username"], ("Write", "topic", site.output))
    site.send(stream(10, start=10))
    assert f"Write on the topic '{site.output}'" in daemon.failure()

    site.start()
    assert len(site.last_answers(20)) == 20


def test_a_topic_that_may_not_be_created_is_named(own_kafka, deploy):
    site = deploy(own_kafka, create={"out": False})
    login = least_privileged(own_kafka, site)
    assert f"Create on the topic '{site.output}'" in site.launch(**login).failure()


def unsigned_jwt(subject, seconds):
    parts = {"alg": "none"}, {"sub": subject, "iat": time.time() - 1, "exp": time.time() + seconds}
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts)
    return "".join(f"{part.rstrip('=')}." for part in encoded)


def test_a_token_from_a_file_gets_in_and_its_successor_is_picked_up(
    own_kafka, deploy, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(oauth, "_REREAD_SECONDS", 1)
    monkeypatch.setattr(oauth, "_RETRY_SECONDS", 1)
    site, file = deploy(own_kafka), tmp_path / "token"
    own_kafka.grant(site.name, *documented_acls(site, "all"))
    file.write_text(unsigned_jwt(site.name, 600) + "\n")
    site.settings |= {
        "brokers": own_kafka.addresses("SASL"),
        "kafka": {"security.protocol": "sasl_plaintext", "sasl.mechanism": "OAUTHBEARER"},
        "token_provider": "token-file",
        "parameters": {"token-file": {"path": str(file)}},
    }
    daemon = site.start()
    file.unlink()  # as in the middle of a renewal
    until(lambda: "The token provider failed" in caplog.text)
    file.write_text(unsigned_jwt(site.name, 6))
    first_expires = time.monotonic() + 6
    time.sleep(2)
    file.write_text(token := unsigned_jwt(site.name, 600))
    time.sleep(max(first_expires - time.monotonic(), 0))

    site.send(stream(10))
    assert len(site.answers(10)) == 10
    daemon.stop()
    assert token not in caplog.text
    file.unlink()
    assert "The token provider failed" in site.launch().failure()


def test_clients_share_a_token_until_half_its_life_is_over(monkeypatch):
    class Counting:
        calls = 0

        def token(self):
            self.calls += 1
            return Token(f"t{self.calls}", now + 100, {"cluster": "c1"})

    now = 1000
    monkeypatch.setattr(oauth, "time", lambda: now)
    callback = oauth.TokenCallback(Counting())
    now = 1049
    assert callback("") == callback("") == ("t1", 1100, "imbframe", {"cluster": "c1"})
    now = 1080
    assert callback("")[:2] == callback("")[:2] == ("t2", 1180)


def test_a_token_provider_without_its_mechanism_is_refused():
    with pytest.raises(UserError, match=r'needs sasl\.mechanism = "OAUTHBEARER"'):
        load_settings(token_provider="token-file")
