"""A launch's plan: which processes the server started, and what each of them imported and read.

A cold start records it, and publishes it with its cache. The agent hands it to later launches of the same command.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from typing import TypedDict

from warmstart_hook import layout
from warmstart_hook.adapter import Engine
from warmstart_hook.process import command_line
from warmstart_hook.shared_dir import SharedDir

FIRST = "0"
# Addresses and ports.
_VARYING = re.compile(r"(\d+\.){3}\d+(:\d+)?|(?<=port)\W+\d+|(addr|address|-dp[ap])\W+[\w.-]+", re.IGNORECASE)


class Process(TypedDict, total=False):
    """One process. A plan holds them by place: FIRST, and for each child its parent's place, a dot and its turn."""

    # How its environment differed from the one that its parent was launched with.
    variables: dict[str, str | None]
    # The folders that its parent had added to Python's path by then, each with its position.
    folders: list[tuple[int, str]]
    # The soft resource limits that its parent had changed by then, by their numbers.
    limits: list[tuple[int, int]]
    # Why no spare can stand for it, or an empty string.
    doubt: str
    # What it imported before it ran its work, and the name that it had.
    modules: list[str]
    name: str
    # What is worth reading ahead.
    files: list[str]


Plan = dict[str, Process]


def command_id(engine: Engine, build: str) -> str:
    """A digest of the installed builds, the command and the engine's variables, less what differs between pods."""
    prefix = engine.package.upper() + "_"
    variables = sorted(item for item in os.environ.items() if item[0].startswith(prefix))
    # Kubernetes gives each pod variables for every Service, which may have the engine's name too.
    variables = [item for item in variables if not re.search("_PORT|_SERVICE_HOST", item[0])]
    text = _VARYING.sub("", ascii((command_line(), variables)))
    text = re.sub(rf"\b{re.escape(os.uname().nodename)}\b", "", text)
    return hashlib.sha256((build + text).encode()).hexdigest()


def children(plan: Plan, place: str) -> list[str]:
    return [each for each in plan if each.rpartition(".")[0] == place]


def added_folders(began_with: list[str]) -> list[tuple[int, str]]:
    return [(at, entry) for at, entry in enumerate(sys.path) if entry not in began_with and isinstance(entry, str)]


def with_folders(path: list[str], folders: list[tuple[int, str]]) -> list[str]:
    """Returns the path with those of the folders that it lacks. A temporary one of an earlier launch is gone."""
    path = path.copy()
    for at, entry in folders:
        if entry not in path and os.path.exists(entry):
            path.insert(at, entry)
    return path


def record(folder: SharedDir, place: str, process: Process) -> bytes:
    """Adds to this launch's own plan, and returns all of that."""
    with folder.exclusively(layout.MUTEX):
        plan: Plan = folder.receive(layout.RECORDED_PLAN) or {}
        plan.setdefault(place, Process()).update(process)
        data = json.dumps(plan).encode()
        folder.write(layout.RECORDED_PLAN, data)
    return data
