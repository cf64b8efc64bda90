"""What `kubectl warmstart` asks of `python -m warmstart_operator admin`, and the reply.

The command line and the operator may be of different releases. So each request's switch is called `flag` in the JSON:
under another name an older operator would not see `--dry-run`.
"""

from typing import Generic, TypeVar

from msgspec import Struct, field

T = TypeVar("T")


class _Request(Struct, frozen=True, tag_field="action"):
    # An empty CompileCache, scope or key means all of them.
    cache: str = ""
    scope: str = ""
    key: str = ""


class Quarantine(_Request, frozen=True, tag="quarantine"):
    """Takes an entry out of use. It has no results."""

    by: str = ""
    why: str = ""


class Release(_Request, frozen=True, tag="release"):
    """Puts an entry back into use. It has no results."""

    by: str = ""
    discard: bool = field(default=False, name="flag")


class Pin(_Request, frozen=True, tag="pin"):
    """Keeps an entry from retention, or ends that. It has no results."""

    pinned: bool = field(default=True, name="flag")


class Delete(_Request, frozen=True, tag="delete"):
    """Removes an entry and its files. It has no results."""


class Resume(_Request, frozen=True, tag="resume"):
    """Ends the pauses of injection. Its results are the namespaces that were paused."""


class Verify(_Request, frozen=True, tag="verify"):
    """Checks stored data. Its results are Findings."""


class Collect(_Request, frozen=True, tag="gc"):
    """Collects garbage. Its results are Removals."""

    dry_run: bool = field(default=False, name="flag")


class Doctor(_Request, frozen=True, tag="doctor"):
    """Checks the installation. Its results are Findings."""

    # The CA certificates that the webhook's configuration trusts, in base64.
    ca_bundle: str = ""


class Keys(_Request, frozen=True, tag="keys"):
    """Shows or rotates the signing keys. Its results are the public keys."""

    rotate: bool = field(default=False, name="flag")


AdminRequest = Quarantine | Release | Pin | Delete | Resume | Verify | Collect | Doctor | Keys


class AdminReply(Struct, Generic[T], frozen=True):
    """A request's results, or its error."""

    results: list[T] = []
    error: str = ""
