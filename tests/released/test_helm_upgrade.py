"""The upgrade that `docs/install.md` describes, from the first release's chart and image, in a cluster of its own."""

import subprocess

import pytest

from tests.released import first_release
from tests.support import cluster as clusters
from tests.support.tools import ROOT, TESTBED
from tests.support.workloads import Space, deployment, toy

pytestmark = [pytest.mark.cluster, pytest.mark.thorough, pytest.mark.xdist_group("cluster")]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    source = first_release.source()

    def install(cluster):
        subprocess.run([TESTBED / "images.sh", tmp_path / "old", source, first_release.COMMIT], check=True)
        cluster.load(tmp_path / "old/warmstart.tar")
        cluster.install(chart=source / "charts/warmstart", tag=first_release.COMMIT)

    monkeypatch.delenv("WARMSTART_TEST_CLUSTER", raising=False)
    with clusters.running(tmp_path, install) as found:
        yield found


def agent_tag(space, name):
    [agent] = [each for each in space.get("pod", name)["spec"]["initContainers"] if each["name"] == "warmstart"]
    return agent["image"].rpartition(":")[2]


def test_a_helm_upgrade_restarts_no_pod_loses_nothing_and_the_next_starts_hit(cluster):
    space = Space(cluster)
    key = space.validate(toy())
    space.apply(deployment("llm", toy()))
    [running] = space.until(lambda: space.pods("llm"))
    assert (space.start_of(running)["outcome"], agent_tag(space, running)) == ("hit", first_release.COMMIT)
    assert space.run("publisher", toy(model="other"))["outcome"] == "miss"
    assert space.publication("publisher") == "published"
    space.until(lambda: space.entry(key).get("hits") == 1, "the old controller mirrors the hit")
    space.kubectl("wait", f"pod/{running}", "--for=condition=Ready")
    pod, entry = space.get("pod", running), space.entry(key)
    signing_keys = cluster.get("secret", "-n", "warmstart", "warmstart-signing")["data"]

    cluster.kubectl("apply", "-f", ROOT / "deploy/crds.yaml")
    upgrade = ("helm", "upgrade", "warmstart", ROOT / "charts/warmstart", "-n", "warmstart")
    cluster.run(*upgrade, "--reset-then-reuse-values", "--set-string", "image.tag=1", "--wait")
    space.until(
        lambda: (
            {each["spec"]["containers"][0]["image"] for each in cluster.get("pods", "-n", "warmstart")["items"]}
            == {"localhost/warmstart:1"}
        ),
        "the old operator's pods are gone",
    )

    after = space.get("pod", running)
    assert (after["metadata"]["uid"], after["status"]) == (pod["metadata"]["uid"], pod["status"])
    assert cluster.get("secret", "-n", "warmstart", "warmstart-signing")["data"] == signing_keys

    space.kubectl("exec", running, "-c", "engine", "--", "sh", "-c", "kill 1")
    assert space.history(running, 2) == [("hit", "validated")] * 2
    replacement = space.next_pod("llm")
    assert (space.start_of(replacement)["outcome"], agent_tag(space, replacement)) == ("hit", "1")
    assert space.ask(replacement)["compiled"] == 0
    assert space.run("trial", toy(model="other"))["reason"] == "trial-passed"

    space.until(lambda: space.entry(key).get("hits") == 3, "the new controller mirrors both hits")
    assert all(space.entry(key)[name] == entry[name] for name in ("state", "generations", "evidence"))
    assert space.report_becomes("llm", "PodsWarm").startswith("Pods: 1 warm, 0 cold.")
    space.warmstart("verify")
