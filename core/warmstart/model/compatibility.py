"""Stand-ins for the reasons, outcomes and publish results that an older release does not know.

The first release (92e15e2) rejects a whole message or document for one such value. `docs/format.md` has the rules.
"""

from collections.abc import Collection
from typing import TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from warmstart.reasons import OpenEnum, Outcome, Publication, Reason

T = TypeVar("T")

# The request header in which an agent lists its capabilities, separated by spaces.
CAPABILITIES_HEADER = "Warmstart-Capabilities"

# Every value added since the first release, with the nearest older one. `tests/released` fails if one is missing.
_STAND_INS: dict[type[OpenEnum], dict[OpenEnum, OpenEnum]] = {
    Outcome: {},
    Reason: {
        Reason.NEWER_FORMAT: Reason.STORE_UNAVAILABLE,
        Reason.EARLY_FAILURE: Reason.COLD_FAILURE,
        Reason.OWN_CACHE: Reason.NO_ENTRY,
        Reason.FORCED_LOAD: Reason.FIXED_CACHE_DIR,
        Reason.SLOW_DISK: Reason.UNKNOWN_ENGINE,
        Reason.SECOND_ENGINE: Reason.UNKNOWN_ENGINE,
        Reason.EARLY_EXIT: Reason.COLD_FAILURE,
        Reason.GATEWAY_UNREACHABLE: Reason.GATEWAY_UNAVAILABLE,
        Reason.NO_EXEC: Reason.LOCAL_DISK,
        Reason.DOES_NOT_FIT: Reason.WEBHOOK_MISSED,
        Reason.BAD_ANNOTATION: Reason.WEBHOOK_MISSED,
        Reason.SIDECAR_STRIPPED: Reason.WEBHOOK_MISSED,
    },
    Publication: {},
}
# For a value that this release does not know either. None of these makes a peer blame or trust a cache.
_NEUTRAL: dict[type[OpenEnum], OpenEnum] = {
    Outcome: Outcome.SKIPPED,
    Reason: Reason.AGENT_ERROR,
    Publication: Publication.ERROR,
}


def _capability(value: OpenEnum) -> str:
    return f"{type(value).__name__.lower()}:{value}"


# What this release understands beyond the first.
CAPABILITIES = tuple(_capability(value) for added in _STAND_INS.values() for value in added)


def downgrade(value: T, capabilities: Collection[str] = ()) -> T:
    """A message or an enum value as a peer with those capabilities can read it. The first release has none."""
    if isinstance(value, Struct):
        fields = {name: downgrade(getattr(value, name), capabilities) for name in value.__struct_fields__}
        return cast(T, replace(value, **fields))
    if isinstance(value, list):
        return cast(T, [downgrade(item, capabilities) for item in value])
    if not isinstance(value, OpenEnum) or type(value) not in _STAND_INS or _capability(value) in capabilities:
        return value
    stand_in = _STAND_INS[type(value)].get(value) if value.is_known else _NEUTRAL[type(value)]
    return cast(T, value if stand_in is None else downgrade(stand_in, capabilities))


def is_understood(message: object) -> bool:
    """Whether this release knows every enum value in the message."""
    return downgrade(message, CAPABILITIES) == message
