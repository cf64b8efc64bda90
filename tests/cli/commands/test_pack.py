import json
import os
from pathlib import Path

import pytest


@pytest.fixture
def tree(warmstart):
    Path("tree/empty").mkdir(parents=True)
    Path("tree/kernel $(x).so").write_bytes(os.urandom(5000))
    os.utime("tree/kernel $(x).so", ns=(1, 1_234_567_890_123))
    return Path("tree")


def contents(folder):
    return {p.name: (p.read_bytes(), p.stat().st_mtime_ns) if p.is_file() else None for p in Path(folder).rglob("*")}


def test_a_tree_comes_back_as_it_was_and_links_are_named_as_left_out(warmstart, tree):
    before = contents(tree)
    (tree / "link").symlink_to("empty")
    packed = warmstart("pack", tree)
    assert "left out, such as link" in packed.stderr
    warmstart("unpack", packed.stdout.strip(), "deep/copy")
    assert contents("deep/copy") == before


@pytest.mark.s3
def test_a_tree_goes_through_s3_and_a_wrong_bucket_is_named(warmstart, tree, minio, monkeypatch):
    for name, value in minio.environment().items():
        monkeypatch.setenv(name, value)
    store = f"s3://{minio.new_bucket()}/team/a"
    digest = json.loads(warmstart("pack", tree, "--store", store, "--json").stdout)["digest"]
    warmstart("unpack", digest, "copy", "--store", store)
    assert contents("copy") == contents(tree)
    assert "presigned URLs" in warmstart("doctor", "--store", store).stdout
    assert "NoSuchBucket" in warmstart("ls", "--store", "s3://no-such-bucket", code=3).stderr


def test_a_failed_unpack_leaves_nothing_and_overwrites_nothing(warmstart, tree):
    digest, before = warmstart("pack", tree).stdout.strip(), contents(tree)
    assert "is not empty" in warmstart("unpack", digest, tree, code=3).stderr
    assert "64 hexadecimal" in warmstart("unpack", "../x", "copy", code=2).stderr
    pack = max((path for path in Path("store").rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    pack.write_bytes(pack.read_bytes()[:-1])
    assert "SHA-256" in warmstart("unpack", digest, "copy", code=3).stderr
    assert (sorted(os.listdir()), contents(tree)) == (["store", "tree"], before)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [("limits: {maxBytes: 10}", "maxBytes"), ("limits: {maxByte: 10}", "`maxByte` is none of"), ("mode: 3", "$.mode")],
)
def test_a_policy_is_obeyed_and_a_wrong_one_is_refused_by_field(warmstart, tree, policy, cause):
    Path("policy.yaml").write_text(policy)
    assert cause in warmstart("pack", tree, "--policy", "policy.yaml", code=3).stderr
