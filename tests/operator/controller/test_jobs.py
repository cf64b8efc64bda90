"""Validation and pre-warm Jobs."""

import pytest

from harness.workloads import statefulset, toy
from warmstart_operator.api import names

pytestmark = [pytest.mark.apiserver, pytest.mark.s3, pytest.mark.usefixtures("controller")]

PREWARM = {names.PREWARM: "true"}


def next_job(tenant, after=None):
    def found():
        return [job for job in tenant.items("jobs") if not after or job["metadata"]["uid"] != after["metadata"]["uid"]]

    [job] = tenant.until(found, "there is a new Job")
    return job


def await_no_jobs(tenant):
    tenant.until(lambda: not tenant.items("jobs"), "the Jobs are gone")


def test_a_job_copies_the_publisher_waits_for_a_gpu_validates_and_goes(tenant):
    node = {"metadata": {"name": tenant.name, "labels": {"nvidia.com/gpu.product": "Imaginary", "rack": "7"}}}
    tenant.kube.create("nodes", None, node)
    key = tenant.agent(tenant.replica("llm", tenant.cache(validation="Job"), nodeName=tenant.name)).build()
    pod = tenant.run_job(next_job(tenant))
    assert "pod-template-hash" not in pod["metadata"]["labels"]
    assert (pod["spec"]["priority"], pod["spec"]["preemptionPolicy"]) == (-1_000_000_000, "Never")
    assert (pod["spec"]["nodeSelector"], pod["spec"].get("nodeName")) == ({"nvidia.com/gpu.product": "Imaginary"}, None)

    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Insufficient"}
    tenant.set_status("pods", pod, conditions=[unschedulable])
    assert "Insufficient" in tenant.until(lambda: tenant.events("WarmstartNoGPUFree"))[0]
    assert tenant.agent(pod).start().reason == "trial-passed"
    await_no_jobs(tenant)
    assert tenant.events("WarmstartValidated")
    tenant.until(lambda: tenant.entry(key)["state"] == "Validated")


def test_a_job_that_hits_another_key_validates_nothing(tenant):
    store = {"bucket": tenant.bucket()}
    tenant.validate(tenant.cache(store, validation="Canary"), "other")
    key = tenant.agent(tenant.replica("llm", tenant.cache(store, validation="Job"))).build()
    assert tenant.agent(tenant.run_job(next_job(tenant)), "other").start().outcome == "hit"
    assert "another key" in tenant.until(lambda: tenant.events("WarmstartNotValidated"))[0]
    await_no_jobs(tenant)
    assert (tenant.entry(key)["state"], tenant.events("WarmstartValidated")) == ("Candidate", [])


def test_auto_falls_back_to_a_job_which_goes_when_a_pod_validates_first(tenant):
    cache = tenant.cache(limits={"jobAfterSeconds": 2})
    tenant.agent(tenant.replica("llm", cache)).build()
    next_job(tenant)
    assert tenant.agent(cache).start().reason == "trial-passed"
    await_no_jobs(tenant)


def test_a_job_outlives_a_restart_of_the_controller(tenant, controller):
    tenant.agent(tenant.replica("llm", tenant.cache(validation="Job"))).build()
    job = next_job(tenant)
    with controller.stopped():
        pod = tenant.run_job(job)
    tenant.deployment("witness", "any")
    tenant.reported("witness", "NoPods")
    assert tenant.fresh("jobs", job)["metadata"]["uid"] == job["metadata"]["uid"]
    tenant.agent(pod).start()
    tenant.until(lambda: tenant.events("WarmstartValidated"))


