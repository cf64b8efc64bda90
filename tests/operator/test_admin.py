"""What the commands do in the controller, with the controller's rights."""

import base64
import json

import msgspec
import pytest

from tests.core.world import publish_bytecode
from tests.support.control_plane import AGENT_IMAGE, NAME, NAMESPACE
from warmstart_operator.controller.admin import Admin
from warmstart_operator.kube.client import Kube
from warmstart_operator.settings import Settings


@pytest.fixture
def ask(plane):
    kube = Kube.from_kubeconfig(plane.controller.environment["KUBECONFIG"])
    settings = Settings(NAMESPACE, NAME, AGENT_IMAGE, address="127.0.0.1", https_port=plane.gateway.port)

    def perform(action, **fields):
        return msgspec.to_builtins(Admin(kube, settings).perform(json.dumps({"action": action, **fields}).encode()))

    return perform


@pytest.mark.parametrize("request_", [{"action": "gc", "flag": True}, {"action": "Collect", "only_pretend": True}])
def test_a_request_of_another_release_is_refused_and_not_half_understood(request_):
    assert "same release" in Admin(None, None).perform(json.dumps(request_).encode()).error


@pytest.mark.apiserver
@pytest.mark.s3
def test_an_entry_is_verified_and_kept_by_gc(tenant, ask):
    cache = tenant.cache()
    entry = {"cache": cache, "scope": tenant.name, "key": tenant.validate(cache)}
    assert {finding["ok"] for finding in ask("Verify", **entry)["results"]} == {True}
    assert ask("Collect", cache=cache, dry_run=True) == {"results": [], "error": ""}
    assert "there is no CompileCache absent" in ask("Collect", cache="absent")["error"]


@pytest.mark.apiserver
@pytest.mark.s3
def test_the_builds_entry_is_verified(tenant, ask):
    cache = tenant.cache()
    publish_bytecode(tenant.agent(cache).client.for_builds(), {"build.warmstart": "2"})
    assert [finding["ok"] for finding in ask("Verify", cache=cache)["results"]] == [True]


@pytest.mark.apiserver
@pytest.mark.s3
def test_entries_outlive_a_rotation(tenant, ask):
    cache = tenant.cache()
    tenant.validate(cache)
    _, upcoming = ask("Keys")["results"]
    assert ask("Keys", rotate=True)["results"][0] == upcoming
    assert tenant.agent(cache).start().outcome == "hit"


@pytest.mark.apiserver
@pytest.mark.s3
def test_doctor_passes_a_sound_installation_and_names_what_is_broken(tenant, plane, ask):
    def faults(cache, ca_pem):
        found = ask("Doctor", cache=cache, ca_bundle=base64.b64encode(ca_pem.encode()).decode())["results"]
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
