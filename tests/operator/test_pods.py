import json

import pytest

from warmstart_operator.injection.pauses import Pauses
from warmstart_operator.jobs import engine_jobs
from warmstart_operator.jobs.engine_jobs import Stage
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


@pytest.mark.parametrize("label", [LWS + "name", "ray.io/cluster", "nvidia.com/dynamo-component"])
def test_no_job_copies_a_pod_that_would_join_peers_or_a_router(label):
    assert pods.can_run_alone(pod({"app": "llm"}))
    assert not pods.can_run_alone(pod({label: "x"}))


@pytest.mark.parametrize(
    ("outcome", "reason", "published", "stage"),
    [
        ("miss", "no-entry", None, Stage.WAITING),
        ("miss", "no-entry", "lease-held", Stage.WAITING),
        ("miss", "cold-retry", "published", Stage.BUILT),
        ("miss", "uncacheable", "blocked", Stage.FAILED),
        ("failed", "warm-crash", None, Stage.WAITING),
        ("failed", "compile-failure", None, Stage.FAILED),
        ("trial", "probe-inconclusive", None, Stage.FAILED),
        ("trial", "trial-passed", None, Stage.PROVEN),
    ],
)
def test_a_jobs_progress_follows_its_pods_notices(outcome, reason, published, stage):
    start = {"outcome": outcome, "reason": reason, "message": "", "start": "a" * 16}
    publication = {"start": "a" * 16, "key": "b" * 64, "result": published}
    notes = {"warmstart.dev/start": json.dumps(start), "warmstart.dev/published": json.dumps(publication)}
    assert engine_jobs.progress({}, [pod(annotations=notes)]).stage is stage


def test_a_pause_is_one_namespaces_and_one_images_until_three_namespaces_have_it():
    one = Pauses("agent:1", {"a": 10})
    assert one.cover("a", "agent:1", 9)
    assert not any([one.cover("b", "agent:1", 9), one.cover("a", "agent:2", 9), one.cover("a", "agent:1", 11)])
    assert Pauses("agent:1", dict.fromkeys("abc", 10)).cover("d", "agent:1", 9)
