"""The commands, on a store whose entries were made in this process."""

import json

import pytest

from tests.core.world import FACTORS, KEY, TEAM
from warmstart.model import keys
from warmstart.stores.factory import open_store

BUILDS = {"build.id": "b" * 64, "build.warmstart": "2"}


def listed(warmstart):
    return {entry["key"]: entry for entry in json.loads(warmstart("ls", "--json").stdout)}


def test_every_command_reaches_the_builds_entry(warmstart, world):
    world.validated()
    offer = world.bytecode(BUILDS)
    key = offer.key
    assert {each: (entry["kind"], entry["model"]) for each, entry in listed(warmstart).items()} == {
        KEY: ("cache", "tiny"),
        key: ("bytecode", ""),
    }
    assert "(bytecode)" in warmstart("ls").stdout and "Kind:      bytecode" in warmstart("show", key).stdout
    assert "no other entry" in warmstart("explain", KEY).stdout
    world.store.put(TEAM.for_builds().generation(key, offer.generation) + offer.build.manifest, b"damaged")
    warmstart("verify", code=1), warmstart("verify", key, code=1), warmstart("verify", KEY)
    warmstart("pin", key), warmstart("quarantine", key)
    assert (listed(warmstart)[key]["state"], listed(warmstart)[key]["pinned"]) == ("Quarantined", True)
    assert "--force" in warmstart("delete", key, code=3).stderr
    warmstart("delete", key, "--force")
    assert list(listed(warmstart)) == [KEY] and not any("build-" in name for name in world.objects())


def test_gc_lists_another_signers_entry_and_deletes_it_only_on_request(warmstart, world, monkeypatch, tmp_path):
    world.validated()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "other"))
    assert warmstart("gc").stdout.splitlines()[1].split()[:3] == ["keep", "team", KEY[:12]]
    warmstart("gc", "--untrusted", "--dry-run")
    assert listed(warmstart)[KEY]["state"] == "Untrusted"
    warmstart("gc", "--untrusted")
    assert list(world.objects()) == [".lock"]


def test_explain_names_the_packages_whose_code_differs(warmstart, world):
    world.validated(factors=FACTORS | {"lazy_code.triton": "3.5"})
    pod = world.pod(factors=FACTORS | {"lazy_code.triton": "3.6", "code.my_plugin": "1.0"})
    pod.run(), pod.publish()
    for subject in (pod.caller.pod, keys.key_of(pod.factors)):
        [remedy] = json.loads(warmstart("explain", subject, "--json").stdout)["remedies"]
        assert "my_plugin, triton was added, removed or changed" in remedy


def test_explain_and_show_say_where_a_start_failed_and_how_to_get_the_message(warmstart, world):
    world.validated()
    pod = world.pod()
    pod.ask(), pod.crash("AssertionError\n  torch._inductor.graph:run:7\ndiagnosis: raw-stream")
    for printed in (warmstart("explain", pod.caller.pod).stdout, warmstart("show", KEY).stdout):
        assert "torch._inductor.graph:run:7" in printed and "drop compile_sizes" in printed
        assert f"`kubectl logs {pod.caller.pod} --previous`" in printed


@pytest.mark.parametrize("typed", ["{}", " {}", "{}\r\n", '"{}"', "'{}' ", '" {} "', "\u201c{}\u201d"])
def test_space_and_quotes_around_a_store_are_no_part_of_it(tmp_path, typed):
    for location in ("s3://caches/team", str(tmp_path / "my store")):
        assert str(open_store(typed.format(location))) == location


@pytest.mark.parametrize("typed", ["<s3://caches>", "STORE=s3://caches", "./s3://caches", "https://host/caches", '""'])
def test_any_other_url_is_not_taken_for_a_folder(warmstart, typed):
    assert "s3://BUCKET/PREFIX" in warmstart("ls", "--store", typed, code=3).stderr