def test_the_job_for_a_statefulsets_pod_gets_a_temporary_volume_for_its_own_claim(tenant):
    cache, spec = (
        tenant.cache(validation="Job"),
        {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    )
    owner = statefulset("llm", toy(cache))
    owner["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "models"}, "spec": spec}]
    tenant.kube.create("statefulsets", tenant.name, owner)
    options = {"name": "llm-0", "owner": "StatefulSet/llm", "labels": {"statefulset.kubernetes.io/pod-name": "llm-0"}}
    volume = {"name": "models", "persistentVolumeClaim": {"claimName": "models-llm-0"}}
    tenant.agent(tenant.pod(cache, volumes=[volume], **options)).build()
    volumes = next_job(tenant)["spec"]["template"]["spec"]["volumes"]
    [own] = [each for each in volumes if each["name"] == "models"]
    assert own["ephemeral"]["volumeClaimTemplate"]["spec"].items() >= spec.items()


def test_each_template_of_a_deployment_at_zero_replicas_is_prewarmed_once(tenant, controller):
    def change(**spec):
        tenant.kube.patch("deployments", tenant.name, "idle", {"spec": spec})

    cache = tenant.cache()
    tenant.deployment("idle", cache, 0, annotations=PREWARM)
    builder = next_job(tenant)
    tenant.agent(tenant.run_job(builder)).build()
    assert tenant.agent(tenant.run_job(next_job(tenant, builder))).start().reason == "trial-passed"
    tenant.reported("idle", "Prewarmed", names.PREWARMED_CONDITION)
    await_no_jobs(tenant)

    with controller.stopped():
        tenant.replica("idle", cache)
    tenant.reported("idle", "PodsStarting")
    assert tenant.items("jobs") == []

    change(template=toy(cache, model="second"))
    next_job(tenant)
    tenant.reported("idle", "Prewarming", names.PREWARMED_CONDITION)
    change(replicas=1)
    await_no_jobs(tenant)


def test_a_prewarm_that_cannot_work_says_why(tenant):
    tenant.deployment("ray", None, 0, toy(tenant.cache(), labels={"ray.io/group": "a"}), annotations=PREWARM)
    assert "would join its peers" in tenant.reported("ray", "PrewarmFailed", names.PREWARMED_CONDITION)
    tenant.deployment("lost", "absent", 0, annotations=PREWARM)
    tenant.run_job(next_job(tenant))
    assert "unknown-cache" in tenant.reported("lost", "PrewarmFailed", names.PREWARMED_CONDITION)
    await_no_jobs(tenant)


def test_a_paused_deployment_is_prewarmed_and_a_running_one_is_told_why_not(tenant):
    cache = tenant.cache()
    tenant.deployment("live", cache, 3, annotations=PREWARM)
    assert "Pause the Deployment" in tenant.until(lambda: tenant.events("WarmstartNotPrewarmed"))[0]
    assert tenant.items("jobs") == []

    tenant.kube.patch("deployments", tenant.name, "live", {"spec": {"paused": True, "template": toy(cache, model="b")}})
    builder = next_job(tenant)
    assert {"name": "TOY_MODEL", "value": "b"} in builder["spec"]["template"]["spec"]["containers"][0]["env"]
    tenant.agent(tenant.run_job(builder)).build()
    tenant.agent(tenant.run_job(next_job(tenant, builder))).start()
    tenant.reported("live", "Prewarmed", names.PREWARMED_CONDITION)


def test_a_candidate_whose_deployment_scaled_to_zero_still_gets_its_job(tenant, controller):
    cache = tenant.cache(validation="Job")
    tenant.deployment("llm", cache, 0)
    with controller.stopped():
        publisher = tenant.replica("llm", cache)
        key = tenant.agent(publisher).build()
        tenant.kube.delete("pods", tenant.name, publisher["metadata"]["name"])
    assert tenant.agent(tenant.run_job(next_job(tenant))).start().reason == "trial-passed"
    tenant.until(lambda: tenant.entry(key).get("state") == "Validated")


def claim(tenant, mode):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    tenant.kube.create("persistentvolumeclaims", tenant.name, {"metadata": {"name": "models"}, "spec": spec})
    return [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}]


def refusal(tenant, **pod):
    tenant.agent(tenant.replica("llm", tenant.cache(validation="Job"), **pod)).build()
    [message] = tenant.until(lambda: tenant.events("WarmstartNoJob"))
    assert not tenant.items("jobs")
    return message


def test_no_job_takes_a_replicas_quota(tenant):
    tenant.quota("gpus", {"requests.nvidia.com/gpu": "2"})
    containers = [{"name": "engine", "image": "vllm", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]
    assert "requests.nvidia.com/gpu from the ResourceQuota gpus" in refusal(tenant, containers=containers)


@pytest.mark.parametrize("mode", ["ReadWriteOnce", "ReadWriteOncePod"])
def test_no_job_mounts_a_claim_that_has_one_writer(tenant, mode):
    assert f"the claim models is {mode}" in refusal(tenant, volumes=claim(tenant, mode))


def test_no_job_takes_a_place_in_a_queue_unasked(tenant):
    assert "kueue" in refusal(tenant, annotations={"kueue.x-k8s.io/workload": "llm"})


def test_a_workload_declines_jobs(tenant):
    assert names.JOBS in refusal(tenant, annotations={names.JOBS: "false"})


def test_a_job_keeps_its_queue_reads_a_shared_claim_and_gives_way_to_a_new_quota(tenant):
    exempt = {"scopeName": "PriorityClass", "operator": "NotIn", "values": ["warmstart-lowest"]}
    tenant.quota("serving", {"pods": "9"}, scopeSelector={"matchExpressions": [exempt]})
    kept = {"kueue.x-k8s.io/queue-name": "a", "kai.scheduler/queue": "b", "azure.workload.identity/use": "true"}
    options = {"labels": {"app": "llm", **kept}, "annotations": {"pod-group-name": "llm", names.JOBS: "true"}}
    tenant.agent(tenant.pod(tenant.cache(validation="Job"), volumes=claim(tenant, "ReadWriteMany"), **options)).build()
    job = next_job(tenant)
    template = job["spec"]["template"]
    for labels in (job["metadata"]["labels"], template["metadata"]["labels"]):
        assert (kept.items() <= labels.items(), "app" in labels) == (True, False)
    assert "pod-group-name" not in template["metadata"]["annotations"]
    assert template["spec"]["volumes"][0]["persistentVolumeClaim"]["readOnly"] is True
    tenant.quota("all", {"pods": "9"})
    tenant.run_job(job)
    assert "was deleted" in tenant.until(lambda: tenant.events("WarmstartNotValidated"))[0]
    await_no_jobs(tenant)


def test_a_prewarm_leaves_a_serving_pods_claim_alone(tenant):
    cache, volumes = tenant.cache(), claim(tenant, "ReadWriteOnce")
    tenant.pod(cache, volumes=volumes)
    tenant.deployment("idle", cache, 0, toy(cache, spec={"volumes": volumes}), annotations=PREWARM)
    assert "the claim models is ReadWriteOnce" in tenant.reported("idle", "PrewarmFailed", names.PREWARMED_CONDITION)
    assert not tenant.items("jobs")
