"""The command line against a real API server and the controller, with an administrator's rights and a team's."""

import json
import os
import subprocess
import sys
import time

import pytest

from tests.core.world import publish_bytecode
from warmstart.model.messages import Activity, Doing, PublishReport
from warmstart.reasons import Publication
from warmstart_operator.api.crds import REQUESTS
from warmstart_operator.kube.client import timestamp

pytestmark = [pytest.mark.apiserver, pytest.mark.s3, pytest.mark.usefixtures("controller")]


@pytest.fixture
def warmstart(plane):
    def run(*arguments, kubeconfig=plane.kubeconfig, code=0):
        command, environment = [sys.executable, "-m", "warmstart_cli", *arguments], {"KUBECONFIG": str(kubeconfig)}
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def as_team(plane, namespace):
    """No controller aggregates roles here, so the account gets the chart's two, and the right to read pods."""
    plane.kubectl("-n", namespace, "create", "role", "pods", "--verb=list", "--resource=pods,events")
    for role in ("--role=pods", "--clusterrole=warmstart-view", "--clusterrole=warmstart-edit"):
        name = role.partition("=")[2]
        plane.kubectl("-n", namespace, "create", "rolebinding", name, role, f"--serviceaccount={namespace}:default")
    return plane.write_kubeconfig(namespace, {"token": plane.account_token(namespace, "default")})


def validated(tenant, cache, model="tiny"):
    key = tenant.validate(cache, model)
    tenant.until(lambda: tenant.entry(key).get("state") == "Validated")
    return key


def test_a_team_manages_its_own_entries_and_no_other_s(plane, tenants, warmstart):
    ours, theirs = tenants(), tenants()
    cache = ours.cache(namespaces=[ours.name, theirs.name])
    key, team = validated(ours, cache), as_team(plane, ours.name)
    validated(theirs, cache)
    assert f"Pinned {ours.name}/{key[:12]} (tiny" in warmstart("pin", "-n", ours.name, "--image=vllm", kubeconfig=team)
    warmstart("quarantine", "-n", ours.name, key[:8], kubeconfig=team)
    assert [ours.entry(key)[field] for field in ("state", "pinned")] == ["Quarantined", True]
    assert ours.items(REQUESTS) == []

    assert "forbidden" in warmstart("delete", "-n", theirs.name, key, kubeconfig=team, code=3)
    spec = {"cache": cache, "action": "delete", "entries": [{"key": key, "namespace": theirs.name}]}
    body = {"apiVersion": "warmstart.dev/v1alpha1", "kind": "CompileCacheRequest", "metadata": {"name": "reach"}}
    request = ours.kube.create(REQUESTS, ours.name, {**body, "spec": spec})
    assert "reaches only" in ours.until(lambda: ours.fresh(REQUESTS, request).get("status"))["errors"][0]
    assert theirs.agent(cache).start().outcome == "hit"
    assert "Ask an administrator" in warmstart("doctor", "-n", ours.name, kubeconfig=team, code=1)
    assert "an administrator's" in warmstart("gc", "-n", ours.name, kubeconfig=team, code=3)


def test_the_builds_entry_is_pinned_and_deleted(tenant, warmstart):
    cache = tenant.cache()
    key = publish_bytecode(tenant.agent(cache).client.for_builds(), {"build.warmstart": "2"}).key
    tenant.kube.patch("compilecaches", None, cache, {"spec": {"validation": "Canary"}})  # Has the store listed.
    tenant.until(lambda: tenant.entry(key))
    warmstart("pin", "-n", tenant.name, key)
    assert (tenant.entry(key)["kind"], tenant.entry(key)["pinned"]) == ("bytecode", True)
    assert "pinned" in warmstart("delete", "-n", tenant.name, key, code=3)
    warmstart("delete", "-n", tenant.name, key, "--force")
    tenant.until(lambda: not tenant.entry(key))


def test_a_deleted_namespace_s_entries_are_listed_and_deleted(plane, tenant, warmstart):
    cache = tenant.cache()
    key = validated(tenant, cache)
    plane.kube.delete("namespaces", None, tenant.name)
    tenant.until(lambda: not tenant.entry(key), "it has left its namespace")
    for where in (["-A", "--cache", cache], ["-n", tenant.name]):
        assert f"{key[:12]}  {tenant.name}  Validated" in warmstart("ls", *where)
    warmstart("delete", "-n", tenant.name, key)
    assert (
        key[:12] in warmstart("ls", "-A", "--cache", cache),
        list(plane.registry(cache).store.items(f"v1/{tenant.name}/data/")),
    ) == (False, [])


def test_production_sees_staging_s_side_and_an_incident_names_its_pods(tenants, warmstart):
    staging, production = tenants(), tenants()
    store = {"bucket": staging.bucket()}
    key = validated(staging, staging.cache(store), "shared")
    reading = production.cache(store, readNamespaces=[staging.name], mode="ReadOnly")
    reader, other = production.replica("llm", reading), production.pod(reading)
    production.agent(reader, "shared").start(), production.agent(other, "changed").start()
    assert f"That cache is {staging.name}'s" in production.start_status(reader)["message"]
    assert f"differs from {staging.name}/{key[:12]} in" in production.start_status(other)["message"]
    assert f"also load the caches of {staging.name}" in warmstart("ls", "-n", production.name)

    for command in ("show", "quarantine"):
        said = warmstart(command, "-n", staging.name, key)
        assert f"kubectl -n {production.name} rollout restart deployment/llm" in said
        assert (reader["metadata"]["name"] in said, other["metadata"]["name"] in said) == (True, False)
    said = warmstart("explain", "-n", production.name, reader["metadata"]["name"])
    assert f"It runs kernels of {staging.name}/{key[:12]}, which" in said


def test_a_workload_has_a_line_for_each_pod_and_then_the_cause_that_matters(tenant, warmstart):
    cache = tenant.cache()
    validated(tenant, cache)
    warm, blocked, hung = pods = [tenant.replica("llm", cache, name=f"llm-{name}") for name in "abc"]
    running = {"name": "engine", "state": {"running": {"startedAt": timestamp(time.time() - 1000)}}}
    running |= {"ready": False, "restartCount": 0, "image": "vllm", "imageID": ""}
    for pod in pods:
        tenant.set_status("pods", pod, containerStatuses=[running])
    tenant.agent(warm).start()
    report = (agent := tenant.agent(blocked, "new")).start()
    agent.client.published(PublishReport(report.start, report.key, Publication.ERROR, "the store did not answer"))
    tenant.agent(hung).client.activity(Activity("0" * 16, Doing.WEIGHTS, 900))

    table, explained = warmstart("explain", "-n", tenant.name, "deploy/llm").split("\n\n")[:2]
    assert [line.split()[:3] + line.split()[4:] for line in table.splitlines()[1:]] == [
        ["llm-a", "hit", "(validated)", "-"],
        ["llm-b", "miss", "(no-entry)", "error"],
        ["llm-c", "loading", "weights", "-"],
    ]
    assert table.splitlines()[3].split()[3] == "15m"
    assert explained.splitlines()[:2] == [
        "llm-b: miss (no-entry)",
        "Its cache was not published, so the next pod compiles too: the store did not answer.",
    ]
    assert explained.count("tiny → new") == 1
    assert len(json.loads(warmstart("explain", "-n", tenant.name, "deploy/llm", "--json"))["pods"]) == 3
