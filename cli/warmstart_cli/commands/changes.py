import sys
from collections.abc import Callable

import click

from warmstart.admin.actions import Change
from warmstart.errors import WarmstartError
from warmstart.model import keys
from warmstart_cli import loaded_by
from warmstart_cli.output import EXIT_ERROR, json_option, note, print_json, say
from warmstart_cli.selection import Selection, name_of, with_selection
from warmstart_cli.targets.base import Target, user
from warmstart_cli.targets.options import with_target

_DONE = {"quarantine": "quarantined", "release": "released", "pin": "pinned", "unpin": "unpinned", "delete": "deleted"}


def _changes_entries(command: Callable[..., None]) -> click.Command:
    dry_run = click.option("--dry-run", is_flag=True, help="Only list the entries.")
    return click.command()(with_target()(with_selection(dry_run(json_option(command)))))


@_changes_entries
@click.option("--reason", default="", help="A note for the entry's history.")
def quarantine(target: Target, selection: Selection, reason: str, dry_run: bool, as_json: bool) -> None:
    """Keep new starts from loading entries, until they are released.

    Caches that hold kernels borrowed from them are discarded. Running engines keep what they have, and are listed.
    """
    _apply(target, selection, Change(action="quarantine", by=user(), reason=reason[:1000]), dry_run, as_json)


@_changes_entries
@click.option("--discard", is_flag=True, help="Also delete the caches, so that the next cold start publishes anew.")
def release(target: Target, selection: Selection, discard: bool, dry_run: bool, as_json: bool) -> None:
    """Lift entries' quarantine, and reset their count of failures."""
    _apply(target, selection, Change(action="release", by=user(), discard=discard), dry_run, as_json)


@_changes_entries
def pin(target: Target, selection: Selection, dry_run: bool, as_json: bool) -> None:
    """Keep entries, however old they are and however full the store."""
    _apply(target, selection, Change(action="pin"), dry_run, as_json)


@_changes_entries
def unpin(target: Target, selection: Selection, dry_run: bool, as_json: bool) -> None:
    """Let retention expire entries again."""
    _apply(target, selection, Change(action="unpin"), dry_run, as_json)


@_changes_entries
@click.option("--force", is_flag=True, help="Delete pinned ones too.")
def delete(target: Target, selection: Selection, force: bool, dry_run: bool, as_json: bool) -> None:
    """Delete entries with their files and history, whoever signed them. The next start compiles."""
    _apply(target, selection, Change(action="delete", force=force), dry_run, as_json)


def _apply(target: Target, selection: Selection, change: Change, dry_run: bool, as_json: bool) -> None:
    if selection == Selection():
        raise click.UsageError("give a KEY, or a selector such as --model")
    lists_pods = change.action == "quarantine"
    pods = target.running_pods() if lists_pods else []
    withdraws = change.action in ("quarantine", "delete") or change.discard
    listed = target.summaries("" if withdraws else selection.prefix)
    if not (entries := selection.of(listed)):
        raise WarmstartError("no entry matches; `warmstart ls` lists them, and -A looks in all namespaces")
    holders = loaded_by.holders(entries, listed, pods)
    errors = [change.obstacle(each) for each in entries] if dry_run else target.change(entries, change)
    done, rows = _DONE[change.action], []
    verb = f"Would {change.action}" if dry_run else done.capitalize()
    for entry, error in zip(entries, errors, strict=True):
        about = ", ".join(filter(None, (entry.model, entry.workload, entry.image)))
        if error:
            note(f"{name_of(entry)} {'would not be' if dry_run else 'was not'} {done}: {error}")
        elif not as_json:
            say(f"{verb} {name_of(entry)}{f' ({about})' * bool(about)}")
        row: dict[str, object] = {"key": entry.key, "namespace": entry.namespace, "action": "" if error else done}
        rows.append(row | {"error": error, "dryRun": dry_run})
        rows[-1] |= {"pods": loaded_by.holders([entry], listed, pods)} if lists_pods and as_json else {}
    changed = [entry for entry, error in zip(entries, errors, strict=True) if withdraws and not error]
    lenders = {(entry.namespace, entry.key[: keys.SHORT]) for entry in changed}
    for each in listed:
        if lost := [key for key in each.borrows_from if (each.namespace, key) in lenders]:
            note(f"{name_of(each)} {'would lose' if dry_run else 'loses'} its cache, which holds kernels of {lost[0]}")
    if as_json:
        print_json(rows[0] if selection.is_one_key and len(rows) == 1 else rows)
    else:
        loaded_by.print_holders(holders)
    if any(errors):
        sys.exit(EXIT_ERROR)
