"""`stored_v1/` and `stored_319630e/` are stores as earlier commits wrote them, so they are never regenerated.

Later releases must open them whole. Their signing keys were thrown away, and the `.pub` files are the public halves.
In the second, all free text has the word SECRET in it.
"""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from tests.core.world import OLD_FACTORS, TEAM, World, read_tree
from warmstart.admin import actions, retention
from warmstart.archive import manifest, restoring
from warmstart.model.diagnoses import advice_for
from warmstart.reasons import Outcome, Reason
from warmstart.registry.paths import with_builds
from warmstart.registry.signing import Keyring, new_private_key

WRITTEN_AT = 1_800_000_000.0


def opened(folder, name):
    stored = Path(__file__).parents[1] / name
    world = World(shutil.copytree(stored, folder / "store"))
    world.now = WRITTEN_AT + 60
    world.keyring = Keyring(new_private_key(), [stored.with_suffix(".pub").read_text()])
    world.configure()
    return world


@pytest.fixture
def world(tmp_path):
    return opened(tmp_path, "stored_v1")


@pytest.fixture
def previous(tmp_path):
    return opened(tmp_path, "stored_319630e")


def lost(new, old, path=""):
    """The paths of what `old` has and `new`, which may have more fields, lacks."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {each for name in old for each in lost(new.get(name, ...), old[name], f"{path}.{name}")}
    if isinstance(old, list) and isinstance(new, list) and len(new) == len(old):
        return {each for pair in zip(new, old, strict=True) for each in lost(*pair, path)}
    return set() if new == old else {path}


@pytest.mark.parametrize("name", ["stored_v1", "stored_319630e"])
@pytest.mark.parametrize("kind", ["records", "usage", "workloads", "groups"])
def test_every_field_of_every_document_is_understood(tmp_path, name, kind):
    world = opened(tmp_path, name)
    folders = tuple(scope.folder(kind) for scope in with_builds([TEAM]))
    stored = {name: data for name, data in world.objects().items() if name.startswith(folders)}
    assert stored
    # A failure's text and answers are no longer read, and no release has ever set `min_writer`.
    dropped = (".min_writer", ".failure.error", ".failure.contradicted", ".failure.answer")
    # These are derived: from the history, from the lenders, and from a group's marks.
    dropped += (".strikes", ".blind_borrowings", ".stops", ".failure.late", ".1.key", ".1.generation", ".0.key")
    dropped += (".0.generation", ".0.on_trial", ".1.on_trial", ".0.answered", ".1.answered")
    for path, data in stored.items():
        document = msgspec.to_builtins(world.registry.documents()[kind].read(path))
        assert [each for each in lost(document, json.loads(data)["body"]) if not each.endswith(dropped)] == []


def test_every_entry_has_its_state_and_intact_data(world):
    states = {entry.record.factors["config.batch"]: entry.view(world.now).state for entry in world.entries()}
    assert states == {"8": "Validated", "4": "Uncacheable", "2": "Quarantined", "1": "Empty"}
    assert [finding.ok for finding in actions.verify(world.registry, world.entries())] == [True] * 3


def test_a_pod_finds_its_key_and_restores_the_tree(world, tmp_path):
    pod = world.pod(factors=OLD_FACTORS)
    assert len(pod.session.prefetch().offers) == 2
    assert pod.run().outcome is Outcome.HIT
    blobs, tree = pod.session.blobs(pod.grant.key, pod.grant.offer.generation), tmp_path / "tree"
    restoring.restore(manifest.load(blobs, pod.grant.offer.build.manifest, pod.grant.limits), blobs, tree)
    assert read_tree(tree) == {"é/tool": b"tool", "é/copy": b"tool", "empty": b"", "large": b"01234567" * 1_100_000}
    info = (tree / "é/tool").stat()
    assert (info.st_mode & 0o777, info.st_mtime_ns, (tree / "bare").is_dir()) == (
        0o750,
        1_700_000_000_123_456_789,
        True,
    )


def test_a_groups_failure_is_remembered(world):
    grant = world.pod(factors=OLD_FACTORS, group="0", member="1").ask()
    assert (grant.reason, grant.mark.reason) == (Reason.COLD_RETRY, Reason.WRONG_ANSWER)


def views(world):
    """The previous release's entries, by their batch size or their kind."""
    found = [entry.view(world.now) for entry in world.registry.catalog.entries(with_builds([TEAM]))]
    return {view.factors.get("config.scheduler_config.max_num_seqs", view.kind): view for view in found}


def with_text(world):
    return {name.split("/")[2] for name, data in world.objects().items() if b"SECRET" in data}


def test_the_previous_releases_entries_open_whole(previous):
    found = views(previous)
    assert {name: (view.state, view.pinned) for name, view in found.items()} == {
        "8": ("Validated", True),
        "4": ("Quarantined", False),
        "2": ("Candidate", False),
        "bytecode": ("Validated", False),
    }
    assert "SECRET-prompt" in found["8"].evidence[-1].detail and found["8"].generations[0].strikes == 1
    findings = actions.verify(previous.registry, previous.registry.catalog.entries(with_builds([TEAM])))
    assert [finding.ok for finding in findings] == [True] * 4
    assert previous.pod(factors=found["8"].factors).run().outcome is Outcome.HIT


def test_gc_erases_the_previous_releases_text_and_keeps_all_else(previous):
    before = views(previous)
    assert with_text(previous) == {"records", "usage", "groups"}
    done = retention.collect(previous.registry, [TEAM], dry_run=False)
    after = views(previous)
    assert [(each.action, each.key) for each in done] == [("erase", ""), ("expire", before["bytecode"].key)]
    assert (with_text(previous), after["bytecode"].state) == (set(), "Empty")
    for name in "842":
        for field in ("key", "state", "pinned", "generations", "hits", "last_used"):
            assert getattr(after[name], field) == getattr(before[name], field)
    assert (after["8"].model, after["2"].model[:7], after["4"].evidence[-1].detail) == (
        "tiny",
        "sha256:",
        "garbled output",
    )
    assert after["8"].factors["config.model_config.enforce_eager"] == "false"
    assert after["8"].factors["env.VLLM_PLUGIN_PATH"] != after["4"].factors["env.VLLM_PLUGIN_PATH"]
    assert "Inductor left a custom operator" in advice_for(after["8"].evidence[-1].detail)
    assert retention.collect(previous.registry, [TEAM], dry_run=False) == []
    old = before["8"].factors
    assert previous.pod(factors=old).run().outcome is Outcome.HIT
    assert previous.pod(factors=old, group="0", member="1").ask().reason is Reason.COLD_RETRY


@pytest.mark.parametrize("name", ["stored_v1", "stored_319630e"])
def test_each_stored_strike_still_counts(tmp_path, name):
    world = opened(tmp_path, name)
    for entry in world.entries():
        stored = json.loads(world.objects().get(entry.scope.record(entry.key), "{}")).get("body", {})
        counts = [len(each["strikes"]) for each in map(stored.get, ("validated", "candidate")) if each]
        assert [each.strikes for each in entry.view(entry.last_used).generations] == counts
