"""Injection in real pods, with the toy engine."""

import json

import pytest

from harness.cluster import ENGINE_IMAGE, manifest, variables
from harness.workloads import condition, deployment, note, pod, toy

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("cluster")]

HARDENED = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}


def test_users_share_a_cache_under_restricted_pod_security_with_a_read_only_root(spaces):
    space = spaces(restricted=True)

    def as_user(user):
        context = {"runAsNonRoot": True, "runAsUser": user, "seccompProfile": {"type": "RuntimeDefault"}}
        return toy(spec={"securityContext": context}, container={"securityContext": HARDENED})

    space.validate(as_user(2000))
    assert space.run("arbitrary", as_user(1000740000))["outcome"] == "hit"


@pytest.mark.thorough
def test_a_root_engine_with_private_files_publishes_and_its_own_cache_volume_is_left_alone(space):
    script = "umask 077; echo mine >/cache/kept; exec python3 /opt/toy_engine.py"
    template = toy(
        spec={"volumes": [{"name": "mine", "emptyDir": {}}]},
        container={"command": ["sh", "-c", script], "volumeMounts": [{"name": "mine", "mountPath": "/cache"}]},
    )
    template["spec"]["containers"][0]["env"] += variables(VLLM_CACHE_ROOT="/cache")
    space.validate(template)
    assert space.run("third", template)["outcome"] == "hit"
    files = space.kubectl("exec", "third", "-c", "engine", "--", "grep", "-r", "", "/cache")
    assert files == "/cache/kept:mine\n"


@pytest.mark.thorough
def test_every_pythonpath_is_kept_and_the_images_sitecustomize_still_runs(space):
    source = {"name": "paths", "key": "PYTHONPATH"}
    cases = {
        "image": ({}, "/opt/extra"),
        "value": ({"env": variables(PYTHONPATH="/pod:/opt/extra")}, "/pod:/opt/extra"),
        "from": ({"envFrom": [{"configMapRef": {"name": "paths"}}]}, "/map:/opt/extra"),
        "reference": ({"env": [{"name": "PYTHONPATH", "valueFrom": {"configMapKeyRef": source}}]}, "/map:/opt/extra"),
    }
    space.apply(manifest("v1", "ConfigMap", "paths", data={"PYTHONPATH": "/map:/opt/extra"}))
    space.apply(*(pod(name, toy(container=container)) for name, (container, _) in cases.items()))
    script = "import json, os, sys; print(json.dumps([os.environ['PYTHONPATH'], os.environ['IMAGE_SITE'], sys.path]))"
    for name, (_, kept) in cases.items():
        assert space.start_of(name)["outcome"] in ("miss", "trial", "hit")
        variable, site, path = json.loads(space.kubectl("exec", name, "-c", "engine", "--", "python3", "-c", script))
        assert (variable, site) == (f"/warmstart/hook:{kept}", "ran")
        assert ":".join(path[1:]).startswith(variable)


@pytest.mark.thorough
def test_qos_class_and_gpu_count_stay_as_they_were_and_a_quota_is_met(cluster, space):
    limits = {"cpu": "100m", "memory": "128Mi"}
    cases = {
        "BestEffort": {},
        "Burstable": {"requests": {"cpu": "10m"}, "limits": {"nvidia.com/gpu": "2"}},
        "Guaranteed": {"limits": limits},
    }

    def admitted(resources):
        body = json.dumps(pod("dry", toy(container={"resources": resources})))
        return json.loads(space.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", stdin=body))

    for qos, resources in cases.items():
        found = admitted(resources)
        assert found["metadata"]["labels"]["warmstart.dev/injected"] == "true"
        assert found["status"]["qosClass"] == qos
        assert "nvidia.com/gpu" not in json.dumps(found["spec"]["initContainers"])
    hard = {"limits.cpu": "4", "limits.memory": "4Gi", "requests.cpu": "4", "requests.memory": "4Gi"}
    space.apply(manifest("v1", "ResourceQuota", "quota", spec={"hard": hard}))
    space.until(lambda: space.get("resourcequota", "quota").get("status", {}).get("used"))
    assert admitted({"limits": limits, "requests": {"cpu": "10m"}})["status"]["qosClass"] == "Burstable"


@pytest.mark.thorough
def test_a_job_ends_with_its_own_exit_code_and_a_statefulset_on_the_host_network_tries_its_cache(space):
    # On the host's network a pod does not resolve the cluster's names, so it needs the store's address, as for real S3.
    address = space.cluster.get("service", "s3", "-n", "storage")["spec"]["clusterIP"]
    cache = space.cache({"endpoint": f"http://{address}:9000"})
    job = {"backoffLimit": 0, "template": toy(cache, exit=7, labels={"app": "batch"}, spec={"restartPolicy": "Never"})}
    space.apply(manifest("batch/v1", "Job", "batch", spec=job))
    space.until(lambda: condition(space.get("job", "batch"), "Failed"), "the Job ends")
    (ended,) = space.items("pods", "-l", "app=batch")
    assert ended["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 7
    assert note(ended, "warmstart.dev/published")["result"] == "published"

    template = toy(cache, labels={"app": "set"}, spec={"hostNetwork": True}, container={"env": []})
    space.apply(
        manifest(
            "apps/v1", "StatefulSet", "set", spec={"selector": {"matchLabels": {"app": "set"}}, "template": template}
        )
    )
    space.until(lambda: space.pods("set"))
    found = space.start_of("set-0")
    assert (found["reason"], found["key"]) == ("trial-passed", note(ended)["key"])


@pytest.mark.thorough
def test_a_pod_where_the_hook_never_ran_says_so(space):
    container = {"command": ["sleep", "600"], "readinessProbe": {"exec": {"command": ["true"]}}}
    found = space.run("idle", toy(container=container, spec={"terminationGracePeriodSeconds": 1}))
    assert (found["outcome"], found["reason"]) == ("skipped", "hook-never-ran")
    assert "No engine reached the hook" in space.kubectl("describe", "pod", "idle")


@pytest.mark.thorough
def test_deployments_are_told_what_is_wrong_and_their_specs_are_left_alone(space):
    misplaced = toy()
    annotations = misplaced["metadata"].pop("annotations")
    unclear = toy()
    unclear["spec"]["containers"].append({"name": "other", "image": ENGINE_IMAGE})
    space.apply(deployment("misplaced", misplaced, 0, annotations=annotations), deployment("unclear", unclear))

    assert "Move it to spec.template" in space.report_becomes("misplaced", "AnnotationMisplaced")
    message = space.report_becomes("unclear", "PodsNotInjected")
    assert "1 not injected (no-engine-container)" in message
    assert "warmstart.dev/container" in message
    for name in ("misplaced", "unclear"):
        metadata = space.get("deployment", name, "--show-managed-fields")["metadata"]
        assert (metadata["generation"], metadata.get("finalizers")) == (1, None)
        ours = [each for each in metadata["managedFields"] if not each["manager"].startswith("kube")]
        assert [list(each["fieldsV1"]) for each in ours] == [["f:status"]]

    space.kubectl("annotate", "deployment", "misplaced", "warmstart.dev/cache-")
    space.until(lambda: not condition(space.get("deployment", "misplaced"), "warmstart.dev/Warm"), "the warning goes")
