"""A real Prometheus on loopback, and the queries of the dashboard and the alerts."""

import json
import re
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode

import yaml

from tests.support.servers import free_port, spawn, until
from tests.support.tools import DEPLOY, tool

DASHBOARD = json.loads((DEPLOY / "grafana/imbframe.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
RULES = DEPLOY / "prometheus/rules.yml"
ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load(RULES.read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
}


def panel_query(title, legend=None):
    (query,) = (
        target["expr"]
        for panel in PANELS
        for target in panel["targets"]
        if panel["title"] == title and legend in (None, target["legendFormat"])
    )
    return query


def interpolated(query, variables):
    """As Grafana does it. A variable that is not given is an error."""
    return re.sub(r"\$([a-z_]+)", lambda match: variables[match[1]], query)


class Prometheus:
    def __init__(self, port):
        self._port = port

    def query(self, expression):
        """The series that have a number now, as (labels, value)."""
        found = self._get("query", query=expression)["result"]
        return [(s["metric"], float(s["value"][1])) for s in found if s["value"][1] != "NaN"]

    def label_values(self, series, label):
        return self._get(f"label/{label}/values", **{"match[]": series})

    def rules(self):
        return [rule for group in self._get("rules")["groups"] for rule in group["rules"]]

    def is_ready(self):
        try:
            return self._request("/-/ready")[0] == 200
        except OSError:
            return False

    def _get(self, path, **parameters):
        status, body = self._request(f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)["data"]

    def _request(self, path):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=30)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()


@contextmanager
def prometheus(directory, ports):
    """With deploy/'s settings and rules, but these targets, and a faster pace."""
    settings = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings["rule_files"] = [str(RULES.with_name(name)) for name in settings["rule_files"]]
    (job,) = settings["scrape_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(settings))
    port, log = free_port(), directory / "prometheus.log"
    command = [tool("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    command += [f"--web.listen-address=127.0.0.1:{port}"]
    with log.open("w") as file, spawn(command, cwd=directory, stderr=file) as process:
        try:
            server = Prometheus(port)
            until(lambda: process.poll() is not None or server.is_ready(), what="Prometheus")
            assert process.poll() is None, log.read_text()
            yield server
        finally:
            process.kill()
