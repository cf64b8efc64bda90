"""The cluster's signing keys, in a Secret.

The next key is trusted long before it signs, so replicas and other clusters need not switch at the same moment.
"""

from dataclasses import dataclass

from warmstart.errors import WarmstartError
from warmstart.registry.signing import Keyring, new_private_key
from warmstart_operator.kube.client import Json, Kube, secret_data, with_data
from warmstart_operator.settings import Settings


@dataclass(frozen=True, repr=False)
class SigningKeys:
    """The key that signs now, the next one, and the public keys of earlier ones."""

    current: bytes
    next: bytes
    retired: tuple[str, ...] = ()

    @property
    def public(self) -> list[str]:
        return [Keyring(self.current).public, Keyring(self.next).public]

    def keyring(self, others: list[str]) -> Keyring:
        return Keyring(self.current, [*self.public, *self.retired, *others])

    def data(self) -> dict[str, bytes]:
        return {"current.pem": self.current, "next.pem": self.next, "retired": "\n".join(self.retired).encode()}


def load(kube: Kube, settings: Settings, *, create: bool = False) -> SigningKeys:
    name = settings.signing_secret
    if create and not settings.supplied_signing_secret and kube.get("secrets", settings.namespace, name) is None:
        fresh = SigningKeys(new_private_key(), new_private_key())
        kube.create("secrets", settings.namespace, with_data({"metadata": {"name": name}}, fresh.data()))
    return _parse(_secret(kube, settings))


def rotate(kube: Kube, settings: Settings) -> SigningKeys:
    if name := settings.supplied_signing_secret:
        raise WarmstartError(f"the Secret {name} is yours; put a new key in it, and the old public key in `retired`")
    secret = _secret(kube, settings)
    old = _parse(secret)
    new = SigningKeys(old.next, new_private_key(), (*old.retired, old.public[0]))
    kube.replace("secrets", settings.namespace, with_data(secret, new.data()))
    return new


def _secret(kube: Kube, settings: Settings) -> Json:
    secret = kube.get("secrets", settings.namespace, settings.signing_secret)
    if secret is None:
        remedy = (
            "create it with current.pem" if settings.supplied_signing_secret else "a gateway creates it when it runs"
        )
        raise WarmstartError(f"the Secret {settings.signing_secret} is missing; {remedy}")
    return secret


def _parse(secret: Json) -> SigningKeys:
    data = secret_data(secret)
    if not (current := data.get("current.pem")):
        raise WarmstartError(f"the Secret {secret['metadata']['name']} lacks current.pem, an Ed25519 key in PEM")
    keys = SigningKeys(current, data.get("next.pem", current), tuple(data.get("retired", b"").decode().split()))
    keys.keyring([])  # Raises if a key is malformed.
    return keys
