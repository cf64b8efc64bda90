"""Modes, retention, tenants, keys and the kubectl plugin."""

import json
import time

import pytest

from harness.cluster import STORE, manifest
from harness.workloads import condition, pod, toy

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("cluster")]

# Calls the gateway from a pod's agent, as that agent: OPERATION JSON [TOKEN].
CALL = """
import os, ssl, sys, urllib3
token = sys.argv[3] if sys.argv[3:] else open(os.environ["WARMSTART_TOKEN_FILE"]).read()
pool = urllib3.PoolManager(ssl_context=ssl.create_default_context(cadata=os.environ["WARMSTART_GATEWAY_CA"]))
url = f"{os.environ['WARMSTART_GATEWAY']}/v1/{sys.argv[1]}"
answer = pool.request("POST", url, sys.argv[2], headers={"Authorization": f"Bearer {token}"})
print(pool.request("GET", answer.json()["url"]).status if "url" in answer.json() else answer.status)
"""


def settle():
    """Gateways read CompileCaches and keys every three seconds."""
    time.sleep(4)


@pytest.mark.thorough
def test_each_mode_does_what_it_says_and_off_reaches_running_pods(cluster, space):
    cache = space.cache()
    key = space.validate(toy(cache))

    def switch(mode):
        cluster.patch("compilecache", cache, {"spec": {"mode": mode}})
        settle()

    switch("ReadOnly")
    space.apply(pod("newcomer", toy(cache, model="new")))
    assert space.run("reader", toy(cache))["outcome"] == "hit"
    assert space.publication("newcomer") == "read-only"
    switch("Observe")
    observed = space.run("observer", toy(cache))
    assert (observed["reason"], observed["key"], space.ask("observer")["restored"]) == ("observe-only", key, False)
    switch("Off")
    space.kubectl("exec", "reader", "-c", "engine", "--", "sh", "-c", "kill 1")
    assert space.history("reader", 2)[1] == ("skipped", "mode-off")
    assert space.run("late", toy(cache))["reason"] == "mode-off"
    assert "initContainers" not in space.get("pod", "late")["spec"]


@pytest.mark.thorough
def test_the_controller_keeps_the_store_within_its_size(cluster, space):
    cache = space.cache(retention={"maxBytes": 150_000, "graceSeconds": 1})
    keys = []
    for model in ("old", "new"):
        keys.append(space.run(model, toy(cache, model=model, kernel_bytes=100_000))["key"])
        assert space.publication(model) == "published"
    space.state_becomes(keys[0], "Empty")
    prefix = f"{cache}/v1/{space.name}/data"
    script = f"import boto3; print(*boto3.resource('s3').Bucket('caches').objects.filter(Prefix='{prefix}'))"
    space.until(lambda: keys[0] not in cluster.in_operator("python", "-c", script), "the old entry's data goes")
    assert keys[1] in cluster.in_operator("python", "-c", script)
    assert space.warmstart("gc", "--dry-run", "--cache", cache).stdout == "Nothing to delete.\n"


def test_a_pod_can_neither_read_nor_publish_nor_vote_outside_its_namespace(spaces):
    owner, stranger = spaces(), spaces()
    key = owner.run("first", toy())["key"]
    owner.state_becomes(key, "Candidate")
    (generation,) = owner.entry(key)["generations"]
    found = stranger.run("first", toy())
    assert (found["key"], found["reason"]) == (key, "no-entry")

    def call(space, operation, message, *token):
        command = ("python", "-c", CALL, operation, json.dumps(message), *token)
        return int(space.kubectl("exec", "first", "-c", "warmstart", "--", *command))

    link = {"key": key, "generation": generation["id"], "digest": generation["manifest"]}
    assert (call(owner, "link", link), call(stranger, "link", link)) == (200, 404)
    assert call(stranger, "link", {**link, "method": "PUT"}) == 403
    assert call(stranger, "link", {**link, "key": f"../../{owner.name}/data/{key}"}) == 403
    vote = {"start": "0" * 16, "outcome": "trial", "reason": "trial-passed", "factors": owner.entry(key)["factors"]}
    assert call(stranger, "report", {**vote, **link, "was_trial": True, "proven": True}) == 200
    assert owner.run("second", toy())["outcome"] == "trial"

    unbound = owner.kubectl("create", "token", "default", "--audience=warmstart").strip()
    for_kubernetes = owner.kubectl(
        "exec", "first", "-c", "engine", "--", "cat", "/var/run/secrets/kubernetes.io/serviceaccount/token"
    )
    assert [call(owner, "prefetch", {}, token) for token in (unbound, for_kubernetes, "nonsense")] == [401] * 3
    assert owner.items("secrets") == []


@pytest.mark.thorough
def test_namespaces_share_entries_only_where_the_admin_says_so(spaces):
    first, second = spaces(), spaces()
    cache = first.cache(namespaces=[first.name, second.name], shareAcrossNamespaces=True)
    first.validate(toy(cache))
    assert second.run("guest", toy(cache))["outcome"] == "hit"


