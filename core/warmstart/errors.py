"""Errors that name their cause and their remedy."""

from warmstart.reasons import Reason


class WarmstartError(Exception):
    """Something that a person can put right. The message is shown as it is, with no traceback."""

    reason = Reason.AGENT_ERROR


class StoreError(WarmstartError):
    """The store did not do what was asked. Trying again later may work."""

    reason = Reason.STORE_UNAVAILABLE


class ConflictError(StoreError):
    """Another writer changed the object first."""


class NewerFormatError(StoreError):
    """A trusted signer wrote a document that this release cannot read, and so must not replace."""


class UnsafeStoreError(WarmstartError):
    """The store has no working compare-and-swap."""

    reason = Reason.STORE_UNSAFE


class GatewayError(WarmstartError):
    """The gateway did not do what was asked. Trying again later may work."""

    reason = Reason.GATEWAY_UNAVAILABLE


class DamageError(WarmstartError):
    """Stored data is missing, or is not what its name promises."""

    reason = Reason.DAMAGED

    def __init__(self, message: str, digest: str = "") -> None:
        super().__init__(message)
        self.digest = digest


class UntrustedError(WarmstartError):
    """A document has no valid signature by a trusted key."""

    reason = Reason.UNTRUSTED


class LimitError(WarmstartError):
    """A tree is larger than the limits allow."""

    reason = Reason.TOO_LARGE


class UnsettledError(WarmstartError):
    """A file changed while it was being read."""

    reason = Reason.LOCAL_DISK


class RefusedError(WarmstartError):
    """The request will never be served as it stands."""

    def __init__(self, message: str, reason: Reason = Reason.GATEWAY_UNAVAILABLE) -> None:
        super().__init__(message)
        self.reason = reason


# Refusals that have a type of their own. The gateway's client raises each again, by its reason.
TYPED_REFUSALS = (DamageError, LimitError, UnsafeStoreError, UntrustedError)
