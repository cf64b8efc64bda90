"""A stream of byte strings, each after its length. An export is one, and so is a command's talk with the controller."""

from collections.abc import Callable, Iterator

from warmstart.archive.manifest import MAX_OBJECT_BYTES
from warmstart.errors import WarmstartError

_LENGTH_BYTES = 4


def encode(frame: bytes) -> bytes:
    return len(frame).to_bytes(_LENGTH_BYTES) + frame


def decode(read: Callable[[int], bytes]) -> Iterator[bytes]:
    """`read` returns fewer bytes than it is asked for only at the end."""
    while prefix := read(_LENGTH_BYTES):
        length = int.from_bytes(prefix)
        if len(prefix) < _LENGTH_BYTES or length > MAX_OBJECT_BYTES or len(frame := read(length)) < length:
            raise WarmstartError("it is cut short or damaged")
        yield frame
