"""A CompileCache's status and entries."""

import io
import json
import os
import subprocess
import sys

import pytest
from msgspec.structs import replace

from harness.s3 import ACCESS_KEY, SECRET_KEY
from tests.core.world import new_id, publish_bytecode
from tests.support.control_plane import NAMESPACE
from warmstart.admin import frames
from warmstart.errors import StoreError
from warmstart.model.reports import Miss
from warmstart.reasons import Reason
from warmstart.registry.paths import Scope
from warmstart_operator.api.crds import CACHES, ENTRIES, REQUESTS
from warmstart_operator.kube.client import JSON_PATCH, KubeError

pytestmark = [pytest.mark.apiserver, pytest.mark.s3, pytest.mark.usefixtures("controller")]


def test_reports_reach_the_entries_and_the_status_with_no_listing_of_the_bucket(tenant, proxy, controller):
    def listings():
        """Of namespaces, with which each of the controller's listings begins. The gateway makes none."""
        return [path for _, path, _ in proxy.answered if "delimiter=" in path and "prefix=v1%2F&" in path]

    # In ReadOnly mode the controller collects no garbage, which would list the bucket too.
    store = {"bucket": tenant.bucket()}
    writer, reader = tenant.cache(store), tenant.cache(store | {"endpoint": proxy.url}, mode="ReadOnly")
    tenant.ready(reader, "StoreWorks")
    before = listings()
    assert before

    key = tenant.validate(writer)
    assert tenant.agent(reader).start().outcome == "hit"
    tenant.until(lambda: tenant.kube.get(CACHES, None, reader)["status"]["entries"] == 1)
    mirrored = tenant.kube.get(ENTRIES, tenant.name, f"{reader}-{key[:12]}")
    assert (mirrored["status"]["state"], mirrored["status"]["model"]) == ("Validated", "tiny")
    assert f'warmstart_store_up{{cache="{reader}"}} 1.0' in controller.get("/metrics")[1]
    assert listings() == before


def test_a_stalled_bucket_delays_no_other_compilecache(tenant, proxy, controller):
    proxy.fail("stall")
    stalled = tenant.cache({"endpoint": proxy.url})
    tenant.until(lambda: proxy.failures)
    key = tenant.validate(tenant.cache())
    tenant.until(lambda: tenant.entry(key).get("state") == "Validated")
    assert "status" not in tenant.kube.get(CACHES, None, stalled), "its first check is still waiting"
    assert controller.get("/healthz")[0] == 200


def test_the_status_names_a_fault_and_follows_its_repair(tenant, minio):
    cache = tenant.cache({"bucket": tenant.name, "credentialsSecret": tenant.name})
    assert f"{NAMESPACE}/{tenant.name} is missing" in tenant.ready(cache, "StoreUnusable")
    keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    tenant.kube.create("secrets", NAMESPACE, {"metadata": {"name": tenant.name}, "stringData": keys})
    tenant.until(lambda: "NoSuchBucket" in tenant.ready(cache, "StoreUnusable"))
    minio.client().create_bucket(Bucket=tenant.name)
    tenant.ready(cache, "StoreWorks")
    tenant.kube.patch(CACHES, None, cache, {"spec": {"mode": "Off"}})
    tenant.ready(cache, "ModeOff")
    body = tenant.kube.get(CACHES, None, cache)
    assert (body["status"]["observedGeneration"], len(body["status"]["publicKeys"])) == (2, 2)
    assert not {"finalizers", "annotations"} & body["metadata"].keys()


def test_a_spec_that_only_a_later_release_can_read_shows_in_the_status_and_on_pods(tenant, plane):
    def change_crd(**operation):
        path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/mode/enum/0"
        patch = json.dumps([{"path": path, **operation}])
        plane.kubectl("patch", "crd", f"{CACHES}.warmstart.dev", "--type=json", "-p", patch)

    cache = tenant.cache()
    agent, report = tenant.agent(cache), Miss(new_id(), Reason.NO_ENTRY, factors={"a": "b"})
    change_crd(op="add", value="Later")
    try:
        change = ("patch", "compilecache", cache, "--type=merge", "-p", '{"spec": {"mode": "Later"}}')
        tenant.until(lambda: plane.kubectl(*change, check=False).returncode == 0)
    finally:
        change_crd(op="remove")
    assert "'Later'" in tenant.ready(cache, "SpecUnreadable")
    assert "cannot be read" in tenant.start_status(tenant.pod(cache))["message"]
    with pytest.raises(StoreError, match="cannot be read"):  # An agent keeps such a report, and sends it again.
        agent.client.report(report)
    tenant.kube.patch(CACHES, None, cache, {"spec": {"mode": "ReadWrite"}})
    tenant.ready(cache, "StoreWorks")


def test_the_builds_entry_is_mirrored_and_counts_as_no_cache(tenant, controller):
    cache = tenant.cache()
    with controller.stopped():
        tenant.validate(cache)
        key = publish_bytecode(tenant.agent(cache).client.for_builds(), {"build.warmstart": "2"}).key
    assert tenant.until(lambda: tenant.entry(key))["kind"] == "bytecode"
    assert tenant.until(lambda: tenant.kube.get(CACHES, None, cache).get("status", {}).get("entries")) == 1
    lines = controller.get("/metrics")[1].splitlines()
    [counted] = [line for line in lines if line.startswith("warmstart_entries{") and f'"{cache}"' in line]
    assert 'model="tiny"' in counted and counted.endswith(" 1.0")


