"""`python -m warmstart_operator admin`, with the controller's rights."""

import base64
import json
import os
import subprocess
import sys

import msgspec
import pytest

from tests.support.control_plane import AGENT_IMAGE, NAME, NAMESPACE
from warmstart.reasons import Reason
from warmstart_operator import admin
from warmstart_operator.api.admin_messages import Collect, Doctor, Keys, Quarantine, Release, Verify
from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings

# Every field that the first release's command line sends, and the only ones that its operator reads.
RELEASED = {"cache": "", "scope": "", "key": "", "by": "", "why": "", "flag": False, "ca_bundle": ""}


@pytest.fixture
def ask(plane):
    kube = Kube.from_kubeconfig(plane.controller.environment["KUBECONFIG"])
    settings = Settings(NAMESPACE, NAME, AGENT_IMAGE, address="127.0.0.1", https_port=plane.gateway.port)

    def perform(action, **fields):
        return msgspec.to_builtins(admin.perform(kube, settings, json.dumps({"action": action, **RELEASED, **fields})))

    return perform


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        (Quarantine("c", "s", "k", "me", "bad"), {"action": "quarantine", "by": "me", "why": "bad"}),
        (Release("c", "s", "k", "me", discard=True), {"action": "release", "by": "me", "flag": True}),
        (Verify("c", "s", "k"), {"action": "verify"}),
        (Collect("c", "s", "k", dry_run=True), {"action": "gc", "flag": True}),
        (Doctor("c", "s", "k", "PEM"), {"action": "doctor", "ca_bundle": "PEM"}),
        (Keys("c", "s", "k", rotate=True), {"action": "keys", "flag": True}),
    ],
)
def test_requests_keep_the_json_of_the_first_release(message, fields):
    assert msgspec.to_builtins(message) == {"cache": "c", "scope": "s", "key": "k", **fields}


@pytest.mark.apiserver
def test_the_command_prints_its_reply_as_json(plane):
    def run(request):
        command = [sys.executable, "-m", "warmstart_operator", "admin", request]
        return json.loads(subprocess.check_output(command, env=os.environ | plane.controller.environment))

    reply = run('{"action": "keys"}')
    assert (reply["error"], [key[:8] for key in reply["results"]]) == ("", ["ed25519:"] * 2)
    assert "same release" in run('{"action": "later"}')["error"]


@pytest.mark.apiserver
@pytest.mark.s3
def test_an_entry_is_quarantined_released_verified_and_kept_by_gc(tenant, ask):
    cache = tenant.cache()
    key = tenant.validate(cache)
    entry = {"cache": cache, "scope": tenant.name, "key": key}
    assert ask("quarantine", **entry, by="me", why="garbled") == {"results": [], "error": ""}
    assert (tenant.entry(key)["state"], tenant.agent(cache).acquire().reason) == ("Quarantined", Reason.QUARANTINED)
    assert ask("release", **entry, by="me")["error"] == ""
    assert tenant.agent(cache).start().outcome == "hit"
    assert {finding["ok"] for finding in ask("verify", **entry)["results"]} == {True}
    assert ask("gc", cache=cache, flag=True) == {"results": [], "error": ""}
    assert "there is no CompileCache absent" in ask("gc", cache="absent")["error"]


@pytest.mark.apiserver
@pytest.mark.s3
def test_entries_outlive_a_rotation(tenant, ask):
    cache = tenant.cache()
    tenant.validate(cache)
    _, upcoming = ask("keys")["results"]
    assert ask("keys", flag=True)["results"][0] == upcoming
    assert tenant.agent(cache).start().outcome == "hit"


@pytest.mark.apiserver
@pytest.mark.s3
def test_doctor_passes_a_sound_installation_and_names_what_is_broken(tenant, plane, ask):
    def faults(cache, ca_pem):
        found = ask("doctor", cache=cache, ca_bundle=base64.b64encode(ca_pem.encode()).decode())["results"]
        assert {"certificate", "signing key", f"bucket access ({cache})"} <= {each["check"] for each in found}
        return {each["check"]: each["detail"] for each in found if not each["ok"]}

    sound, broken = tenant.cache(), tenant.cache({"bucket": "absent"})
    assert faults(sound, plane.gateway.ca_pem) == {}
    assert list(faults(sound, "stale")) == ["certificate"]
    assert "NoSuchBucket" in faults(broken, plane.gateway.ca_pem)[f"bucket access ({broken})"]


@pytest.mark.apiserver
def test_the_operator_may_do_no_more_than_it_needs(plane):
    def may(account, what):
        who = f"--as=system:serviceaccount:{NAMESPACE}:{NAME}-{account}"
        return plane.kubectl("auth", "can-i", who, *what.split(), "-n", "default", check=False).returncode == 0

    assert may("gateway", "get pods")
    assert not may("gateway", "create jobs")
    for account in ("gateway", "controller"):
        for what in ("get", "list", "watch"):
            assert not may(account, f"{what} secrets")
        for what in ("patch pods", "delete pods", "patch deployments", "create pods --subresource=exec"):
            assert not may(account, what), (account, what)
