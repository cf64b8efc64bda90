"""A stand-in for an engine with no torch.compile: it has a Triton kernel and an autotuner's choice.

SALT      is in the kernel's name, as a library's own hash may take in a value that differs in each pod
BAD_TUNE  makes a start crash if it has loaded the autotuner's choice
"""

import os
import time
from pathlib import Path

from warmstart_hook import api

start = api.begin({"model": "kernels only"}, device="cpu")
kernel = Path(os.environ["TRITON_CACHE_DIR"], os.getenv("SALT", "attention"), "kernel.cubin")
choice = kernel.with_name("kernel.autotune.json")
with start.warm_up():
    assert not (os.getenv("BAD_TUNE") and choice.exists())
    kernel.parent.mkdir(parents=True, exist_ok=True)
    for path in (path for path in (kernel, choice) if not path.exists()):
        time.sleep(0.5), path.write_text("compiled")
start.ready([-1.5], weights="0")
