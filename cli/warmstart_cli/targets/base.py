"""Where a command works: on a store that it opens itself, or on a cluster."""

import getpass
from typing import Protocol

from msgspec.structs import replace

from warmstart.admin import actions, retention
from warmstart.admin.actions import Finding
from warmstart.admin.gc_plan import Removal
from warmstart.errors import WarmstartError
from warmstart.model import keys
from warmstart.model.reports import StartSummary
from warmstart.registry.catalog import EntryView
from warmstart.registry.paths import LOCAL_SCOPE, Scope, with_builds
from warmstart.registry.registry import Registry


class Target(Protocol):
    """What the commands need of a store or a cluster."""

    def entries(self, prefix: str = "") -> list[EntryView]:
        """Those whose key starts with the prefix."""

    def start_of(self, pod: str) -> StartSummary | None:
        """Returns a pod's latest start."""

    def pending_status_of(self, pod: str) -> StartSummary | str | None:
        """Says why a pod that has reported no start never will, or what it is waiting for."""

    def newest_pod(self, workload: str) -> str:
        """The name of a workload's newest pod, among those that have finished a start if any has."""

    def quarantine(self, entry: EntryView, why: str) -> None: ...

    def release(self, entry: EntryView, discard: bool) -> None: ...

    def pin(self, entry: EntryView, pinned: bool) -> None: ...

    def delete(self, entry: EntryView, force: bool) -> None: ...

    def verify(self, entry: EntryView | None) -> list[Finding]: ...

    def collect(self, dry_run: bool, untrusted: bool) -> list[Removal]: ...

    def examine(self) -> list[Finding]: ...

    def public_keys(self, rotate: bool) -> list[str]: ...


class StoreTarget:
    """A store that the command opens itself."""

    def __init__(self, registry: Registry, namespace: str | None) -> None:
        self._registry = registry
        self._namespace = namespace

    def entries(self, prefix: str = "") -> list[EntryView]:
        found, now = self._registry.catalog.entries(with_builds(self._scopes())), self._registry.clock()
        return [entry.view(now) for entry in found if entry.is_listed and entry.key.startswith(prefix.lower())]

    def start_of(self, pod: str) -> StartSummary | None:
        return latest_start(pod, [(e.key, e.usage.starts) for e in self._registry.catalog.entries(self._scopes())])

    def pending_status_of(self, pod: str) -> None:
        """Says why a pod that has reported no start never will, or what it is waiting for."""

    def newest_pod(self, workload: str) -> str:
        raise WarmstartError(f"a store does not know the pods of {workload}; give its namespace with -n")

    def quarantine(self, entry: EntryView, why: str) -> None:
        actions.quarantine(self._registry, entry.scope, entry.key, user(), why)

    def release(self, entry: EntryView, discard: bool) -> None:
        actions.release(self._registry, entry.scope, entry.key, user(), discard=discard)

    def pin(self, entry: EntryView, pinned: bool) -> None:
        actions.pin(self._registry, entry.scope, entry.key, pinned=pinned)

    def delete(self, entry: EntryView, force: bool) -> None:
        actions.delete(self._registry, entry.scope, entry.key, force=force)

    def verify(self, entry: EntryView | None) -> list[Finding]:
        found = self._registry.catalog.entries([entry.scope] if entry else with_builds(self._scopes()))
        return actions.verify(self._registry, [each for each in found if not entry or each.key == entry.key])

    def collect(self, dry_run: bool, untrusted: bool) -> list[Removal]:
        return retention.collect(self._registry, self._scopes(), dry_run=dry_run, untrusted=untrusted)

    def examine(self) -> list[Finding]:
        links = str(self._registry.store).startswith("s3://")
        found = actions.examine(self._registry, Scope(self._namespace or LOCAL_SCOPE), links=links)
        return [*found, actions.examine_trust(self._registry, self._scopes())] if found[0].ok else found

    def public_keys(self, rotate: bool) -> list[str]:
        if rotate:
            raise WarmstartError("--rotate is for a cluster; here, point WARMSTART_SIGNING_KEY at a new key")
        return [self._registry.keyring.public]

    def _scopes(self) -> list[Scope]:
        return [Scope(self._namespace)] if self._namespace else self._registry.catalog.scopes()


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "a person"


def latest_start(pod: str, by_key: list[tuple[str, list[StartSummary]]]) -> StartSummary | None:
    found = [replace(start, key=key) for key, starts in by_key for start in starts if start.pod == pod]
    return max(found, key=lambda start: start.at, default=None)


def pick(entries: list[EntryView], prefix: str) -> EntryView:
    found = [entry for entry in entries if prefix and entry.key.startswith(prefix.lower())]
    if not found:
        raise WarmstartError(f"no entry's key starts with {prefix!r}; `warmstart ls` lists them")
    if len(found) > 1:
        names = ", ".join(f"{entry.namespace}/{entry.key[: keys.SHORT]}" for entry in found[:6])
        raise WarmstartError(f"{prefix!r} matches several entries ({names}); give more of the key, or -n or --cache")
    return found[0]
