"""What a person does to a store: quarantine, release, pin, delete, verify, and check that it works."""

import secrets
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from warmstart.admin import deletion
from warmstart.archive import manifest as manifests
from warmstart.archive import restoring
from warmstart.errors import DamageError, LimitError, StoreError, UntrustedError, WarmstartError
from warmstart.model.records import Record
from warmstart.registry import recalls
from warmstart.registry.catalog import UNTRUSTED, Entry, EntrySummary
from warmstart.registry.paths import DOCUMENT_PATTERN, KEY_PATTERN, ROOT, Scope, with_builds
from warmstart.registry.registry import Registry
from warmstart.rules import lifecycle
from warmstart.stores.base import CHECK_CONTENTS, check_conditional_writes
from warmstart.stores.presigned import Transfers
from warmstart.stores.served import ServedStore

_CHECK_OWN_STORE = "Look at the built-in store's pod and claim: `kubectl get pods,pvc` in the operator's namespace."


class Finding(Struct, frozen=True):
    """The result of one check."""

    check: str
    ok: bool
    detail: str
    remedy: str = ""


class Change(Struct, frozen=True, kw_only=True):
    """What a person does to entries."""

    action: Literal["quarantine", "release", "pin", "unpin", "delete"]
    by: Annotated[str, Meta(max_length=300, description="A name for the entries' history. It is not verified.")] = ""
    reason: Annotated[str, Meta(max_length=1000, description="A note on a quarantine.")] = ""
    discard: Annotated[bool, Meta(description="Whether a release also deletes the caches.")] = False
    force: Annotated[bool, Meta(description="Whether pinned entries are deleted too.")] = False

    def obstacle(self, entry: EntrySummary) -> str:
        """Says why the entry would be left as it is, as far as its listing shows."""
        if self.action == "delete":
            return "it is pinned; add --force" if entry.pinned and not self.force else ""
        return "its signer is not trusted" if entry.state == UNTRUSTED else ""


def change_all(registry: Registry, places: Sequence[tuple[Scope, str]], change: Change) -> list[str]:
    """Changes each entry that it can. Returns each one's error, or an empty string."""
    errors = []
    for scope, key in places:
        try:
            if change.action == "delete":
                delete(registry, scope, key, force=change.force)
            else:
                _change(registry, scope, key, lambda record: _changed(record, change, registry.clock()))
            errors.append("")
        except WarmstartError as error:
            errors.append(str(error))
    if change.action == "quarantine" or change.discard:
        for scope in {scope for (scope, _), error in zip(places, errors, strict=True) if not error}:
            recalls.recall(registry, scope)
    return errors


def _changed(record: Record, change: Change, now: float) -> Record:
    if change.action == "quarantine":
        return lifecycle.hold(record, change.by, change.reason, now)
    if change.action == "release":
        return lifecycle.release(
            lifecycle.withdraw(record, change.by, now) if change.discard else record, change.by, now
        )
    return replace(record, pinned=change.action == "pin")


def attempt(check: str, remedy: str, action: Callable[[], str]) -> Finding:
    try:
        return Finding(check, True, action())
    except WarmstartError as error:
        return Finding(check, False, str(error), remedy)


def delete(registry: Registry, scope: Scope, key: str, *, force: bool = False) -> None:
    """Removes an entry and its files, whoever signed it. A pinned one needs `force`."""
    _prepare(registry, scope, key)
    deletion.delete_entry(registry, scope, key, force=force)


def resign(registry: Registry, scopes: Sequence[Scope]) -> int:
    """Signs trusted documents with the current key, so that an old key can be distrusted. Returns how many."""
    registry.require_writes()
    changed = 0
    for scope in with_builds(scopes):
        for kind, documents in registry.documents().items():
            for item in list(registry.store.items(scope.folder(kind))):
                if DOCUMENT_PATTERN.fullmatch(item.name.removeprefix(scope.folder(kind))):
                    registry.require_conditional_writes(scope)
                    changed += documents.resign(item.name)
    return changed


