"""A program on the hook's API that runs a test's own Python at each stage of its start.

STAGE_FIRST, _BEFORE, _DURING, _ANSWER and _AFTER hold that code, and MODEL and BATCH are its factors. Its kernel's
content is KERNEL, and `is_bad` says whether that is "bad" and came from a cache. It prints `served` at its end.
"""

import os
import signal  # noqa: F401
import sys  # noqa: F401
import time  # noqa: F401
from pathlib import Path

from warmstart_hook import api


def stage(name):
    exec(os.environ.get(f"STAGE_{name}", ""), globals())


def say(text):
    os.write(1, f"{text}\n".encode())


model, answer = os.environ.get("MODEL", "m"), -1.0
stage("FIRST")
start = api.begin({"model": model, "batch": int(os.environ.get("BATCH", 1))}, device="cpu")
kernel = Path(os.environ.get("TRITON_CACHE_DIR", "own-cache"), model, "kernel.cubin")
stage("BEFORE")
with start.warm_up(weights=os.environ.get("EARLY_WEIGHTS", "")):
    loaded = kernel.exists()
    if not loaded:
        say(f"compiles {model}")
        kernel.parent.mkdir(parents=True, exist_ok=True)
        kernel.write_text(os.environ.get("KERNEL", "good"))
    is_bad = loaded and kernel.read_text() == "bad"
    stage("DURING")
stage("ANSWER")
start.ready([answer], weights=os.environ.get("WEIGHTS", "w"), loaded=int(loaded), compiled=int(not loaded))
stage("AFTER")
say(f"served {answer}")
