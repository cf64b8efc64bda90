"""The webhook, as the real API server calls it."""

import json

import pytest

from harness.workloads import toy
from warmstart_operator.api import names

pytestmark = [pytest.mark.apiserver, pytest.mark.s3]


def test_a_pod_is_injected_even_if_its_compilecache_was_made_a_moment_ago(tenant):
    for _ in range(5):
        pod = tenant.pod(tenant.cache())
        assert pod["metadata"]["labels"][names.INJECTED] == "true"
        assert [each["name"] for each in pod["spec"]["initContainers"]] == [names.AGENT, names.RECORDER]


@pytest.mark.parametrize(
    ("spec", "containers", "reason", "cause"),
    [
        (None, ["engine"], "unknown-cache", "absent"),
        ({"namespaces": ["elsewhere"]}, ["engine"], "namespace-not-allowed", "does not list test-"),
        ({"mode": "Off"}, ["engine"], "mode-off", "Off"),
        ({}, ["one", "other"], "no-engine-container", names.CONTAINER),
    ],
)
def test_a_pod_that_cannot_be_injected_is_admitted_with_the_reason(tenant, spec, containers, reason, cause):
    cache = "absent" if spec is None else tenant.cache(**spec)
    pod = tenant.pod(cache, containers=[{"name": name, "image": "app"} for name in containers])
    annotations = pod["metadata"]["annotations"]
    assert (pod["metadata"]["labels"][names.INJECTED], annotations[names.SKIP_REASON]) == ("false", reason)
    assert cause in annotations[names.SKIPPED]
    assert "initContainers" not in pod["spec"]


@pytest.mark.parametrize(
    ("qos", "resources"),
    [
        ("BestEffort", {}),
        ("Burstable", {"requests": {"cpu": "10m"}, "limits": {"nvidia.com/gpu": "2"}}),
        ("Guaranteed", {"limits": {"cpu": "100m", "memory": "128Mi"}}),
    ],
)
def test_the_qos_class_and_the_gpu_count_stay_as_they_were(tenant, qos, resources):
    pod = tenant.pod(tenant.cache(), **toy(container={"resources": resources})["spec"])
    assert (pod["metadata"]["labels"][names.INJECTED], pod["status"]["qosClass"]) == ("true", qos)
    assert "nvidia.com/gpu" not in json.dumps(pod["spec"]["initContainers"])


def test_an_injected_pod_passes_restricted_pod_security(tenants, plane):
    namespace = plane.new_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    hardened = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    context = {"runAsNonRoot": True, "runAsUser": 2000, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = toy(spec={"securityContext": context}, container={"securityContext": hardened})["spec"]
    pod = plane.new_pod(namespace, tenants().cache(namespaces=[namespace]), **spec)
    assert pod["metadata"]["labels"][names.INJECTED] == "true"


def test_with_no_gateway_a_pod_is_admitted_unchanged(tenant, plane):
    cache = tenant.cache()
    with plane.gateway.stopped():
        pod = tenant.pod(cache)
    assert "initContainers" not in pod["spec"]
