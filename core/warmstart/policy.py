"""The settings that an admin chooses for a cache. These types are also the CompileCache schema."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct, field

GIB = 1 << 30
ALL_PODS = 100


class Mode(StrEnum):
    """Whether pods load caches, and whether they publish them."""

    READ_WRITE = "ReadWrite"
    READ_ONLY = "ReadOnly"
    OBSERVE = "Observe"
    OFF = "Off"


class Validation(StrEnum):
    """Who runs a Candidate's trial."""

    AUTO = "Auto"
    CANARY = "Canary"
    JOB = "Job"


class Limits(Struct, rename="camel", frozen=True):
    """Bounds on the size of a cache, and on how long things may take."""

    max_bytes: Annotated[int, Meta(ge=1, description="Maximum size of one cache, uncompressed, in bytes.")] = 16 * GIB
    max_files: Annotated[int, Meta(ge=1, le=200_000, description="Maximum number of files in one cache.")] = 100_000
    max_generations: Annotated[
        int,
        Meta(
            ge=1, description="Maximum times that a cache is published: once, then again as pods compile more kernels."
        ),
    ] = 4
    max_trials: Annotated[
        int,
        Meta(
            ge=1,
            le=ALL_PODS,
            description="How many new pods may load an unvalidated cache (a Candidate) at once. 100 means all. "
            "It is 1 for a key that has a validated cache, or had a quarantine lately.",
        ),
    ] = ALL_PODS
    wait_seconds: Annotated[
        int,
        Meta(
            ge=1,
            le=600,
            description="How long an engine waits for a cache before it compiles instead. Applies to new pods.",
        ),
    ] = 12
    hang_seconds: Annotated[
        int,
        Meta(
            ge=1,
            description="An engine is stopped as hung if its warm-up with a cache makes no progress for three times "
            "the warm-up without one, plus this many seconds.",
        ),
    ] = 120
    lease_seconds: Annotated[
        int,
        Meta(
            ge=1,
            description="How long a pod may take to upload a cache before another may try. "
            "A pod that tests a new cache gets this long too, plus twice the time of a start without a cache.",
        ),
    ] = 300
    growth_seconds: Annotated[
        int, Meta(ge=1, description="How often a running pod checks for newly compiled kernels to publish.")
    ] = 600
    job_after_seconds: Annotated[
        int,
        Meta(
            ge=0,
            description="With `validation: Auto`, how long a new cache waits for a pod to test it before a Job does.",
        ),
    ] = 300


class Retention(Struct, rename="camel", frozen=True):
    """When garbage collection deletes entries."""

    max_age_days: Annotated[
        int, Meta(ge=1, description="A cache that no pod has used for this many days is deleted.")
    ] = 30
    max_bytes: Annotated[
        int,
        Meta(
            ge=1,
            description="Maximum stored bytes over all namespaces. The largest namespace loses its least recently used "
            "caches first. The built-in store also keeps to 70% of its volume.",
        ),
    ] = 200 * GIB
    max_bytes_per_namespace: Annotated[
        int,
        Meta(
            ge=0,
            description="Maximum stored bytes of each namespace, or 0 for no such limit. It loses its least recently "
            "used caches first, and publishes nothing while its pinned ones fill the limit.",
        ),
    ] = 0
    full_bytes: Annotated[
        int,
        Meta(
            ge=0,
            description="Nothing is published while the store holds this many bytes, removed caches included. "
            "0 for no such limit. With one, each publish lists the store.",
        ),
    ] = 0
    grace_seconds: Annotated[
        int,
        Meta(
            ge=1, description="How long the files of a removed cache stay in the bucket, so that downloads can finish."
        ),
    ] = 3600


class Policy(Struct, rename="camel", frozen=True, kw_only=True):
    """The settings that a CompileCache and `warmstart run --policy` share."""

    mode: Annotated[
        Mode,
        Meta(
            description="ReadWrite loads and publishes caches. ReadOnly loads validated caches and writes nothing. "
            "Observe only reports whether a cache exists. Off does nothing."
        ),
    ] = Mode.READ_WRITE
    validation: Annotated[
        Validation,
        Meta(
            description="Who tests a new cache before other pods use it: the next new pod (Canary), a Job (Job), "
            "or a new pod if one starts soon and otherwise a Job (Auto)."
        ),
    ] = Validation.AUTO
    borrow_kernels: Annotated[
        bool,
        Meta(
            description="Whether a new key takes kernels from the nearest validated cache of the same builds and GPU."
        ),
    ] = True
    share_bytecode: Annotated[
        bool,
        Meta(
            description="Whether all pods with the same builds share Python's bytecode and the engine's `modelinfos`."
        ),
    ] = True
    limits: Limits = field(default_factory=Limits)
    retention: Retention = field(default_factory=Retention)
    ignore_factors: Annotated[
        list[Annotated[str, Meta(pattern=r"^(config|env|code|lazy_code)\.[^ ]+$")]],
        Meta(
            description="Settings, environment variables and packages that may differ between pods that share a cache, "
            "as shell patterns that start with `config.`, `env.`, `code.` or `lazy_code.`."
        ),
    ] = []
