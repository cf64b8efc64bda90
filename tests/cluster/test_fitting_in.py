"""Namespaces and nodes on which injection could stop a pod that runs without it."""

import json

import pytest

from harness.cluster import ENGINE_IMAGE, manifest
from harness.tools import missing
from harness.workloads import condition, deployment, hookless, note, pod, toy

pytestmark = [pytest.mark.cluster, pytest.mark.thorough, pytest.mark.xdist_group("cluster")]


def runs(space, name):
    space.kubectl("wait", f"pod/{name}", "--for=condition=Ready", "--timeout=90s")
    return space.ask(name)


def test_pods_hit_within_a_limitrange_and_all_replicas_fit_an_exact_quota(space):
    rules = {"min": {"cpu": "100m", "memory": "128Mi"}, "maxLimitRequestRatio": {"cpu": 2, "memory": 2}}
    size = {"resources": {"limits": {"cpu": "200m", "memory": "256Mi"}, "requests": {"cpu": "100m"}}}
    space.apply(manifest("v1", "LimitRange", "bounds", spec={"limits": [{"type": "Container", **rules}]}))
    space.validate(toy(container=size))
    space.until(lambda: not space.items("pods"))
    plain = hookless()
    plain["spec"]["containers"][0] |= size
    space.apply(manifest("v1", "ResourceQuota", "team", spec={"hard": {"limits.memory": "768Mi"}}))
    space.until(lambda: space.get("resourcequota", "team").get("status", {}).get("used"))
    space.apply(deployment("model", plain, 3))
    space.kubectl("rollout", "status", "deployment/model", "--timeout=90s")
    assert "the ResourceQuota team" in space.report_becomes("model", "PodsNotInjected")


def test_a_cache_larger_than_the_engines_disk_limit_evicts_nothing(space):
    template = toy(kernel_bytes=120_000_000, container={"resources": {"limits": {"ephemeral-storage": "100Mi"}}})
    space.validate(template)
    assert space.run("ours", template)["outcome"] == "hit"
    # The kubelet has measured both once it has evicted a later pod that does exceed its limit.
    filling = {
        "command": ["sh", "-c", "head -c 120000000 /dev/zero >/mnt/full; sleep 600"],
        "resources": template["spec"]["containers"][0]["resources"],
        "volumeMounts": [{"name": "full", "mountPath": "/mnt"}],
    }
    control = toy(container=filling, spec={"volumes": [{"name": "full", "emptyDir": {}}]})
    control["metadata"]["annotations"] = {}
    space.apply(pod("control", control))
    space.until(lambda: space.get("pod", "control")["status"].get("reason") == "Evicted", "it is evicted", 240)
    assert runs(space, "ours")["restored"]


def test_on_a_node_that_mounts_emptydirs_noexec_the_engine_runs_untouched(cluster, space):
    if not cluster.on_node:
        missing("the packaged cluster, whose node this test changes")
    cluster.apply(manifest("node.k8s.io/v1", "RuntimeClass", "old-runc", handler="old-runc"))
    cluster.run("mount", "-o", "remount,bind,noexec", "/var/lib")
    try:
        found = space.run("spared", toy(spec={"runtimeClassName": "old-runc"}))
        assert (found["outcome"], found["reason"], runs(space, "spared")["compiled"]) == ("skipped", "no-exec", 1)
        listed = space.kubectl(
            "exec", "spared", "-c", "engine", "--", "find", "/warmstart", "-path", "/warmstart/cache/*"
        )
        assert listed == ""
    finally:
        cluster.run("mount", "-o", "remount,bind,exec", "/var/lib")


def test_a_pod_whose_sidecar_lost_its_restartpolicy_runs_without_it(space):
    injected = json.loads(
        space.cluster.warmstart("inject", "-f", "-", "--json", stdin=json.dumps(pod("old", hookless()))).stdout
    )
    del injected["spec"]["initContainers"][0]["restartPolicy"]
    space.apply(injected)
    space.kubectl("wait", "pod/old", "--for=condition=Ready", "--timeout=90s")
    assert space.start_of("old")["reason"] == "sidecar-stripped"


def test_a_pod_hits_though_its_network_comes_up_after_its_agent(cluster, space):
    """A rule on the node stands in for a mesh's CNI, which drops all traffic until the proxy runs."""
    if not cluster.on_node:
        missing("the packaged cluster, whose node this test changes")
    gate = {
        "name": "gate",
        "image": ENGINE_IMAGE,
        "command": ["sh", "-c", "until [ -e /tmp/open ]; do sleep 0.1; done"],
    }
    space.apply(deployment("model", toy()))
    space.publication(space.until(lambda: space.pods("model"))[0])
    assert space.start_of(space.next_pod("model"))["outcome"] == "trial"
    rule = ("FORWARD", "!", "-s", "10.244.0.1", "-p", "tcp", "--dport", "8443", "-j", "REJECT")
    cluster.run("iptables", "-I", *rule)
    try:
        old = space.pods("model")
        space.apply(deployment("model", toy(spec={"initContainers": [gate]})))
        name = space.until(lambda: set(space.pods("model")) - set(old)).pop()
        space.until(lambda: "keep trying" in space.kubectl("logs", name, "-c", "warmstart", check=False))
        assert "waits for the container gate" in space.until(
            lambda: (said := space.warmstart("explain", name).stdout) and "gate" in said and said
        )
    finally:
        cluster.run("iptables", "-D", *rule)
    staged = ("exec", name, "-c", "warmstart", "--", "ls", "/var/lib/warmstart/private/staging")
    space.until(lambda: space.kubectl(*staged), "the cache is fetched before the engine starts")
    space.kubectl("exec", name, "-c", "gate", "--", "touch", "/tmp/open", check=False)
    assert space.start_of(name)["outcome"] == "hit"


def test_a_statefulset_says_how_its_pods_started(space):
    space.validate(toy())
    space.apply({**deployment("set", toy(), 2), "kind": "StatefulSet"})
    space.until(
        lambda: condition(space.get("sts", "set"), "warmstart.dev/Warm").get("message") == "Pods: 2 warm, 0 cold."
    )
    assert "hit (validated)" in space.warmstart("explain", "sts/set").stdout
    assert note(space.get("pod", "set-1"))["outcome"] == "hit"