def test_the_operator_may_do_no_more_than_it_needs(cluster):
    def may(account, *what):
        who = f"--as=system:serviceaccount:warmstart:warmstart-{account}"
        return cluster.run("kubectl", "auth", "can-i", who, *what, check=False).returncode == 0

    assert may("gateway", "get", "pods", "-A")
    for account in ("gateway", "controller"):
        for what in ("get secrets", "patch pods", "delete pods", "patch deployments", "create pods --subresource=exec"):
            assert not may(account, *what.split(), "-n", "default"), (account, what)
    assert not may("gateway", "create", "jobs", "-A")


@pytest.mark.thorough
def test_entries_outlive_a_rotation_and_serve_another_cluster_that_trusts_the_key(cluster, space):
    """The other cluster is this one with a signing key of its own, which is all that tells two apart."""
    cache = space.cache()
    space.validate(toy(cache))
    _, upcoming = cluster.warmstart("key").stdout.split()
    cluster.warmstart("key", "--rotate", check=False)  # CompileCaches of other tests may be broken on purpose.
    assert cluster.warmstart("key").stdout.split()[0] == upcoming
    assert space.run("rotated", toy(cache))["outcome"] == "hit"

    ours = cluster.get("secret", "-n", "warmstart", "warmstart-signing")["data"]
    cluster.patch("compilecache", cache, {"spec": {"mode": "ReadOnly"}})
    cluster.kubectl("delete", "secret", "-n", "warmstart", "warmstart-signing")
    try:
        settle()
        settle()
        assert space.run("wary", toy(cache))["reason"] == "untrusted-record"
        cluster.patch("compilecache", cache, {"spec": {"trustedKeys": [upcoming]}})
        settle()
        assert space.run("trusting", toy(cache))["outcome"] == "hit"
    finally:
        cluster.patch("secret", "warmstart-signing", {"data": ours}, "-n", "warmstart")
        settle()


@pytest.mark.thorough
def test_the_plugin_explains_a_miss_after_the_pod_is_gone_and_quarantines_an_entry(space):
    key = space.validate(toy(model="small"))
    missed = space.run("other", toy(model="large"))
    assert "model small → large" in missed["message"]
    space.state_becomes(missed["key"], "Candidate")
    space.kubectl("delete", "pod", "other")
    space.kubectl("delete", "events", "--all")
    explained = space.warmstart("explain", "other").stdout
    assert "  model small → large\n" in explained
    assert "warmstart prewarm" in explained

    space.warmstart("quarantine", key[:8], "--reason", "<b>$(garbled)</b>")
    assert {e["key"]: e["state"] for e in json.loads(space.warmstart("ls", "--json").stdout)}[key] == "Quarantined"
    assert "<b>$(garbled)</b>" in space.warmstart("show", key[:8]).stdout
    assert space.run("held", toy(model="small"))["reason"] == "quarantined"
    space.warmstart("release", key[:8])
    assert space.run("freed", toy(model="small"))["outcome"] == "hit"


@pytest.mark.thorough
def test_an_export_moves_a_cache_to_another_store_and_namespace(spaces, tmp_path):
    source, destination, file = spaces(), spaces(), tmp_path / "caches"
    key = source.validate(toy(kernel_bytes=3_000_000))
    source.state_becomes(key, "Validated")
    source.warmstart("export", key[:8], "-o", file)
    cache = destination.cache()
    assert "Validated" in destination.warmstart("import", file, "--cache", cache).stdout
    assert destination.run("moved", toy(cache))["outcome"] == "hit"
    assert "does not write to" in source.warmstart("import", file, "--cache", cache, check=False).stderr


@pytest.mark.thorough
def test_doctor_passes_a_sound_installation_and_names_what_is_broken(cluster, space):
    checks = {each["check"] for each in json.loads(cluster.warmstart("doctor", "--cache", "default", "--json").stdout)}
    stores = {f"{name} (default)" for name in ("bucket access", "conditional writes", "presigned URLs")}
    assert checks >= {"CRDs", "webhook", "certificate", "signing key", *stores}

    broken = space.cache({"bucket": "no-such-bucket"})
    done = cluster.warmstart("doctor", "--cache", broken, check=False)
    assert done.returncode == 1
    assert "NoSuchBucket" in done.stdout
    assert "Check the bucket's name" in done.stdout
    ready = space.until(lambda: condition(cluster.get("compilecache", broken), "Ready"))
    assert (ready["status"], "NoSuchBucket" in ready["message"]) == ("False", True)


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"mode": "Sometimes"}, "spec.mode"),
        ({"limits": {"maxTrials": 0}}, "maxTrials"),
        ({"retension": {}}, "retension"),
    ],
)
def test_a_wrong_compilecache_is_refused_with_its_fields_name(cluster, spec, field):
    body = manifest("warmstart.dev/v1alpha1", "CompileCache", "wrong", spec={"store": STORE, **spec})
    done = cluster.run("kubectl", "apply", "-f", "-", stdin=json.dumps(body), check=False)
    assert (done.returncode, field in done.stderr) == (1, True), done.stderr
