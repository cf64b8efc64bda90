"""The operator's own troubles. Each test leaves the installation as it found it."""

import base64
import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from harness.cluster import manifest
from harness.tools import missing
from harness.workloads import deployment, hookless, pod, toy
from warmstart_operator.gateway import certificates

pytestmark = [pytest.mark.cluster, pytest.mark.thorough, pytest.mark.xdist_group("cluster")]


def restart_engine(space, name):
    space.kubectl("exec", name, "-c", "engine", "--", "sh", "-c", "kill 1")


def is_injected(space):
    body = json.dumps(pod("dry", toy()))
    return (
        "initContainers"
        in json.loads(space.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", stdin=body))["spec"]
    )


def test_with_the_operator_gone_pods_start_cold_and_nothing_is_lost(cluster, space):
    key = space.validate(toy())
    assert space.run("running", toy())["outcome"] == "hit"
    try:
        cluster.scale("controller", 0)
        cluster.scale("gateway", 0)
        space.kubectl("delete", "compilecacheentries", "--all")
        space.apply(deployment("unseen", hookless()))
        space.kubectl("rollout", "status", "deployment/unseen", "--timeout=60s")
        restart_engine(space, "running")
        space.until(lambda: space.ask("running")["compiled"] == 1, "the restart is cold")
    finally:
        cluster.scale("gateway", 2)
        cluster.scale("controller", 1)
    assert space.history("running", 2)[1] == ("miss", "gateway-unavailable")
    assert "1 not injected (webhook-missed)" in space.report_becomes("unseen", "PodsNotInjected")
    assert (space.entry(key)["state"], space.entry(key)["hits"]) == ("Validated", 1)
    assert space.run("later", toy())["outcome"] == "hit"


def agent_runs(found):
    return any(
        each["name"] == "warmstart" and each["started"] for each in found["status"].get("initContainerStatuses", [])
    )


def test_a_burst_hits_though_one_gateway_is_killed(cluster, space):
    if not cluster.on_node:
        missing("the packaged cluster, whose node this test changes")
    space.validate(toy())
    victim = cluster.get("pod", "-n", "warmstart", cluster.operator_pods("gateway")[0])
    container = victim["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
    space.apply(deployment("model", toy(import_seconds=2), 12))
    space.until(lambda: any(agent_runs(each) for each in space.items("pods", "-l", "app=model")))
    cluster.run("ctr", "-n", "k8s.io", "tasks", "kill", "--signal=SIGKILL", container)
    space.kubectl("scale", "deployment/model", "--replicas=16")
    space.kubectl("rollout", "status", "deployment/model", "--timeout=240s")
    found = space.items("pods", "-l", "app=model")
    injected = [each["metadata"]["name"] for each in found if "initContainers" in each["spec"]]
    outcomes = [space.start_of(name, 180)["outcome"] for name in injected]
    assert (len(found), len(injected) >= 12, set(outcomes)) == (16, True, {"hit"})
    assert not any(each["status"]["containerStatuses"][0]["restartCount"] for each in found)
    cluster.scale("gateway", 2)
    assert cluster.get("pod", "-n", "warmstart", victim["metadata"]["name"])["status"]["containerStatuses"][0][
        "restartCount"
    ]


def test_a_certificate_near_its_end_is_renewed_under_running_pods(cluster, space):
    def stored():
        data = cluster.get("secret", "-n", "warmstart", "warmstart-tls")["data"]
        return {name: base64.b64decode(value) for name, value in data.items()}

    def days_left():
        return (x509.load_pem_x509_certificate(stored()["tls.crt"]).not_valid_after_utc - datetime.now(UTC)).days

    space.validate(toy())
    assert space.run("running", toy())["outcome"] == "hit"
    authority = {name: value for name, value in stored().items() if name.startswith("ca.")}
    aged = certificates.renewed(authority, ["warmstart.warmstart.svc"], datetime.now(UTC) - timedelta(days=95))
    data = {name: base64.b64encode(value).decode() for name, value in aged.items()}
    cluster.patch("secret", "warmstart-tls", {"data": data}, "-n", "warmstart")
    space.until(lambda: days_left() > 80, "the certificate is renewed")
    restart_engine(space, "running")
    assert space.history("running", 2)[1] == ("hit", "validated")
    assert is_injected(space)


def test_an_upgrade_restarts_no_workload_and_an_image_that_cannot_be_pulled_stops_injection(cluster, space):
    def paused():
        return "\nwarmstart_injection_paused 1.0" in cluster.metrics("controller")[0]

    space.run("running", toy())
    space.kubectl("wait", "pod/running", "--for=condition=Ready")
    before = space.get("pod", "running")
    try:
        cluster.use_agent_image("localhost/absent:1")
        job = manifest(
            "batch/v1", "Job", "once", spec={"backoffLimit": 0, "template": toy(spec={"restartPolicy": "Never"})}
        )
        space.apply(pod("stuck", toy()), deployment("model", hookless()), job)
        space.until(paused, "injection is paused")
        space.until(lambda: not any(is_injected(space) for _ in range(4)), "the gateways know")
        assert space.run("spared", toy())["reason"] == "injection-paused"
        assert "waits for the container warmstart: " in space.warmstart("explain", "stuck").stdout
        space.kubectl("rollout", "status", "deployment/model", "--timeout=120s")
        space.until(lambda: len(space.told("WarmstartStuck")) == 2, "the pods that nothing would replace are told")
        assert len(space.told("WarmstartReplaced")) == 1
        [owner] = cluster.get("configmap", "-n", "warmstart", "warmstart-state")["metadata"]["ownerReferences"]
        assert owner["name"] == "warmstart-controller"
        assert space.name in cluster.warmstart("resume").stdout
        space.until(lambda: all(is_injected(space) for _ in range(4)), "injection resumes")
    finally:
        cluster.use_agent_image("localhost/warmstart:1")
    assert is_injected(space)
    assert not paused()

    cluster.install("--set", "networkPolicy.enabled=true", "--force-conflicts")
    cluster.run("helm", "test", "warmstart", "-n", "warmstart")
    after = space.get("pod", "running")
    assert (after["metadata"]["uid"], after["status"]) == (before["metadata"]["uid"], before["status"])


def test_a_webhook_that_never_answers_delays_a_pod_by_its_timeout_and_no_more(cluster, space):
    listen = "import socket, time; server = socket.create_server(('', 8443)); time.sleep(600)"
    mute = toy(
        labels={"app": "mute"},
        container={"command": ["python3", "-c", listen]},
        spec={"terminationGracePeriodSeconds": 1},
    )
    del mute["metadata"]["annotations"]
    service = manifest(
        "v1", "Service", "mute", spec={"selector": {"app": "mute"}, "ports": [{"port": 443, "targetPort": 8443}]}
    )
    space.apply(pod("mute", mute), service)
    space.kubectl("wait", "pod/mute", "--for=condition=Ready", "--timeout=60s")
    (hook,) = cluster.get("mutatingwebhookconfiguration", "warmstart")["webhooks"]

    def point_at(target):
        change = {"webhooks": [{**hook, "clientConfig": {**hook["clientConfig"], "service": target}}]}
        cluster.patch("mutatingwebhookconfiguration", "warmstart", change, "--field-manager=helm")

    try:
        point_at({**hook["clientConfig"]["service"], "name": "mute", "namespace": space.name})
        space.until(lambda: not is_injected(space), "the pod is admitted as it is")
        began = time.monotonic()
        assert not is_injected(space)
        # Without the chart's timeout the API server would wait for 10 s.
        assert hook["timeoutSeconds"] <= time.monotonic() - began < 9
        assert hook["timeoutSeconds"] <= 3
    finally:
        point_at(hook["clientConfig"]["service"])
    space.until(lambda: is_injected(space))


def test_uninstalling_leaves_no_webhook_or_finalizer_and_a_new_install_finds_the_data(cluster, space):
    space.validate(toy())
    try:
        cluster.run("helm", "uninstall", "warmstart", "-n", "warmstart", "--wait")
        assert cluster.get("mutatingwebhookconfigurations")["items"] == []
        space.until(lambda: not space.items("compilecacheentries"), "the mirror goes")
        state = ("get", "-n", "warmstart", "configmap/warmstart-state", "--ignore-not-found")
        space.until(lambda: not cluster.kubectl(*state), "any pause goes")
        assert "finalizers" not in json.dumps(space.items("pods"))
        assert "Install the Helm chart" in cluster.warmstart("doctor", check=False).stdout
    finally:
        cluster.install()
    space.until(lambda: is_injected(space), "the new Service is reachable")
    assert space.run("returning", toy())["outcome"] == "hit"
