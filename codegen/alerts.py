"""The alert rules. `docs/monitoring.md` says what to do about each."""

from typing import Any

from codegen.promql import attempts, gain, hit_rate, level
from warmstart.model.records import State
from warmstart.reasons import Publication, Reason
from warmstart_operator.metrics import definitions as metrics

# The chart replaces this with its value `prometheusRule.runbookUrl`.
RUNBOOKS = "docs/monitoring.md"
_HOUR = 3600
_MODEL = "namespace, model"


def rules() -> dict[str, Any]:
    namespace, cache = "namespace", "cache"
    quarantined_at = level(metrics.LAST_QUARANTINE, by=_MODEL, merge="max")
    uncacheable = level(metrics.ENTRIES, f'state="{State.UNCACHEABLE}"', by=_MODEL)
    unreused = level(metrics.UNREUSED, by=namespace)
    never_repeats = gain(metrics.PUBLISHES, "6h", f'result="{Publication.KEY_NEVER_REPEATS}"', by=namespace)
    errors = gain(metrics.STORE_REQUESTS, "15m", 'result="error"', by=cache)
    requests = gain(metrics.STORE_REQUESTS, "15m", by=cache)
    failed, published = (
        gain(metrics.PUBLISHES, "1h", f'result="{result}"', by=namespace)
        for result in (Publication.ERROR, Publication.PUBLISHED)
    )
    alerts = [
        _alert(
            "HitRateLow",
            f"{hit_rate('6h', by=namespace)} < 0.5 and {attempts('6h', by=namespace)} >= 10",
            "15m",
            "Most starts compile",
            "Only {{ $value | humanizePercentage }} of starts in {{ $labels.namespace }} were warm in the last "
            "6 hours. Run `warmstart explain POD`.",
        ),
        _alert(
            "EntryQuarantined",
            f"time() - {quarantined_at} < {6 * _HOUR} or {uncacheable} > 0",
            "1m",
            "A cache was quarantined",
            "A cache of {{ $labels.model }} in {{ $labels.namespace }} was quarantined. Run `warmstart show KEY`.",
        ),
        _alert(
            "CandidateNeverValidated",
            f"time() - {level(metrics.OLDEST_CANDIDATE, by=_MODEL, merge='min')} > {6 * _HOUR}",
            "15m",
            "A Candidate has waited 6 hours for its trial",
            "A cache of {{ $labels.model }} in {{ $labels.namespace }} is not validated yet, so restarts compile.",
            severity="info",
        ),
        _alert(
            "KeysNeverReused",
            f"{unreused} >= 3 and {unreused} > {level(metrics.ENTRIES, by=namespace)} / 2 or {never_repeats} > 0",
            "15m",
            "Caches are published and never reused",
            "Keys in {{ $labels.namespace }} do not repeat. Run `warmstart explain KEY KEY` on two of them.",
            severity="info",
        ),
        _alert(
            "PodsNotInjected",
            level(metrics.UNINJECTED, f'reason!="{Reason.MODE_OFF}"', by="namespace, workload, reason") + " > 0",
            "15m",
            "Annotated pods have no agent",
            "{{ $value }} pods of {{ $labels.workload }} in {{ $labels.namespace }} were not injected: "
            "{{ $labels.reason }}.",
        ),
        _alert(
            "PodsSilent",
            level(metrics.SILENT, f'reason!="{Reason.EARLY_EXIT}"', by="namespace, workload, reason") + " > 0",
            "15m",
            "Injected pods report no start",
            "{{ $value }} pods of {{ $labels.workload }} in {{ $labels.namespace }} use no cache: "
            "{{ $labels.reason }}.",
        ),
        _alert(
            "StoreFailing",
            f"{level(metrics.STORE_UP, by=cache)} == 0 or {errors} >= 5 and {errors} > {requests} / 10",
            "5m",
            "The store is failing",
            "The bucket of the CompileCache {{ $labels.cache }} is failing, so starts are cold. "
            "Run `warmstart doctor`.",
        ),
        _alert(
            "PublishesFailing",
            f"{failed} > 0 unless {published} > 0",
            "15m",
            "Caches cannot be published",
            "Pods in {{ $labels.namespace }} compile and cannot publish. Run `warmstart explain deploy/NAME`.",
        ),
        _alert(
            "StoreFilling",
            f"{level(metrics.STORE_FULLNESS, by=cache)} > 0.85",
            "15m",
            "The store is nearly full",
            "The store of the CompileCache {{ $labels.cache }} is {{ $value | humanizePercentage }} full.",
        ),
        _alert(
            "InjectionPaused",
            f"max({metrics.INJECTION_PAUSED.name}) == 1",
            "1m",
            "Injection is paused",
            "Pods cannot pull or run the agent's image. New ones start cold, and stuck ones are replaced if possible.",
            severity="critical",
        ),
        _alert(
            "ControllerAbsent",
            f"absent({metrics.INJECTION_PAUSED.name})",
            "15m",
            "The controller is not scraped",
            "The controller is down or not scraped, so most warmstart alerts cannot fire.",
        ),
    ]
    return {"groups": [{"name": "warmstart", "rules": alerts}]}


def _alert(name: str, query: str, wait: str, summary: str, text: str, severity: str = "warning") -> dict[str, Any]:
    return {
        "alert": f"Warmstart{name}",
        "expr": query,
        "for": wait,
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "description": text, "runbook_url": f"{RUNBOOKS}#warmstart{name.lower()}"},
    }
