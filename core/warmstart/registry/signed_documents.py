"""Signed documents in a store, changed by compare-and-swap."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from warmstart.errors import (
    ConflictError,
    LimitError,
    NewerFormatError,
    RefusedError,
    StoreError,
    UnknownSignerError,
    UntrustedError,
)
from warmstart.model.records import WRITER_VERSION, Document
from warmstart.reasons import Reason
from warmstart.registry.signing import Keyring
from warmstart.registry.unknown_fields import encode_keeping_unknown
from warmstart.stores.base import Store
from warmstart.stores.retries import retrying

D = TypeVar("D", bound=Document)
R = TypeVar("R")

MAX_DOCUMENT_BYTES = 4 << 20
_ATTEMPTS = 12
_FIRST_PAUSE_SECONDS = 0.01


@dataclass(frozen=True)
class Loaded(Generic[D]):
    """A document as it was read. One that is missing, untrusted or unreadable is its type's default."""

    document: D
    # Why its signature is not accepted.
    distrust: str = ""
    # Why only a newer release may change or delete it.
    needs_upgrade: str = ""
    is_readable: bool = True
    # Whether it is distrusted for its signer alone, and not for damage.
    is_foreign: bool = False


@dataclass(frozen=True)
class _Stored:
    """What a write needs to know of the object that it replaces."""

    version: str | None = None
    body: bytes = b"{}"


class Documents(Generic[D]):
    """The documents of one type in a store."""

    def __init__(self, store: Store, keyring: Keyring, kind: type[D]) -> None:
        self._store = store
        self._keyring = keyring
        self._kind = kind
        self._queue_lock = threading.Lock()
        self._queued: dict[str, list[tuple[Callable[[D], tuple[D, Any]], Future[Any]]]] = {}
        self._name_locks = [threading.Lock() for _ in range(64)]

    def read(self, name: str) -> D:
        return self._load(name)[0].document

    def read_with_problems(self, name: str) -> Loaded[D]:
        """The document, with any reason why this release may not trust or change it."""
        return self._load(name)[0]

    def change(self, name: str, rule: Callable[[D], D]) -> None:
        """As `decide`, for a rule that returns only the next document."""
        self.decide(name, lambda document: (rule(document), None))

    def change_if_allowed(self, name: str, rule: Callable[[D], D]) -> None:
        """Leaves a document that needs a newer writer as it is, since that must fail neither a start nor its report."""
        with suppress(NewerFormatError):
            self.change(name, rule)

    def decide(self, name: str, rule: Callable[[D], tuple[D, R]]) -> R:
        """Applies a pure rule, which returns the next document and a result, and runs again after a conflict.

        Nothing is written unless the rule changes the document.
        Raises NewerFormatError if the document cannot be read, or if the rule changes one that needs a newer writer.
        Rules that wait for the same document share one read and one write, so a burst costs a few round trips.
        """
        result: Future[R] = Future()
        with self._queue_lock:
            self._queued.setdefault(name, []).append((rule, result))
        with self._name_locks[hash(name) % len(self._name_locks)]:
            if not result.done():
                self._run_queued(name)
        return result.result()

    def resign(self, name: str) -> bool:
        """Signs a trusted document with the keyring's own key, unchanged. Returns whether it had another signature."""
        found = self._store.get(name, MAX_DOCUMENT_BYTES)
        if found is None:
            return False
        try:
            data = self._keyring.seal(name, self._keyring.open(name, found.data))
            if data != found.data:
                self._store.compare_and_swap(name, data, found.version)
        except (UntrustedError, ConflictError):  # After a conflict it has the other writer's new signature.
            return False
        return data != found.data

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
        """Each rule's value, or the error that refuses it."""
        loaded, stored = self._load(name)
        document, results = loaded.document, []
        for rule in rules:
            changed, value = rule(document)
            if loaded.needs_upgrade and (changed != document or not loaded.is_readable):
                changed, value = document, NewerFormatError(loaded.needs_upgrade)
            document = changed
            results.append(value)
        if document != loaded.document:
            self._store.compare_and_swap(name, self._seal(name, document, loaded.document, stored.body), stored.version)
        return results

    def _seal(self, name: str, document: D, previous: D, previous_body: bytes) -> bytes:
        try:
            body = encode_keeping_unknown(document, previous, previous_body)
            msgspec.json.decode(body, type=self._kind)  # Once signed, an unreadable one would never be replaced.
        except ValueError as error:
            raise RefusedError(f"{name} cannot hold this value: {error}", Reason.AGENT_ERROR) from error
        data = self._keyring.seal(name, body)
        if len(data) > MAX_DOCUMENT_BYTES:
            raise LimitError(f"{name} would be larger than {MAX_DOCUMENT_BYTES} bytes")
        return data

    def _load(self, name: str) -> tuple[Loaded[D], _Stored]:
        found = self._store.get(name, MAX_DOCUMENT_BYTES)
        if found is None:
            return Loaded(self._kind()), _Stored()
        try:
            body = self._keyring.open(name, found.data)
            document = msgspec.json.decode(body, type=self._kind)
        except UntrustedError as error:
            is_foreign = isinstance(error, UnknownSignerError)
            return Loaded(self._kind(), distrust=str(error), is_foreign=is_foreign), _Stored(found.version)
        except msgspec.ValidationError as error:
            # A trusted signer writes only what it can read, so it must be a newer release.
            refusal = f"{name} was written by a newer warmstart ({error}); upgrade this one"
            return Loaded(self._kind(), needs_upgrade=refusal, is_readable=False), _Stored()
        refusal = f"{name} may be changed only by a newer warmstart; upgrade this one"
        loaded = Loaded(document, needs_upgrade=refusal if document.min_writer > WRITER_VERSION else "")
        return loaded, _Stored(found.version, body)
