import os
import secrets
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import click
from rich.filesize import decimal

from warmstart.admin import exports, frames
from warmstart.errors import UntrustedError, WarmstartError
from warmstart.model import keys
from warmstart.registry.catalog import UNTRUSTED
from warmstart.registry.signing import Keyring
from warmstart_cli.output import json_option, note, print_json, print_table, say
from warmstart_cli.selection import Selection, name_of, with_selection
from warmstart_cli.targets.base import Target
from warmstart_cli.targets.options import with_target

_PROGRESS_SECONDS = 2
_TO_TRUST = (
    "If you trust its source to run code in your pods, add that key to the CompileCache's `trustedKeys`, or with "
    "--store to WARMSTART_TRUSTED_KEYS. For this cluster's own backup, restore its signing Secret first"
)


@click.command()
@with_target()
@with_selection
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The file.")
@json_option
def export(target: Target, selection: Selection, output: Path, as_json: bool) -> None:
    """Write entries to one signed file, for a backup, a move or an air gap."""
    chosen = selection.of(target.summaries(selection.prefix))
    for entry in (each for each in chosen if each.state == UNTRUSTED):
        note(f"{name_of(entry)} is left out, since its signer is not trusted")
    if not (entries := [each for each in chosen if each.state != UNTRUSTED]):
        raise WarmstartError("no entry matches; `warmstart ls` lists them, and -A looks in all namespaces")
    output = output.resolve()
    if output.exists() and not output.is_file():
        raise WarmstartError(f"{output} is not a regular file; give the name of one")
    draft = output.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            for frame in _with_progress("Exported", target.export(entries), sum(each.stored for each in entries)):
                file.write(frames.encode(frame))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)
    if as_json:
        print_json([{"key": each.key, "namespace": each.namespace} for each in entries])
    else:
        say(f"Wrote {len(entries)} entries, {decimal(output.stat().st_size)}, to {output}.")


@click.command("import")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_target()
@click.option("--dry-run", is_flag=True, help="Only check the file, and list its entries.")
@json_option
def import_(target: Target, file: Path, dry_run: bool, as_json: bool) -> None:
    """Read a file of `warmstart export`. With -n, all its entries go into that namespace.

    It checks the whole file first. Another signer's entries become Candidates, and none that exists is replaced.
    """
    with file.open("rb") as opened:
        if not opened.seekable():
            raise WarmstartError(f"{file} is read twice, so it cannot be a pipe; save it to a file first")
        size, keyring = os.fstat(opened.fileno()).st_size, target.trusted()
        rows = _check(opened, size, keyring, file)
        if not dry_run:
            opened.seek(0)
            imported = target.import_(_with_progress("Imported", frames.decode(opened.read), size))
            rows = [(each.key, each.namespace, each.result) for each in imported]
    if as_json:
        print_json([dict(zip(("key", "namespace", "result"), row, strict=True)) for row in rows])
    else:
        print_table(("KEY", "NAMESPACE", "RESULT"), [(key[: keys.SHORT], *rest) for key, *rest in rows])


def _check(opened: BinaryIO, size: int, keyring: Keyring, file: Path) -> list[tuple[str, str, str]]:
    try:
        reader = exports.Reader(_with_progress("Checked", frames.decode(opened.read), size), keyring)
        return [(entry.key, entry.namespace, "intact") for entry, _ in reader.entries()]
    except WarmstartError as error:
        is_stranger = isinstance(error, UntrustedError) and "not a trusted key" in str(error)
        remedy = _TO_TRUST if is_stranger else "Copy or export it again"
        raise WarmstartError(f"nothing was imported from {file}: {error}. {remedy}.") from error


def _with_progress(what: str, parts: Iterable[bytes], total: int) -> Iterator[bytes]:
    done, shown_at = 0, time.monotonic()
    for part in parts:
        yield part
        done += len(part)
        if time.monotonic() > shown_at + _PROGRESS_SECONDS:
            shown_at = time.monotonic()
            note(f"{what} {decimal(done)} of about {decimal(max(total, done))}")