def test_the_store_is_kept_within_its_size(tenant, plane):
    cache = tenant.cache()
    old, new = (tenant.agent(cache, model).build() for model in ("old", "new"))
    [generation] = tenant.until(lambda: tenant.entry(new).get("generations"))
    retention = {"maxBytes": generation["stored"] * 3 // 2, "graceSeconds": 1}
    tenant.kube.patch(CACHES, None, cache, {"spec": {"retention": retention}})
    tenant.until(lambda: tenant.entry(old).get("state") == "Empty")

    def stored():
        return " ".join(item.name for item in plane.registry(cache).store.items(Scope(tenant.name).folder("data")))

    tenant.until(lambda: old not in stored(), "the old entry's data goes")
    assert new in stored()


def test_a_restarted_controller_rebuilds_the_entries_from_the_bucket(tenant, controller):
    key = tenant.validate(tenant.cache())
    tenant.until(lambda: tenant.entry(key))
    with controller.stopped():
        tenant.plane.kubectl("delete", ENTRIES, "--all", "-n", tenant.name)
    assert tenant.until(lambda: tenant.entry(key))["state"] == "Validated"


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"mode": "Sometimes"}, "spec.mode"),
        ({"limits": {"maxTrials": 0}}, "maxTrials"),
        ({"retension": {}}, "retension"),
    ],
)
def test_a_wrong_compilecache_is_refused_with_its_fields_name(plane, spec, field):
    body = {"apiVersion": "warmstart.dev/v1alpha1", "kind": "CompileCache", "metadata": {"name": "wrong"}}
    body["spec"] = {"store": {"bucket": "caches"}, **spec}
    done = plane.kubectl("apply", "-f", "-", stdin=json.dumps(body), check=False)
    assert (done.returncode, field in done.stderr) == (1, True), done.stderr


def command(plane, action, **fields):
    sent = frames.encode(json.dumps({"action": action, **fields}).encode()) + frames.encode(b"")
    words, environment = (
        [sys.executable, "-m", "warmstart_operator", "admin"],
        os.environ | plane.controller.environment,
    )
    *_, reply = frames.decode(io.BytesIO(subprocess.check_output(words, input=sent, env=environment)).read)
    return json.loads(reply)


def request(tenant, cache, action, key):
    body = {"apiVersion": "warmstart.dev/v1alpha1", "kind": "CompileCacheRequest", "metadata": {"name": action}}
    made = tenant.kube.create(
        REQUESTS, tenant.name, {**body, "spec": {"cache": cache, "action": action, "entries": [{"key": key}]}}
    )
    return tenant.until(lambda: tenant.fresh(REQUESTS, made).get("status"))["errors"]


def test_a_command_reads_no_other_entry_again(tenant, plane, proxy):
    cache = tenant.cache({"endpoint": proxy.url}, validation="Canary")
    key, other = tenant.validate(cache), tenant.validate(cache, "other")
    tenant.until(lambda: tenant.entry(other).get("trials"), "the controller has read what the pods reported")
    assert command(plane, "Verify", cache=cache)["error"] == ""
    proxy.answered.clear()
    assert request(tenant, cache, "quarantine", key) == [""]
    assert tenant.entry(key)["state"] == "Quarantined"
    assert [path for _, path, _ in proxy.answered if other in path] == []
    assert "same release" in command(plane, "later")["error"]
    name = f"{cache}-{key[:12]}"
    assert "model_config" not in str(tenant.kube.get(ENTRIES, tenant.name, name)["metadata"]["managedFields"])


def test_text_that_gc_erases_leaves_the_compilecacheentry_too(tenant, plane):
    cache = tenant.cache()
    key = tenant.validate(cache)
    old = {"config.model_config.model": "tiny", "config.additional_config.SECRET": "SECRET"}
    plane.registry(cache).records.change(Scope(tenant.name).record(key), lambda record: replace(record, factors=old))
    command(plane, "Collect", cache=cache, dry_run=True)
    tenant.until(lambda: tenant.entry(key).get("factors") == old)
    assert [each["action"] for each in command(plane, "Collect", cache=cache)["results"]] == ["erase"]
    tenant.until(
        lambda: tenant.entry(key)["factors"].keys() == {"config.model_config.model", "config.additional_config"}
    )


def test_a_record_that_the_bucket_cannot_send_stops_no_listing_and_can_be_deleted(tenant, plane, proxy):
    cache = tenant.cache({"endpoint": proxy.url}, validation="Canary")
    key, other = tenant.validate(cache), tenant.validate(cache, "other")
    proxy.fail(
        "cut", f"GET /{tenant.kube.get(CACHES, None, cache)['spec']['store']['bucket']}/v1/{tenant.name}/records/{key}"
    )
    tenant.kube.patch(CACHES, None, cache, {"spec": {"limits": {"waitSeconds": 9}}})
    tenant.until(lambda: tenant.entry(key).get("state") == "Untrusted")
    tenant.until(lambda: tenant.entry(other).get("state") == "Validated")
    assert "broke off" in tenant.entry(key)["problem"]
    assert {each["action"] for each in command(plane, "Collect", cache=cache, untrusted=True)["results"]} <= {"keep"}
    assert request(tenant, cache, "delete", key) == [""]
    proxy.heal()
    assert tenant.agent(cache).acquire().reason is Reason.NO_ENTRY


def test_a_bucket_that_was_set_cannot_be_lost_to_the_built_in_store(tenant):
    cache = tenant.cache()
    for store, why in (({"builtin": True}, "leave the bucket's caches behind"), ({"prefix": "a"}, "either a bucket")):
        with pytest.raises(KubeError, match=why):
            tenant.kube.patch(CACHES, None, cache, [{"op": "add", "path": "/spec/store", "value": store}], JSON_PATCH)
