"""`docs/reference.md`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from codegen import chart, crds
from codegen.schemas import Dialect, Schema, schema_of
from codegen.text import NOTICE
from codegen.values import Values
from warmstart.reasons import Outcome, Publication, Reason
from warmstart_operator.api.crds import GROUP, VERSION, CacheStatus, EntryStatus
from warmstart_operator.metrics import definitions as metrics

_OUTCOMES = {
    Outcome.HIT: "A validated cache was restored, and nothing was compiled.",
    Outcome.TRIAL: "A new cache that was not validated yet (a Candidate) was restored and loaded.",
    Outcome.PARTIAL: "A validated cache was restored, and something was compiled anyway.",
    Outcome.UNUSED: "A cache was restored, and the whole model was compiled anyway.",
    Outcome.MISS: "No cache was restored, so the engine compiled.",
    Outcome.FAILED: "The engine crashed, hung or answered wrongly.",
    Outcome.SKIPPED: "warmstart took no part in the start.",
}
_PUBLICATIONS = {
    Publication.PUBLISHED: "The cache was stored as a Candidate.",
    Publication.EXISTS: "The key already has a Candidate, or a validated cache other than the one this pod loaded.",
    Publication.LEASE_HELD: "Another pod is publishing this key.",
    Publication.BLOCKED: "The key was quarantined by hand or is Uncacheable, or the restored cache has been removed.",
    Publication.GENERATION_LIMIT: "The key has been published `limits.maxGenerations` times.",
    Publication.KEY_NEVER_REPEATS: "The workload has a new key at every start, so no pod would reuse its cache.",
    Publication.READ_ONLY: "The CompileCache's mode allows no publishing.",
    Publication.UNPROVEN: "The engine gave no good answer to the test request, so nothing was published.",
    Publication.EMPTY: "There was nothing to publish.",
    Publication.ERROR: "Packing or uploading failed.",
}


def reference() -> str:
    fields = ("Field", "Type", "Default", "Meaning")
    sections = [
        f"<!-- {NOTICE} -->\n# Reference",
        "[CompileCache](#compilecache) · [CompileCacheEntry](#compilecacheentry) · [Helm values](#helm-values) · "
        "[Metrics](#metrics) · [Outcomes](#outcomes) · [Reasons](#reasons) · [Publish results](#publish-results)",
        "## CompileCache",
        f"`{GROUP}/{VERSION}`, cluster-scoped. A pod names one in its annotation `warmstart.dev/cache`. Its `spec`:",
        _table(fields, _fields(crds.cache_spec(Dialect.SPEC))),
        "Its `status`:",
        _status(CacheStatus),
        "## CompileCacheEntry",
        "Namespaced, one for each cache key. The controller copies them from the bucket, so changing or deleting one "
        "has no effect there. The `view` role may read them. `spec.cache` names the CompileCache, and `spec.key` the "
        "key. Its `status`:",
        _status(EntryStatus),
        "## Helm values",
        "`cache` is the spec of the [CompileCache](#compilecache) `default`. No value is required. "
        "The chart writes only the fields that you set. An unknown value is refused.",
        _table(("Value", *fields[1:]), _fields(schema_of(Values, Dialect.VALUES), chart.defaults())),
        "## Metrics",
        f"Each gateway serves these on port 8080, with the additional label `{metrics.PROCESS}`. "
        "[Monitoring](monitoring.md#writing-queries) shows how to query them.",
        _metrics(metrics.GATEWAY),
        "The controller serves these on port 8080.",
        _metrics(metrics.CONTROLLER),
        "## Outcomes",
        "Each start has one outcome and one reason, spelled the same in events, metrics and reports.",
        _table(("Outcome", "Meaning"), ((f"`{each}`", _OUTCOMES[each]) for each in Outcome)),
        "## Reasons",
        _table(("Reason", "Meaning", "What to do"), ((f"`{r}`", f"{r.meaning}.", r.remedy) for r in Reason)),
        "## Publish results",
        _table(("Result", "Meaning"), ((f"`{each}`", _PUBLICATIONS[each]) for each in Publication)),
    ]
    return "\n\n".join(sections) + "\n"


def _fields(schema: Schema, defaults: dict[str, Any] | None = None, path: str = "") -> Iterator[Sequence[str]]:
    for name, field in schema["properties"].items():
        default = defaults[name] if defaults else field.get("default")
        if "properties" in field and name != "resources":
            yield from _fields(field, default, f"{path}{name}.")
        else:
            shown = "required" if default is None else f"`{json.dumps(default)}`"
            yield f"`{path}{name}`", _type(field), shown, field.get("description", "")


def _type(field: Schema) -> str:
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"] if choice)
    if "maximum" in field:
        return f"{field['minimum']} to {field['maximum']}"
    if "minimum" in field:
        return f"{field['minimum']} or more"
    kind = field["type"] if isinstance(field["type"], str) else field["type"][0]
    return {"array": "list", "object": "map"}.get(kind, kind)


def _status(kind: type) -> str:
    fields = crds.status(kind)["properties"].items()
    rows = ((f"`{name}`", _type(field), field["description"]) for name, field in fields)
    return _table(("Field", "Type", "Meaning"), rows)


def _metrics(definitions: Iterable[metrics.Definition]) -> str:
    rows = ((f"`{each.name}`", each.kind, ", ".join(each.labels), each.meaning) for each in definitions)
    return _table(("Metric", "Type", "Labels", "Meaning"), rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
