"""What `kubectl warmstart` asks of `python -m warmstart_operator admin`, and the reply.

The command line and the operator may be of different releases. A request with an unknown field is refused, so that
no switch, such as `--dry-run`, is ever overlooked.
"""

from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")


class _Request(Struct, frozen=True, tag_field="action", forbid_unknown_fields=True):
    # An empty CompileCache, scope or key means all of them.
    cache: str = ""
    scope: str = ""
    key: str = ""
    # Whether the key is that of a builds' entry.
    of_builds: bool = False


class Export(_Request, frozen=True):
    """Writes an export, whose frames precede the reply. It has no results."""

    # Each one's CompileCache, scope, key and whether it is a builds' entry.
    entries: list[tuple[str, str, str, bool]] = []


class Trusted(_Request, frozen=True):
    """Its results are the public keys that an import accepts."""


class Import(_Request, frozen=True):
    """Reads an export, whose frames follow the request, into `scope` or their own. Its results are Imported."""


class Resume(_Request, frozen=True):
    """Ends the pauses of injection. Its results are the namespaces that were paused."""


class Verify(_Request, frozen=True):
    """Checks stored data. Its results are Findings."""


class Collect(_Request, frozen=True):
    """Collects garbage. Its results are Removals."""

    dry_run: bool = False
    untrusted: bool = False


class Doctor(_Request, frozen=True):
    """Checks the installation. Its results are Findings."""

    # The CA certificates that the webhook's configuration trusts, in base64.
    ca_bundle: str = ""


class Keys(_Request, frozen=True):
    """Shows or rotates the signing keys. Its results are the public keys."""

    rotate: bool = False


AdminRequest = Export | Trusted | Import | Resume | Verify | Collect | Doctor | Keys


class AdminReply(Struct, Generic[T], frozen=True):
    """A request's results, or its error."""

    results: list[T] = []
    error: str = ""
