"""`stored_v1/` is a store as release 0.1.0 wrote it. Later releases must open it whole, so it is never regenerated.

Its signing key was thrown away. `stored_v1.pub` is the public half.
"""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from tests.core.world import FACTORS, TEAM, World, read_tree
from warmstart.admin import actions
from warmstart.archive import manifest, restoring
from warmstart.reasons import Outcome, Reason
from warmstart.registry.signing import Keyring, new_private_key

STORED = Path(__file__).parents[1] / "stored_v1"
WRITTEN_AT = 1_800_000_000.0


@pytest.fixture
def world(tmp_path):
    world = World(shutil.copytree(STORED, tmp_path / "store"))
    world.now = WRITTEN_AT + 60
    world.keyring = Keyring(new_private_key(), [STORED.with_suffix(".pub").read_text()])
    world.configure()
    return world


def holds(new, old):
    """Whether all of `old` is in `new`, which may have more fields."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("kind", ["records", "usage", "workloads", "groups"])
def test_every_field_of_every_document_is_understood(world, kind):
    stored = {name: data for name, data in world.objects().items() if name.startswith(TEAM.folder(kind))}
    assert stored
    for name, data in stored.items():
        document = getattr(world.registry, kind).read(name)
        assert holds(msgspec.to_builtins(document), json.loads(data)["body"])


def test_every_entry_has_its_state_and_intact_data(world):
    states = {entry.record.factors["config.batch"]: entry.view(world.now).state for entry in world.entries()}
    assert states == {"8": "Validated", "4": "Uncacheable", "2": "Quarantined", "1": "Empty"}
    assert [finding.ok for finding in actions.verify(world.registry, world.entries())] == [True] * 3


def test_a_pod_finds_its_key_and_restores_the_tree(world, tmp_path):
    pod = world.pod()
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
    grant = world.pod(factors=FACTORS, group="0", member="1").ask()
    assert (grant.reason, grant.suspect.reason) == (Reason.COLD_RETRY, Reason.WRONG_ANSWER)
