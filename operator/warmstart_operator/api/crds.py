"""The two custom resources. Their CRDs are generated from these types."""

from typing import Annotated

from msgspec import Meta, Struct, field

from warmstart.policy import Policy
from warmstart.registry.catalog import EntryView
from warmstart.stores.s3 import S3Settings

GROUP = "warmstart.dev"
VERSION = "v1alpha1"
CACHES = "compilecaches"
ENTRIES = "compilecacheentries"


class StoreSpec(S3Settings, rename="camel", frozen=True):
    """A CompileCache's bucket, and the Secret with its credentials."""

    credentials_secret: Annotated[
        str,
        Meta(
            pattern=r"^([a-z0-9]([a-z0-9.-]*[a-z0-9])?)?$",
            description="A Secret in the operator's namespace with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. "
            "Empty for boto3's chain, as with IRSA or EKS Pod Identity.",
        ),
    ] = ""


class CacheSpec(Policy, rename="camel", frozen=True, kw_only=True):
    """The spec of a CompileCache."""

    store: Annotated[StoreSpec, Meta(description="The bucket.")]
    namespaces: Annotated[list[str], Meta(description="Namespaces that may use it, as shell patterns.")] = field(
        default_factory=lambda: ["*"]
    )
    share_across_namespaces: Annotated[
        bool,
        Meta(description="Keep one set of entries for all those namespaces, which can then run code in each other."),
    ] = False
    trusted_keys: Annotated[
        list[Annotated[str, Meta(pattern=r"^ed25519:[A-Za-z0-9+/]{43}=$")]],
        Meta(description="Public keys of other clusters whose entries are used."),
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
    public_keys: Annotated[
        list[str], Meta(description="The key that signs, then the one that will after rotation.")
    ] = []
    entries: int = 0
    stored_bytes: int = 0


class EntrySpec(Struct, frozen=True):
    """The spec of a CompileCacheEntry."""

    cache: str
    key: str


class EntryStatus(EntryView, rename="camel", frozen=True):
    """The status of a CompileCacheEntry."""

    display_size: str = ""
