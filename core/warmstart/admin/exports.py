"""Writes and checks exports. `docs/format.md` describes them."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from warmstart.archive import manifest as manifests
from warmstart.archive.manifest import Blobs, Digest
from warmstart.errors import DamageError, WarmstartError
from warmstart.model import keys
from warmstart.model.messages import Inputs
from warmstart.model.records import Generation, Record, Usage
from warmstart.policy import Limits
from warmstart.registry.catalog import Entry
from warmstart.registry.paths import Scope
from warmstart.registry.registry import Registry
from warmstart.registry.signing import Keyring
from warmstart.rules import erasure

T = TypeVar("T")
MAGIC = b"warmstart export 1"
_HEADER = "the export"
# A cache was within its own store's limits, and a pod applies those of the store that it reads.
_ANY_SIZE = Limits(max_files=1 << 31, max_bytes=1 << 62)


class Header(Struct, frozen=True):
    """What an export holds."""

    # In the name under which each entry is signed, so that none can be taken from another export.
    id: str
    entries: int
    namespaces: list[str]


class Exported(Struct, frozen=True):
    """One entry. The manifest and the packs of each of its generations follow it."""

    namespace: str
    of_builds: bool
    key: Digest
    record: Record
    usage: Usage
    inputs: Inputs


@dataclass(frozen=True)
class Blob:
    """A manifest or a pack that has been checked."""

    generation: str
    digest: str
    data: bytes


def write(entries: Sequence[tuple[Registry, Entry]]) -> Iterator[bytes]:
    """Yields the frames of an export, signed with the first registry's key."""
    keyring, namespaces = entries[0][0].keyring, sorted({entry.scope.name for _, entry in entries})
    header = Header(secrets.token_hex(8), len(entries), namespaces)
    yield MAGIC
    yield keyring.seal(_HEADER, msgspec.json.encode(header))
    # A lender has fewer lenders than its borrowers, and so comes before them.
    in_order = sorted(
        entries, key=lambda pair: max((len(each.build.lenders) for each in pair[1].record.live()), default=0)
    )
    for number, (registry, entry) in enumerate(in_order):
        scope, record = entry.scope, erasure.erased_record(entry.record)
        if scope.of_builds and keys.FactorName.FORMAT not in record.factors:  # It may include private packages.
            record = replace(record, validated=None, candidate=None)
        inputs = registry.inputs.read(scope.inputs(keys.configuration(record.factors))).inputs
        exported = Exported(scope.name, scope.of_builds, entry.key, record, erasure.erased_usage(entry.usage), inputs)
        yield keyring.seal(_entry_name(header, number), msgspec.json.encode(exported))
        try:
            for generation in record.live():
                yield from (
                    each.data for each in _blobs_of(generation, registry.blobs(scope, entry.key, generation.id))
                )
        except DamageError as error:
            name, remedy = f"{scope.name}/{entry.key[: keys.SHORT]}", "`warmstart release --discard` removes its files"
            raise WarmstartError(f"the entry {name} is damaged ({error}); {remedy}") from error


class Reader:
    """Reads an export's frames in order, and raises WarmstartError at the first that is not as it was signed."""

    def __init__(self, frames: Iterator[bytes], keyring: Keyring) -> None:
        self._frames = frames
        self._keyring = keyring
        if self._next() != MAGIC:
            raise WarmstartError("it is no export of this release of warmstart")
        self.signer, self.header = self._open(_HEADER, Header)

    def entries(self) -> Iterator[tuple[Exported, Iterator[Blob]]]:
        """Yields each entry with its data. What the caller does not read of that is still checked."""
        for number in range(self.header.entries):
            signer, entry = self._open(_entry_name(self.header, number), Exported)
            Scope(entry.namespace)  # Raises for a name that is none.
            if signer != self.signer:
                raise WarmstartError("its parts have different signers")
            blobs = (each for generation in entry.record.live() for each in _blobs_of(generation, self))
            yield entry, blobs
            for _ in blobs:
                pass
        if next(self._frames, None) is not None:
            raise WarmstartError("it goes on after its end")

    def get(self, digest: str) -> bytes:
        """Returns the next frame, for `manifests.fetch` to check."""
        return self._next()

    def put(self, digest: str, data: bytes) -> None:
        raise NotImplementedError

    def _next(self) -> bytes:
        if (frame := next(self._frames, None)) is None:
            raise WarmstartError("it is cut short")
        return frame

    def _open(self, name: str, kind: type[T]) -> tuple[str, T]:
        signer, body = self._keyring.open(name, self._next())
        try:
            return signer, msgspec.json.decode(body, type=kind)
        except msgspec.ValidationError as error:
            raise WarmstartError(f"a newer warmstart wrote it ({error}); upgrade this one") from error


def _blobs_of(generation: Generation, source: Blobs) -> Iterator[Blob]:
    digest = generation.build.manifest
    data = manifests.fetch(source, digest)
    packs = manifests.parse(data, digest, _ANY_SIZE).packs
    yield Blob(generation.id, digest, data)
    for each in dict.fromkeys(pack.digest for pack in packs):
        yield Blob(generation.id, each, manifests.fetch(source, each))


def _entry_name(header: Header, number: int) -> str:
    return f"entry {number} of the export {header.id}"
