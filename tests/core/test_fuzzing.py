"""Seeded mutations of valid objects. A parser accepts one or raises WarmstartError, and nothing else."""

import json
import random
from collections import Counter

import pytest
import zstandard

from tests.core.world import FILES, MemoryBlobs, pack_files
from warmstart.archive import manifest, restoring
from warmstart.errors import WarmstartError
from warmstart.policy import Limits
from warmstart.registry.signing import Keyring, new_private_key

TREE = {**FILES, "empty": b"", "triton/copy": b"kernel", "text": b"0123456789" * 50}
ODD_VALUES = [None, True, -1, 0, 1, 6, 2**31, -(2**62), 2**63 - 1, 2**64, 1e308, [], {}, [[]], "0" * 64]
ODD_VALUES += ["", ".", "..", "../x", "/", "torch", "empty/x", "x", "\0", "\ud800", "é" * 128, "a/" * 600]
ODD_BYTES = [b"\xff", b"\0", b'"', b"\\u", b"[" * 5000, b'{"x":' * 5000, b"9" * 5000, b"1e999"]


def mutate_bytes(dice, data):
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(data) + 1)
        piece = dice.choice([dice.randbytes(1), dice.randbytes(1), b"", dice.choice(ODD_BYTES)])
        data = data[:at] + piece + data[at + dice.choice([0, 1, 1, 1, 8, len(data)]) :]
    return data


def mutate_value(dice, value):
    if not isinstance(value, (list, dict)) or not value or dice.random() < 0.1:
        return dice.choice(ODD_VALUES)
    if isinstance(value, list) and dice.random() < 0.15:
        return dice.choices(value, k=dice.randint(0, len(value) + 1))
    changed, place = value.copy(), dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed[place] = mutate_value(dice, value[place])
    return changed


def mutate_json(dice, data):
    return (
        mutate_bytes(dice, data) if dice.random() < 0.4 else json.dumps(mutate_value(dice, json.loads(data))).encode()
    )


def fuzz(rounds, attempt):
    dice, results = random.Random(0), Counter()
    for number in range(rounds):
        try:
            attempt(dice, number)
            results["accepted"] += 1
        except WarmstartError:
            results["refused"] += 1
    assert results["accepted"] and results["refused"] > rounds / 2, results


@pytest.fixture
def packed():
    blobs = MemoryBlobs()
    return blobs, zstandard.decompress(blobs[pack_files(TREE, blobs)])


def use(blobs, data, folder):
    found = manifest.load(blobs, blobs.add(data), Limits())
    folder.mkdir()
    try:
        restoring.restore(found, blobs, folder / "tree", for_anyone=True)
    finally:
        assert [path.name for path in folder.iterdir()] in ([], ["tree"])
    restoring.audit(found, blobs)


def test_the_manifest_parser(packed, tmp_path):
    blobs, plain = packed

    def attempt(dice, number):
        data = zstandard.compress(mutate_json(dice, plain))
        use(blobs, mutate_bytes(dice, data) if number % 5 == 0 else data, tmp_path / str(number))

    fuzz(3000, attempt)


def test_the_pack_parser(packed, tmp_path):
    """Each mutant is stored under its true digest, as its own publisher could store it."""
    blobs, plain = packed
    content = json.loads(plain)
    ((digest, _, size),) = content["packs"]

    def attempt(dice, number):
        data = mutate_bytes(dice, blobs[digest]) if number else blobs[digest]
        changed = {**content, "packs": [[blobs.add(data), len(data), size]]}
        use(blobs, zstandard.compress(json.dumps(changed).encode()), tmp_path / str(number))

    fuzz(300, attempt)


def test_the_envelope_parser_gives_the_signed_body_or_nothing():
    keyring, body = Keyring(new_private_key()), b'{"held": false, "factors": {"a": "b"}}'
    sealed = keyring.seal("name", body)

    def attempt(dice, number):
        assert keyring.open("name", mutate_json(dice, sealed) if number else sealed).body == body

    fuzz(3000, attempt)
