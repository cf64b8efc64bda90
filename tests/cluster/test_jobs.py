"""Validation Jobs and pre-warming. The GPUs are only numbers in the node's status."""

import json

import pytest

from harness.cluster import manifest
from harness.workloads import condition, deployment, note, toy

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("cluster")]

PREWARMED = "warmstart.dev/Prewarmed"


def test_a_job_waits_for_a_free_gpu_takes_no_traffic_validates_and_goes(space, gpus):
    gpus(1)
    template = toy(space.cache(validation="Job"), container={"resources": {"limits": {"nvidia.com/gpu": "1"}}})
    service = manifest("v1", "Service", "model", spec={"selector": {"app": "model"}, "ports": [{"port": 8000}]})
    space.apply(deployment("model", template), service)
    assert "Insufficient nvidia.com/gpu" in space.until(lambda: space.told("WarmstartNoGPUFree"))[0]

    (waiting,) = space.items("pods", "-l", "warmstart.dev/job")
    assert "app" not in waiting["metadata"]["labels"]
    assert (waiting["spec"]["priority"], waiting["spec"]["preemptionPolicy"]) == (-1_000_000_000, "Never")
    assert waiting["spec"]["nodeSelector"]["nvidia.com/gpu.product"] == "Imaginary"
    (serving,) = space.pods("model")
    key = space.start_of(serving)["key"]

    gpus(2)
    space.state_becomes(key, "Validated")
    space.until(lambda: not space.items("jobs") and len(space.items("pods")) == 1, "the Job is gone")
    assert space.start_of(space.next_pod("model"))["outcome"] == "hit"


@pytest.mark.thorough
def test_with_job_validation_no_serving_pod_loads_a_bad_cache(space):
    space.apply(deployment("model", toy(space.cache(validation="Job"), fault="crash"), 2))
    names = space.until(lambda: len(space.pods("model")) == 2 and space.pods("model"))
    key = space.start_of(names[0])["key"]
    space.until(lambda: space.entry(key).get("quarantines"), "a Job's trial fails")
    assert [start["outcome"] for name in names for start in space.starts(name)] == ["miss", "miss"]
    assert all(
        each["by"].startswith("warmstart-validate-")
        for each in space.entry(key)["evidence"]
        if each["what"] == "strike"
    )


@pytest.mark.thorough
def test_auto_validation_falls_back_to_a_job(space):
    space.apply(deployment("model", toy(space.cache(limits={"jobAfterSeconds": 3}))))
    key = space.start_of(space.until(lambda: space.pods("model"))[0])["key"]
    space.state_becomes(key, "Validated")
    published, validated = space.entry(key)["evidence"]
    assert validated["by"].startswith("warmstart-validate-")
    assert validated["at"] >= published["at"] + 3


def test_after_prewarm_every_pod_of_the_rollout_hits(space):
    rollout = deployment("model", toy(labels={"llm-d.ai/role": "decode"}), 3)
    done = space.warmstart("prewarm", "-f", "-", stdin=json.dumps(rollout))
    assert "Deployment/model is warm" in done.stdout
    assert "awaits its trial" in done.stderr
    assert space.items("jobs") == []

    space.apply(rollout)
    assert space.report_becomes("model", "PodsWarm") == "Pods: 3 warm, 0 cold."
    assert [note(space.get("pod", name))["outcome"] for name in space.pods("model")] == ["hit"] * 3


@pytest.mark.thorough
def test_prewarm_fails_with_the_diagnosis_if_the_config_cannot_compile(space):
    template = toy(fault="compile-failure", fault_on="always", error="AssertionError: (TensorBox(StorageBox(")
    done = space.warmstart("prewarm", "-f", "-", "--json", stdin=json.dumps(deployment("model", template)), check=False)
    (result,) = json.loads(done.stdout)
    assert (done.returncode, result["ok"]) == (1, False)
    assert "not a cache fault" in result["message"]
    assert "--enforce-eager" in result["message"]
    assert space.items("jobs") == []


@pytest.mark.thorough
def test_a_deployment_at_zero_replicas_has_each_revision_prewarmed(space):
    def revise(model, replicas):
        space.apply(deployment("idle", toy(model=model), replicas, annotations={"warmstart.dev/prewarm": "true"}))

    revise("first", 0)
    first = space.report_becomes("idle", "Prewarmed", PREWARMED)
    revise("second", 0)
    space.until(lambda: condition(space.get("deployment", "idle"), PREWARMED).get("message") != first)
    space.report_becomes("idle", "Prewarmed", PREWARMED)
    space.until(lambda: not space.items("jobs"), "the Jobs are gone")
    revise("second", 1)
    assert space.start_of(space.until(lambda: space.pods("idle"))[0])["outcome"] == "hit"


@pytest.mark.thorough
def test_under_a_gpu_quota_of_two_the_second_replica_starts_and_validates(space, gpus):
    gpus(2)
    space.apply(manifest("v1", "ResourceQuota", "gpus", spec={"hard": {"requests.nvidia.com/gpu": "2"}}))
    space.until(lambda: space.get("resourcequota", "gpus").get("status", {}).get("used"))
    template = toy(
        space.cache(limits={"jobAfterSeconds": 0}), container={"resources": {"limits": {"nvidia.com/gpu": "1"}}}
    )
    space.apply(deployment("model", template))
    assert "the ResourceQuota gpus" in space.until(lambda: space.told("WarmstartNoJob"))[0]
    space.kubectl("scale", "deployment/model", "--replicas=2")
    space.until(
        lambda: "1 warm, 1 cold" in condition(space.get("deployment", "model"), "warmstart.dev/Warm")["message"]
    )
    assert (space.told("FailedCreate"), space.items("jobs")) == ([], [])


@pytest.mark.thorough
def test_no_job_mounts_a_live_statefulset_pods_claim(cluster, space):
    disk = {"accessModes": ["ReadWriteOnce"], "storageClassName": space.name}
    volume = {**disk, "capacity": {"storage": "1Gi"}, "hostPath": {"path": f"/var/lib/{space.name}"}}
    claim = manifest(
        "v1", "PersistentVolumeClaim", "models", spec={**disk, "resources": {"requests": {"storage": "1Gi"}}}
    )
    template = toy(
        space.cache(validation="Job"),
        spec={"volumes": [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}]},
        container={"volumeMounts": [{"name": "models", "mountPath": "/models"}]},
    )
    space.apply(manifest("v1", "PersistentVolume", space.name, spec=volume), claim)
    space.apply({**deployment("set", template), "kind": "StatefulSet"})
    assert "the claim models is ReadWriteOnce" in space.until(lambda: space.told("WarmstartNoJob"))[0]
    assert space.items("jobs") == []
    cluster.kubectl("delete", "pv", space.name, "--wait=false")
