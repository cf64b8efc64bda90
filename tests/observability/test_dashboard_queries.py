"""A real Prometheus scrapes two gateways and a controller, and answers the dashboard."""

import json
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from harness.tools import eventually, program
from tests.support import prometheus
from tests.support.measures import KEY, START, entry, start
from warmstart.model.messages import Caller, PublishReport
from warmstart.model.records import Evidence
from warmstart.reasons import Publication
from warmstart_operator.metrics.collectors import ControllerMetrics, GatewayMetrics

pytestmark = [pytest.mark.tools, pytest.mark.xdist_group("prometheus")]

ODD = r"""/models/Qwen2.5 (a+b)|[x]{1}^$* "it's" C:\ü"""
# Both would match the other if `.` were not escaped.
LLAMA, LOOKALIKE = "llama-3.1", "llama-3x1"
PREFILL = {"namespace": "chat", "workload": "Deployment/prefill", "model": LLAMA, "role": "prefill", "gpus": 8}
DECODE = PREFILL | {"workload": "Deployment/decode", "role": "decode", "gpus": 2}
LAB = {"namespace": "lab", "workload": "StatefulSet/odd", "model": ODD}
COLD = {"ready_seconds": 300, "compile_seconds": 200, "imports_seconds": 30, "graphs_seconds": 150}
WARM = {"ready_seconds": 120, "compile_seconds": 20, "saved_seconds": 180, "restore_seconds": 3, "restored_bytes": 100}
WARM |= {"imports_seconds": 25, "wait_seconds": 1, "weights_seconds": 60, "graphs_seconds": 5, "probe_seconds": 2}


