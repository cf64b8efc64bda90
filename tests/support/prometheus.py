"""A real Prometheus, and the dashboard's queries as Grafana would send them."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.tools import ROOT, eventually, free_port, program

DASHBOARD = ROOT / "charts/warmstart/files/dashboard.json"
ALERTS = ROOT / "charts/warmstart/files/alerts.yaml"
_FETCH = (
    "import http.client as h, sys; c = h.HTTPConnection(sys.argv[1], timeout=30); c.request('GET', sys.argv[2]);"
    "sys.stdout.buffer.write(c.getresponse().read())"
)


def panels():
    found = [panel for panel in json.loads(DASHBOARD.read_text())["panels"] if panel["type"] != "row"]
    return {panel["title"]: panel for panel in found}


def expand(query, namespace=(), model=(), workload=(), engine=(), seconds=3600):
    """Fills in the variables. A filter with no values stands at All."""
    variables = json.loads(DASHBOARD.read_text())["templating"]["list"]
    values = {"__range": f"{seconds}s", "__interval": f"{seconds}s"}
    for name, chosen in {"namespace": namespace, "model": model, "workload": workload, "engine": engine}.items():
        everything = next(variable["allValue"] for variable in variables if variable["name"] == name)
        values[name] = f"({'|'.join(map(_escape, chosen))})" if chosen else everything
    return re.sub(r"\$(\w+)", lambda found: values[found[1]], query)


def _escape(value):
    """As a regular expression, and then as a PromQL string."""
    return re.sub(r'[\\"]', r"\\\g<0>", re.sub(r"""[\\"'$^*{}\[\]+?.()|]""", r"\\\g<0>", value))


@dataclass
class Prometheus:
    address: str
    targets: list
    prefix: tuple = ()

    def get(self, path, **parameters):
        answer = json.loads(self._fetch(f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}"))
        assert answer["status"] == "success", (answer, parameters)
        return answer["data"]

    def query(self, query, **parameters):
        """Pairs of labels and value."""
        found = self.get("query", query=query, **parameters)["result"]
        return [(each["metric"], float(each["value"][1])) for each in found]

    def panel(self, title, **filters):
        """What a panel shows, by legend. A graph gives the one column that covers the last `seconds`."""
        shown = {}
        for target in panels()[title]["targets"]:
            for labels, value in self.query(expand(target["expr"], **filters)):
                legend = re.sub(r"{{(\w+)}}", lambda found, labels=labels: labels[found[1]], target["legendFormat"])
                assert legend not in shown, f"{title} has two series named {legend}"
                shown[legend] = value
        return shown

    def dashboard(self, **filters):
        return {title: self.panel(title, **filters) for title in panels()}

    def choices(self, variable, **filters):
        """What a filter offers."""
        variables = json.loads(DASHBOARD.read_text())["templating"]["list"]
        query = next(each["query"] for each in variables if each["name"] == variable)
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        return self.get(f"label/{label}/values", **{"match[]": expand(series, **filters)})

    def scraped(self):
        """Returns once every target has been scraped after this call began."""
        query = f"timestamp(up) > {time.time()} and up == 1"
        eventually(lambda: len(self.query(query)) == len(self.targets), 90, f"{self.targets} are scraped", pause=0.2)

    def is_ready(self):
        try:
            return b"is Ready" in self._fetch("/-/ready")
        except (OSError, subprocess.CalledProcessError):
            return False

    def _fetch(self, path):
        if self.prefix:
            command = [*self.prefix, sys.executable, "-IS", "-c", _FETCH, self.address, path]
            return subprocess.run(command, capture_output=True, check=True).stdout
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://{self.address}{path}", timeout=30) as response:
                return response.read()
        except urllib.error.HTTPError as error:
            return error.read()


@contextmanager
def serve(folder, targets, prefix=()):
    """Scrapes each HOST:PORT every second, and evaluates the alerts.

    Prometheus and its clients run behind the command `prefix`, such as one that enters a cluster's network.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    job = {"job_name": "warmstart", "honor_labels": True, "static_configs": [{"targets": list(targets)}]}
    intervals = {"scrape_interval": "1s", "evaluation_interval": "2s"}
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": intervals, "rule_files": [str(ALERTS)], "scrape_configs": [job]}))
    server = Prometheus(f"127.0.0.1:{free_port()}", list(targets), tuple(prefix))
    command = [*prefix, program("prometheus"), f"--config.file={config}", f"--storage.tsdb.path={folder / 'data'}"]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, f"--web.listen-address={server.address}"], stdout=log, stderr=log, start_new_session=True
        )
    try:
        eventually(lambda: process.poll() is not None or server.is_ready(), 60, "Prometheus is ready", pause=0.2)
        assert process.poll() is None, (folder / "log").read_text()
        server.scraped()
        yield server
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
