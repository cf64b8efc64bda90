"""Finds what `testbed/setup.sh` installed."""

import itertools
import os
import random
import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
TESTBED = ROOT / "testbed"
DEV = Path(os.environ.setdefault("WARMSTART_DEV", str(Path.home() / ".cache/warmstart-dev")))

# Those that `make test-releases` runs, oldest first.
RELEASES = (os.environ.get("WARMSTART_VLLM_RELEASES") or (TESTBED / "releases.txt").read_text()).split()
NEWEST = RELEASES[-1]
# The last release with a CPU build of its own. `make test` does not install it.
CPU_BUILD = "0.32.0"
SGLANG = "1.0.1"
LEFT_OUT = "left out: needs "

# A port that the kernel chose could go to another socket before its server binds it. So each pytest worker has its own,
# below the kernel's range.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 12
_PORTS = range(20_000 + 1000 * _WORKER, 21_000 + 1000 * _WORKER)
_next_ports = itertools.cycle(random.SystemRandom().sample(_PORTS, len(_PORTS)))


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


def sglang(version=SGLANG):
    """The folder of a real SGLang, which is like `vllm`'s."""
    return DEV / f"sglang-{version}" if (DEV / f"sglang-{version}.done").exists() else missing(f"SGLang {version}")


def free_port():
    for _ in _PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", next(_next_ports)))
            return probe.getsockname()[1]
    raise OSError(f"no port in {_PORTS} is free")


def eventually(check, seconds=60, what="", pause=0.1):
    """The first true value of `check`."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"not within {seconds} s: {what or check}"
        time.sleep(pause)
    return value
