"""What the controller says about Deployments and pods, and when it pauses injection."""

import time

import pytest

from harness.workloads import condition, deployment, toy
from warmstart_operator.api import names
from warmstart_operator.kube.client import timestamp

pytestmark = [pytest.mark.apiserver, pytest.mark.s3, pytest.mark.usefixtures("controller")]


def test_a_deployments_condition_follows_its_pods_and_nothing_else_is_written(tenant):
    cache = tenant.cache(validation="Canary")
    created = tenant.deployment("llm", cache)
    tenant.reported("llm", "NoPods")
    cold = tenant.agent(tenant.replica("llm", cache))
    assert tenant.reported("llm", "PodsStarting") == "Pods: 0 warm, 0 cold, 1 starting."
    cold.build()
    assert tenant.reported("llm", "PodsCold") == "Pods: 0 warm, 1 cold (no-entry)."
    warm = tenant.agent(tenant.replica("llm", cache))
    warm.start()
    tenant.kube.delete("pods", tenant.name, cold.pod["metadata"]["name"])
    assert tenant.reported("llm", "PodsWarm") == "Pods: 1 warm, 0 cold."

    after, pod = tenant.fresh("deployments", created)["metadata"], tenant.fresh("pods", warm.pod)["metadata"]
    assert (after["generation"], after.get("finalizers"), after.get("annotations")) == (1, None, None)
    assert (pod.get("finalizers"), [name for name in pod["annotations"] if "kopf" in name]) == (None, [])


def test_another_kopf_operators_finalizer_is_left_alone(tenant, plane):
    finalizers = ["kopf.zalando.org/KopfFinalizerMarker"]
    created = tenant.deployment("llm", "absent")
    tenant.kube.patch("deployments", tenant.name, "llm", {"metadata": {"finalizers": finalizers}})
    tenant.replica("llm", "absent")
    tenant.reported("llm", "PodsNotInjected")
    assert tenant.fresh("deployments", created)["metadata"]["finalizers"] == finalizers
    # The controller has no right to remove it, so an attempt would show only here.
    writes = [event["objectRef"] for event in plane.audit_log() if event["verb"] in ("patch", "update")]
    assert {each.get("subresource") for each in writes if each["resource"] == "deployments"} == {"status"}


def test_a_misplaced_annotation_is_pointed_out_until_it_is_removed(tenant):
    template = toy()
    created = tenant.deployment("llm", None, template=template, annotations=template["metadata"].pop("annotations"))
    assert "Move it to spec.template" in tenant.reported("llm", "AnnotationMisplaced")
    tenant.until(lambda: tenant.events("WarmstartAnnotationMisplaced"))
    tenant.kube.patch("deployments", tenant.name, "llm", {"metadata": {"annotations": None}})
    tenant.until(lambda: not condition(tenant.fresh("deployments", created), names.WARM_CONDITION))


def test_a_pod_that_was_not_injected_is_explained_and_counted(tenant, controller):
    def counted():
        return [line for line in controller.get("/metrics")[1].splitlines() if tenant.name in line]

    tenant.deployment("llm", "absent")
    pod = tenant.replica("llm", "absent")
    assert "1 not injected (unknown-cache)" in tenant.reported("llm", "PodsNotInjected")
    status = tenant.start_status(pod)
    assert (status["outcome"], status["reason"], "'absent'" in status["message"]) == ("skipped", "unknown-cache", True)
    assert ['reason="unknown-cache"' in line for line in counted()] == [True]
    tenant.kube.delete("pods", tenant.name, pod["metadata"]["name"])
    tenant.until(lambda: not counted())


@pytest.mark.slow
@pytest.mark.thorough
def test_a_replica_that_the_webhook_never_saw_is_reported(tenant):
    tenant.set_status("deployments", tenant.deployment("llm", tenant.cache()), replicas=1)
    assert "1 not injected (webhook-missed)" in tenant.reported("llm", "PodsNotInjected")


def connected(tenant, pod):
    """Its agent has called the gateway, a minute ago."""
    tenant.agent(pod).client.prefetch()
    tenant.until(lambda: names.CONNECTED in tenant.fresh("pods", pod)["metadata"]["annotations"])
    change = {"metadata": {"annotations": {names.CONNECTED: str(int(time.time() - 60))}}}
    tenant.kube.patch("pods", tenant.name, pod["metadata"]["name"], change)
    return pod


def engine_status(**state):
    return [{"name": "engine", "state": state, "image": "", "imageID": "", "ready": False, "restartCount": 0}]


@pytest.mark.thorough
def test_an_engine_that_fails_early_is_not_told_about_pythonpath(tenant):
    pod = connected(tenant, tenant.pod(tenant.cache()))
    ended = {"exitCode": 2, "finishedAt": timestamp(time.time() - 30)}
    tenant.set_status("pods", pod, containerStatuses=engine_status(terminated=ended))
    status = tenant.start_status(pod)
    assert (status["reason"], "code 2" in status["message"], "PYTHONPATH" in status["message"]) == (
        "early-exit",
        True,
        False,
    )


@pytest.mark.thorough
def test_a_pod_that_is_cut_off_is_reported_and_counted_until_it_reports(tenant, controller):
    def counted():
        lines = controller.get("/metrics")[1].splitlines()
        return [line for line in lines if line.startswith("warmstart_silent_pods") and tenant.name in line]

    pod = tenant.pod(tenant.cache())
    tenant.set_status("pods", pod, containerStatuses=engine_status(running={"startedAt": timestamp(time.time() - 60)}))
    assert tenant.start_status(pod)["reason"] == "gateway-unreachable"
    assert 'reason="gateway-unreachable"' in tenant.until(counted)[0]
    tenant.agent(pod).start()
    tenant.until(lambda: not counted())
    assert tenant.start_status(pod)["reason"] == "no-entry"


