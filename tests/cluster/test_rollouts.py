"""How many pods of a rollout compile, and the examples that pre-warm one from Git."""

import json
import shutil
from collections import Counter

import pytest
import yaml

from harness.cluster import ENGINE_IMAGE
from harness.tools import ROOT
from harness.workloads import deployment, note, toy

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("cluster")]

EXAMPLES = ROOT / "deploy/examples"
OUR_IMAGE = "localhost/warmstart:1"
READY = {"readinessProbe": {"httpGet": {"path": "/", "port": 8000}, "periodSeconds": 1}}


def rolled_out(space, name, count):
    """The start of each pod, once all are new and ready."""
    space.kubectl("rollout", "status", f"deployment/{name}", "--timeout=300s")
    space.until(lambda: len(space.pods(name)) == count)
    return [space.start_of(pod) for pod in space.pods(name)]


def outcomes(starts):
    return Counter(start["outcome"] for start in starts)


@pytest.mark.thorough
def test_six_pods_start_warm_on_a_candidate_and_a_changed_flag_borrows(space):
    def six(batch, replicas=6):
        space.apply(deployment("model", toy(batch=batch, weights_seconds=15, container=READY), replicas))
        return rolled_out(space, "model", replicas)

    six(1, 1)
    space.publication(space.pods("model")[0])
    assert outcomes(six(1)) == {"miss": 1, "trial": 5}

    starts = six(2)
    cold = [start for start in starts if start["outcome"] == "miss"]
    # A rolling update of six begins with three pods, and adds more only as those get ready.
    assert 1 <= len(cold) <= 4, outcomes(starts)
    assert all("it borrowed 1 file of Triton" in start["message"] for start in cold)
    assert set(outcomes(starts)) <= {"miss", "trial", "hit"}
    print("after a changed flag:", outcomes(starts))

    explained = space.warmstart("explain", "deploy/model").stdout
    assert any(line.split()[:1] == ["weights"] and 15 <= float(line.split()[1]) < 20 for line in explained.splitlines())


@pytest.mark.thorough
def test_a_bad_candidate_costs_each_of_twenty_pods_one_start_at_most(space):
    template = toy(space.cache(validation="Canary"), fault="wrong", weights_seconds=15)
    space.apply(deployment("model", template))
    space.publication(first := space.until(lambda: space.pods("model"))[0])
    space.apply(deployment("model", template, 21))
    burst = space.until(lambda: len(space.pods("model")) == 21 and set(space.pods("model")) - {first})
    space.until(lambda: all(note(space.get("pod", n)).get("outcome") == "miss" for n in burst), "all serve", 420)
    histories = [[start["outcome"] for start in space.starts(name)] for name in burst]
    assert ["failed", "miss"] in histories
    assert all(history in (["failed", "miss"], ["miss"]) for history in histories), histories
    assert {tuple(space.ask(name)["answer"]) for name in burst} == {(-1.5, -1.5)}


def toy_command(model):
    return ["env", "TOY_PORT=8000", "TOY_HOST=0.0.0.0", f"TOY_MODEL={model}", "python3", "/opt/toy_engine.py"]


@pytest.mark.thorough
def test_the_helm_example_upgrades_with_no_cold_pod(spaces, tmp_path):
    space = spaces(restricted=True)

    def upgrade(model):
        values = {"warmstartImage": OUR_IMAGE, "image": ENGINE_IMAGE, "resources": None}
        (tmp_path / "values.json").write_text(json.dumps(values | {"command": toy_command(model)}))
        chart = ("model", EXAMPLES / "helm-prewarm", "-f", tmp_path / "values.json")
        space.cluster.run("helm", "upgrade", "--install", *chart, "-n", space.name)
        return outcomes(rolled_out(space, "model", 2))

    assert upgrade("first")["miss"]
    assert upgrade("second") == {"hit": 2}


@pytest.mark.thorough
def test_the_argo_cd_example_syncs_with_no_cold_pod(spaces, tmp_path):
    """Argo CD itself is absent. The test applies the hooks wave by wave, and then the rest, as it does."""
    space = spaces(restricted=True)
    folder = shutil.copytree(EXAMPLES / "argocd-prewarm", tmp_path / "application")
    body = yaml.safe_load((folder / "deployment.yaml").read_text())
    body["spec"]["replicas"] = 6
    body["spec"]["template"]["spec"]["containers"][0] |= {
        "image": ENGINE_IMAGE,
        "command": toy_command("new"),
        "resources": {},
    }
    (folder / "deployment.yaml").write_text(yaml.safe_dump(body))
    with (folder / "kustomization.yaml").open("a") as file:
        file.write("images: [{name: warmstart, newName: localhost/warmstart, newTag: '1'}]\n")

    def stage(document):
        notes = document["metadata"].get("annotations", {})
        return notes.get("argocd.argoproj.io/hook"), notes.get("argocd.argoproj.io/sync-wave", "0")

    documents = list(yaml.safe_load_all(space.cluster.kubectl("kustomize", folder)))
    for wave in ("-1", "0"):
        space.apply(*(each for each in documents if stage(each) == ("PreSync", wave)))
    space.kubectl("wait", "job/prewarm", "--for=condition=Complete", "--timeout=180s")
    space.apply(*(each for each in documents if stage(each)[0] is None))
    assert outcomes(rolled_out(space, "qwen", 6)) == {"hit": 6}
