"""The processes of the built-in store's pod."""

import logging
from pathlib import Path

import click
from aiohttp import web

from warmstart.errors import WarmstartError
from warmstart_operator.store import migration
from warmstart_operator.store.server import Server
from warmstart_operator.store.volume import Volume

_PATH = click.Path(exists=True, path_type=Path, resolve_path=True)


@click.group()
def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("warmstart").setLevel(logging.INFO)


@main.command()
@click.argument("root", type=_PATH)
@click.option("--size", type=int, required=True, help="The most bytes to store.")
@click.option("--key-file", type=click.Path(exists=True, path_type=Path), required=True)
@click.option("--address")
@click.option("--port", default=8333)
def serve(root: Path, size: int, key_file: Path, address: str | None, port: int) -> None:
    """Serve the volume that is mounted at ROOT."""
    if migration.is_due(root):
        raise click.ClickException(
            "this volume holds SeaweedFS's objects; to move them, upgrade with `--set store.image=IMAGE`, naming "
            "the SeaweedFS that wrote them, by default chrislusf/seaweedfs:4.18"
        )
    application = Server(Volume(root, size), key_file).application()
    web.run_app(
        application,
        host=address,
        port=port,
        print=None,
        access_log=None,
        backlog=2048,
        keepalive_timeout=15,
        shutdown_timeout=10,
        auto_decompress=False,
    )


@main.command()
@click.argument("root", type=_PATH)
@click.argument("weed", type=_PATH)
def migrate(root: Path, weed: Path) -> None:
    """Move the objects that SeaweedFS wrote at ROOT, with its program WEED."""
    migration.migrate(root, weed)


if __name__ == "__main__":
    try:
        main()
    except WarmstartError as error:
        raise SystemExit(f"Error: {error}") from None
