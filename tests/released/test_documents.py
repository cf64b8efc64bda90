"""What this release stores and sends, as the first release's own types read it."""

import json

import msgspec
import pytest

from tests.core.world import KEY, TEAM, World
from tests.released import first_release
from warmstart.model.compatibility import downgrade
from warmstart.model.messages import Timings
from warmstart.model.records import Group, Record, Usage, Workload
from warmstart.reasons import Outcome, Publication, Reason

KINDS = {"records": Record, "usage": Usage, "workloads": Workload, "groups": Group}
# The stored fields that the first release drops. `docs/format.md` says why each is safe to lose.
SAFE_TO_LOSE = {"min_writer", "pinned", "validated.build.graphs", "candidate.build.graphs"}
SAFE_TO_LOSE |= {"members.failure.contradicted.graphs", "last_placeless"}
SAFE_TO_LOSE |= {f"members.failure.{name}" for name in ("late", "seconds", "on_trial")}
SAFE_TO_LOSE |= {"members.failure.answer", "members.failure.answer.token", "members.failure.answer.top"}
SAFE_TO_LOSE |= {"members.on_trial", "members.passed", "members.answered", "leader_start"}
PHASES = [f"{name}_seconds" for name in ("imports", "weights", "graphs", "probe")]
for build in ("validated.build", "candidate.build", "members.failure.contradicted"):
    SAFE_TO_LOSE |= {f"{build}.blind_borrowings", *(f"{build}.cold.{name}" for name in PHASES)}
for timings in ("starts.timings", "starts.cold"):
    SAFE_TO_LOSE |= {timings, *(f"{timings}.{name}" for name in Timings.__struct_fields__)}
SAFE_TO_LOSE |= {"validated.failed_trials", "candidate.failed_trials"}
SAFE_TO_LOSE |= {"stops", "stops.generation", "stops.until", "stops.excused"}

_VALUES = """
import json
from warmstart import reasons
print(json.dumps({name: list(getattr(reasons, name)) for name in ("Outcome", "Reason", "Publication")}))
"""
_SCHEMAS = """
import json, msgspec, sys
from warmstart import records
print(json.dumps([msgspec.json.schema(getattr(records, name)) for name in json.load(sys.stdin)]))
"""
_DECODE = """
import json, msgspec, sys
from warmstart import records
read = [msgspec.convert(body, getattr(records, name)) for name, body in json.load(sys.stdin)]
print(msgspec.json.encode(read).decode())
"""


def field_paths(schema, definitions, prefix=""):
    if "$ref" in schema:
        return field_paths(definitions[schema["$ref"].rpartition("/")[2]], definitions, prefix)
    found = set()
    for name, child in schema.get("properties", {}).items():
        found |= {prefix + name} | field_paths(child, definitions, f"{prefix}{name}.")
    for child in filter(None, [*schema.get("anyOf", []), schema.get("items"), schema.get("additionalProperties")]):
        found |= field_paths(child, definitions, prefix)
    return found


@pytest.mark.parametrize("enum", [Outcome, Reason, Publication])
def test_every_released_value_is_kept_and_every_newer_one_has_a_released_stand_in(enum):
    released = first_release.evaluate(_VALUES)[enum.__name__]
    assert [downgrade(enum(value)) for value in released] == released
    assert {downgrade(value) for value in enum} == set(released)
    assert downgrade(enum("not-known-yet")) in released


def test_no_stored_field_is_gone_and_each_new_one_is_safe_to_lose():
    added = set()
    released = first_release.evaluate(_SCHEMAS, [kind.__name__ for kind in KINDS.values()])
    for schemas in zip(released, map(msgspec.json.schema, KINDS.values()), strict=True):
        old, new = (field_paths(schema, schema["$defs"]) for schema in schemas)
        assert old <= new
        added |= new - old
    assert added == SAFE_TO_LOSE


def test_the_first_release_reads_the_documents_after_a_report_with_any_outcome_and_reason(tmp_path):
    world, documents = World(tmp_path), []
    world.validated()
    reports = [*((Outcome.FAILED, reason) for reason in Reason), *((outcome, Reason.NO_ENTRY) for outcome in Outcome)]
    for number, (outcome, reason) in enumerate(reports):
        world.store.written.clear()
        pod = world.pod(group=str(number), revision=str(number))
        assert pod.ask().offer
        pod.tell(outcome, reason)
        stored = world.objects()
        for name in {TEAM.record(KEY), *world.store.written}:
            documents.append((KINDS[name.split("/")[2]].__name__, json.loads(stored[name])["body"]))
    read = first_release.evaluate(_DECODE, documents)
    assert [each["starts"][-1]["reason"] for each in read if "starts" in each] == [downgrade(r) for _, r in reports]
    assert {name for name, _ in documents} == {kind.__name__ for kind in KINDS.values()}
