"""Finds what `testbed/setup.sh` installed."""

import os
import shutil
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TESTBED = ROOT / "testbed"
DEV = Path(os.environ.setdefault("WARMSTART_DEV", str(Path.home() / ".cache/warmstart-dev")))

# Those that `make test-releases` runs, oldest first.
RELEASES = (os.environ.get("WARMSTART_VLLM_RELEASES") or (TESTBED / "releases.txt").read_text()).split()
NEWEST = RELEASES[-1]
# The last release with a CPU build of its own. `make test` does not install it.
CPU_BUILD = "0.32.0"
LEFT_OUT = "left out: needs "


def missing(what):
    """Leaves a test out and says why. Where everything must run, as in CI, that is a failure."""
    (pytest.fail if os.environ.get("WARMSTART_REQUIRE_ALL") else pytest.skip)(LEFT_OUT + what)


def find(name):
    return shutil.which(name, path=f"{DEV / 'tools/bin'}{os.pathsep}{os.environ['PATH']}")


def program(name):
    return find(name) or missing(f"the program {name}")


def model(name):
    """The folder of a model that `testbed/models.py` made or downloaded."""
    return DEV / "models" / name if (DEV / "models" / name).exists() else missing(f"the model {name}")


def vllm(version=CPU_BUILD):
    """The folder of a real vLLM. It holds `serve`, `model` and `bin/python`."""
    return DEV / f"vllm-{version}" if (DEV / f"vllm-{version}.done").exists() else missing(f"vLLM {version}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=60, what="", pause=0.1):
    """The first true value of `check`."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"not within {seconds} s: {what or check}"
        time.sleep(pause)
    return value
