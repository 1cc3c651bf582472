"""The daemon's ordinary work, against a broker on a socket."""

import json
import math
import socket

import pytest

from imbframe.daemon import decoder
from imbframe.io.kafka import source
from imbframe.io.kafka.cluster import Cluster
from imbframe.io.kafka.metadata import MetadataPoller
from imbframe.metrics import auc, gmean
from tests.support.records import answer, make_engine, stream
from tests.support.servers import free_port, until


@pytest.mark.parametrize("model", ["ecisd", "blend"])
def test_answers_equal_the_engines_across_a_stop_in_mid_chunk(kafka, deploy, model):
    site, records = deploy(kafka, model=[model]), stream(3000)
    site.send(records[:1330])
    daemon = site.start(process=True)
    site.answers(1330)
    daemon.stop()
    site.send(records[1330:])
    site.start()

    assert site.answers(3000) == answer(make_engine(model=[model]), records)


def test_an_answer_has_the_inputs_key_and_the_type_of_the_labels(kafka, deploy):
    site = deploy(kafka, id="ref", label="outcome")
    records = [
        {"id": "the key", "ref": n, "x": r["x0"], "outcome": bool(r["label"])}
        for n, r in enumerate(stream(300))
    ]
    site.start(features={"exclude": ["id"]})
    site.send(records)

    messages = kafka.read(site.output, 300)
    first, last = json.loads(messages[0].value()), json.loads(messages[-1].value())
    assert {message.key() for message in messages} == {b"the key"}
    assert first == {
        "id": 0,
        "prediction": None,
        "probabilities": None,
        "model": "ecisd",
        "version": 0,
        "model_id": None,
        "topic": site.input,
        "partition": 0,
        "offset": 0,
    }
    assert (last["id"], last["version"], type(last["prediction"])) == (299, 1, bool)
    assert list(last["probabilities"]) == ["false", "true"]
    assert sum(last["probabilities"].values()) == pytest.approx(1)


def test_a_record_is_answered_without_waiting_for_a_chunk_or_a_batch(kafka, deploy):
    site = deploy(kafka)
    site.start()
    for count, record in enumerate(stream(3), 1):
        site.send([record])
        assert len(site.answers(count)) == count


def test_every_partition_of_every_topic_is_answered_once(kafka, deploy):
    site, other = deploy(kafka, partitions=3), kafka.topic("other", 2)
    site.send(stream(2500))
    kafka.send(other, stream(2500, start=2500))
    daemon = site.start(input=[site.input, other])

    assert sorted(int(a["id"][1:]) for a in site.answers(5000)) == list(range(5000))
    assert daemon.metric("learned_rows_total") == 5000


def test_metrics_equal_those_worked_out_from_the_output_topic(kafka, deploy):
    site, records = deploy(kafka), stream(4000)
    daemon = site.start()
    assert math.isnan(daemon.metric("gmean", model="ecisd"))
    site.send(records)
    scored = [(r["label"], a) for r, a in zip(records, site.answers(4000), strict=True)][200:]

    truth, said = [label for label, _ in scored], [a["prediction"] for _, a in scored]
    area = auc(truth, [a["probabilities"]["1"] for _, a in scored])
    hits = sum(label == a["prediction"] == 1 for label, a in scored)
    daemon.await_metric("answers_total", 4000)
    assert daemon.metric("gmean", model="ecisd") == pytest.approx(gmean(truth, said))
    assert daemon.metric("auc") == pytest.approx(area)
    assert daemon.metric("aucarea") == pytest.approx(area**2)
    assert daemon.metric("recall", class_="1") == pytest.approx(hits / sum(truth))
    assert daemon.metric("precision", class_="1") == pytest.approx(hits / sum(said))
    assert daemon.metric("window_rows", class_="1") == sum(truth)
    assert daemon.metric("confusion_total", class_="1", predicted="1") == hits
    alerts = sum(a["prediction"] == 1 for a in site.answers())  # provisional ones too
    assert daemon.metric("predictions_total", class_="1") == alerts
    assert daemon.metric("records_total") == daemon.metric("latency_seconds_count") == 4000
    assert daemon.metric("lag_records") == 0


def test_counters_start_from_zero_but_the_window_survives_a_restart(kafka, deploy):
    site = deploy(kafka)
    site.send(stream(600))
    daemon = site.start()
    daemon.await_metric("learned_rows_total", 600)
    daemon.stop()
    daemon = site.start()
    assert daemon.metric("learned_rows_total") == daemon.metric("confusion_total") == 0
    assert daemon.metric("window_rows") == 400


def test_what_cannot_be_used_becomes_a_dead_letter_and_the_stream_goes_on(kafka, deploy):
    site = deploy(kafka)
    bad = [b"\xff not json", b"[1]", b"", b'{"x0": "abc"}', b'{"x0": 1, "id": [1]}', b"{}"]
    site.send(stream(300))
    site.send(bad, headers={"trace": b"7"})
    site.send(stream(10, start=300))
    daemon = site.start()

    assert len(site.answers(310)) == 310
    letters = {
        int(dict(m.headers())["imbframe.offset"]): m for m in kafka.read(site.dead_letters, 6)
    }
    assert {offset: m.value() for offset, m in letters.items()} == dict(enumerate(bad, 300))
    assert dict(letters[303].headers()) == {
        "trace": b"7",
        "imbframe.topic": site.input.encode(),
        "imbframe.partition": b"0",
        "imbframe.offset": b"303",
        "imbframe.reason": b"x0: 'abc' is not a number",
    }
    until(lambda: daemon.metric("dead_letters_total") == 6)


