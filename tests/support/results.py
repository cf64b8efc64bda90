"""Keeps what the long runs found, for the tables of docs/vllm-versions.md."""

import json
import os

from harness.engines import agree
from harness.tools import TESTBED


def record(table, row, **cells):
    """Called before a test's assertions, so that a failure is kept too. Only with WARMSTART_RECORD set."""
    if os.environ.get("WARMSTART_RECORD"):
        path = TESTBED / "results" / table / f"{row.replace(' ', '_')}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(cells, indent=1) + "\n")


def record_starts(table, row, runs, **cells):
    starts = [report["outcome"] for run in runs for report in run.reports]
    same = agree([run.answer for run in runs])
    record(table, row, **cells, starts=starts, proof=runs[-1].reports[-1]["proof"], same_answer=same)
