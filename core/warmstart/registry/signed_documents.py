"""Signed documents in a store, changed by compare-and-swap."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

import msgspec

from warmstart.errors import ConflictError, LimitError, NewerFormatError, RefusedError, StoreError, UntrustedError
from warmstart.reasons import Reason
from warmstart.registry.signing import Keyring
from warmstart.stores.base import Store

D = TypeVar("D", bound=msgspec.Struct)
R = TypeVar("R")

MAX_DOCUMENT_BYTES = 4 << 20
_ATTEMPTS = 12


class Documents(Generic[D]):
    """Documents of one type. A missing or untrusted one reads as the type's default."""

    def __init__(self, store: Store, keyring: Keyring, kind: type[D]) -> None:
        self._store = store
        self._keyring = keyring
        self._kind = kind
        self._guard = threading.Lock()
        self._waiting: dict[str, list[tuple[Callable[[D], tuple[D, Any]], Future[Any]]]] = {}
        self._turns = [threading.Lock() for _ in range(64)]

    def read(self, name: str) -> D:
        return self.inspect(name)[0]

    def inspect(self, name: str) -> tuple[D, str]:
        """The document, and why it is not trusted if it is not."""
        document, _, distrust = self._load(name)
        return document, distrust

    def survey(self, name: str) -> tuple[D, str]:
        """As `inspect`, for a caller that goes through many and must not stop at one of a newer release."""
        try:
            return self.inspect(name)
        except NewerFormatError as error:
            return self._kind(), str(error)

    def change(self, name: str, rule: Callable[[D], D]) -> None:
        self.decide(name, lambda document: (rule(document), None))

    def decide(self, name: str, rule: Callable[[D], tuple[D, R]]) -> R:
        """Applies a pure rule, which may run several times. Nothing is written unless it changes the document.

        Rules that wait for the same document share one read and one write, so a burst costs a few round trips.
        """
        result: Future[R] = Future()
        with self._guard:
            self._waiting.setdefault(name, []).append((rule, result))
        with self._turns[hash(name) % len(self._turns)]:
            if not result.done():
                self._serve(name)
        return result.result()

    def resign(self, name: str) -> bool:
        """Signs a trusted document with the keyring's own key. Returns whether it had another's signature."""
        found = self._store.get(name, MAX_DOCUMENT_BYTES)
        if found is None:
            return False
        try:
            data = self._keyring.seal(name, self._keyring.open(name, found.data))
            if data != found.data:
                self._store.swap(name, data, found.version)
        except (UntrustedError, ConflictError):  # Whoever changed it meanwhile signed it anew.
            return False
        return data != found.data

    def _serve(self, name: str) -> None:
        with self._guard:
            batch = self._waiting.pop(name)
        try:
            values = self._apply(name, [rule for rule, _ in batch])
        except BaseException as error:
            for _, future in batch:
                future.set_exception(error)
        else:
            for (_, future), value in zip(batch, values, strict=True):
                future.set_result(value)

    def _apply(self, name: str, rules: list[Callable[[D], tuple[D, Any]]]) -> list[Any]:
        for attempt in range(_ATTEMPTS):
            before, version, _ = self._load(name)
            document, values = before, []
            for rule in rules:
                document, value = rule(document)
                values.append(value)
            if document == before:
                return values
            try:
                self._store.swap(name, self._seal(name, document), version)
            except ConflictError:
                time.sleep(random.uniform(0, min(0.01 * 2**attempt, 0.5)))
            else:
                return values
        raise StoreError(f"{name} kept changing through {_ATTEMPTS} attempts to update it")

    def _seal(self, name: str, document: D) -> bytes:
        try:
            body = msgspec.json.encode(document)
            msgspec.json.decode(body, type=self._kind)  # Once signed, an unreadable one would never be replaced.
        except (msgspec.ValidationError, UnicodeError) as error:
            raise RefusedError(f"{name} cannot hold this value: {error}", Reason.AGENT_ERROR) from error
        data = self._keyring.seal(name, body)
        if len(data) > MAX_DOCUMENT_BYTES:
            raise LimitError(f"{name} would take more than {MAX_DOCUMENT_BYTES} bytes")
        return data

    def _load(self, name: str) -> tuple[D, str | None, str]:
        found = self._store.get(name, MAX_DOCUMENT_BYTES)
        if found is None:
            return self._kind(), None, ""
        try:
            body = self._keyring.open(name, found.data)
        except UntrustedError as error:
            return self._kind(), found.version, str(error)
        try:
            return msgspec.json.decode(body, type=self._kind), found.version, ""
        except msgspec.ValidationError as error:
            raise NewerFormatError(f"{name} was written by a newer warmstart ({error}); upgrade this one") from error
