"""Nothing that happens to the agent, and no Job of ours, takes a server's place."""

import json
import subprocess

import pytest

from harness.cluster import ENGINE_IMAGE, manifest
from harness.tools import DEV, missing
from harness.workloads import condition, deployment, hookless, pod, toy

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("cluster")]

READY = {"readinessProbe": {"httpGet": {"path": "/", "port": 8000}, "periodSeconds": 1}}


def readiness(space, name):
    """When the pod last became Ready, and its containers' restarts."""
    space.kubectl("wait", f"pod/{name}", "--for=condition=Ready", "--timeout=90s")
    found = space.get("pod", name)
    statuses = [*found["status"]["initContainerStatuses"], *found["status"]["containerStatuses"]]
    return condition(found, "Ready")["lastTransitionTime"], sum(each["restartCount"] for each in statuses)


@pytest.mark.thorough
def test_a_pod_stays_ready_while_its_agent_is_killed(space):
    def agent():
        return space.kubectl("exec", "server", "-c", "warmstart", "--", "cat", "/proc/1/task/1/children").strip()

    space.validate(toy())
    space.run("server", toy(container=READY))
    before = readiness(space, "server")
    for how in ("-KILL {}", "-SEGV {}", "-KILL -1", "-TERM 1"):
        pid = space.until(agent)
        space.kubectl("exec", "server", "-c", "warmstart", "--", "sh", "-c", f"kill {how.format(pid)}")
        space.until(lambda pid=pid: agent() not in ("", pid), "the agent is back")
    assert readiness(space, "server") == before == (before[0], 0)
    space.kubectl("exec", "server", "-c", "engine", "--", "sh", "-c", "kill 1")
    assert space.history("server", 2)[1] == ("hit", "validated")
    space.kubectl("delete", "pod", "server", "--grace-period=60", "--timeout=30s")


@pytest.mark.thorough
def test_a_cache_that_outgrows_the_agents_memory_restarts_no_container(space):
    space.validate(toy(kernel_bytes=200 << 20))
    small = {"warmstart.dev/agent-resources": '{"limits": {"memory": "64Mi"}}'}
    resources = {"resources": {"requests": {"cpu": "10m"}}, **READY}
    start = space.run("server", toy(kernel_bytes=200 << 20, annotations=small, container=resources))
    assert (start["reason"], readiness(space, "server")[1]) == ("agent-memory", 0)
    control = space.kubectl(
        "exec", "server", "-c", "warmstart", "--", "cat", "/sys/fs/cgroup/memory/memory.oom_control"
    )
    assert "oom_kill 0" in control


@pytest.mark.thorough
def test_an_agent_image_for_another_architecture_is_treated_as_a_failed_pull(cluster, space, tmp_path):
    """The image's programs are marked as arm64's, and so cannot be executed here."""
    if not cluster.on_node:
        missing("the packaged cluster, whose node this test changes")
    script = f"""
        b() {{ buildah --root {DEV}/buildah --runroot {DEV}/buildah-run "$@"; }}
        container=$(b from --pull-never localhost/warmstart:1)
        b run --isolation chroot --user 0 "$container" sh -ec '
            for program in $(realpath /bin/sh /usr/bin/python3); do
                cp $program /new; printf "\\267" | dd of=/new bs=1 seek=18 conv=notrunc; mv /new $program
            done'
        b commit -q --rm --format docker "$container" docker-archive:{tmp_path}/foreign.tar:localhost/foreign:1
    """
    subprocess.run(["bash", "-ec", script], check=True)
    cluster.run("ctr", "-n", "k8s.io", "images", "import", tmp_path / "foreign.tar")
    try:
        cluster.use_agent_image("localhost/foreign:1")
        space.apply(deployment("model", hookless()))
        space.kubectl("rollout", "status", "deployment/model", "--timeout=120s")
        assert "does not run on this node" in space.told("WarmstartReplaced")[0]
        assert "injection-paused" in space.report_becomes("model", "PodsNotInjected")
    finally:
        cluster.use_agent_image("localhost/warmstart:1")


