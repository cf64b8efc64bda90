import json

import msgspec
import pytest

from tests.operator.kube.test_pods import pod
from warmstart_operator.jobs import progress
from warmstart_operator.jobs.progress import Expected, Stage
from warmstart_operator.kube.client import timestamp

KEY, OTHER_KEY, CANDIDATE, OLDER = "a" * 64, "b" * 64, "c" * 16, "d" * 16
NOW = 1_800_000_000


def of(*its_pods, expected=None, ended=None, is_annotated=True):
    """The progress of one Job for each pod. Several are a group."""
    notes = {"warmstart.dev/candidate": msgspec.json.encode(expected).decode()} if expected else {}
    notes |= {"warmstart.dev/size": str(len(its_pods))} if its_pods[1:] else {}
    failed = {"type": "Failed", "status": "True", "lastTransitionTime": timestamp(NOW - (ended or 0))}
    jobs = []
    for number, each in enumerate(its_pods):
        annotations = {"warmstart.dev/cache": "default"} if is_annotated or number else {}
        job = {"metadata": {"uid": str(number), "annotations": notes}, "status": {"conditions": [failed] * bool(ended)}}
        jobs.append({**job, "spec": {"template": {"metadata": {"annotations": annotations}, "spec": each["spec"]}}})
        each["metadata"]["labels"]["batch.kubernetes.io/controller-uid"] = str(number)
    return progress.of_round(jobs, its_pods, NOW)


def member(text="", *, ago=60, scheduled=60):
    """`text` is an outcome, its reason and a publication's result."""
    start = dict(zip(("outcome", "reason"), text.split(), strict=False))
    notes = {"warmstart.dev/start": json.dumps({**start, "message": "", "start": OLDER, "at": NOW - ago})}
    notes["warmstart.dev/published"] = json.dumps({"start": OLDER, "key": KEY, "result": "".join(text.split()[2:])})
    state = {"status": "True", "lastTransitionTime": timestamp(NOW - scheduled)}
    state = state if scheduled else {"status": "False", "reason": "Unschedulable"}
    return {**pod(annotations=notes), "status": {"conditions": [{"type": "PodScheduled", **state}]}}


@pytest.mark.parametrize(
    ("members", "more", "stage"),
    [
        ([member("hit validated"), member("trial trial-passed")], {}, Stage.PROVEN),
        ([member(), member("trial trial-passed")], {}, Stage.WAITING),
        ([member("hit validated"), member("miss no-entry published")], {}, Stage.BUILT),
        ([member("miss no-entry"), member("miss no-entry published")], {}, Stage.WAITING),
        ([member("failed cold-failure"), member("failed warm-crash")], {}, Stage.RETRY),
        ([member("failed cold-failure", ago=5), member()], {}, Stage.WAITING),
        ([member("failed cold-failure"), member()], {}, Stage.FAILED),
        ([member("miss no-entry"), member("trial trial-passed")], {"ended": 5}, Stage.WAITING),
        ([member("miss no-entry"), member("trial trial-passed")], {"ended": 60}, Stage.RETRY),
        ([member(), member(scheduled=0)], {}, Stage.UNSCHEDULABLE),
        ([member(scheduled=400), member(scheduled=0)], {}, Stage.FAILED),
        ([member(scheduled=0), member(scheduled=0)], {}, Stage.UNSCHEDULABLE),
        ([member(), member("hit validated")], {"is_annotated": False}, Stage.PROVEN),
        ([member("skipped hook-never-ran"), member("hit validated")], {}, Stage.PROVEN),
        ([member("hit validated"), member("skipped hook-never-ran")], {}, Stage.FAILED),
        ([member("skipped hook-never-ran"), member("skipped hook-never-ran")], {}, Stage.FAILED),
    ],
)
def test_a_group_has_come_as_far_as_its_slowest_pod_and_fails_together(members, more, stage):
    assert of(*members, **more).stage is stage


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
    assert of(pod(annotations=notes)).stage is stage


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
    assert of(pod(annotations={"warmstart.dev/start": json.dumps(start)}), expected=expected).stage is stage


def test_the_kubelets_message_about_a_container_is_not_passed_on():
    waiting = {"reason": "RunContainerError", "message": 'exec: "serve --api-key SECRET": not found'}
    status = {"containerStatuses": [{"name": "engine", "state": {"waiting": waiting}}]}
    body = {"metadata": {"name": "p", "creationTimestamp": "", "labels": {"warmstart.dev/injected": "true"}}}
    body |= {"spec": {"containers": [{"name": "engine", "volumeMounts": [{"name": "warmstart"}]}]}, "status": status}
    message = of(body).message
    assert message == "The pod is starting: RunContainerError; `kubectl describe pod p` says why"


def test_a_group_whose_init_container_fails_is_not_started_again_and_the_container_is_named():
    ended = {"name": "download", "state": {"terminated": {"exitCode": 1, "finishedAt": timestamp(NOW - 60)}}}
    found = of(member(), {**pod(), "status": {"phase": "Failed", "initContainerStatuses": [ended]}}, ended=60)
    assert (found.stage, found.container, "download ended with code 1" in found.message) == (
        Stage.FAILED,
        "download",
        True,
    )
