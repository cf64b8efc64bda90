"""This process's start time, its command line and its warnings."""

import os
import sys
import time

STARTED_AT = time.time()


def warn(message: str) -> None:
    if not sys.stderr:
        return
    try:  # noqa: SIM105 - Every Python process in the pod imports this, and contextlib would slow each of them.
        print(f"warmstart: {message}", file=sys.stderr, flush=True)
    except (OSError, ValueError):
        pass  # The log's disk is full, or the engine has closed its log.


def command_line() -> list[str]:
    with open("/proc/self/cmdline", "rb") as file:
        return os.fsdecode(file.read()).split("\0")[:-1]
