"""Runs suites, shows their tables and keeps their results."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

import click
import pytest
from rich.console import Console

from benchmarks.measuring import Bench, BenchmarkError
from benchmarks.results import Results
from harness.isolation import isolate
from harness.tools import ROOT

# Each is a module with `run(bench, results)`.
USUAL_SUITES = ("transfers", "agent", "startup")
SUITES = (
    *USUAL_SUITES,
    "bytecode",
    "sglang",
    "listing",
    "listing_cluster",
    "store",
    "fleet",
    "gpu",
    "gpu_cold_disk",
    "gpu_others",
    "gpu_kernels",
    "gpu_sglang",
)
_PATH = click.Path(exists=True, path_type=Path, resolve_path=True)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option(
    "--caches",
    multiple=True,
    type=_PATH,
    help="A cache as a folder or a tar archive, or a folder of archives. Without any, vLLM compiles one.",
)
@click.option("--repeats", type=click.IntRange(1), help="Rounds for each comparison. Each suite has its default.")
@click.option("--scratch", type=_PATH, help="A folder on the file system to measure.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default=ROOT / "dist/benchmarks")
@click.option("--check", is_flag=True, help="Exit with 1 if a target is missed.")
def main(
    suites: tuple[str, ...], caches: tuple[Path, ...], repeats: int | None, scratch: Path | None, out: Path, check: bool
) -> None:
    """Measures warmstart against its targets: transfers, agent and startup, unless SUITES are named."""
    console, missed, left_out = Console(width=None if sys.stdout.isatty() else 120), False, []
    with tempfile.TemporaryDirectory(prefix="warmstart-bench-", dir=scratch) as top:
        isolate(top)
        for suite in suites or USUAL_SUITES:
            console.rule(suite)
            results = Results(suite)
            try:
                with tempfile.TemporaryDirectory(dir=top) as folder:
                    importlib.import_module(f"benchmarks.{suite}").run(Bench(Path(folder), caches, repeats), results)
            except (BenchmarkError, pytest.skip.Exception, pytest.fail.Exception) as error:
                left_out.append(f"{suite}: {error}")
                continue
            results.facts["load after"] = f"{os.getloadavg()[0]:.1f}"
            results.save(out)
            results.show(console)
            missed |= not all(target.met for comparison in results.comparisons for target in comparison.targets)
    if left_out:
        raise click.ClickException("\n".join(left_out))
    console.print(f"The results are in {out}", markup=False, highlight=False)
    sys.exit(check and missed)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
