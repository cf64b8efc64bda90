"""A store that this machine opens itself, with this user's signing key."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

import click

from warmstart.errors import WarmstartError
from warmstart.policy import Policy
from warmstart.registry.registry import Registry
from warmstart.registry.signing import Keyring, new_private_key
from warmstart.stores.base import Store
from warmstart.stores.factory import open_store
from warmstart_cli.targets.policy_file import read_policy

STORE_VARIABLE = "WARMSTART_STORE"

store_option = click.option(
    "--store", help=f"s3://BUCKET/PREFIX or a folder. [default: ${STORE_VARIABLE}, or ~/.local/share/warmstart]"
)
policy_option = click.option(
    "--policy", metavar="FILE", help="YAML with a CompileCache's mode, limits, retention and ignoreFactors."
)


def store_at(location: str | None) -> Store:
    if location is None:
        location = os.environ.get(STORE_VARIABLE) or str(_home("XDG_DATA_HOME", ".local/share"))
    return open_store(location)


def registry_at(location: str | None, policy: str | None) -> Registry:
    return Registry(store_at(location), keyring(), Policy() if policy is None else read_policy(policy))


def keyring() -> Keyring:
    named = os.environ.get("WARMSTART_SIGNING_KEY")
    if named and "PRIVATE KEY" in named:
        raise WarmstartError("WARMSTART_SIGNING_KEY holds a key; set it to the path of the key's file")
    path = Path(named) if named else _own_key()
    if not (key := path.read_bytes()):
        raise WarmstartError(
            f"the signing key {path} is empty; {'replace it' if named else 'delete it to get a new one'}"
        )
    return Keyring(key, os.environ.get("WARMSTART_TRUSTED_KEYS", "").replace(",", " ").split())


def _home(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "warmstart"


def _own_key() -> Path:
    """Created on first use. If two commands race, both use the key that was linked first."""
    path = _home("XDG_CONFIG_HOME", ".config") / "signing-key.pem"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{secrets.token_hex(8)}")
        draft.touch(mode=0o600)
        with draft.open("wb", buffering=0) as file:
            file.write(new_private_key())
            os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(draft, path)
        draft.unlink()
    return path
