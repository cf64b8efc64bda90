"""Writes the generated files, or with `--check` fails if any is stale."""

from collections.abc import Iterator
from pathlib import Path

import click

from codegen import alerts, chart, crds, dashboard, manifests, reference, versions
from codegen.text import CHART, ROOT, as_json, as_yaml


def files() -> Iterator[tuple[Path, str]]:
    yield CHART / "crds/compilecaches.yaml", as_yaml(crds.compile_cache())
    yield CHART / "crds/compilecacheentries.yaml", as_yaml(crds.compile_cache_entry())
    yield CHART / "crds/compilecacherequests.yaml", as_yaml(crds.compile_cache_request())
    yield CHART / "values.yaml", chart.values_yaml()
    yield CHART / "values.schema.json", as_json(chart.values_schema())
    yield CHART / "files/alerts.yaml", as_yaml(alerts.rules())
    yield CHART / "files/dashboard.json", as_json(dashboard.dashboard())
    yield (
        Path("deploy/crds.yaml"),
        as_yaml(crds.compile_cache(), crds.compile_cache_entry(), crds.compile_cache_request()),
    )
    # Helm reads the files above, so they must have been written by now.
    yield Path("deploy/warmstart.yaml"), as_yaml(*manifests.operator())
    yield Path("docs/reference.md"), reference.reference()
    yield from ((page, versions.page(page)) for page in versions.PAGES)


@click.command(help=__doc__)
@click.option("--check", is_flag=True, help="Write nothing.")
def main(check: bool) -> None:
    stale = []
    for name, text in files():
        path = ROOT / name
        if path.exists() and path.read_bytes() == text.encode():
            continue
        stale.append(str(name))
        if not check:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
            click.echo(f"wrote {name}")
    if check and stale:
        raise click.ClickException(f"stale: {', '.join(stale)}. Run `python -m codegen`.")


if __name__ == "__main__":
    main()