@contextmanager
def exposed(metrics):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.end_headers()
            self.wfile.write(target.metrics.render())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        target = SimpleNamespace(metrics=metrics, address=f"127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield target
        finally:
            server.shutdown()


def describe_the_store(controller):
    now = time.time()
    quarantine = {"quarantines": 2, "evidence": [Evidence(now, "quarantined", "pod")]}
    entries = [
        entry("Validated", "chat", LLAMA, now, stored=700),
        entry("Validated", "chat", LLAMA, now, stored=300),
        entry("Candidate", "lab", ODD, now - 7 * 3600, stored=50),
        entry("Quarantined", "lab", LOOKALIKE, **quarantine),
    ]
    controller.set_entries({"default": entries})
    controller.set_store_up({"default": True, "archive": False})
    controller.set_uninjected({("lab", "Deployment/late", "webhook-missed"): 3})
    controller.set_silent({("lab", "Deployment/walled", "gateway-unreachable"): 2})
    controller.set_injection_paused(True)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with ExitStack() as stack:
        kinds = (GatewayMetrics, GatewayMetrics, ControllerMetrics, ControllerMetrics)
        one, two, *controllers = targets = [stack.enter_context(exposed(kind())) for kind in kinds]
        for controller in controllers:
            describe_the_store(controller.metrics)
        addresses = [target.address for target in targets]
        server = stack.enter_context(prometheus.serve(tmp_path_factory.mktemp("prometheus"), addresses))
        began = time.time()

        one.metrics.start(*start("miss", "no-entry", **PREFILL, **COLD))
        two.metrics.start(*start("miss", "no-entry", **DECODE, ready_seconds=200, compile_seconds=100))
        one.metrics.start(*start("trial", "trial-passed", **PREFILL, **WARM, is_job=True))
        for gateway in (one, two):
            gateway.metrics.start(*start(**PREFILL, **WARM))
            gateway.metrics.store_request("default", True)
            gateway.metrics.admission(0.004, "injected")
        published = PublishReport(START, KEY, Publication.PUBLISHED, seconds=6, stored_bytes=40)
        two.metrics.publish(Caller("chat", "pod", "Deployment/prefill"), published)
        server.scraped()
        restarted = time.time()
        server.scraped()

        # A restart at the same address, after which the same series is at 1 again.
        two.metrics = GatewayMetrics()
        two.metrics.start(*start(**PREFILL, **WARM))
        one.metrics.start(*start(**PREFILL, **WARM))
        two.metrics.start(*start(**DECODE, **WARM))
        one.metrics.start(*start("miss", "awaiting-trial", **LAB, ready_seconds=50, compile_seconds=30))
        two.metrics.start(*start("failed", "warm-crash", **LAB | {"model": LOOKALIKE}))
        one.metrics.start(*start("skipped", "mode-off", **LAB))
        two.metrics.store_request("default", False)
        one.metrics.publish(Caller("lab", "pod", "StatefulSet/odd"), PublishReport(START, KEY, Publication.EXISTS))
        server.scraped()
        yield SimpleNamespace(server=server, began=began, restarted=restarted, targets=targets)


EVERYTHING = {
    "Hit rate": 5 / 9,
    "GPU-hours saved": ((4 * 8 + 2) * 180 - 8 * 120) / 3600,
    "Start time saved": 5 * 180,
    "Starts": 10,
    "In quarantine": 1,
    "Stores up": 0.5,
    "Starts by outcome": {"hit": 5, "miss": 3, "failed": 1, "skipped": 1},
    "Misses by reason": {"no-entry (miss)": 2, "awaiting-trial (miss)": 1, "warm-crash (failed)": 1},
    "Skipped by reason": {"mode-off (skipped)": 1},
    "Time to Ready, cold against warm": {f"{LLAMA}, cold": 250, f"{LLAMA}, warm": 120, f"{ODD}, cold": 50},
    "Compile time, cold against warm": {f"{LLAMA}, cold": 150, f"{LLAMA}, warm": 20, f"{ODD}, cold": 30},
    "Lowest hit rates": {"lab/StatefulSet/odd": 0, "chat/Deployment/decode": 0.5, "chat/Deployment/prefill": 0.8},
    "Hit rate by engine": {"unknown": 5 / 9},
    "Prefill against decode: hit rate": {"prefill": 0.8, "decode": 0.5, "none": 0},
    "Prefill against decode: time to Ready": {
        "prefill, cold": 300,
        "decode, cold": 200,
        "none, cold": 50,
        "prefill, warm": 120,
        "decode, warm": 120,
    },
    "Time saved by workload": {
        "chat/Deployment/prefill": 4 * 180 - 120,
        "chat/Deployment/decode": 180,
        "lab/StatefulSet/odd": 0,
    },
    "Time lost to misses by workload": {
        "chat/Deployment/prefill": 200,
        "chat/Deployment/decode": 100,
        "lab/StatefulSet/odd": 30,
    },
    "Phases of a start, cold against warm": {
        f"{phase}, {kind}": seconds
        for phase, both in {
            "imports": (30, 25),
            "wait": (0, 1),
            "weights": (0, 60),
            "compile or load": (150, 5),
            "warm-up and graph capture": (50, 15),
            "probe": (0, 2),
        }.items()
        for kind, seconds in zip(("cold", "warm"), both, strict=True)
    },
    "Entries by state": {"Validated": 2, "Candidate": 1, "Quarantined": 1},
    "Quarantines": {LLAMA: 0, ODD: 0, LOOKALIKE: 2},
    "Bytes stored": {"chat": 1000, "lab": 50},
    "Store requests": {"ok": 2, "error": 1},
    "Bytes moved": {"restored": 600, "published": 40},
    "Transfer time, 95th percentile": {"restore": 2 + 0.95 * 2, "publish": 4 + 0.95 * 4},
    "Publishes by result": {"published": 1, "exists": 1},
    "Admission, 99th percentile": 0.0025 + 0.99 * 0.0025,
    "Pods not injected": 3,
    "Silent pods": 2,
    "Injection paused": 1,
}


def expected(title, shown):
    return pytest.approx(shown if isinstance(shown, dict) else {title: shown})


@pytest.mark.parametrize("title", prometheus.panels())
def test_every_panel_is_exact_over_replicas_and_a_restart(fleet, title):
    assert fleet.server.panel(title) == expected(title, EVERYTHING[title])


@pytest.mark.parametrize(
    ("filters", "shown"),
    [
        ({"model": [ODD]}, {"Starts": 2, "Hit rate": 0, "Entries by state": {"Candidate": 1}, "In quarantine": 0}),
        ({"engine": ["unknown"]}, {"Starts": 10, "Hit rate": 5 / 9}),
        ({"model": [LLAMA]}, {"Starts": 7, "Hit rate": 5 / 7, "Quarantines": {LLAMA: 0}}),
        ({"model": [ODD, LOOKALIKE]}, {"Starts": 3, "Bytes stored": {"lab": 50}, "GPU-hours saved": 0}),
        ({"namespace": ["chat"]}, {"Starts": 7, "Pods not injected": 0, "Publishes by result": {"published": 1}}),
        ({"workload": ["Deployment/decode"]}, {"Starts": 2, "Hit rate": 0.5, "GPU-hours saved": 2 * 180 / 3600}),
        ({"namespace": ["chat", "lab"]}, EVERYTHING),
    ],
)
def test_filters_choose_exactly_what_they_name(fleet, filters, shown):
    found = fleet.server.dashboard(**filters)
    assert {title: found[title] for title in shown} == {title: expected(title, shown[title]) for title in shown}


def test_a_filter_that_matches_nothing_leaves_only_what_belongs_to_no_namespace(fleet):
    found = fleet.server.dashboard(namespace=['c.*"} or vector(1) #'])
    assert {title for title, shown in found.items() if any(shown.values())} == {
        *("Stores up", "Store requests", "Admission, 99th percentile", "Injection paused")
    }


def test_filters_offer_what_was_seen(fleet):
    assert fleet.server.choices("namespace") == ["chat", "lab"]
    assert set(fleet.server.choices("model", namespace=["lab"])) == {ODD, LOOKALIKE}
    workloads = fleet.server.choices("workload", namespace=["lab"])
    assert workloads == ["Deployment/late", "Deployment/walled", "StatefulSet/odd"]


def test_a_time_range_leaves_out_earlier_starts(fleet):
    [target] = prometheus.panels()["Starts"]["targets"]
    query = prometheus.expand(target["expr"], seconds=600)
    assert fleet.server.query(query, time=fleet.restarted) == [({}, 4)]
    assert fleet.server.query(query, time=fleet.restarted + 600) == [({}, 6)]


def test_a_graphs_columns_count_each_start_once(fleet):
    [target] = prometheus.panels()["Starts by outcome"]["targets"]
    span = {"start": fleet.began - 2, "end": time.time() + 2, "step": 1}
    counts = Counter()
    for series in fleet.server.get("query_range", query=prometheus.expand(target["expr"], seconds=1), **span)["result"]:
        counts[series["metric"]["outcome"]] += sum(float(value) for _, value in series["values"])
    assert counts == EVERYTHING["Starts by outcome"]


def test_the_alerts_match_the_real_metrics(fleet):
    def pending():
        return {
            alert["labels"]["alertname"].removeprefix("Warmstart") for alert in fleet.server.get("alerts")["alerts"]
        }

    due = {
        "EntryQuarantined",
        "CandidateNeverValidated",
        "PodsNotInjected",
        "PodsSilent",
        "StoreFailing",
        "InjectionPaused",
    }
    eventually(lambda: pending() == due, what=f"exactly {due} are pending")


def test_the_metrics_follow_prometheuss_conventions(fleet):
    for target in fleet.targets[1:3]:
        command = [program("promtool"), "check", "metrics"]
        checked = subprocess.run(command, input=target.metrics.render(), capture_output=True)
        assert checked.returncode == 0, checked.stderr


def test_a_client_behind_a_command_prefix_gets_the_same_answers(fleet):
    server = prometheus.Prometheus(fleet.server.address, fleet.server.targets, prefix=("env",))
    assert server.is_ready()
    assert server.panel("Starts") == {"Starts": 10}


def test_every_query_goes_to_the_chosen_data_source():
    variables = json.loads(prometheus.DASHBOARD.read_text())["templating"]["list"]
    users = [target for panel in prometheus.panels().values() for target in (panel, *panel["targets"])]
    assert (variables[0]["name"], variables[0]["type"]) == ("datasource", "datasource")
    assert {each["datasource"]["uid"] for each in (*variables[1:], *users)} == {"${datasource}"}