def test_a_statefulset_gets_the_condition_too(tenant):
    cache = tenant.cache(validation="Canary")
    created = tenant.kube.create("statefulsets", tenant.name, {**deployment("llm", toy(cache)), "kind": "StatefulSet"})
    tenant.agent(tenant.pod(cache, owner="StatefulSet/llm")).build()
    tenant.until(
        lambda: condition(tenant.fresh("statefulsets", created), names.WARM_CONDITION).get("reason") == "PodsCold"
    )


def test_a_ready_pod_that_reports_nothing_is_told_that_the_hook_never_ran(tenant):
    engine = {"name": "engine", "image": "vllm", "readinessProbe": {"exec": {"command": ["true"]}}}
    pod = connected(tenant, tenant.pod(tenant.cache(), containers=[engine]))
    since = timestamp(time.time() - 7)  # So the deadline passes with no event to announce it.
    tenant.set_status(
        "pods", pod, conditions=[{"type": "ContainersReady", "status": "True", "lastTransitionTime": since}]
    )
    assert tenant.start_status(pod)["reason"] == "hook-never-ran"


def test_injection_pauses_in_a_namespace_while_a_pod_cannot_pull_the_agent(tenants, controller):
    def set_agent(state):
        status = {"name": names.AGENT, "state": state, "image": "", "imageID": "", "ready": False, "restartCount": 0}
        status["started"] = "running" in state
        tenant.set_status("pods", stuck, initContainerStatuses=[status])

    def skip_reason(where):
        return where.pod(cache)["metadata"]["annotations"].get(names.SKIP_REASON)

    tenant, other = tenants(), tenants()
    cache = tenant.cache(namespaces=[tenant.name, other.name])
    stuck = tenant.pod(cache)
    set_agent({"waiting": {"reason": "ImagePullBackOff"}})
    tenant.until(lambda: skip_reason(tenant) == "injection-paused")
    assert skip_reason(other) is None
    tenant.until(lambda: "\nwarmstart_injection_paused 1.0" in controller.get("/metrics")[1])
    set_agent({"running": {}})
    tenant.until(lambda: skip_reason(tenant) is None)


@pytest.mark.thorough
def test_only_a_pod_that_is_still_stuck_and_sure_to_be_replaced_is_evicted(tenant):
    def stuck(owner, version="apps/v1", **status):
        reference = dict(zip(("kind", "name"), owner.split("/"), strict=True), apiVersion=version, uid="1")
        metadata = {"name": reference["name"], "annotations": {names.CACHE: cache}}
        metadata["ownerReferences"] = [{**reference, "controller": True}]
        spec = {"containers": [{"name": "engine", "image": "vllm"}]}
        return tenant.kube.create("pods", tenant.name, {"metadata": metadata, "spec": spec}), status

    def set_agent(pod, **status):
        common = {"name": names.AGENT, "image": "", "imageID": "", "ready": False, "restartCount": 0}
        tenant.set_status("pods", pod, initContainerStatuses=[common | status])

    cache, pull = tenant.cache(), {"state": {"waiting": {"reason": "ImagePullBackOff"}}}
    made = [
        stuck("ReplicaSet/pull", **pull),
        stuck("StatefulSet/architecture", restartCount=2, state={"terminated": {"exitCode": 255}}),
        stuck("ReplicaSet/recovering", **pull),
        stuck("Workflow/argo", "argoproj.io/v1alpha1", **pull),
        stuck("TaskRun/tekton", "tekton.dev/v1", **pull),
        stuck("SparkApplication/spark", "sparkoperator.k8s.io/v1beta2", **pull),
        stuck("Job/volcano", "batch.volcano.sh/v1alpha1", **pull),
    ]
    for pod, status in made:
        set_agent(pod, **status)
    tenant.until(lambda: names.SKIP_REASON in tenant.pod(cache)["metadata"]["annotations"])
    set_agent(made[2][0], state={"waiting": {"reason": "PodInitializing"}})
    tenant.until(lambda: (len(tenant.events("WarmstartStuck")), len(tenant.events("WarmstartReplaced"))) == (4, 2))
    assert [pod["metadata"]["name"] for pod, _ in made if not tenant.fresh("pods", pod)] == ["pull", "architecture"]
    for pod, _ in made[2:]:
        set_agent(pod, started=True, state={"running": {}})
    tenant.until(lambda: names.SKIP_REASON not in tenant.pod(cache)["metadata"]["annotations"])


@pytest.mark.parametrize(("hard", "reason"), [("3Gi", "AgentsHoldQuota"), ("2Gi", "PodsStarting")])
def test_the_status_says_when_agents_hold_the_quota_of_the_next_replica(tenant, hard, reason):
    cache, size = tenant.cache(), {"resources": {"limits": {"memory": "1Gi"}}}
    template = toy(cache, container=size)
    for _ in range(2):
        tenant.replica("llm", cache, containers=template["spec"]["containers"])
    quota = {"metadata": {"name": "team"}, "spec": {"hard": {"limits.memory": hard}}}
    quota = tenant.kube.create("resourcequotas", tenant.name, quota)
    tenant.set_status("resourcequotas", quota, hard={"limits.memory": hard}, used={"limits.memory": "2560Mi"})
    tenant.deployment("llm", cache, 3, template)
    message = tenant.reported("llm", reason)
    assert ("agents hold 512Mi of limits.memory in the ResourceQuota team" in message) == (hard == "3Gi")
