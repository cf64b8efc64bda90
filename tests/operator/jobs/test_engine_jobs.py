import json

import pytest

from tests.operator.kube.test_pods import LWS, pod
from warmstart_operator.jobs import engine_jobs
from warmstart_operator.jobs.engine_jobs import Expected, Stage

KEY, OTHER_KEY, CANDIDATE, OLDER = "a" * 64, "b" * 64, "c" * 16, "d" * 16


@pytest.mark.parametrize("label", [LWS + "name", "ray.io/cluster", "nvidia.com/dynamo-component"])
def test_no_job_copies_a_pod_that_would_join_peers_or_a_router(label):
    assert not engine_jobs.why_not_alone(pod({"app": "llm"}))
    assert "peers" in engine_jobs.why_not_alone(pod({label: "x"}))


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
def test_a_jobs_progress_follows_its_pods_annotations(outcome, reason, published, stage):
    start = {"outcome": outcome, "reason": reason, "message": "", "start": "a" * 16}
    publication = {"start": "a" * 16, "key": "b" * 64, "result": published}
    notes = {"warmstart.dev/start": json.dumps(start), "warmstart.dev/published": json.dumps(publication)}
    assert engine_jobs.progress({}, [pod(annotations=notes)]).stage is stage


def test_a_statefulsets_own_claim_rules_out_a_job_for_its_pod_and_for_its_template():
    def with_claim(claim):
        body = pod({"statefulset.kubernetes.io/pod-name": "p"})
        body["spec"]["volumes"] = [{"name": "models", "persistentVolumeClaim": {"claimName": claim}}]
        return body

    owner = {"kind": "StatefulSet", "spec": {"volumeClaimTemplates": [{"metadata": {"name": "models"}}]}}
    assert "volumeClaimTemplates" in engine_jobs.why_not_alone(with_claim("models-p"))
    assert engine_jobs.why_not_alone(pod(), owner) == engine_jobs.why_not_alone(with_claim("models-p"))
    assert not engine_jobs.why_not_alone(with_claim("shared-models"))
    assert not engine_jobs.why_not_alone(pod(), {"kind": "StatefulSet", "spec": {}})


@pytest.mark.parametrize(
    ("expected", "outcome", "reason", "key", "generation", "stage"),
    [
        (Expected(KEY, CANDIDATE), "trial", "trial-passed", KEY, CANDIDATE, Stage.PROVEN),
        (Expected(KEY, CANDIDATE), "hit", "validated", KEY, CANDIDATE, Stage.PROVEN),
        (Expected(KEY, CANDIDATE), "hit", "validated", KEY, OLDER, Stage.FAILED),
        (Expected(KEY, CANDIDATE), "hit", "validated", OTHER_KEY, CANDIDATE, Stage.FAILED),
        (Expected(KEY, CANDIDATE), "miss", "no-entry", OTHER_KEY, "", Stage.FAILED),
        (Expected(KEY), "trial", "trial-passed", KEY, OLDER, Stage.PROVEN),
        (Expected(KEY), "hit", "validated", OTHER_KEY, OLDER, Stage.FAILED),
        (Expected(KEY), "miss", "no-entry", OTHER_KEY, "", Stage.WAITING),
    ],
)
def test_a_job_proves_only_its_own_key_and_generation(expected, outcome, reason, key, generation, stage):
    start = {"outcome": outcome, "reason": reason, "message": "", "key": key, "generation": generation}
    job = engine_jobs.job_for(pod(), "job", "label", "Pod/p", 60, expected)
    assert engine_jobs.progress(job, [pod(annotations={"warmstart.dev/start": json.dumps(start)})]).stage is stage


def test_the_kubelets_message_about_a_container_is_not_passed_on():
    waiting = {"reason": "RunContainerError", "message": 'exec: "serve --api-key SECRET": not found'}
    status = {"containerStatuses": [{"name": "engine", "state": {"waiting": waiting}}]}
    body = {"metadata": {"name": "p", "creationTimestamp": "", "labels": {"warmstart.dev/injected": "true"}}}
    body |= {"spec": {"containers": [{"name": "engine", "volumeMounts": [{"name": "warmstart"}]}]}, "status": status}
    message = engine_jobs.progress({}, [body]).message
    assert message == "The pod is starting: RunContainerError; `kubectl describe pod p` says why"
