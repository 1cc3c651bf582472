"""The whole product on real parts: Kafka with SASL and ACLs, a real stream, and Prometheus."""

import subprocess
import sys

import pytest
from river.datasets import Shuttle

from imbframe.metrics import auc, gmean
from tests.support.acls import least_privileged
from tests.support.daemons import as_variables
from tests.support.monitoring import prometheus
from tests.support.records import write_csv
from tests.support.servers import until


@pytest.mark.slow
def test_shuttle_with_late_labels_is_answered_while_prometheus_scrapes(own_kafka, deploy, tmp_path):
    """The Statlog Shuttle data, as River ships it: 49,097 rows, of which 7% are anomalies."""
    records = [x | {"label": int(y)} for x, y in Shuttle()]
    labels = own_kafka.topic("labels")
    site = deploy(own_kafka, labels=labels, model=["blend"], chunk=1000, delivery="exactly-once")
    daemon = site.start(process=True, **least_privileged(own_kafka, site, listener="TLS"))

    with prometheus(tmp_path, [daemon.port]) as server:
        feed = [sys.executable, "-m", "imbframe", "feed", write_csv(tmp_path / "s.csv", records)]
        feed += ["--topic", site.input, "--labels", labels, "--delay", "5000", "--rate", "10000"]
        subprocess.run(feed, env=as_variables({"brokers": own_kafka.address}), check=True)
        joined = f'imbframe_labels_total{{outcome="joined"}} == {len(records)}'
        until(lambda: server.query(joined), 120)
        until(lambda: server.query(f"imbframe_answers_total == {len(records)}"))
        answers = site.answers(len(records))
        truth, last = [r["label"] for r in records[-10_000:]], answers[-10_000:]
        mean = gmean(truth, [a["prediction"] for a in last])
        area = auc(truth, [a["probabilities"]["1"] for a in last]) ** 2
        # A scrape can come after the last labels are counted and before they are scored.
        until(lambda: server.query(f'abs(imbframe_gmean{{model="blend"}} - {mean}) < 1e-6'))
        until(lambda: server.query(f'abs(imbframe_aucarea{{model="blend"}} - {area}) < 1e-4'))

    assert [a["id"] for a in answers] == list(range(len(records)))
    assert min(mean, area) > 0.95
    daemon.stop()
