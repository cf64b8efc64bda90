"""Pre-warm and validation of servers that span pods. The engine is the toy, whose pods meet over the cluster's DNS."""

import json
import signal
import subprocess
import sys

import pytest
import yaml

from harness.cluster import manifest
from harness.workloads import deployment, headless_service, leader_worker_set, statefulset, toy

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("cluster")]

OURS = ("-l", "warmstart.dev/job")
ORDINAL = {"name": "RANK", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['apps.kubernetes.io/pod-index']"}}}


def half(cache="default", rank="$(LWS_WORKER_INDEX)", leader="$(LWS_LEADER_ADDRESS)", gpus=0, **settings):
    template = toy(cache, nodes=2, node_rank=rank, leader=f"{leader}:7000", **settings)
    [engine] = template["spec"]["containers"]
    engine |= {"command": ["python3", "/opt/toy_server/serve.py"], "env": [ORDINAL, *engine["env"]]}
    engine |= {"resources": {"limits": {"nvidia.com/gpu": str(gpus)}}} if gpus else {}
    return template


def two_pod_set(name, cache="default", **settings):
    return statefulset(name, half(cache, "$(RANK)", f"{name}-0.{name}", **settings), 2)


def outcomes(space, names):
    return [space.start_of(name)["outcome"] for name in names]


def nothing_is_left(space, seconds=90):
    space.until(lambda: not space.items("jobs,pods,services,configmaps", *OURS), "the copy is gone", seconds)


@pytest.mark.thorough
def test_a_release_is_prewarmed_side_by_side_and_all_its_pods_then_hit(space):
    prefill, decode = leader_worker_set("prefill", half(model="prefill")), two_pod_set("decode", model="decode")
    release = yaml.safe_dump_all([prefill, headless_service("decode"), decode])
    done = space.warmstart("prewarm", "-f", "-", stdin=release)
    assert [line.partition(":")[0] for line in done.stdout.splitlines()] == [
        "LeaderWorkerSet/prefill is warm",
        "StatefulSet/decode is warm",
    ]
    assert done.stderr.index("StatefulSet/decode warmstart-") < done.stderr.index("trial-passed")

    space.apply(headless_service("decode"), decode)
    names = space.play_group(prefill)
    space.until(lambda: len(space.pods("decode")) == 2)
    assert outcomes(space, [*names, "decode-0", "decode-1"]) == ["hit"] * 4
    nothing_is_left(space)


@pytest.mark.thorough
def test_what_is_warm_costs_one_start(space):
    release = json.dumps(leader_worker_set("llm", half(), half(import_seconds=1)))
    space.warmstart("prewarm", "-f", "-", stdin=release)
    again = space.warmstart("prewarm", "-f", "-", stdin=release).stderr
    assert (again.count("Created the Job"), again.count("hit (validated)"), "miss" in again) == (1, 2, False)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["StatefulSet", "LeaderWorkerSet"])
def test_one_copy_validates_both_pods_caches_and_leaves_the_serving_ones_alone(space, kind):
    cache = space.cache(validation="Job")
    if kind == "StatefulSet":
        space.apply(headless_service("llm"), two_pod_set("llm", cache))
        names = space.until(lambda: len(space.pods("llm")) == 2 and space.pods("llm"))
    else:
        names = space.play_group(leader_worker_set("llm", half(cache)))
    for name in names:
        space.state_becomes(space.start_of(name)["key"], "Validated")
    assert len(space.until(lambda: space.told("WarmstartValidated"))) == 1
    assert [len(space.starts(name)) for name in names] == [1, 1]
    nothing_is_left(space)


@pytest.mark.thorough
@pytest.mark.parametrize("fault", ["crash", "wrong"])
def test_a_copy_finds_a_worker_s_bad_cache_and_no_serving_pod_loads_it(space, fault):
    cache = space.cache(validation="Job")
    group = leader_worker_set("llm", half(cache, fault=fault), half(cache))
    key = space.start_of(space.play_group(group)[1])["key"]
    space.until(lambda: space.entry(key).get("quarantines"), "the copy's cold retry convicts it", 150)
    assert outcomes(space, space.play_group(group, 1)) == ["miss", "miss"]


