"""Runs a torch program to its end, plainly or under `warmstart run`.

WARMSTART_TORCH_PYTHON names the Python that has torch, if this one does not. WARMSTART_TORCH_DEVICE=cpu rehearses
without a GPU, on a narrow model.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.serving import local_caches, temporary_files
from harness.tools import ROOT, missing

TRANSFORMER = ROOT / "tests/gpu/transformer.py"
DEVICE = os.environ.get("WARMSTART_TORCH_DEVICE", "cuda")
_PYTHON = os.environ.get("WARMSTART_TORCH_PYTHON", sys.executable)


@dataclass(frozen=True)
class Run:
    code: int
    output: str
    # What the program wrote, if it got that far.
    notes: dict[str, Any]
    reports: list[dict[str, Any]]

    @property
    def outcomes(self) -> list[str]:
        return [report["outcome"] for report in self.reports]


def require_torch() -> None:
    check = f"import torch; torch.zeros(1, device={DEVICE!r})"
    if subprocess.run([_PYTHON, "-c", check], capture_output=True).returncode:
        missing(f"a Python whose torch can use {DEVICE}; name it in WARMSTART_TORCH_PYTHON")


class Runner:
    def __init__(self, scratch: Path, layers: int, workdir: Path | None = None) -> None:
        self._scratch = scratch
        self._workdir = workdir or scratch / "workdir"
        self._arguments = ["--layers", str(layers), "--device", DEVICE, *(["--width", "512"] * (DEVICE == "cpu"))]

    def plain(self, caches: Path) -> Run:
        return self._run([], TRANSFORMER, {**local_caches(caches), "PYTHONPATH": str(ROOT / "initcontainer")})

    def shared(self, store: Path, program: Path = TRANSFORMER, **settings: str) -> Run:
        """As on a new machine: nothing is left of earlier runs but the store."""
        shutil.rmtree(self._scratch / "tmp", ignore_errors=True)
        options = ["--store", store, "--workdir", self._workdir, "--report", self._scratch / "reports", "--"]
        prefix = [sys.executable, "-m", "warmstart_cli", "run", "--retry", *options]
        return self._run(prefix, program, {**temporary_files(self._scratch), **settings})

    def _run(self, prefix: list[Any], program: Path, settings: dict[str, str]) -> Run:
        notes, reports = self._scratch / "notes", self._scratch / "reports"
        notes.write_text("{}")
        reports.write_text("")
        done = subprocess.run(
            [*prefix, _PYTHON, program, notes, *self._arguments],
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        lines = [json.loads(line) for line in reports.read_text().splitlines()]
        return Run(done.returncode, done.stdout[-4000:], json.loads(notes.read_text()), lines)
