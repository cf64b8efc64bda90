"""What users are told when a pod uses no cache, and the admin's commands."""

import json

import pytest

from harness.workloads import deployment, pod, toy

pytestmark = [pytest.mark.cluster, pytest.mark.thorough, pytest.mark.xdist_group("cluster")]

READY = {"readinessProbe": {"httpGet": {"path": "/", "port": 8000}, "periodSeconds": 1}}


def failed_checks(space, *flags):
    found = json.loads(space.warmstart("doctor", "--json", *flags, check=False).stdout)
    return {each["check"]: each["detail"] for each in found if not each["ok"]}, [each["check"] for each in found]


def test_blocked_egress_and_a_mistyped_flag_each_have_their_own_reason(cluster, space):
    """The cluster enforces no NetworkPolicy, so a host alias cuts the pods off."""

    def cut_off(host):
        return toy(container=READY, spec={"hostAliases": [{"ip": "127.0.0.1", "hostnames": [host]}]})

    space.apply(pod("walled", cut_off("warmstart.warmstart.svc")), pod("storeless", cut_off("s3.storage.svc")))
    space.apply(pod("typo", toy(fault="bad-flag", fault_on="always")))
    assert [space.start_of(name)["reason"] for name in ("walled", "typo")] == ["gateway-unreachable", "early-exit"]
    assert not any("PYTHONPATH" in space.warmstart("explain", name).stdout for name in ("walled", "typo"))
    for reason in ("gateway-unreachable", "early-exit"):
        space.until(lambda r=reason: f'"{space.name}",reason="{r}"' in cluster.metrics("controller")[0], reason)
    failed, _ = failed_checks(space, "--cache", "default")
    assert failed.keys() == {"agents", "gateway from Pod/walled", "store from Pod/storeless"}
    space.kubectl("delete", "pod", "walled")


def test_doctor_brings_its_own_pod_to_an_empty_namespace(spaces):
    space = spaces(restricted=True)
    failed, checks = failed_checks(space, "--cache", "default")
    assert (failed, f"store from a new pod in {space.name}" in checks) == ({}, True)
    space.until(lambda: not space.items("pods"), "its pod is gone")


def test_explain_knows_pods_that_have_no_agent(space):
    plain = toy()
    plain["metadata"]["annotations"] = {}
    space.apply(
        pod("plain", plain), pod("lost", toy("absent")), pod("homeless", toy(spec={"nodeSelector": {"a": "b"}}))
    )
    assert "lacks the annotation" in space.warmstart("explain", "plain").stdout
    assert "skipped (unknown-cache)" in space.warmstart("explain", "lost").stdout
    assert "no node yet" in space.warmstart("explain", "homeless").stdout


def test_production_hits_on_what_staging_proved_until_that_is_deleted(spaces):
    staging, production = spaces(), spaces()
    key = staging.validate(toy())
    template = toy(production.cache({"prefix": ""}, readNamespaces=[staging.name]))
    production.apply(deployment("model", template))
    assert production.report_becomes("model", "PodsWarm") == "Pods: 1 warm, 0 cold."
    staging.state_becomes(key, "Validated")
    staging.warmstart("pin", key)
    assert (staging.entry(key)["pinned"], staging.entry(key)["hits"]) == (True, 0)
    staging.warmstart("unpin", key)
    staging.warmstart("delete", key)
    assert not staging.entry(key)
    assert production.start_of(production.next_pod("model"))["reason"] == "no-entry"