@pytest.mark.thorough
def test_a_cold_leader_answers_no_client_with_a_worker_s_wrong_kernel(space):
    space.warmstart("prewarm", "-f", "-", stdin=json.dumps(leader_worker_set("llm", half())))
    leader, _ = space.play_group(leader_worker_set("llm", half()))
    space.warmstart("delete", space.start_of(leader)["key"])
    leader, worker = space.play_group(leader_worker_set("llm", half(fault="wrong"), half()), 1)
    assert outcomes(space, [leader, worker])[0] == "miss"
    assert "The engine is ended" in space.start_of(leader)["message"]
    space.until(lambda: space.get("pod", leader)["status"]["phase"] == "Failed")
    assert "ending the engine" in (log := space.kubectl("logs", leader, "-c", "engine"))
    assert "toy: {" not in log, "its port never opened"


@pytest.mark.thorough
def test_two_groups_that_do_not_both_fit_take_turns(space, gpus):
    gpus(3)
    release = [leader_worker_set(name, half(model=name, gpus=1)) for name in ("first", "second")]
    assert space.warmstart("prewarm", "-f", "-", stdin=yaml.safe_dump_all(release)).stdout.count("is warm") == 2


@pytest.mark.thorough
def test_a_group_waits_for_a_later_workload_that_has_taken_one_of_its_gpus(space, gpus):
    gpus(2)
    single = toy(model="single", compile_seconds=60, container={"resources": {"limits": {"nvidia.com/gpu": "1"}}})
    release = yaml.safe_dump_all([leader_worker_set("group", half(gpus=1)), deployment("single", single)])
    done = space.warmstart("prewarm", "-f", "-", stdin=release)
    assert "The engine is compiling and warming up" in done.stderr
    assert (done.stdout.count("is warm"), "LeaderWorkerSet/group: There is no room" in done.stderr) == (2, True)


@pytest.mark.thorough
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_prewarm_that_is_interrupted_leaves_nothing(cluster, space, tmp_path, number):
    settings = manifest("v1", "ConfigMap", "settings", data={"TOY_COMPILE_SECONDS": "5"})
    template = half(container={"envFrom": [{"configMapRef": {"name": "settings"}}]})
    (file := tmp_path / "release.yaml").write_text(yaml.safe_dump_all([settings, leader_worker_set("llm", template)]))
    command = [*cluster.prefix, "timeout", "-s", number.name, "6", sys.executable, "-m", "warmstart_cli", "prewarm"]
    done = subprocess.run([*command, "-n", space.name, "-f", file], env=cluster.environment, capture_output=True)
    assert b"Created the Job" in done.stderr
    assert number is signal.SIGINT or len(space.items("jobs,services,configmaps", *OURS)) == 4
    nothing_is_left(space, 30 if number is signal.SIGINT else 150)


@pytest.mark.thorough
def test_a_pod_s_own_claim_becomes_a_volume_that_goes_with_the_job(cluster, space):
    disk = {"accessModes": ["ReadWriteOnce"], "storageClassName": space.name}
    volumes = [
        {**disk, "capacity": {"storage": "1Gi"}, "hostPath": {"path": f"/var/lib/{space.name}-{n}"}} for n in "01"
    ]
    space.apply(*(manifest("v1", "PersistentVolume", f"{space.name}-{n}", spec=each) for n, each in enumerate(volumes)))
    owner = {**deployment("llm", toy(container={"volumeMounts": [{"name": "own", "mountPath": "/models"}]}))}
    claim = {"metadata": {"name": "own"}, "spec": {**disk, "resources": {"requests": {"storage": "1Gi"}}}}
    owner = {**owner, "kind": "StatefulSet", "spec": {**owner["spec"], "volumeClaimTemplates": [claim]}}
    assert "is warm" in space.warmstart("prewarm", "-f", "-", stdin=json.dumps(owner)).stdout
    space.until(lambda: not space.items("persistentvolumeclaims"), "the claims are gone")
    cluster.kubectl("delete", "pv", f"{space.name}-0", f"{space.name}-1", "--wait=false")
