"""Looks after each CompileCache's store: checks it, lists it, mirrors it and collects its garbage."""

import logging
import time
from dataclasses import dataclass, field

from warmstart.admin import actions, retention
from warmstart.errors import WarmstartError
from warmstart.policy import Mode
from warmstart.registry.catalog import Entry
from warmstart.registry.paths import SHARED_SCOPE, Scope
from warmstart_operator.api.crds import CACHES
from warmstart_operator.caches import Cache, Caches
from warmstart_operator.controller.conditions import ConditionUpdate, condition
from warmstart_operator.controller.fleet import Fleet
from warmstart_operator.controller.mirror import mirror
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Kube
from warmstart_operator.loops import surviving
from warmstart_operator.metrics.collectors import ControllerMetrics
from warmstart_operator.settings import Settings

log = logging.getLogger("warmstart")

# A listing costs money, so it is made when a pod has news, and otherwise this often.
_LIST_SECONDS = 60
_RETRY_SECONDS = 10
_LONGEST_GC_SECONDS = 3600


@dataclass
class _Known:
    inputs: object
    entries: list[Entry] = field(default_factory=list)
    verdict: ConditionUpdate | None = None
    list_at: float = 0.0
    collect_at: float = 0.0

    @property
    def works(self) -> bool:
        return self.verdict is not None and self.verdict.status == "True"


class Stores:
    """Keeps each CompileCache's status and entries in step with its store."""

    def __init__(self, kube: Kube, settings: Settings, fleet: Fleet, metrics: ControllerMetrics) -> None:
        self._kube = kube
        self._settings = settings
        self._fleet = fleet
        self._metrics = metrics
        self._caches = Caches(kube, settings)
        self._known: dict[str, _Known] = {}

    def listed(self) -> list[tuple[Cache, list[Entry]]] | None:
        """None until every store has been looked at."""
        caches, known = self._caches.by_name, self._known
        if not known or any(name not in known or known[name].verdict is None for name in caches):
            return None
        return [(cache, known[name].entries) for name, cache in caches.items()]

    def tick(self) -> None:
        self._caches.refresh()
        news = self._fleet.news.is_set()
        self._fleet.news.clear()
        self._known = {name: self._remembered(cache) for name, cache in self._caches.by_name.items()}
        for name, cache in self._caches.by_name.items():
            known = self._known[name]
            with surviving(f"look after the CompileCache {name}"):
                if (news and known.works) or time.time() > known.list_at:
                    self._list(cache, known)
                self._write_status(cache, known)
                if known.works and cache.registry.writes and time.time() > known.collect_at:
                    self._collect(cache, known)
        now, known_now = time.time(), self._known.items()
        self._metrics.set_entries({name: [entry.view(now) for entry in known.entries] for name, known in known_now})
        on = [name for name, cache in self._caches.by_name.items() if cache.spec.mode is not Mode.OFF]
        self._metrics.set_store_up({name: self._known[name].works for name in on})

    def _remembered(self, cache: Cache) -> _Known:
        known, inputs = self._known.get(cache.name), (cache.inputs, cache.problem, cache.body["metadata"]["uid"])
        return known if known and known.inputs == inputs else _Known(inputs, known.entries if known else [])

    def _list(self, cache: Cache, known: _Known) -> None:
        known.list_at = time.time() + _RETRY_SECONDS
        if cache.spec.mode is Mode.OFF:
            known.verdict = ConditionUpdate("False", "ModeOff", "The mode is Off, so the store is left alone.")
            return
        try:
            findings = [] if known.works else actions.examine(cache.registry, Scope(SHARED_SCOPE), links=True)
            if fault := next((finding for finding in findings if not finding.ok), None):
                raise WarmstartError(f"{fault.check}: {fault.detail.rstrip('.')}. {fault.remedy}")
            known.entries = [entry for entry in cache.registry.catalog.entries(cache.scopes()) if entry.is_listed]
        except WarmstartError as error:
            known.verdict = ConditionUpdate("False", "StoreUnusable", str(error)[:1000])
            return
        known.verdict = ConditionUpdate("True", "StoreWorks", f"{cache.registry.store} can be used.")
        mirror(self._kube, self._settings, cache, [entry.view(time.time()) for entry in known.entries])
        known.list_at = time.time() + _LIST_SECONDS

    def _write_status(self, cache: Cache, known: _Known) -> None:
        if known.verdict is None:
            return
        status = {
            "observedGeneration": cache.body["metadata"]["generation"],
            "conditions": [condition("Ready", known.verdict, pods.condition(cache.body, "Ready"))],
            "publicKeys": self._caches.public_keys,
            "entries": len(known.entries),
            "storedBytes": sum(entry.stored for entry in known.entries),
        }
        if status != cache.body.get("status"):
            self._kube.patch(f"{CACHES}/status", None, cache.name, {"status": status})

    def _collect(self, cache: Cache, known: _Known) -> None:
        known.collect_at = time.time() + min(cache.spec.retention.grace_seconds, _LONGEST_GC_SECONDS)
        for removal in retention.collect(cache.registry, cache.scopes(), dry_run=False):
            log.info("gc: %s %s/%s: %s", removal.action, removal.namespace, removal.key, removal.why)
            known.list_at = 0
