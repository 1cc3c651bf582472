"""`imbframe check`. The ACLs are in tests/daemon/test_secured.py."""

import shutil

import pytest
import typer.main

from imbframe.cli.app import app
from tests.support.daemons import as_variables
from tests.support.records import labels_of, stream, unlabelled
from tests.support.registry import avro_body, framed
from tests.support.servers import free_port


@pytest.fixture
def check(imbframe, monkeypatch):
    def call(site, *flags, **settings):
        with monkeypatch.context() as patch:
            for name, value in as_variables(site.settings | settings).items():
                patch.setenv(name, value)
            result = imbframe("check", *flags)
        result.problems = [line[6:] for line in result.out.splitlines() if line.startswith("FAIL")]
        assert result.code == bool(result.problems), result
        return result

    return call


def test_it_has_the_flags_of_run():
    commands = typer.main.get_command(app).commands
    flags = {name: [p.opts for p in commands[name].params] for name in ("run", "check")}
    assert ["--delivery"] in flags["check"]
    assert flags["check"] == flags["run"]


def test_a_sound_deployment_passes_and_nothing_is_created_or_committed(check, kafka, deploy):
    site = deploy(kafka, partitions=2, create={"out": False, "dead": False})
    site.send([r | {"card": f"c{n % 300}"} for n, r in enumerate(stream(1500))])
    result = check(site, "--delivery", "exactly-once")
    assert result.problems == []
    assert "features are 1 entity, 1 category, 3 number" in result.out
    assert "all of the last 1,000 messages can be used" in result.out
    assert result.out.endswith("No problems for --role all.\n")
    assert not kafka.partitions(site.output)
    assert kafka.committed(site.name, site.input).offset < 0
    assert not site.state.exists()


def test_a_running_daemon_is_not_disturbed(check, kafka, deploy):
    site = deploy(kafka, delivery="exactly-once", checkpoint_interval=0.1)
    daemon = site.start()
    site.send(stream(300))
    site.answers(300)
    result = check(site)
    assert result.problems == []
    assert f"Write on the transactional id '{site.name}'" in result.out
    site.send(stream(10, start=300))
    assert len(site.answers(310)) == 310
    assert daemon.metric("rewinds_total") == 0


def test_every_problem_is_listed(check, kafka, deploy):
    site = deploy(kafka, labels=kafka.topic("labels"), create={"dead": False})
    kafka.create(site.snapshots)
    site.send([{"ID": n, "x": n % 7} for n in range(90)] + [b"junk"] * 10)
    kafka.send(site.settings["labels"], [{"id": 1, "verdict": 0}])
    result = check(
        site,
        *("--role", "learner", "--model", "ecsid"),
        input=[site.input, site.input + "s"],
        topics={"create": False},
    )
    expected = [
        "Did you mean 'ecisd'?",
        f"'{site.input}s' does not exist. Did you mean '{site.input}'?",
        f"'{site.dead_letters}' does not exist, and topics.create is false",
        "Set cleanup.policy=compact",
        "no record has the field 'id' that labels are joined by. Did you mean 'ID'?",
        "10 of the last 100 messages would be dead letters: it is not a JSON object",
        "1 of the last 1 messages would be dead letters: it has no field 'label'",
    ]
    assert len(result.problems) == len(expected), result.out
    assert [p for p, words in zip(result.problems, expected, strict=True) if words not in p] == []


def test_a_property_that_only_the_roles_own_clients_refuse_is_found(check, kafka, deploy):
    (problem,) = check(deploy(kafka), kafka={"max.in.flight": 10}).problems
    assert "max.in.flight" in problem


def test_records_that_no_label_can_reach_are_a_problem(check, kafka, deploy):
    site, labels = deploy(kafka), kafka.topic("labels")
    site.send(unlabelled(records := stream(50)))
    kafka.send(labels, labels_of(records))
    assert "so nothing is learned" in check(site).problems[0]
    assert check(site, "--labels", labels).problems == []
    assert check(site, "--role", "scorer").problems == []


def test_what_would_stop_the_next_start_is_found(check, kafka, deploy):
    site = deploy(kafka)
    site.run_through(stream(300), 300)
    (problem,) = check(site, parameters={"ecisd": {"n_estimators": 2}}).problems
    assert "was learned with" in problem

    site.send(stream(10, start=300))
    kafka.delete_records(site.input, before=305)
    (problem,) = check(site).problems
    assert "now starts at offset 305, but 300 is due" in problem
    assert check(site, on_lost_offsets="skip").problems == []

    shutil.rmtree(site.state)
    (problem,) = check(site).problems
    assert 'on_lost_state = "relearn"' in problem


def test_the_registry_is_tried_and_decodes_the_sample(check, kafka, deploy, registry):
    fields = [{"name": "x", "type": "double"}, {"name": "label", "type": "int"}]
    schema = {"type": "record", "name": "Checked", "fields": fields}
    site = deploy(kafka, codec="avro")
    nowhere = {"avro": {"url": f"http://127.0.0.1:{free_port()}"}}
    (problem,) = check(site, parameters=nowhere).problems
    assert "The Schema Registry is failing" in problem

    site.send([framed(registry.register(schema)[0], avro_body(schema, {"x": 1.0, "label": 0}))])
    result = check(site, parameters={"avro": {"url": registry.url}})
    assert result.problems == []
    assert "features are 1 number" in result.out


def test_without_a_broker_the_rest_is_still_checked_and_no_secret_is_shown(imbframe, monkeypatch):
    monkeypatch.setenv("IMBFRAME_CONNECT_TIMEOUT", "0.5")
    monkeypatch.setenv("IMBFRAME_KAFKA__SASL_PASSWORD", "hunter2")
    topics = "--input", "a", "--output", "b"
    result = imbframe(
        "check", "--brokers", f"127.0.0.1:{free_port()}", *topics, "--model", "hunter2"
    )
    assert (result.code, result.out.count("FAIL")) == (1, 2)
    assert "No Kafka broker answered" in result.out
    assert "hunter2" not in result.out + result.err
