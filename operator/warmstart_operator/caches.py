"""Opens the store of each CompileCache."""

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
from warmstart_operator.kube.group_failures import FailuresInConfigMap
from warmstart_operator.settings import Settings
from warmstart_operator.signing_keys import SigningKeys

_REQUIRED = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


class UnreadableSpecError(WarmstartError):
    """A CompileCache's spec is not one that this release understands."""


@dataclass(frozen=True)
class Cache:
    """One CompileCache, with its registry or the reason that it cannot be opened."""

    name: str
    uid: str
    spec: CacheSpec
    # The signing keys and credentials that the registry was opened with.
    secrets: object = field(default=None, repr=False)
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

    def read_scopes(self, namespace: str) -> list[Scope]:
        return [Scope(name) for name in self.spec.read_namespaces if Scope(name) != self.scope(namespace)]

    def scopes(self) -> list[Scope]:
        """The store's folders that this CompileCache uses: one for each namespace, or the shared one."""
        if self.spec.share_across_namespaces:
            return [Scope(SHARED_SCOPE)]
        return [scope for scope in self.registry.catalog.scopes() if scope.name[0] != "_" and self.allows(scope.name)]


class Caches:
    """All of the cluster's CompileCaches, as of the last `refresh`."""

    def __init__(self, kube: Kube, settings: Settings, *, makes_keys: bool = False) -> None:
        self._kube = kube
        self._settings = settings
        self._makes_keys = makes_keys
        self._lock = threading.Lock()
        self.by_name: dict[str, Cache] = {}
        # The others, each with what is wrong with its spec.
        self.unreadable: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.by_name or name in self.unreadable

    def find(self, name: str, namespace: str) -> Cache:
        if problem := self.unreadable.get(name):
            raise RefusedError(problem, Reason.STORE_UNAVAILABLE)
        cache = self.by_name.get(name)
        if cache is None:
            raise RefusedError(f"{name[:63]!r}", Reason.UNKNOWN_CACHE)
        if not cache.allows(namespace):
            raise RefusedError(f"{name} does not list {namespace}", Reason.NAMESPACE_NOT_ALLOWED)
        return cache

    def refresh(self) -> None:
        """If Kubernetes does not answer, this raises and changes nothing."""
        with self._lock:
            keys = load_keys(self._kube, self._settings, create=self._makes_keys)
            by_name, unreadable = {}, {}
            for body in self._kube.items(CACHES, None):
                name = body["metadata"]["name"]
                try:
                    by_name[name] = open_cache(self._kube, self._settings, body, keys, self.by_name.get(name))
                except UnreadableSpecError as error:
                    unreadable[name] = str(error)
            self.by_name, self.unreadable = by_name, unreadable


def load_keys(kube: Kube, settings: Settings, *, create: bool = False) -> SigningKeys | str:
    """The signing keys, or what is wrong with their Secret."""
    try:
        return signing_keys.load(kube, settings, create=create)
    except KubeError:
        raise
    except WarmstartError as error:
        return str(error)


def open_cache(kube: Kube, settings: Settings, body: Json, keys: SigningKeys | str, before: Cache | None) -> Cache:
    """Keeps the registry of `before`, with its connections, if the spec and the Secrets are still the same."""
    name, uid = body["metadata"]["name"], body["metadata"]["uid"]
    try:
        spec = msgspec.convert(body.get("spec"), CacheSpec)
    except msgspec.ValidationError as error:  # The CRD may be that of another release.
        raise UnreadableSpecError(
            f"the spec of the CompileCache {name} cannot be read ({error}); correct that field, or upgrade the operator"
        ) from error
    if isinstance(keys, str):
        return Cache(name, uid, spec, problem=keys)
    try:
        credentials = _credentials(kube, settings.namespace, spec.store.credentials_secret)
        if before and (before.uid, before.spec, before.secrets) == (uid, spec, (keys, credentials)):
            return before
        registry = Registry(S3Store(spec.store, credentials), keys.keyring(spec.trusted_keys), spec)
        registry.recent_failures = FailuresInConfigMap(kube, settings)
        return Cache(name, uid, spec, (keys, credentials), registry)
    except KubeError:
        raise
    except WarmstartError as error:
        return Cache(name, uid, spec, problem=str(error))


def _credentials(kube: Kube, namespace: str, name: str) -> dict[str, str] | None:
    if not name:
        return None
    secret = kube.get("secrets", namespace, name)
    data = secret_data(secret or {})
    if not all(data.get(key, b"").strip() for key in _REQUIRED):
        fault = "is missing" if secret is None else "lacks a key"
        raise WarmstartError(f"the Secret {namespace}/{name} {fault}; it needs {' and '.join(_REQUIRED)}")
    found = {key.lower(): data[key].strip() for key in (*_REQUIRED, "AWS_SESSION_TOKEN") if key in data}
    if not all(value.isascii() and value.decode().isprintable() for value in found.values()):
        raise WarmstartError(f"each value in the Secret {namespace}/{name} must be a single line of ASCII")
    return {key: value.decode() for key, value in found.items()}
