"""Documents as a newer release would write them, in the hands of this one."""

import json
from typing import get_args, get_origin, get_type_hints

import pytest
from msgspec import Struct

from tests.core.world import FILES, KEY, TEAM
from warmstart.admin import actions, retention
from warmstart.errors import NewerFormatError
from warmstart.model.answers import Step
from warmstart.model.records import WRITER_VERSION, Document, State
from warmstart.reasons import Outcome, Reason
from warmstart.registry.unknown_fields import IDENTITIES
from warmstart.rules.blame import DAY

RECORD, USAGE = TEAM.record(KEY), TEAM.usage(KEY)


def body(world, name):
    return json.loads(world.objects()[name])["body"]


def write(world, name, document):
    world.store.put(name, world.keyring.seal(name, json.dumps(document).encode()))


def documents(world):
    return [name for name in world.objects() if name.startswith("v1/") and "/data/" not in name]


def require_newer_writer(world):
    for name in documents(world):
        write(world, name, body(world, name) | {"min_writer": WRITER_VERSION + 1})
    return world.objects()


def test_every_kind_of_document_keeps_a_field_that_this_release_does_not_know(world):
    world.validated(group="0")
    for name in documents(world):
        write(world, name, body(world, name) | {"layers": [{"digest": name}]})
    world.store.written.clear()
    world.strike(group="0", revision="next")
    assert {name.split("/")[2] for name in world.store.written} == {"records", "usage", "workloads", "groups"}
    assert [body(world, name)["layers"] for name in documents(world)] == [[{"digest": n}] for n in documents(world)]


def test_unknown_fields_move_with_their_generation_and_end_with_it(world):
    pod = world.pod()
    pod.run(), pod.publish(answer=[Step("a", {"a": -0.1}), Step("a", {"a": -0.2})])
    record = body(world, RECORD)
    build = record["candidate"]["build"]
    record["candidate"]["layers"], build["kernels"], build["cold"]["link_seconds"] = ["base"], 7, 1.5
    build["answer"][0]["rank"], build["answer"][1]["rank"] = 1, 2
    write(world, RECORD, record)
    assert world.pod().run().outcome is Outcome.TRIAL
    assert body(world, RECORD)["validated"] == record["candidate"]

    world.pod().publish({"new": b"kernel"}, parent=pod.generation)
    assert body(world, RECORD)["validated"] == record["candidate"]
    assert world.pod().run().outcome is Outcome.TRIAL
    assert not any(name in json.dumps(body(world, RECORD)) for name in ("layers", "kernels", "link_seconds", "rank"))


def test_unknown_fields_stay_with_their_item_while_a_list_drops_its_oldest(world):
    world.validated()
    for _ in range(30):
        world.pod().run()
    usage = body(world, USAGE)
    usage["starts"] = [start | {"node": f"node of {start['pod']}"} for start in usage["starts"]]
    write(world, USAGE, usage)
    world.pod().run()
    *older, newest = body(world, USAGE)["starts"]
    assert older == usage["starts"][1:] and "node" not in newest


def test_every_type_that_is_stored_in_a_list_has_an_identity():
    def listed(hint, in_list=False):
        if isinstance(hint, type) and issubclass(hint, Struct):
            return ({hint} if in_list else set()).union(*map(listed, get_type_hints(hint).values()))
        return set().union(*(listed(each, in_list or get_origin(hint) is list) for each in get_args(hint)))

    found = set().union(*map(listed, Document.__subclasses__()))
    assert Step in found and found <= IDENTITIES.keys()


def test_unknown_enum_values_are_shown_and_written_back(world):
    world.validated()
    record, usage = body(world, RECORD), body(world, USAGE)
    record["evidence"][0]["what"] = "borrowed"
    usage["starts"][0] |= {"outcome": "lent", "reason": "borrowed-kernels"}
    write(world, RECORD, record), write(world, USAGE, usage)
    world.strike()
    view = world.entries()[0].view(world.now)
    assert [each.what for each in view.evidence] == ["borrowed", "validated", "strike"]
    assert (len(view.starts), view.starts[0].outcome, view.starts[0].reason) == (4, "lent", "borrowed-kernels")


def test_an_entry_that_needs_a_newer_writer_still_hits_and_is_never_changed(world):
    parent = world.validated()
    world.pod().publish({"new": b"kernel"}, parent=parent)
    before, pod = require_newer_writer(world), world.pod()
    assert [offer.generation for offer in pod.session.prefetch().offers] == [parent]
    assert (pod.run().outcome, pod.load()) == (Outcome.HIT, FILES)
    world.strike()
    with pytest.raises(NewerFormatError, match="upgrade"):
        actions.quarantine(world.registry, TEAM, KEY, "admin", "")
    view = world.entries()[0].view(world.now)
    assert view.state == State.VALIDATED and "upgrade" in view.problem
    assert world.objects() == before


def test_a_candidate_whose_trial_cannot_be_recorded_is_not_granted(world):
    world.candidate()
    require_newer_writer(world)
    grant = world.pod().ask()
    assert (grant.offer, grant.reason) == (None, Reason.NEWER_FORMAT) and RECORD in grant.detail


def test_a_record_that_cannot_be_read_gives_a_cold_start_that_says_why(world):
    write(world, RECORD, {"held": "until noon"})
    assert world.pod().run().reason is Reason.NEWER_FORMAT
    assert "needs a newer release" in world.entries()[0].usage.starts[0].message


def test_a_group_whose_document_needs_a_newer_writer_still_starts_cold_after_a_failure(world):
    world.validated(group="0")
    require_newer_writer(world)
    pod = world.pod(group="0")
    assert pod.ask().offer
    pod.crash()
    assert world.pod(group="0").ask().reason is Reason.COLD_RETRY


def test_garbage_collection_keeps_what_needs_a_newer_writer_and_says_so(world):
    world.validated(), world.pod(group="0").run()
    before = require_newer_writer(world)
    world.now += 100 * DAY
    removals = retention.collect(world.registry, [TEAM], dry_run=False)
    assert {(each.action, "upgrade" in each.why) for each in removals} == {("keep", True)}
    assert world.objects() == before


def test_a_document_that_needs_this_writer_is_changed_and_keeps_the_number(world):
    world.candidate()
    write(world, RECORD, body(world, RECORD) | {"min_writer": WRITER_VERSION})
    assert world.pod().run().outcome is Outcome.TRIAL
    assert (world.state(), body(world, RECORD)["min_writer"]) == (State.VALIDATED, WRITER_VERSION)