def test_a_dead_letter_too_large_to_send_is_cut_and_says_so(kafka, deploy):
    site = deploy(kafka)
    site.send([b"x" * 300_000, {"id": 1, "x": 1}])
    site.start(kafka={"message.max.bytes": 200_000})

    (letter,) = kafka.read(site.dead_letters, 1)
    assert dict(letter.headers())["imbframe.truncated"] == b"300000"
    assert len(site.answers(1)) == 1


def test_a_record_past_the_size_limit_is_a_dead_letter(kafka, deploy, monkeypatch):
    monkeypatch.setattr(decoder, "MAX_RECORD_BYTES", 1000)
    site = deploy(kafka)
    site.send([{"id": 1, "x": "long" * 300}, {"id": 2, "x": 1}])
    site.start()
    assert b"larger than" in dict(kafka.read(site.dead_letters, 1)[0].headers())["imbframe.reason"]
    assert [a["id"] for a in site.answers(1)] == [2]


def test_a_producer_queue_of_ten_delivers_a_hundred_answers(kafka, deploy):
    site = deploy(kafka)
    site.send(stream(100))
    site.start(kafka={"queue.buffering.max.messages": 10})
    assert len(site.answers(100)) == 100


def test_a_backlog_is_fetched_without_waiting_between_batches(kafka):
    kafka.send(topic := kafka.topic("in"), stream(100))
    metadata = MetadataPoller(Cluster(kafka.address, {}), {topic: None})
    reader, sizes = source.Source(metadata, "tests", lambda: None, skip_lost=False), []
    with reader.consumer:
        reader.assign({(topic, 0): source.Position()})
        while sum(sizes) < 100:
            sizes.append(len(reader.fetch(timeout=3600, limit=32)))
    assert max(sizes) == 32


def test_the_groups_offsets_show_progress_to_other_tools(kafka, deploy):
    site = deploy(kafka)
    site.send(stream(50))
    site.start(checkpoint_interval=0.1)
    until(lambda: kafka.committed(site.name, site.input).offset == 50)


def test_start_latest_leaves_the_backlog_out(kafka, deploy):
    site = deploy(kafka, start="latest")
    site.send(stream(50))
    site.start()
    site.send(stream(1, start=50))
    assert [a["id"] for a in site.answers(1)] == ["r50"]


def test_an_unreachable_broker_is_one_line_without_the_password(kafka, deploy):
    secret = {"sasl.password": "hunter2-secret", "sasl.username": "me", "sasl.mechanism": "PLAIN"}
    address = f"127.0.0.1:{free_port()}"
    daemon = deploy(kafka).launch(
        process=True,
        brokers=address,
        connect_timeout=1,
        log_level="debug",
        kafka=secret | {"security.protocol": "sasl_plaintext"},
    )
    assert daemon.process.wait(120) == 1
    assert f"No Kafka broker answered at {address} within 1 s" in daemon.last_words
    assert "Connection refused" in daemon.last_words
    assert "hunter2" not in daemon.last_words


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": ["ecsid"]}, "No classifier is named 'ecsid'. Did you mean 'ecisd'?"),
        ({"kafka": {"sasl.pasword": "x"}}, "Did you mean 'sasl.password'?"),
        ({"kafka": {"enable.auto.commit": True}}, "is set by imbframe itself"),
        ({"kafka": {"isolation.level": "read_uncommitted"}}, "itself, to read_committed"),
        ({"kafka": {"enable.idempotence": "false"}}, "itself, to true"),
        ({"kafka": {"topic.request.required.acks": 1}}, "itself, to all"),
        ({"partitions": [7]}, "partitions names 7"),
        ({"codec": "avro"}, "missing 1 required positional argument: 'url'"),
    ],
)
def test_a_wrong_setting_is_named(kafka, deploy, settings, message):
    assert message in deploy(kafka).launch(**settings).failure()


def test_a_metrics_port_in_use_is_named(kafka, deploy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        daemon = deploy(kafka).launch(metrics_port=taken.getsockname()[1])
        assert "Choose another --metrics-port" in daemon.failure()


def test_liveness_fails_when_the_loop_is_stuck(kafka, deploy, monkeypatch):
    daemon = deploy(kafka).start()
    assert daemon.get("/healthz") == (200, "ok\n")
    monkeypatch.setattr(daemon.health, "heartbeat", lambda: None)
    daemon.health.last_heartbeat -= 1000
    assert daemon.get("/healthz") == daemon.get("/readyz") == (503, "The loop is stuck\n")


@pytest.mark.slow
def test_batch_methods_run_as_challengers_and_survive_a_restart(kafka, deploy):
    models = ["ecisd", "idesf", "adwebdo+fsldl+awelm"]
    small = {"idesf": {"n_estimators": 3}}
    site = deploy(kafka, model=models, parameters=small, window=400)
    daemon = site.start()
    site.send(stream(400))
    for model in models:
        daemon.await_metric("model_version", 1, model=model)
    daemon.stop()

    daemon = site.start()
    for model in models:
        daemon.await_metric("model_version", 1, model=model)
    site.send(stream(1000, seed=1, start=400))
    for model in models:
        daemon.await_metric("window_rows", 800, model=model)
        assert daemon.metric("gmean", model=model) > 0.75
        assert daemon.metric("fits_total", model=model, outcome="failed") == 0