def verify(registry: Registry, entries: Sequence[Entry]) -> list[Finding]:
    """Reads every byte of every live generation, and changes nothing."""
    findings = []
    for entry in entries:
        name = f"{entry.scope.name}/{entry.key}"
        if entry.distrust:
            remedy = "Trust its signer, or remove it with `warmstart delete KEY`."
            findings.append(Finding(name, False, entry.distrust, remedy))
        for generation in entry.record.live():
            blobs = registry.blobs(entry.scope, entry.key, generation.id)
            try:
                restoring.audit(manifests.load(blobs, generation.build.manifest, registry.policy.limits), blobs)
            except (DamageError, LimitError) as error:
                findings.append(Finding(name, False, str(error), "Run `warmstart release --discard KEY`."))
            else:
                findings.append(Finding(name, True, f"generation {generation.id}: {generation.files} files intact"))
    return findings


def examine(registry: Registry, scope: Scope, *, links: bool) -> list[Finding]:
    """Tries each thing that warmstart needs of a store."""
    store, folder = registry.store, scope.folder("checks")

    def reach() -> str:
        store.folders(ROOT)
        return f"{store} answers"

    def write_conditionally() -> str:
        check_conditional_writes(store, folder)
        return "stale and duplicate writes are refused"

    def presign() -> str:
        name, data, transfers = folder + secrets.token_hex(8), CHECK_CONTENTS[-1], Transfers()
        if not registry.writes:
            transfers.get(lambda: store.link("GET", name, 0))
            return "a download's URL is accepted"
        try:
            transfers.put(lambda: store.link("PUT", name, len(data)), data)
            if transfers.get(lambda: store.link("GET", name, 0)) != data:
                raise StoreError("a presigned download did not return what was uploaded")
        finally:
            store.delete(name)
        return "upload and download work"

    remedy = (
        _CHECK_OWN_STORE
        if isinstance(store, ServedStore)
        else "Check the bucket's name, endpoint, region and credentials."
    )
    findings = [attempt("bucket access", remedy, reach)]
    if findings[0].ok and registry.writes:
        remedy = "Allow writes under the prefix, on a store that honours If-Match and If-None-Match."
        findings.append(attempt("conditional writes", remedy, write_conditionally))
    if findings[0].ok and links:
        remedy = "Check the region, the clock, the bucket's policy, and HTTPS_PROXY and NO_PROXY."
        findings.append(attempt("presigned URLs", remedy, presign))
    return findings


def examine_trust(registry: Registry, scopes: Sequence[Scope]) -> Finding:
    """Checks whether this keyring trusts the store's entries.

    Some untrusted entries are normal in a bucket that others write to. If all are, a signing key was lost.
    """

    def count() -> str:
        entries = [entry for entry in registry.catalog.entries(scopes) if entry.is_listed]
        untrusted = [entry for entry in entries if entry.distrust]
        if entries and len(untrusted) == len(entries):
            raise WarmstartError(f"none of the {len(entries)} is trusted; for one, {untrusted[0].distrust}")
        return f"{len(entries) - len(untrusted)} of {len(entries)} are trusted"

    return attempt("entries", "Restore the signing key that wrote them, or trust its public key.", count)


def _prepare(registry: Registry, scope: Scope, key: str) -> None:
    registry.require_writes()
    if not KEY_PATTERN.fullmatch(key):
        raise WarmstartError(f"{key[:80]!r} is not a key; `warmstart ls` lists them")
    registry.require_conditional_writes(scope)


def _change(registry: Registry, scope: Scope, key: str, rule: Callable[[Record], Record]) -> None:
    """Applies the rule to an entry that exists, and is not being deleted."""

    def guarded(record: Record) -> tuple[Record, bool]:
        is_gone = record == Record() or deletion.is_being_deleted(record, registry.clock())
        return (record, False) if is_gone else (rule(record), True)

    _prepare(registry, scope, key)
    try:
        is_done = registry.records.decide(scope.record(key), guarded)
    except UntrustedError as error:
        raise WarmstartError(f"{error}; run this on the cluster or machine that wrote it, or trust that key") from error
    if not is_done:
        raise WarmstartError("this entry has been deleted, so nothing was changed; `warmstart ls` lists the others")
