"""Errors that name their cause and their remedy."""

from warmstart.reasons import Reason


class WarmstartError(Exception):
    """An error that a person can fix. Its message is shown as it is, with no traceback."""

    reason = Reason.AGENT_ERROR


class StoreError(WarmstartError):
    """A request to the store failed. Trying again later may work."""

    reason = Reason.STORE_UNAVAILABLE


class UsageError(WarmstartError):
    """An argument is wrong in itself, so no later attempt would work."""


class ConflictError(StoreError):
    """Another writer changed the object first."""


class StoreFullError(StoreError):
    """The store's volume has no room for a write."""

    reason = Reason.STORE_FULL


class UnreadableError(StoreError):
    """The store has an object, and broke off while it sent that."""


class NewerFormatError(StoreError):
    """A document has a trusted signature but cannot be read, so it is from a newer release."""

    reason = Reason.NEWER_FORMAT


class UnsafeStoreError(WarmstartError):
    """The store has no working compare-and-swap."""

    reason = Reason.STORE_UNSAFE


class GatewayError(WarmstartError):
    """A request to the gateway failed. Trying again later may work."""

    reason = Reason.GATEWAY_UNAVAILABLE


class DamageError(WarmstartError):
    """Stored data is missing, or does not match its digest or format."""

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


class FileChangedError(WarmstartError):
    """A file changed while it was being read."""

    reason = Reason.LOCAL_DISK


class RefusedError(WarmstartError):
    """The request was refused. Repeating it unchanged will not help."""

    def __init__(self, message: str, reason: Reason = Reason.GATEWAY_UNAVAILABLE) -> None:
        super().__init__(message)
        self.reason = reason


# Refusals that have a type of their own. The gateway's client raises each again, by its reason.
TYPED_REFUSALS = (DamageError, LimitError, NewerFormatError, UnsafeStoreError, UntrustedError)
# Why a stored document may be neither used nor replaced.
UNUSABLE_DOCUMENT = (UntrustedError, NewerFormatError)
