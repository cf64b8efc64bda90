"""What `prewarm` does with no cluster."""

import json

import pytest
import yaml

from harness.cluster import manifest
from harness.tools import ROOT
from harness.workloads import deployment, leader_worker_set, toy


def as_yaml(*documents):
    return "---\n# Source: chart/templates/empty.yaml\n---\n" + yaml.safe_dump_all(documents)


def test_it_says_what_it_cannot_do_before_it_looks_for_a_cluster(warmstart):
    def error(*documents):
        return warmstart("prewarm", "-f", "-", stdin=as_yaml(*documents), code=3).stderr

    on_a_tpu = toy(container={"resources": {"limits": {"google.com/tpu": "4"}}})
    assert "google.com/tpu is not an NVIDIA or AMD GPU; remove the annotation" in error(
        leader_worker_set("a", on_a_tpu)
    )
    assert "set KUBECONFIG" in error(deployment("a", toy()))
    assert "pass --cache" in error(deployment("a", {"metadata": {"labels": {}}, "spec": toy()["spec"]}))
    assert "absent.yaml: No such file" in warmstart("prewarm", "-f", "absent.yaml", code=3).stderr


def test_a_dry_run_prints_the_objects_for_a_whole_release(warmstart):
    sources = [{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "token"}}]
    release = as_yaml(
        manifest("v1", "ConfigMap", "settings", data={"on": "yes"}),
        manifest("v1", "Secret", "token", stringData={"token": "hunter2"}),
        deployment("router", {"metadata": {"labels": {}}, "spec": toy()["spec"]}),
        leader_worker_set("prefill", toy(), toy()),
        deployment("decode", toy(container={"envFrom": sources}), 8),
        {**deployment("other", toy()), "kind": "RayService"},
    )
    done = warmstart("prewarm", "-f", "-", "-n", "team", "--dry-run", stdin=release, code=1)
    made = list(yaml.safe_load_all(done.stdout))
    assert [each["kind"] for each in made] == ["Job", "Job", "Service", "Job", "ConfigMap"]
    assert ({each["metadata"]["namespace"] for each in made}, made[-1]["data"]) == ({"team"}, {"on": "yes"})
    assert "Deployment/decode uses Secret/token from the cluster" in done.stderr
    assert "RayService/other: No Job can pre-warm it" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("example", "jobs"), [("leaderworkerset", 2), ("prefill-decode", 2), ("statefulset", 2), ("sglang", 1)]
)
def test_each_example_gets_a_plan(warmstart, example, jobs):
    done = warmstart("prewarm", "-f", ROOT / f"deploy/examples/{example}.yaml", "--dry-run", "--json")
    assert [each["kind"] for each in json.loads(done.stdout)["items"]].count("Job") == jobs


def test_cache_reaches_no_workload_but_an_engine(warmstart):
    def plain(name, image, *command):
        container = {"name": "main", "image": image, "command": list(command)}
        return deployment(name, {"metadata": {"labels": {}}, "spec": {"containers": [container]}})

    routers = (
        plain("a", "lmsysorg/sglang", "python", "-m", "sglang_router.launch_router"),
        plain("b", "lmsysorg/sgl-model-gateway"),
        plain("c", "vllm/vllm-router"),
    )
    release = as_yaml(plain("llm", "vllm/vllm-openai"), {**plain("migration", "postgres"), "kind": "Job"}, *routers)
    assert warmstart("prewarm", "-f", "-", "--cache=a", "--dry-run", stdin=release).stdout.count("kind: Job") == 1


@pytest.mark.parametrize(
    "spec", [{"topologySpreadConstraints": {"maxSkew": 1}}, {"affinity": {"podAffinity": {"a": [None]}}}]
)
def test_a_malformed_field_is_named(warmstart, spec):
    release = as_yaml(leader_worker_set("llm", toy(spec=spec)))
    assert next(iter(spec)) in warmstart("prewarm", "-f", "-", "--dry-run", stdin=release, code=3).stderr
