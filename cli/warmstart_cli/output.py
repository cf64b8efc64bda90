"""Tables for people and JSON for programs. Stored text is never taken for markup or terminal codes."""

import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import click
import msgspec

from warmstart.admin.actions import Finding
from warmstart.model.messages import Timings

EXIT_FAULT = 1
EXIT_ERROR = 3

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

# Fitting a table to the terminal takes a millisecond a row.
_MOST_FOLDED_ROWS = 200


def plain(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def say(text: str = "") -> None:
    click.echo(plain(text))


def note(text: str) -> None:
    to_stderr(plain(f"warmstart: {text}"))


def to_stderr(line: str | bytes) -> None:
    """A log that cannot be written must not stop the work."""
    with suppress(OSError):
        click.echo(line, err=True)


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.cells import cell_len, set_cell_size  # Slow to import, and `run` should start the engine quickly.
    from rich.console import Console
    from rich.table import Table

    lines = [list(headings), *([plain(str(cell)) or "-" for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)
    if len(lines) > _MOST_FOLDED_ROWS:
        click.echo("\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines))
        return
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for line in lines[1:]:
        table.add_row(*line)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_phases(timings: Timings | None, cold: Timings | None, heading: str = "THIS START") -> None:
    """Where a start's seconds went, beside those of the cold start."""
    if not timings or not timings.phases():
        return
    columns = [{**each.phases(), "Ready": each.ready_seconds} for each in (timings, cold) if each]
    rows = [[name, *(f"{each[name]:.1f} s" if name in each else "" for each in columns)] for name in columns[0]]
    say()
    print_table(("PHASE", heading, "COLD START")[: len(columns) + 1], rows)


def print_findings(findings: Sequence[Finding], as_json: bool) -> None:
    """Prints the findings, and exits with EXIT_FAULT if a check failed."""
    if as_json:
        print_json(findings)
    for finding in () if as_json else findings:
        say(f"{'ok  ' if finding.ok else 'FAIL'}  {finding.check}: {finding.detail}")
        if finding.remedy:
            say(f"      {finding.remedy}")
    if not all(finding.ok for finding in findings):
        sys.exit(EXIT_FAULT)


@contextmanager
def progress(what: str) -> Iterator[None]:
    from rich.console import Console

    with Console(stderr=True, markup=False).status(what):
        yield


def moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%SZ")


def age(at: float) -> str:
    return f"{duration(at)} ago"


def duration(since: float) -> str:
    seconds = max(time.time() - since, 0)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.0f}s"


def where_the_error_is(pod: str) -> str:
    return (
        f"The error's message is not stored. Read it with `kubectl logs {pod} --previous`, "
        "or in the output of `warmstart run`."
    )
