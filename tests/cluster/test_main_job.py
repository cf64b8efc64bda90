"""The main job: real vLLM in an annotated Deployment."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness.tools import NEWEST
from harness.workloads import deployment, real_vllm
from tests.support import prometheus

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("cluster")]

QUESTION = {"model": "tiny", "prompt": "Once upon a time", "max_tokens": 8, "temperature": 0, "logprobs": 1}


@pytest.fixture
def monitor(cluster, tmp_path):
    """A real Prometheus on the node, which scrapes each of the operator's pods. kind's node is out of its reach."""
    if not cluster.on_node:
        yield None
        return
    names = [*cluster.operator_pods("gateway"), *cluster.operator_pods("controller")]
    targets = [f"{cluster.get('pod', name, '-n', 'warmstart')['status']['podIP']}:8080" for name in names]
    with prometheus.serve(tmp_path, targets, cluster.on_node) as server:
        yield server


def assert_dashboard(monitor, namespace, entry):
    monitor.scraped()
    shown, model = monitor.dashboard(namespace=[namespace]), entry["model"]
    exact = {
        "Hit rate": {"Hit rate": pytest.approx(2 / 3)},
        "Starts": {"Starts": 3},
        "GPU-hours saved": {"GPU-hours saved": 0},  # There is no GPU.
        "In quarantine": {"In quarantine": 0},
        "Starts by outcome": {"miss": 1, "trial": 1, "hit": 1},
        "Misses by reason": {"no-entry (miss)": 1},
        "Skipped by reason": {},
        "Lowest hit rates": {f"{namespace}/Deployment/llm": pytest.approx(2 / 3)},
        "Hit rate by engine": {"vllm": pytest.approx(2 / 3)},
        "Prefill against decode: hit rate": {"none": pytest.approx(2 / 3)},
        "Entries by state": {"Validated": 1},
        "Quarantines": {model: 0},
        "Bytes stored": {namespace: entry["generations"][0]["stored"]},
        "Publishes by result": {"published": 1},
        "Pods not injected": {"Pods not injected": 0},
        "Silent pods": {"Silent pods": 0},
        "Injection paused": {"Injection paused": 0},
    }
    assert {title: shown[title] for title in exact} == exact
    for title, name in [
        ("Time to Ready, cold against warm", model),
        ("Compile time, cold against warm", model),
        ("Prefill against decode: time to Ready", "none"),
    ]:
        assert shown[title][f"{name}, cold"] > shown[title][f"{name}, warm"] > 0
    assert not [title for title in shown.keys() - exact.keys() if not any(value > 0 for value in shown[title].values())]


def test_an_annotated_vllm_deployment_misses_tries_and_then_hits(cluster, space, monitor):
    template = real_vllm(cluster, version=NEWEST)
    template["spec"]["containers"][0]["env"] = [{"name": "TORCH_LOGS", "value": "torch._inductor.codecache"}]
    stock = deployment("llm", template)
    space.apply(stock)
    name, starts, answers = space.until(lambda: space.pods("llm"))[0], [], []
    for turn in range(3):
        name = space.next_pod("llm") if turn else name
        starts.append(space.start_of(name, 500))
        answers.append(space.ask(name, "/v1/completions", QUESTION)["choices"][0])
        assert turn or space.publication(name) == "published"
    assert [(start["outcome"], start["reason"]) for start in starts] == [
        ("miss", "no-entry"),
        ("trial", "trial-passed"),
        ("hit", "validated"),
    ]
    assert answers[0] == answers[1] == answers[2]
    log = space.kubectl("logs", name, "-c", "vllm")
    assert "fx graph cache hit" in log and "fx graph cache miss" not in log

    given, running = stock["spec"]["template"]["spec"]["containers"][0], space.get("pod", name)["spec"]["containers"][0]
    assert (running["image"], running["command"]) == (given["image"], given["command"])
    assert running["readinessProbe"]["httpGet"]["path"] == "/health"

    space.until(lambda: space.entry(starts[0]["key"]).get("hits") == 1, "the entry counts the hit")
    heading, *rows = space.kubectl("get", "compilecacheentries").splitlines()
    [row] = [row for row in rows if "bytecode" not in row.lower()]
    assert set(heading.split()) >= {"ENGINE", "MODEL", "GPU", "ROLE", "STATE", "SIZE", "HITS"}
    assert set(row.split()) >= {"vllm", "CPU", "Validated", "MB", "1"}
    assert "hit (validated): Started from a validated cache" in space.kubectl("describe", "pod", name)
    assert space.report_becomes("llm", "PodsWarm") == "Pods: 1 warm, 0 cold."

    samples = [
        s for text in cluster.metrics("gateway") for f in text_string_to_metric_families(text) for s in f.samples
    ]
    ours = [
        s for s in samples if s.name == "warmstart_starts_total" and s.labels["namespace"] == space.name and s.value
    ]
    assert sorted((s.labels["outcome"], s.value) for s in ours) == [("hit", 1), ("miss", 1), ("trial", 1)]
    if monitor:
        assert_dashboard(monitor, space.name, space.entry(starts[0]["key"]))


def test_the_image_runs_as_no_root_and_holds_neither_torch_nor_vllm(cluster):
    script = "import importlib.util as i, os; print(os.getuid(), i.find_spec('torch'), i.find_spec('vllm'))"
    assert cluster.in_operator("python", "-c", script) == "65532 None None\n"
