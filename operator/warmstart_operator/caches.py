"""The cluster's CompileCaches, each with its store opened."""

import threading
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import msgspec

from warmstart.errors import RefusedError, StoreError, WarmstartError
from warmstart.reasons import Reason
from warmstart.registry.paths import SHARED_SCOPE, Scope
from warmstart.registry.registry import Registry
from warmstart.stores.s3 import S3Store
from warmstart_operator import signing_keys
from warmstart_operator.api.crds import CACHES, CacheSpec
from warmstart_operator.kube.client import Json, Kube, KubeError, secret_data
from warmstart_operator.settings import Settings
from warmstart_operator.signing_keys import SigningKeys

_REQUIRED = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


@dataclass
class Cache:
    """One CompileCache, with its registry or the reason that it cannot be opened."""

    name: str
    body: Json
    spec: CacheSpec
    # All that the registry was made from. It is made anew when any of that changes.
    inputs: object = field(default=None, repr=False)
    opened: Registry | None = None
    problem: str = ""

    @property
    def registry(self) -> Registry:
        if self.opened is None:
            raise StoreError(self.problem)
        return self.opened

    def allows(self, namespace: str) -> bool:
        return any(fnmatchcase(namespace, pattern) for pattern in self.spec.namespaces)

    def scope(self, namespace: str) -> Scope:
        return Scope(SHARED_SCOPE if self.spec.share_across_namespaces else namespace)

    def scopes(self) -> list[Scope]:
        """The parts of the store that this cache governs."""
        if self.spec.share_across_namespaces:
            return [Scope(SHARED_SCOPE)]
        return [scope for scope in self.registry.catalog.scopes() if scope.name[0] != "_" and self.allows(scope.name)]


class Caches:
    """Keeps the CompileCaches open, and reopens one when its inputs change."""

    def __init__(self, kube: Kube, settings: Settings, *, makes_keys: bool = False) -> None:
        self._kube = kube
        self._settings = settings
        self._makes_keys = makes_keys
        self._lock = threading.Lock()
        self.by_name: dict[str, Cache] = {}
        self.public_keys: list[str] = []

    def find(self, name: str, namespace: str) -> Cache:
        cache = self.by_name.get(name)
        if cache is None:
            raise RefusedError(f"{name[:63]!r}", Reason.UNKNOWN_CACHE)
        if not cache.allows(namespace):
            raise RefusedError(f"{name} does not list {namespace}", Reason.NAMESPACE_NOT_ALLOWED)
        return cache

    def refresh(self) -> None:
        """If Kubernetes does not answer, this raises and what was known stays in force."""
        with self._lock:
            keys: SigningKeys | str
            try:
                keys = signing_keys.load(self._kube, self._settings, create=self._makes_keys)
                self.public_keys = keys.public
            except KubeError:
                raise
            except WarmstartError as error:
                keys, self.public_keys = str(error), []
            opened = (self._open(body, keys) for body in self._kube.items(CACHES, None))
            self.by_name = {cache.name: cache for cache in opened if cache}

    def _open(self, body: Json, keys: SigningKeys | str) -> Cache | None:
        name = body["metadata"]["name"]
        try:
            spec = msgspec.convert(body.get("spec"), CacheSpec)
        except msgspec.ValidationError:
            return None  # The CRD refuses these, unless it is another release's.
        try:
            if isinstance(keys, str):
                raise WarmstartError(keys)
            credentials = self._credentials(spec.store.credentials_secret)
            inputs, known = (spec, keys, credentials), self.by_name.get(name)
            if known and known.inputs == inputs:
                return Cache(name, body, spec, inputs, known.opened)
            registry = Registry(S3Store(spec.store, credentials), keys.keyring(spec.trusted_keys), spec)
            return Cache(name, body, spec, inputs, registry)
        except KubeError:
            raise
        except WarmstartError as error:
            return Cache(name, body, spec, problem=str(error))

    def _credentials(self, name: str) -> dict[str, str] | None:
        if not name:
            return None
        secret = self._kube.get("secrets", self._settings.namespace, name)
        data = secret_data(secret or {})
        if not all(data.get(key, b"").strip() for key in _REQUIRED):
            fault = "is missing" if secret is None else "lacks a key"
            raise WarmstartError(
                f"the Secret {self._settings.namespace}/{name} {fault}; it needs {' and '.join(_REQUIRED)}"
            )
        found = {key.lower(): data[key].strip() for key in (*_REQUIRED, "AWS_SESSION_TOKEN") if key in data}
        if not all(value.isascii() and value.decode().isprintable() for value in found.values()):
            raise WarmstartError(
                f"the Secret {self._settings.namespace}/{name} holds more than one line of ASCII in a key"
            )
        return {key: value.decode() for key, value in found.items()}
