"""Opens the store of each CompileCache."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import msgspec

from warmstart.errors import RefusedError, StoreError, WarmstartError
from warmstart.policy import Mode
from warmstart.reasons import Reason
from warmstart.registry.paths import LOCAL_SCOPE, SHARED_SCOPE, Scope
from warmstart.registry.registry import Registry
from warmstart.stores.base import Store
from warmstart.stores.s3 import S3Store
from warmstart.stores.served import ServedStore
from warmstart_operator import signing_keys
from warmstart_operator.api.crds import CACHES, CacheSpec, StoreSpec
from warmstart_operator.kube.client import Json, Kube, KubeError, secret_data
from warmstart_operator.kube.group_failures import FailuresInConfigMap
from warmstart_operator.settings import STORE_KEY, Settings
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
    # The trusted keys that are not this cluster's own.
    foreign_keys: frozenset[str] = frozenset()

    @property
    def registry(self) -> Registry:
        if self.opened is None:
            raise StoreError(self.problem)
        return self.opened

    @property
    def store_id(self) -> str:
        """The same for all CompileCaches on one store."""
        return "/".join((self.spec.store.endpoint, *_place(self.spec.store)))

    def writes_to(self, scope: Scope) -> bool:
        return self.spec.mode is Mode.READ_WRITE and _writes(self.spec, scope)

    def allows(self, namespace: str) -> bool:
        return _allows(self.spec, namespace)

    def scope(self, namespace: str) -> Scope:
        return Scope(SHARED_SCOPE if self.spec.share_across_namespaces else namespace)

    def read_scopes(self, namespace: str) -> list[Scope]:
        return [Scope(name) for name in self.spec.read_namespaces if Scope(name) != self.scope(namespace)]

    def scopes(self, others: Sequence[CacheSpec | None]) -> list[Scope]:
        """The store's folders that this CompileCache looks after: those that it writes to, and those that none uses.

        `others` are the specs of the cluster's CompileCaches, with None for one that cannot be read.
        """
        catalog, place = self.registry.catalog, _place(self.spec.store)
        sharing = [self.spec, *(spec for spec in others if spec is None or _place(spec.store) == place)]

        def is_left_behind(scope: Scope) -> bool:
            """Whether no CompileCache uses the scope, and no other cluster has signed entries there."""
            if any(spec is None or _writes(spec, scope) or scope.name in spec.read_namespaces for spec in sharing):
                return False
            signers = catalog.signers(scope) if scope.name != LOCAL_SCOPE else set()
            return bool(signers) and signers.isdisjoint(self.foreign_keys)

        return [scope for scope in catalog.scopes() if _writes(self.spec, scope) or is_left_behind(scope)]


def _allows(spec: CacheSpec, namespace: str) -> bool:
    return any(fnmatchcase(namespace, pattern.strip()) for pattern in spec.namespaces)


def _writes(spec: CacheSpec, scope: Scope) -> bool:
    if spec.share_across_namespaces:
        return scope.name == SHARED_SCOPE
    return scope.name[0] != "_" and _allows(spec, scope.name)


def _place(store: StoreSpec) -> tuple[str, str]:
    """Returns where a store's objects lie. One server may have several endpoints, so those are left out."""
    return store.bucket, store.prefix.strip("/")


class Caches:
    """All of the cluster's CompileCaches, as of the last `refresh`."""

    def __init__(
        self, kube: Kube, settings: Settings, opened: Mapping[str, Cache] | None = None, *, makes_keys: bool = False
    ) -> None:
        """Those of `opened` that are still current are kept, with what they have read."""
        self._kube = kube
        self._settings = settings
        self._makes_keys = makes_keys
        self._lock = threading.Lock()
        self.by_name = dict(opened or {})
        # The others, each with what is wrong with its spec.
        self.unreadable: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.by_name or name in self.unreadable

    def specs(self) -> list[CacheSpec | None]:
        return [*(cache.spec for cache in self.by_name.values()), *[None] * len(self.unreadable)]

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
        """Reads all CompileCaches again. If Kubernetes does not answer, this raises and changes nothing."""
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


def spec_or_none(body: Json) -> CacheSpec | None:
    try:
        return msgspec.convert(body.get("spec"), CacheSpec)
    except msgspec.ValidationError:
        return None


def secret_of(store: StoreSpec, settings: Settings) -> str:
    """The name of the Secret with the store's credentials, if it has one."""
    return settings.store_secret if store.builtin else store.credentials_secret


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
        needed = (STORE_KEY,) if spec.store.builtin else _REQUIRED
        credentials = _credentials(kube, settings.namespace, secret_of(spec.store, settings), needed)
        if before and (before.uid, before.spec, before.secrets) == (uid, spec, (keys, credentials)):
            return before
        registry = Registry(_open_store(spec.store, settings, credentials), keys.keyring(spec.trusted_keys), spec)
        registry.recent_failures = FailuresInConfigMap(kube, settings)
        foreign = frozenset(spec.trusted_keys).difference(keys.public, keys.retired)
        return Cache(name, uid, spec, (keys, credentials), registry, foreign_keys=foreign)
    except KubeError:
        raise
    except WarmstartError as error:
        return Cache(name, uid, spec, problem=str(error))


def _open_store(store: StoreSpec, settings: Settings, credentials: dict[str, str] | None) -> Store:
    if not store.builtin:
        return S3Store(store, credentials)
    if not (settings.store_url and credentials):
        raise WarmstartError("the chart runs the built-in store only if its own `cache.store` has no bucket; name one")
    return ServedStore(settings.store_url, credentials[STORE_KEY].encode(), store.prefix)


def _credentials(kube: Kube, namespace: str, name: str, needed: Sequence[str]) -> dict[str, str] | None:
    if not name:
        return None
    secret = kube.get("secrets", namespace, name)
    data = secret_data(secret or {})
    if not all(data.get(key, b"").strip() for key in needed):
        fault = "is missing" if secret is None else "lacks a key"
        raise WarmstartError(f"the Secret {namespace}/{name} {fault}; it needs {' and '.join(needed)}")
    found = {key.lower(): data[key].strip() for key in (*needed, "AWS_SESSION_TOKEN") if key in data}
    if not all(value.isascii() and value.decode().isprintable() for value in found.values()):
        raise WarmstartError(f"each value in the Secret {namespace}/{name} must be a single line of ASCII")
    return {key: value.decode() for key, value in found.items()}
