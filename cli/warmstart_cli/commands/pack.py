import os
import re
import secrets
import shutil
from pathlib import Path

import click

from warmstart.archive import manifest as manifests
from warmstart.archive import packing, restoring, scanning
from warmstart.archive.manifest import Manifest
from warmstart.errors import WarmstartError
from warmstart.policy import Limits
from warmstart.registry.paths import LOCAL_SCOPE, Scope
from warmstart.stores.base import StoreBlobs
from warmstart_cli.output import json_option, note, print_json, progress, say
from warmstart_cli.targets import local
from warmstart_cli.targets.policy_file import read_policy

_TREES = Scope(LOCAL_SCOPE).folder("trees")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@local.store_option
@local.policy_option
@json_option
def pack(folder: Path, store: str | None, policy: str | None, as_json: bool) -> None:
    """Store the folder DIR and print its manifest's digest."""
    blobs = StoreBlobs(local.store_at(store), _TREES)
    with progress(f"Packing {folder}"):
        listing = scanning.scan(str(folder.resolve()), _limits(policy))
        digest, manifest = packing.pack(listing.files, blobs, listing.empty_folders)
    if listing.irregular:
        note(f"{len(listing.irregular)} links or special files were left out, such as {listing.irregular[0]}")
    if as_json:
        print_json({**_summary(digest, manifest), "leftOut": listing.irregular})
    else:
        say(digest)


@click.command()
@click.argument("digest")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@local.store_option
@local.policy_option
@json_option
def unpack(digest: str, folder: Path, store: str | None, policy: str | None, as_json: bool) -> None:
    """Restore what `pack` stored as DIGEST into DIR. A failure leaves DIR untouched."""
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise click.BadParameter("give the 64 hexadecimal digits that `pack` printed", param_hint="DIGEST")
    folder = folder.resolve()
    if folder.exists() and os.listdir(folder):
        raise WarmstartError(f"{folder} is not empty; name a new or empty folder")
    blobs = StoreBlobs(local.store_at(store), _TREES)
    manifest = manifests.load(blobs, digest, _limits(policy))
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = folder.with_name(f".warmstart-{secrets.token_hex(8)}")
    draft.mkdir(mode=0o700)
    try:
        with progress(f"Restoring {len(manifest.files)} files"):
            restoring.restore(manifest, blobs, draft / "tree")
        (draft / "tree").rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    if as_json:
        print_json(_summary(digest, manifest))
    else:
        say(f"Restored {len(manifest.files)} files to {folder}")


def _limits(policy: str | None) -> Limits:
    return read_policy(policy).limits if policy else Limits()


def _summary(digest: str, manifest: Manifest) -> dict[str, object]:
    return {"digest": digest, "files": len(manifest.files), "size": manifest.size, "stored": manifest.stored}
