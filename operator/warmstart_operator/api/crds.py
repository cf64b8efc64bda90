"""The custom resources. Their CRDs are generated from these types."""

from typing import Annotated

from msgspec import Meta, Struct, field

from warmstart.admin.actions import Change
from warmstart.policy import Policy
from warmstart.registry.catalog import CACHE, EntrySummary, EntryView
from warmstart.stores.s3 import BUCKET_PATTERN, S3Settings

GROUP = "warmstart.dev"
VERSION = "v1alpha1"
CACHES = "compilecaches"
ENTRIES = "compilecacheentries"
REQUESTS = "compilecacherequests"
MOST_REQUESTED = 500


class StoreSpec(S3Settings, rename="camel", frozen=True):
    """A CompileCache's bucket with the Secret for its credentials, or the built-in store."""

    bucket: Annotated[str, Meta(pattern=f"^({BUCKET_PATTERN})?$", description="The bucket's name. It must exist.")] = ""
    builtin: Annotated[
        bool,
        Meta(description="Use the store that the chart runs on a volume. Of the other fields, only `prefix` applies."),
    ] = False
    credentials_secret: Annotated[
        str,
        Meta(
            pattern=r"^([a-z0-9]([a-z0-9.-]*[a-z0-9])?)?$",
            description="A Secret in the operator's namespace with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. "
            "Empty for the AWS SDK's default credentials, as with IRSA or EKS Pod Identity.",
        ),
    ] = ""


class CacheSpec(Policy, rename="camel", frozen=True, kw_only=True):
    """The spec of a CompileCache."""

    store: Annotated[StoreSpec, Meta(description="The S3 bucket that holds the caches, or `{builtin: true}`.")]
    namespaces: Annotated[list[str], Meta(description="Namespaces whose pods may use it. `*` matches any text.")] = (
        field(default_factory=lambda: ["*"])
    )
    share_across_namespaces: Annotated[
        bool,
        Meta(
            description="Share caches between those namespaces. A cache is executable code, so a pod in one of them "
            "can then run code in the pods of the others."
        ),
    ] = False
    read_namespaces: Annotated[
        list[Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9-]{0,62}$")]],
        Meta(
            max_length=8,
            description="Namespaces whose Validated entries in this store a pod loads if its own has none. It never "
            "writes to them. A cache is executable code, so their pods can then run code in this one's.",
        ),
    ] = field(default_factory=list)
    trusted_keys: Annotated[
        list[Annotated[str, Meta(pattern=r"^ed25519:[A-Za-z0-9+/]{43}=$")]],
        Meta(description="Public keys of other clusters whose caches may be used, as `warmstart key` prints them."),
    ] = field(default_factory=list)


class Condition(Struct, rename="camel", frozen=True):
    """A condition in a resource's status."""

    type: str
    status: str
    reason: str
    message: str
    last_transition_time: str


class CacheStatus(Struct, rename="camel", frozen=True):
    """The status of a CompileCache."""

    observed_generation: int = 0
    conditions: list[Condition] = []
    public_keys: list[str] = []
    entries: int = 0
    stored_bytes: int = 0
    free_bytes: int = 0


class EntrySpec(Struct, frozen=True):
    """The spec of a CompileCacheEntry."""

    cache: str
    key: str


class EntryStatus(EntryView, rename="camel", frozen=True, kw_only=True):
    """The status of a CompileCacheEntry."""

    display_size: str = ""


class Listed(Struct, frozen=True):
    """An annotation of a CompileCacheEntry, so that thousands can be listed without their factors."""

    entry: EntrySummary
    cache: str
    # The same for CompileCaches that share a store.
    store: str
    writes: bool


class Requested(Struct, frozen=True):
    """An entry in a CompileCacheRequest."""

    key: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$", description="The whole key.")]
    kind: Annotated[str, Meta(pattern=r"^(cache|bytecode)$", description="`cache` or `bytecode`.")] = CACHE
    namespace: Annotated[
        str,
        Meta(max_length=63, description="Only a request in the operator's namespace may name another than its own."),
    ] = ""


class RequestSpec(Change, frozen=True, kw_only=True):
    """The spec of a CompileCacheRequest."""

    cache: Annotated[str, Meta(max_length=253, description="The CompileCache.")]
    entries: Annotated[list[Requested], Meta(min_length=1, max_length=MOST_REQUESTED, description="What to change.")]


class RequestStatus(Struct, frozen=True):
    """The status of a CompileCacheRequest."""

    errors: list[str] = []
