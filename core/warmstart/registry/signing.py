"""Ed25519 envelopes. A signature covers the document's name too, so a document cannot be moved."""

import base64
import sys
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from warmstart.errors import UntrustedError, WarmstartError

_PREFIX = "ed25519:"


class _Envelope(msgspec.Struct):
    signer: str
    signature: bytes
    body: msgspec.Raw


class Opened(NamedTuple):
    """A document whose signature holds."""

    signer: str
    body: bytes


def new_private_key() -> bytes:
    return Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


class Keyring:
    """One key that signs, and the public keys that are trusted besides its own."""

    def __init__(self, private_pem: bytes, trusted: Iterable[str] = ()) -> None:
        try:
            private = serialization.load_pem_private_key(private_pem, password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            private = None
        if not isinstance(private, Ed25519PrivateKey):
            raise WarmstartError(
                "the signing key is not an Ed25519 key in PEM; make one with `openssl genpkey -algorithm ed25519`"
            )
        self._private = private
        self.public = _PREFIX + base64.b64encode(private.public_key().public_bytes_raw()).decode()
        self._trusted = {text: _public_key(text) for text in (self.public, *map(str.strip, trusted))}

    @property
    def trusted(self) -> list[str]:
        return list(self._trusted)

    def seal(self, name: str, body: bytes) -> bytes:
        return msgspec.json.encode(_Envelope(self.public, self._private.sign(_signed(name, body)), msgspec.Raw(body)))

    def open(self, name: str, data: bytes) -> Opened:
        envelope = _envelope(name, data)
        if envelope.signer not in self._trusted:
            raise UntrustedError(f"{name} is signed by {envelope.signer[:60]!r}, which is not a trusted key")
        body = bytes(envelope.body)
        try:
            self._trusted[envelope.signer].verify(envelope.signature, _signed(name, body))
        except InvalidSignature as error:
            raise UntrustedError(f"{name} was altered or moved after it was signed") from error
        return Opened(sys.intern(envelope.signer), body)


def _envelope(name: str, data: bytes) -> _Envelope:
    try:
        return msgspec.json.decode(data, type=_Envelope)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise UntrustedError(
            f"{name} is not a signed document" if data else f"{name} is empty or unreadable"
        ) from error


def _signed(name: str, body: bytes) -> bytes:
    return b"warmstart\0" + name.encode() + b"\0" + body


def _public_key(text: str) -> Ed25519PublicKey:
    try:
        if not text.startswith(_PREFIX):
            raise ValueError(text)
        return Ed25519PublicKey.from_public_bytes(base64.b64decode(text.removeprefix(_PREFIX), validate=True))
    except ValueError:
        # The text is not shown: it may be a private key in the wrong place.
        raise WarmstartError(
            f"a trusted key is not of the form {_PREFIX}BASE64; `warmstart key` prints a public key"
        ) from None
