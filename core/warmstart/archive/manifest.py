"""The manifest: which files a tree holds, and where their bytes lie in its packs."""

import hashlib
from collections.abc import Iterator
from typing import Annotated, Literal, Protocol

import msgspec
import zstandard
from msgspec import Meta, Struct

from warmstart.errors import DamageError, LimitError
from warmstart.policy import Limits

PACK_BYTES = 8 << 20
MAX_OBJECT_BYTES = 16 << 20
MAX_MANIFEST_BYTES = 64 << 20
MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255
MAX_DEPTH = 64
# Counted as commas before parsing, since a value takes far more memory than its text. A file has six.
MAX_MANIFEST_VALUES = 2_000_000

Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
Size = Annotated[int, Meta(ge=0, le=1 << 62)]


class Blobs(Protocol):
    """Immutable objects, each named by the SHA-256 of its bytes."""

    def get(self, digest: str) -> bytes | None: ...

    def put(self, digest: str, data: bytes) -> None: ...


class Pack(Struct, array_like=True, frozen=True):
    """One compressed object that holds a run of the files' bytes."""

    digest: Digest
    stored: Annotated[int, Meta(ge=1, le=MAX_OBJECT_BYTES)]
    size: Annotated[int, Meta(ge=1, le=PACK_BYTES)]


class File(Struct, array_like=True, frozen=True, gc=False):
    """One file of a tree, and the offset of its bytes in the packs."""

    path: str
    size: Size
    mode: Annotated[int, Meta(ge=0, le=0o777)]
    mtime_ns: Annotated[int, Meta(ge=-(1 << 62), le=(1 << 63) - 1)]
    sha256: str
    offset: Size


class Manifest(Struct, frozen=True):
    """Files are in the order of their offsets into the packs' contents, laid end to end."""

    version: Literal[1]
    packs: list[Pack]
    files: list[File]
    empty_folders: list[str] = []

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def stored(self) -> int:
        return sum(pack.stored for pack in self.packs)

    def folders(self, limits: Limits | None = None) -> set[str]:
        found: set[str] = set()
        for path in {file.path.rpartition("/")[0] for file in self.files}.union(self.empty_folders):
            while path and path not in found:
                found.add(path)
                path = path.rpartition("/")[0]
            if limits:
                check_size(len(found), 0, limits)
        return found

    def spans(self) -> Iterator[tuple[Pack, int]]:
        """Each pack, with the offset of its first byte."""
        offset = 0
        for pack in self.packs:
            yield pack, offset
            offset += pack.size


def digest_of(data: bytes | bytearray | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def fetch(blobs: Blobs, digest: str) -> bytes:
    data = blobs.get(digest)
    if data is None:
        raise DamageError(f"object {digest} is missing", digest)
    if digest_of(data) != digest:
        raise DamageError(f"object {digest} does not match its SHA-256", digest)
    return data


def inflate(data: bytes, max_bytes: int, digest: str) -> bytes:
    """Decompresses one frame, refusing before any work one that does not declare a size within `max_bytes`."""
    try:
        if not 0 <= zstandard.frame_content_size(data) <= max_bytes:
            raise DamageError(f"object {digest} would unpack to more than {max_bytes} bytes", digest)
        return zstandard.ZstdDecompressor().decompress(data, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise DamageError(f"object {digest} is not valid zstd: {error}", digest) from error


def check_pack(blobs: Blobs, pack: Pack) -> None:
    if len(inflate(fetch(blobs, pack.digest), pack.size, pack.digest)) != pack.size:
        raise DamageError(f"object {pack.digest} is shorter than its manifest says", pack.digest)


def encode(manifest: Manifest) -> bytes:
    plain = msgspec.json.encode(manifest)
    data = zstandard.ZstdCompressor(level=3).compress(plain)
    if len(plain) > MAX_MANIFEST_BYTES or len(data) > MAX_OBJECT_BYTES or plain.count(b",") > MAX_MANIFEST_VALUES:
        raise LimitError("the list of files is larger than a manifest may be; use fewer files or shorter paths")
    return data


def load(blobs: Blobs, digest: str, limits: Limits) -> Manifest:
    return parse(fetch(blobs, digest), digest, limits)


def parse(data: bytes, digest: str, limits: Limits) -> Manifest:
    plain = inflate(data, MAX_MANIFEST_BYTES, digest)
    if plain.count(b",") > MAX_MANIFEST_VALUES:
        raise DamageError(f"manifest {digest} holds more than {MAX_MANIFEST_VALUES} values", digest)
    try:
        manifest = msgspec.json.decode(plain, type=Manifest)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise DamageError(f"object {digest} is not a version 1 manifest: {error}", digest) from error
    check_size(len(manifest.files) + len(manifest.empty_folders), manifest.size, limits)
    if problem := _inconsistency(manifest, limits):
        raise DamageError(f"manifest {digest} is invalid: {problem}", digest)
    return manifest


def check_size(files: int, size: int, limits: Limits) -> None:
    if files > limits.max_files:
        raise LimitError(f"more than {limits.max_files} files (maxFiles)")
    if size > limits.max_bytes:
        raise LimitError(f"more than {limits.max_bytes} bytes (maxBytes)")


def is_safe_path(path: str) -> bool:
    """Whether the path is valid UTF-8, within the length limits, and stays below the folder it is joined to."""
    try:
        raw = path.encode()
    except UnicodeEncodeError:
        return False
    if len(raw) > MAX_PATH_BYTES or b"\0" in raw or raw.count(b"/") >= MAX_DEPTH:
        return False
    fenced = b"/%b/" % raw
    if b"//" in fenced or b"/./" in fenced or b"/../" in fenced:
        return False
    return len(raw) <= MAX_NAME_BYTES or max(map(len, raw.split(b"/"))) <= MAX_NAME_BYTES


def _inconsistency(manifest: Manifest, limits: Limits) -> str:
    paths = {file.path for file in manifest.files}
    for path in (*paths, *manifest.empty_folders):
        if not is_safe_path(path):
            return f"unsafe path {path[:100]!r}"
    folders = manifest.folders(limits)
    if len(paths) != len(manifest.files) or not paths.isdisjoint(folders):
        return "a path is used twice"
    start = end = 0
    for file in manifest.files:
        if file.offset == end:
            start, end = end, end + file.size
        elif (file.offset, file.size) != (start, end - start):
            return f"{file.path[:100]!r} neither follows nor equals the file before it"
    if end != sum(pack.size for pack in manifest.packs):
        return "the packs do not hold exactly the files' bytes"
    if any(pack.size != PACK_BYTES for pack in manifest.packs[:-1]):
        return "a pack before the last is short"
    return ""
