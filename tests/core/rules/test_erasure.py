"""Free text from the previous release: what it stored, and what its agents still send."""

import json

import msgspec
import pytest

from tests.core.world import FACTORS, KEY, OLD_FACTORS, TEAM, new_id
from warmstart.admin import retention
from warmstart.model import keys
from warmstart.model.reports import Report
from warmstart.reasons import Outcome
from warmstart.rules.erasure import storable

VLLM = {"config.model_config.model": "org/model"}


def has_text(world):
    return any(b"SECRET" in data for data in world.objects().values())


@pytest.mark.parametrize(
    ("others", "name", "stored"),
    [
        (VLLM, "config.model_config.revision", "config.model_config.revision"),
        (VLLM, "config.model_config.hf_overrides.SECRET.a", "config.model_config.hf_overrides"),
        (VLLM, "config.additional_config.SECRET", "config.additional_config"),
        (VLLM, "env.CFLAGS", "env.CFLAGS"),
        ({}, "config.my_config.SECRET", "config.my_config"),
        ({}, "config.model", "config.model"),
    ],
)
def test_text_and_open_mappings_become_one_digest_that_still_tells_them_apart(others, name, stored):
    first, second = (storable({**others, name: f"https://SECRET{number}"}) for number in (1, 2))
    assert first.keys() == {*others, stored} and first[stored].startswith("sha256:")
    assert first != second and storable(first) == first


def test_what_this_release_would_not_store_is_erased_too():
    given = {"config.account": "4111111111111111", "config.model": "me:SECRET@host/m", "config.SECRET name": "1"}
    stored = storable(given)
    assert stored.keys() == {"config.account", "config.model", "config.(others)"}
    assert all(value.startswith("sha256:") for value in stored.values())
    assert storable(stored) == stored


def test_what_is_safe_stays_and_so_do_todays_factors():
    values = ("true", "null", "8", "-0.5", "1e-05", "sha256:" + "a" * 16)
    safe = {
        **VLLM,
        "build.torch": "2.9",
        **{f"config.cache_config.v{number}": value for number, value in enumerate(values)},
    }
    todays = {**FACTORS, "config.model_config.dtype": "bfloat16"}
    assert (storable(safe), storable(todays)) == (safe, todays)


def test_no_text_of_an_old_agent_is_stored_or_shown_and_its_key_still_hits(world):
    def old(number):
        return {**OLD_FACTORS, "env.TOKEN": f"SECRET{number}", f"config.additional_config.SECRET{number}": "1"}

    generation, pod = world.validated(factors=old(1)), world.pod(factors=old(2))
    pod.run()
    assert [each.factor for each in pod.receipt.differences] == ["config.additional_config", "env.TOKEN"]
    start = {"start": new_id(), "key": keys.key_of(old(1)), "generation": generation, "error": "SECRET"}
    sent = {**start, "outcome": "failed", "reason": "warm-crash", "detail": "SECRET", "factors": old(1)}
    report = msgspec.convert({**sent, "failure": {**start, "reason": "warm-crash"}}, Report)
    assert "SECRET" not in world.pod(group="any").session.report(report).message + pod.receipt.message
    assert not has_text(world)
    assert world.pod(factors=old(1)).run().outcome is Outcome.HIT


def test_gc_erases_what_an_old_gateway_adds_later_and_leaves_todays_items(world):
    world.validated(), world.strike()
    before = world.entries()[0]
    added = {
        TEAM.record(KEY): ("evidence", {"at": 1.0, "what": "strike", "by": "pod", "detail": "warm-crash: SECRET"}),
        TEAM.usage(KEY): (
            "starts",
            {"at": 1.0, "pod": "p", "outcome": "failed", "reason": "warm-crash", "message": "SECRET"},
        ),
    }
    for name, (field, item) in added.items():
        body = json.loads(world.objects()[name])["body"]
        body[field].append(item)
        world.store.put(name, world.keyring.seal(name, json.dumps(body).encode()))
    assert [each.action for each in retention.collect(world.registry, [TEAM], dry_run=False)] == ["erase"]
    after = world.entries()[0]
    assert (after.record.evidence[:-1], after.usage.starts[:-1]) == (before.record.evidence, before.usage.starts)
    assert (after.record.evidence[-1].detail, has_text(world)) == ("warm-crash", False)
