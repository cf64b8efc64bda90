"""Signed documents in a store, changed by compare-and-swap. One that is untrusted or unreadable is never replaced."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

import msgspec

from warmstart.errors import (
    ConflictError,
    LimitError,
    NewerFormatError,
    RefusedError,
    StoreError,
    UnreadableError,
    UntrustedError,
)
from warmstart.reasons import Reason
from warmstart.registry.paths import slot_names
from warmstart.registry.signing import Keyring
from warmstart.stores.base import Store, Versioned
from warmstart.stores.retries import retrying

D = TypeVar("D", bound=msgspec.Struct)
R = TypeVar("R")

MAX_DOCUMENT_BYTES = 4 << 20
_ATTEMPTS = 12
_FIRST_PAUSE_SECONDS = 0.01


@dataclass(frozen=True)
class Loaded(Generic[D]):
    """A document as it was read. One that is missing, untrusted or unreadable is its type's default."""

    document: D
    # Why it can be neither used nor replaced.
    problem: str = ""
    # The trusted key whose signature it has. With a problem, a newer release wrote it.
    signer: str = ""

    @property
    def is_verified(self) -> bool:
        return bool(self.signer)

    def error(self) -> UntrustedError | NewerFormatError:
        return (NewerFormatError if self.is_verified else UntrustedError)(self.problem)


class Documents(Generic[D]):
    """The documents of one type in a store.

    With `moves_on`, NAME stands for the first of NAME, NAME.1, NAME.2... that is absent or usable.
    """

    def __init__(self, store: Store, keyring: Keyring, kind: type[D], *, moves_on: bool = False) -> None:
        self._store = store
        self._keyring = keyring
        self._kind = kind
        self._moves_on = moves_on
        self._queue_lock = threading.Lock()
        self._queued: dict[str, list[tuple[Callable[[D], tuple[D, Any]], Future[Any]]]] = {}
        self._name_locks = WeakValueDictionary[str, threading.Lock]()

    def read(self, name: str) -> D:
        return self.read_with_problems(name).document

    def read_with_problems(self, name: str) -> Loaded[D]:
        return self._find(name)[1]

    def load(self, name: str) -> tuple[Loaded[D], Versioned | None]:
        """The object of exactly this name, and its bytes. One that the store cannot send has only a problem."""
        try:
            return self._load(name)
        except UnreadableError as error:
            return Loaded(self._kind(), str(error)), None

    def change(self, name: str, rule: Callable[[D], D]) -> None:
        """Applies a rule that returns only the next document. See `decide`."""
        self.decide(name, lambda document: (rule(document), None))

    def decide(self, name: str, rule: Callable[[D], tuple[D, R]]) -> R:
        """Applies a pure rule, which returns the next document and a result, and runs again after a conflict.

        Nothing is written unless the rule changes the document.
        Raises UntrustedError or NewerFormatError if the stored one cannot be used.
        Rules that wait for the same document share one read and one write, so a burst costs a few round trips.
        """
        result: Future[R] = Future()
        with self._queue_lock:
            self._queued.setdefault(name, []).append((rule, result))
            lock = self._name_locks.setdefault(name, threading.Lock())
        with lock:
            if not result.done():
                self._run_queued(name)
        return result.result()

    def rewrite(self, name: str, rule: Callable[[D], D]) -> bool:
        """Writes the object of exactly this name again, without any unknown field. Returns whether it did."""
        loaded, stored = self.load(name)
        if stored is None or loaded.problem:
            return False
        return self._swap(name, self._seal(name, rule(loaded.document)), stored)

    def resign(self, name: str) -> bool:
        """Signs a trusted document with the keyring's own key, unchanged. Returns whether it had another signature."""
        loaded, stored = self.load(name)
        if stored is None or not loaded.is_verified:
            return False
        return self._swap(name, self._keyring.seal(name, self._keyring.open(name, stored.data).body), stored)

    def _swap(self, name: str, data: bytes, stored: Versioned) -> bool:
        """Returns False if there is nothing to change, or another writer came first."""
        if data == stored.data:
            return False
        try:
            self._store.compare_and_swap(name, data, stored.version)
        except ConflictError:
            return False
        return True

    def _run_queued(self, name: str) -> None:
        with self._queue_lock:
            batch = self._queued.pop(name)
        try:
            results = self._apply(name, [rule for rule, _ in batch])
        except BaseException as error:
            results = [error] * len(batch)
        for (_, future), result in zip(batch, results, strict=True):
            (future.set_exception if isinstance(result, BaseException) else future.set_result)(result)

    def _apply(self, name: str, rules: list[Callable[[D], tuple[D, Any]]]) -> list[Any]:
        try:
            return retrying(ConflictError, _ATTEMPTS, _FIRST_PAUSE_SECONDS)(self._attempt, name, rules)
        except ConflictError:
            raise StoreError(f"other writers kept changing {name} through {_ATTEMPTS} attempts to update it") from None

    def _attempt(self, name: str, rules: list[Callable[[D], tuple[D, Any]]]) -> list[Any]:
        """Returns each rule's value."""
        name, loaded, stored = self._find(name)
        if loaded.problem:
            raise loaded.error()
        document, results = loaded.document, []
        for rule in rules:
            document, value = rule(document)
            results.append(value)
        if document != loaded.document:
            self._store.compare_and_swap(name, self._seal(name, document), stored.version if stored else None)
        return results

    def _seal(self, name: str, document: D) -> bytes:
        try:
            body = msgspec.json.encode(document)
            msgspec.json.decode(body, type=self._kind)  # Once signed, an unreadable one would never be replaced.
        except ValueError as error:
            raise RefusedError(f"{name} cannot hold this value: {error}", Reason.AGENT_ERROR) from error
        data = self._keyring.seal(name, body)
        if len(data) > MAX_DOCUMENT_BYTES:
            raise LimitError(f"{name} would be larger than {MAX_DOCUMENT_BYTES} bytes")
        return data

    def _find(self, name: str) -> tuple[str, Loaded[D], Versioned | None]:
        """The first slot that is absent or usable, or else the last."""
        for slot in slot_names(name) if self._moves_on else [name]:
            loaded, stored = self._load(slot)
            if not loaded.problem:
                break
        return slot, loaded, stored

    def _load(self, name: str) -> tuple[Loaded[D], Versioned | None]:
        """Reads and verifies an object. A bad one is read again, in case the reply was garbled."""
        loaded = self._open(name, stored := self._store.get(name, MAX_DOCUMENT_BYTES))
        if loaded.problem and not loaded.is_verified:
            loaded = self._open(name, stored := self._store.get(name, MAX_DOCUMENT_BYTES))
        return loaded, stored

    def _open(self, name: str, stored: Versioned | None) -> Loaded[D]:
        if stored is None:
            return Loaded(self._kind())
        try:
            signer, body = self._keyring.open(name, stored.data)
        except UntrustedError as error:
            return Loaded(self._kind(), str(error))
        try:
            return Loaded(msgspec.json.decode(body, type=self._kind), signer=signer)
        except msgspec.ValidationError as error:
            # A trusted signer writes only what it can read, so it must be a newer release.
            return Loaded(self._kind(), f"{name} was written by a newer warmstart ({error}); upgrade this one", signer)
