import pytest

from warmstart_operator.jobs import conflicts, copies
from warmstart_operator.jobs.servers import Server

SHARED = {"name": "models", "nfs": {"server": "nas", "path": "/"}}


def template(labels=None, annotations=None, engine=None, **spec):
    mounts = [{"name": "models", "mountPath": "/models/"}, {"name": "scratch", "mountPath": "/models/scratch"}]
    spec = {"containers": [{"name": "engine", "volumeMounts": mounts, **(engine or {})}], **spec}
    return {"metadata": {"labels": labels or {}, "annotations": annotations or {}}, "spec": spec}


@pytest.mark.parametrize(
    ("pod", "why"),
    [
        (template(resourceClaims=[{"name": "gpu", "resourceClaimName": "mine"}]), "ResourceClaim"),
        (template(resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}]), "ResourceClaim"),
        (template({"kueue.x-k8s.io/queue-name": "team"}), "queue"),
        (template(annotations={"kueue.x-k8s.io/workload": "job-1"}), "queue"),
        (template(schedulerName="volcano"), "the scheduler volcano"),
        (template({"kai.scheduler/queue": "team"}), "queue"),
    ],
)
def test_no_job_where_its_low_priority_would_not_make_it_give_way(pod, why):
    assert (why in conflicts.scheduler_in_the_way(pod), conflicts.scheduler_in_the_way(template())) == (True, "")


def test_a_prewarm_shares_no_running_pods_devices():
    claimed = template(resourceClaims=[{"name": "gpu", "resourceClaimName": "mine"}])
    own = template(resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}])
    assert "mine" in conflicts.claim_in_the_way(claimed["spec"], [claimed])
    assert conflicts.claim_in_the_way(own["spec"], [own]) == conflicts.claim_in_the_way(claimed["spec"], [own]) == ""


@pytest.mark.parametrize(
    ("engine", "is_refused"),
    [
        ({"args": ["--download-dir", "/models"]}, True),
        ({"args": ["--download_dir=/models/hub"]}, True),
        ({"command": ["sh", "-c", 'vllm serve m --download-dir \\\n  "/models/hub" --port 1']}, True),
        ({"args": ["--download-dir", "$(FOLDER)"]}, True),
        *(({"args": [f"--download-dir {each}"]}, True) for each in ("/models; x", "/models|x", "//models", "/$(A)")),
        ({"env": [{"name": "FLAGS", "value": "--download-dir /models"}]}, True),
        ({"args": ["--download-dir", "/models/scratch/hub"]}, False),
        ({"args": ["--download-dir", "/models-2"]}, False),
        ({"args": ["/models/llama"]}, False),
    ],
)
def test_no_job_makes_the_download_folder_read_only(engine, is_refused):
    assert ("--download-dir" in conflicts.volume_in_the_way(None, "", template(engine=engine), [SHARED])) == is_refused


def test_a_job_runs_an_engine_that_is_a_sidecar_without_the_pods_own_work():
    engine = {"name": "side", "command": ["vllm", "serve"]}
    inits = [{"name": "download"}, {**engine, "restartPolicy": "Always"}, {"name": "send-mail"}]
    [spec] = copies.of(Server("Pod/p", [template(initContainers=inits)]), copies.Round("team", "label"), 1).specs
    assert (spec["initContainers"], spec["containers"]) == (inits[:1], [engine])
