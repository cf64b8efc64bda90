import pytest

from warmstart_operator.kube import pods

LWS = "leaderworkerset.sigs.k8s.io/"


def pod(labels=None, owner=None, annotations=None, status=None, **metadata):
    owners = [dict(zip(("kind", "name"), owner.split("/"), strict=True), controller=True)] if owner else []
    metadata |= {"name": "p", "namespace": "n", "creationTimestamp": "", "ownerReferences": owners}
    metadata |= {"labels": labels or {}, "annotations": annotations or {}}
    return {"metadata": metadata, "spec": {"containers": [{"name": "engine"}]}, "status": status or {}}


@pytest.mark.parametrize(
    ("body", "workload"),
    [
        (pod({"pod-template-hash": "5d9"}, "ReplicaSet/llm-5d9"), "Deployment/llm"),
        (pod({LWS + "name": "big"}, "StatefulSet/big-0"), "LeaderWorkerSet/big"),
        (pod(owner="Job/nightly-29000000"), "CronJob/nightly"),
        (pod(owner="RayCluster/ray"), "RayCluster/ray"),
        (pod({"warmstart.dev/job": "x"}, "Job/j", {"warmstart.dev/workload": "Deployment/llm"}), "Deployment/llm"),
        (pod(), "Pod/p"),
    ],
)
def test_a_workloads_name_outlives_its_pods(body, workload):
    assert pods.workload(body) == workload


@pytest.mark.parametrize(
    ("body", "leaving"),
    [
        (pod(), False),
        (pod(deletionTimestamp="now"), True),
        (pod(status={"conditions": [{"type": "DisruptionTarget", "status": "True"}]}), True),
        (pod({LWS + "name": "big"}, deletionTimestamp="now"), True),
        (
            pod({LWS + "name": "big"}, status={"containerStatuses": [{"restartCount": 1}]}, deletionTimestamp="now"),
            False,
        ),
    ],
)
def test_a_pod_that_is_deleted_for_its_own_crash_is_not_excused(body, leaving):
    assert pods.is_leaving(body) is leaving


@pytest.mark.parametrize(
    "engine",
    [
        {"command": ["python3", "-m", "sglang.launch_server"]},
        {"command": ["sh", "-c"], "args": ["exec sglang serve --model-path m"]},
        {"args": ["-m", "dynamo.sglang"]},
        {"image": "team/sglang:1"},
        {"name": "sglang"},
    ],
)
def test_sglang_is_found_beside_a_proxy(engine):
    engine = {"name": "b", **engine}
    assert pods.choose_engine({"spec": {"containers": [{"name": "a", "image": "envoy"}, engine]}}) is engine


def test_sglang_is_found_beside_its_router_in_the_same_image():
    router, engine = (
        {"name": name, "image": "team/sglang", "command": ["python3", "-m", module]}
        for name, module in (("a", "sglang_router.launch_router"), ("b", "sglang.launch_server"))
    )
    assert pods.choose_engine({"spec": {"containers": [router, engine]}}) is engine
