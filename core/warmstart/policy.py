"""What an admin decides about a cache. These types are also the CompileCache schema."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct, field

GIB = 1 << 30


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

    max_bytes: Annotated[int, Meta(ge=1, description="Largest cache, unpacked, in bytes.")] = 16 * GIB
    max_files: Annotated[int, Meta(ge=1, le=200_000, description="Most files in a cache.")] = 100_000
    max_generations: Annotated[
        int, Meta(ge=1, description="How many generations a cache may have, as it is republished with new kernels.")
    ] = 4
    max_trials: Annotated[int, Meta(ge=1, le=100, description="Starts that may try a Candidate at once.")] = 1
    wait_seconds: Annotated[
        int, Meta(ge=1, le=600, description="How long the engine waits for a cache. Applies to new pods.")
    ] = 12
    hang_seconds: Annotated[
        int, Meta(ge=1, description="A warm-up hangs once it takes three times the cold one, plus this.")
    ] = 120
    lease_seconds: Annotated[
        int, Meta(ge=1, description="Time for an upload, and the slack given to a trial, before another pod steps in.")
    ] = 300
    growth_seconds: Annotated[
        int, Meta(ge=1, description="How often a serving pod looks for new kernels to publish.")
    ] = 600
    job_after_seconds: Annotated[
        int, Meta(ge=0, description="With `Auto`, how long a Candidate waits for a new pod before a Job tries it.")
    ] = 300


class Retention(Struct, rename="camel", frozen=True):
    """When garbage collection deletes entries."""

    max_age_days: Annotated[int, Meta(ge=1, description="An entry unused for this long is deleted.")] = 30
    max_bytes: Annotated[
        int, Meta(ge=1, description="Stored bytes over all namespaces. The least recently used entries go first.")
    ] = 200 * GIB
    grace_seconds: Annotated[
        int, Meta(ge=1, description="How long data outlives its record, so that downloads can finish.")
    ] = 3600


class Policy(Struct, rename="camel", frozen=True, kw_only=True):
    """The settings that a CompileCache and `warmstart run --policy` share."""

    mode: Annotated[
        Mode,
        Meta(description="ReadOnly loads validated caches and writes nothing. Observe reports keys and loads nothing."),
    ] = Mode.READ_WRITE
    validation: Annotated[
        Validation,
        Meta(description="Who tries a Candidate: a new pod (Canary), a Job, or a pod and failing that a Job (Auto)."),
    ] = Validation.AUTO
    limits: Limits = field(default_factory=Limits)
    retention: Retention = field(default_factory=Retention)
    ignore_factors: Annotated[
        list[Annotated[str, Meta(pattern=r"^(config|env)\.[^ ]+$")]],
        Meta(description="Factors left out of the key, as shell patterns that start with `config.` or `env.`."),
    ] = []