@pytest.mark.thorough
def test_an_engine_that_is_a_native_sidecar_is_validated_by_a_job_and_hits(space):
    template = toy(space.cache(validation="Job"), annotations={"warmstart.dev/container": "engine"})
    relay = {"name": "relay", "image": ENGINE_IMAGE, "command": ["sleep", "600"]}
    engine = {**template["spec"]["containers"][0], "restartPolicy": "Always"}
    template["spec"] |= {"initContainers": [engine], "containers": [relay], "terminationGracePeriodSeconds": 1}
    space.apply(deployment("model", template))
    space.state_becomes(space.start_of(space.until(lambda: space.pods("model"))[0])["key"], "Validated")
    assert space.start_of(space.next_pod("model"))["outcome"] == "hit"


@pytest.mark.thorough
def test_a_pod_that_its_engine_fills_is_admitted_and_hits(space):
    whole = {"resources": {kind: {"cpu": "500m", "memory": "512Mi"} for kind in ("requests", "limits")}}
    asks = {"warmstart.dev/agent-resources": json.dumps({"requests": {"memory": "128Mi"}})}
    space.validate(toy(container=whole, spec=whole))
    assert space.run("asking", toy(container=whole, spec=whole, annotations=asks))["outcome"] == "hit"


@pytest.mark.thorough
def test_no_job_is_made_under_a_queue_or_for_a_download_folder_that_it_could_not_write(cluster, space):
    disk = {"accessModes": ["ReadWriteMany"], "storageClassName": space.name}
    volume = {**disk, "capacity": {"storage": "1Gi"}, "hostPath": {"path": f"/var/lib/{space.name}"}}
    claim = {**disk, "resources": {"requests": {"storage": "1Gi"}}}
    cache, shared = space.cache(validation="Job"), {"name": "hub", "persistentVolumeClaim": {"claimName": "hub"}}
    downloading = toy(cache, model="b", spec={"volumes": [shared]})
    engine = downloading["spec"]["containers"][0]
    engine["env"].append({"name": "FLAGS", "value": "--download-dir /hub"})
    engine["volumeMounts"] = [{"name": "hub", "mountPath": "/hub"}]
    space.apply(
        manifest("v1", "PersistentVolume", space.name, spec=volume),
        manifest("v1", "PersistentVolumeClaim", "hub", spec=claim),
        pod("queued", toy(cache, model="a", labels={"kueue.x-k8s.io/queue-name": "team"})),
        pod("downloading", downloading),
    )
    told = space.until(lambda: len(found := space.told("WarmstartNoJob")) == 2 and " ".join(found))
    assert ("in the queue of kueue" in told, "--download-dir" in told, space.items("jobs")) == (True, True, [])
    cluster.kubectl("delete", "pv", space.name, "--wait=false")


@pytest.mark.thorough
def test_a_replica_that_the_agents_quota_keeps_out_is_explained_and_the_remedy_works(space):
    space.apply(manifest("v1", "ResourceQuota", "team", spec={"hard": {"limits.memory": "1536Mi"}}))
    space.until(lambda: space.get("resourcequota", "team").get("status", {}).get("used"))
    template = hookless()
    template["spec"]["containers"][0]["resources"] = {"limits": {"memory": "512Mi"}}
    space.apply(deployment("model", template))
    space.kubectl("rollout", "status", "deployment/model", "--timeout=90s")
    space.kubectl("scale", "deployment/model", "--replicas=3")
    assert "agents hold 256Mi of limits.memory" in space.report_becomes("model", "AgentsHoldQuota")
    space.kubectl("delete", "pods", "-l", "warmstart.dev/injected=true")
    space.kubectl("rollout", "status", "deployment/model", "--timeout=120s")
