"""Keeps each CompileCache's status, entries and metrics in step with its store."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import msgspec

from warmstart.policy import Mode
from warmstart.registry.catalog import Entry, EntryView
from warmstart_operator import caches
from warmstart_operator.api.crds import CACHES, CacheSpec, CacheStatus
from warmstart_operator.caches import Cache, UnreadableSpecError
from warmstart_operator.controller.conditions import ConditionUpdate, condition
from warmstart_operator.controller.index import CompileCache, Index
from warmstart_operator.controller.mirror import Mirror
from warmstart_operator.controller.store_sync import EntryRef, StoreSync
from warmstart_operator.kube import pods
from warmstart_operator.kube.client import Json, Kube
from warmstart_operator.metrics.collectors import ControllerMetrics
from warmstart_operator.settings import Settings


@dataclass
class _State:
    uid: str
    mirror: Mirror
    # Each CompileCache has a thread of its own, so that a stalled bucket delays no other.
    thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    # The generation of the spec that was opened. None if it must be opened again.
    generation: int | None = None
    store: StoreSync | None = None
    spec_problem: str = ""
    public_keys: list[str] = field(default_factory=list)
    reported: set[EntryRef] = field(default_factory=set)
    was_changed: bool = False

    @property
    def all_entries(self) -> list[Entry]:
        return list((self.store.entries or {}).values()) if self.store else []

    @property
    def entries(self) -> list[Entry]:
        """The engines' caches, without the builds' entries, which have no trial and count no hits."""
        return [entry for entry in self.all_entries if not entry.scope.of_builds]


class CompileCaches:
    """Reconciles one CompileCache, and holds the entries that were last read from each."""

    def __init__(
        self, kube: Kube, settings: Settings, index: Index, metrics: ControllerMetrics, synced: Callable[[], None]
    ) -> None:
        self._kube = kube
        self._settings = settings
        self._index = index
        self._metrics = metrics
        self._synced = synced
        self._states: dict[str, _State] = {}

    def note_report(self, name: str, entry: EntryRef) -> None:
        if name in self._states:
            self._states[name].reported.add(entry)

    def note_secret(self, secret: str | None) -> list[str]:
        """Has the CompileCaches that use the Secret opened again, and returns their names. None means any Secret."""
        users = [
            name
            for name, state in self._states.items()
            if secret in (None, self._settings.signing_secret)
            or (state.store and secret == caches.secret_of(state.store.cache.spec.store, self._settings))
            or state.store is None
        ]
        for name in users:
            self._states[name].generation = None
        return users

    def note_namespace(self, namespace: str, *, exists: bool) -> list[str]:
        """Has the CompileCaches listed again whose entries of that namespace must move, and returns their names."""
        names = [name for name, state in self._states.items() if state.mirror.note_namespace(namespace, exists=exists)]
        for name in names:
            self.note_change(name)
        return names

    def opened(self) -> dict[str, Cache]:
        return {name: state.store.cache for name, state in self._states.items() if state.store}

    def note_change(self, name: str) -> None:
        """Has the store listed at its next reconcile, since a command has changed it."""
        if name in self._states:
            self._states[name].was_changed = True

    def candidates(self) -> Iterator[tuple[CacheSpec, Entry]]:
        """Each entry that has a Candidate, with the spec that governs it."""
        for state in self._states.values():
            if state.store:
                yield from ((state.store.cache.spec, entry) for entry in state.entries if entry.record.candidate)

    def awaits_listing(self, name: str) -> bool:
        """Whether the CompileCache exists and may have Candidates that `candidates` does not know of yet."""
        store = self._states[name].store if name in self._states else None
        if store and store.cache.spec.mode is Mode.OFF:
            return False
        return self._index.cache(name) is not None and (store is None or store.entries is None)

    async def reconcile(self, name: str) -> float | None:
        found, state = self._index.cache(name), self._states.get(name)
        if state and (found is None or found.subject.uid != state.uid):
            self._states.pop(name).thread.shutdown(wait=False)
            self._publish()
        if found is None:
            return None
        if name not in self._states:
            self._states[name] = _State(found.subject.uid, Mirror(self._kube, self._settings, name, found.subject.uid))
        state, run = self._states[name], asyncio.get_running_loop().run_in_executor
        if state.generation != found.body["metadata"]["generation"]:
            state.generation = found.body["metadata"]["generation"]
            try:
                await run(state.thread, self._open, state, found.body)
            except Exception:
                state.generation = None
                raise
        reported, state.reported = state.reported, set()
        others = [caches.spec_or_none(each.body) for each in self._index.all_caches()]
        try:
            if state.store:
                if state.was_changed:
                    state.store.list_soon()
                state.was_changed = False
                await run(state.thread, state.store.sync, reported, others)
        except Exception:
            state.reported |= reported
            await self._show(state, found)
            raise
        await self._show(state, found)
        if state.store is None:
            return None
        await run(state.thread, state.store.collect_if_due, others)
        return state.store.seconds_until_due

    async def _show(self, state: _State, cache: CompileCache) -> None:
        """Updates the metrics and the CompileCache's status."""
        self._publish()
        await asyncio.get_running_loop().run_in_executor(state.thread, self._write_status, state, cache)

    def _open(self, state: _State, body: Json) -> None:
        keys, before = caches.load_keys(self._kube, self._settings), state.store
        state.public_keys = [] if isinstance(keys, str) else keys.public
        try:
            cache = caches.open_cache(self._kube, self._settings, body, keys, before.cache if before else None)
        except UnreadableSpecError as error:
            state.store, state.spec_problem = None, str(error)
            return
        if before is None or cache != before.cache:
            store = StoreSync(cache, state.mirror)
            store.entries = before.entries if before else None
            state.store = store

    def _write_status(self, state: _State, cache: CompileCache) -> None:
        ready = state.store.ready if state.store else ConditionUpdate("False", "SpecUnreadable", state.spec_problem)
        status = CacheStatus(
            observed_generation=cache.body["metadata"]["generation"],
            conditions=[condition("Ready", ready, pods.condition(cache.body, "Ready"))],
            public_keys=state.public_keys,
            entries=len(state.entries),
            stored_bytes=sum(entry.stored for entry in state.all_entries),
            free_bytes=state.store.room.free_bytes if state.store else 0,
        )
        wanted, before = msgspec.to_builtins(status), cache.body.get("status") or {}
        if not (state.store and state.store.entries is not None):  # The last known figures stay.
            wanted = before | {
                name: wanted[name] for name in wanted if name not in ("entries", "storedBytes", "freeBytes")
            }
        if wanted != before:
            self._kube.patch(f"{CACHES}/status", None, cache.subject.name, {"status": wanted})

    def _publish(self) -> None:
        now, states = time.time(), self._states.items()
        views: dict[str, list[EntryView]] = {name: [] for name, _ in states}
        counted = set()  # CompileCaches may share a store.
        for name, state in sorted(states):
            for entry in state.entries if state.store else ():
                if (identity := (state.store and state.store.cache.store_id, entry.scope, entry.key)) not in counted:
                    counted.add(identity)
                    views[name].append(entry.view(now))
        self._metrics.set_entries(views)
        self._metrics.set_store_fullness({name: state.store.room.fullness for name, state in states if state.store})
        self._metrics.set_store_up({name: up for name, state in states if (up := _is_up(state)) is not None})
        self._synced()


def _is_up(state: _State) -> bool | None:
    """Whether the store works. None while that is not known, or does not matter."""
    if state.store is None:
        return False if state.spec_problem else None
    if state.store.cache.spec.mode is Mode.OFF or state.store.ready.status == "Unknown":
        return None
    return state.store.works
