"""Whatever pod the real API server admits without the annotation, it admits with it."""

import json
import random
import time

import pytest

from harness.tools import eventually
from harness.workloads import deployment, toy
from warmstart_operator.api import names
from warmstart_operator.kube.client import KubeError

pytestmark = [pytest.mark.apiserver, pytest.mark.s3]

SIZE = {"cpu": "2", "memory": "2Gi"}
GUARANTEED, BURSTABLE = {"limits": SIZE}, {"limits": SIZE, "requests": {"cpu": "1", "memory": "1Gi"}}


def limit_range(tenant, *items):
    tenant.kube.create("limitranges", tenant.name, {"metadata": {"name": "bounds"}, "spec": {"limits": items}})
    time.sleep(0.2)  # For the gateway's watch.


def admitted(tenant, resources, cache=None, /, **spec):
    """A dry run. None if the API server refuses the pod."""
    metadata = {"name": "dry", "annotations": {names.CACHE: cache} if cache else {}}
    body = {"metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a", "resources": resources}], **spec}}
    try:
        return tenant.kube._json("POST", f"/api/v1/namespaces/{tenant.name}/pods", body=body, query={"dryRun": "All"})
    except KubeError as error:
        if cache:
            raise
        assert error.status in (403, 422)
        return None


def why_skipped(pod):
    return pod["metadata"]["annotations"].get(names.SKIPPED, "")


@pytest.mark.parametrize("resources", [GUARANTEED, BURSTABLE], ids=["Guaranteed", "Burstable"])
@pytest.mark.parametrize(
    "rules",
    [
        {"min": {"cpu": "100m", "memory": "128Mi"}},
        {"min": {"cpu": "1", "memory": "1Gi"}},
        {"maxLimitRequestRatio": {"cpu": "2", "memory": "2"}},
        {"max": {"cpu": "64", "memory": "512Gi"}},
        {"default": {"nvidia.com/gpu": "1"}},
    ],
    ids=json.dumps,
)
def test_the_agent_is_sized_to_a_limitrange(tenant, rules, resources):
    limit_range(tenant, {"type": "Container", **rules})
    pod = admitted(tenant, resources, tenant.cache())
    assert (why_skipped(pod), pod["status"]["qosClass"]) == ("", admitted(tenant, resources)["status"]["qosClass"])
    for container in pod["spec"]["initContainers"]:
        limits = container["resources"]["limits"]
        assert (limits.get("nvidia.com/gpu", "0"), limits["memory"] in ("256Mi", "1Gi")) == ("0", True)


@pytest.mark.parametrize(("most", "cause"), [("2Gi", "the LimitRange bounds allows a pod 2Gi"), ("2200Mi", "")])
def test_under_a_pod_maximum_the_agent_shrinks_or_stays_out(tenant, most, cause):
    limit_range(tenant, {"type": "Pod", "max": {"memory": most}})
    pod = admitted(tenant, GUARANTEED, tenant.cache())
    assert (cause in why_skipped(pod), "initContainers" in pod["spec"]) == (True, not cause)


def test_a_pod_with_a_disk_limit_gets_room_for_its_cache_or_no_agent(tenant):
    resources, cache = {"limits": {"ephemeral-storage": "100Mi"}}, tenant.cache(limits={"maxBytes": 1 << 30})
    agent = admitted(tenant, resources, cache)["spec"]["initContainers"][0]["resources"]
    assert agent == {"limits": {"ephemeral-storage": "2Gi"}, "requests": {"ephemeral-storage": "0"}}
    limit_range(tenant, {"type": "Container", "max": {"ephemeral-storage": "1Gi"}})
    assert "limits.maxBytes" in why_skipped(admitted(tenant, resources, cache))


@pytest.mark.parametrize(
    ("resources", "memory", "agents"), [(GUARANTEED, "6Gi", 0), (GUARANTEED, "7Gi", 3), (BURSTABLE, "3Gi", 3)]
)
def test_no_agent_takes_the_quota_of_a_later_replica(tenant, resources, memory, agents):
    cache = tenant.cache()
    tenant.quota("team", {"requests.memory": memory})
    owner = {**deployment("llm-5d9", toy(), 3), "kind": "ReplicaSet"}
    owner, made = tenant.kube.create("replicasets", tenant.name, owner), []
    for count in (1, 2, 3):
        made.append(tenant.replica("llm", cache, containers=[{"name": "a", "image": "a", "resources": resources}]))
        tenant.set_status("replicasets", owner, replicas=count)
    assert sum("initContainers" in pod["spec"] for pod in made) == agents
    assert all("the ResourceQuota team" in why_skipped(pod) for pod in made if not agents)


@pytest.mark.parametrize("resource", ["limitranges", "resourcequotas"])
def test_limits_come_and_go_by_a_watch_and_no_admission_asks_for_them(tenant, plane, resource):
    cache = tenant.cache()
    if resource == "limitranges":
        limit_range(tenant, {"type": "Pod", "max": {"memory": "2Gi"}})
    else:
        tenant.quota("bounds", {"requests.memory": "2Gi"})
    eventually(lambda: " bounds " in why_skipped(admitted(tenant, GUARANTEED, cache)), 10)
    tenant.kube.delete(resource, tenant.name, "bounds")
    eventually(lambda: not why_skipped(admitted(tenant, GUARANTEED, cache)), 10)
    asked = [each for each in plane.audit_log() if f"/{tenant.name}/{resource}" in each["requestURI"]]
    assert [each for each in asked if each["verb"] == "list" and "gateway" in each["user"]["username"]] == []


@pytest.mark.parametrize("seed", range(12))
def test_any_limits_admit_the_annotated_pod_if_they_admit_the_plain_one(tenant, seed):
    draw, cache = random.Random(seed), tenant.cache()

    def some(*choices):
        units = {"cpu": "{}m", "memory": "{}Mi", "ephemeral-storage": "{}Mi"}
        return {name: unit.format(draw.choice(choices)) for name, unit in units.items() if draw.random() < 0.4}

    ratios = {name: draw.choice(["1.5", "3"]) for name in some(0)}
    limit_range(
        tenant,
        {"type": "Container", "min": some(10, 300), "max": some(1000, 4000), "maxLimitRequestRatio": ratios},
        {"type": "Pod", "max": some(1000, 1200, 9000)},
    )
    tenant.quota("team", {f"{draw.choice(['requests', 'limits'])}.{n}": a for n, a in some(1000, 1200, 9000).items()})
    compared = 0
    for _ in range(25):
        limits = some(1000) | (some(1000) | some(1000) | some(1000) if draw.random() < 0.7 else {})
        resources = {"limits": limits, "requests": some(500, 1000)}
        spec = {"resources": {"limits": {"cpu": "1", "memory": "1000Mi"}}} if draw.random() < 0.2 else {}
        if plain := admitted(tenant, resources, **spec):
            pod, compared = admitted(tenant, resources, cache, **spec), compared + 1
            assert pod["status"]["qosClass"] == plain["status"]["qosClass"]
            assert bool(why_skipped(pod)) != ("initContainers" in pod["spec"])
    assert compared
