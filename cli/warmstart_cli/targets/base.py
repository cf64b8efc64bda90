"""Where a command works: on a store that it opens itself, or on a cluster."""

import getpass
from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace
from rich.filesize import decimal

from warmstart.admin import actions, exports, imports, retention
from warmstart.admin.actions import Change, Finding
from warmstart.admin.gc_plan import Removal
from warmstart.admin.imports import Imported
from warmstart.errors import WarmstartError
from warmstart.model.messages import PublishReport
from warmstart.model.reports import StartSummary
from warmstart.registry.catalog import EntrySummary, EntryView
from warmstart.registry.paths import LOCAL_SCOPE, Scope, with_builds
from warmstart.registry.registry import Registry
from warmstart.registry.signing import Keyring
from warmstart_cli.loaded_by import RunningPod


class PodState(Struct, frozen=True):
    """Where a pod's start is."""

    name: str
    namespace: str
    # What it is doing. Empty once its start is over.
    phase: str
    # When that phase began, or when it reported its start.
    since: float
    detail: str = ""
    start: StartSummary | None = None
    published: PublishReport | None = None


class Target(Protocol):
    """What the commands need of a store or a cluster."""

    def summaries(self, prefix: str = "") -> list[EntrySummary]:
        """The entries whose key starts with the prefix."""

    def entries(self, prefix: str = "") -> list[EntryView]:
        """The same with their histories and factors, which takes longer."""

    def entry_loaded(self, namespace: str, start: StartSummary) -> EntryView | None:
        """Returns the entry from which a start in that namespace got its kernels, if this user can see it."""

    def about_stores(self) -> list[str]:
        """Sentences on the room that is left, and on whose caches this namespace reads."""

    def start_of(self, pod: str) -> StartSummary | None:
        """Returns the latest start of a pod that may be gone."""

    def state_of(self, pod: str) -> PodState | None: ...

    def states_of(self, workload: str) -> list[PodState]: ...

    def running_pods(self) -> list[RunningPod]:
        """Those of all namespaces that this user can see."""

    def change(self, entries: Sequence[EntrySummary], change: Change) -> list[str]:
        """Returns each entry's error, or an empty string."""

    def export(self, entries: Sequence[EntrySummary]) -> Iterator[bytes]: ...

    def trusted(self) -> Keyring:
        """Returns a keyring that accepts what `import_` does."""

    def import_(self, frames: Iterator[bytes]) -> list[Imported]: ...

    def verify(self, entry: EntrySummary | None) -> list[Finding]: ...

    def collect(self, dry_run: bool, untrusted: bool) -> list[Removal]: ...

    def examine(self) -> list[Finding]: ...

    def public_keys(self, rotate: bool) -> list[str]: ...


class StoreTarget:
    """A store that the command opens itself."""

    def __init__(self, registry: Registry, namespace: str | None) -> None:
        self._registry = registry
        self._namespace = namespace

    def summaries(self, prefix: str = "") -> list[EntrySummary]:
        return [*self.entries(prefix)]

    def entries(self, prefix: str = "") -> list[EntryView]:
        found = self._registry.catalog.entries(with_builds(self._scopes()), prefix.lower())
        return [entry.view(self._registry.clock()) for entry in found if entry.is_listed]

    def entry_loaded(self, namespace: str, start: StartSummary) -> EntryView | None:
        return next((each for each in self.entries(start.key) if start.generation in each.lenders), None)

    def about_stores(self) -> list[str]:
        catalog = self._registry.catalog
        stored = sum(entry.stored for entry in catalog.entries(with_builds(catalog.scopes())))
        free = self._registry.room(stored).free_bytes
        return [f"the store holds {decimal(stored)}, and has room for {decimal(free)} more"]

    def start_of(self, pod: str) -> StartSummary | None:
        return latest_start(pod, [(e.key, e.usage.starts) for e in self._registry.catalog.entries(self._scopes())])

    def state_of(self, pod: str) -> None:
        """A store does not know what pods are doing."""

    def states_of(self, workload: str) -> list[PodState]:
        raise WarmstartError(f"a store does not know the pods of {workload}; give its namespace with -n")

    def running_pods(self) -> list[RunningPod]:
        return []

    def change(self, entries: Sequence[EntrySummary], change: Change) -> list[str]:
        return actions.change_all(self._registry, [(each.scope, each.key) for each in entries], change)

    def export(self, entries: Sequence[EntrySummary]) -> Iterator[bytes]:
        wanted = {(each.scope, each.key) for each in entries}
        prefix = entries[0].key if len({each.key for each in entries}) == 1 else ""
        found = self._registry.catalog.entries(dict.fromkeys(each.scope for each in entries), prefix)
        return exports.write([(self._registry, each) for each in found if (each.scope, each.key) in wanted])

    def trusted(self) -> Keyring:
        return self._registry.keyring

    def import_(self, frames: Iterator[bytes]) -> list[Imported]:
        own = [self._registry.keyring.public]
        return imports.restore(self._registry, frames, own, lambda name: Scope(self._namespace or name))

    def verify(self, entry: EntrySummary | None) -> list[Finding]:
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
