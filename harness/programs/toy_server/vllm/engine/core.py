"""What the children of `spawning_server.py` run. Each says what it was given, and whether it had imported early."""

import gc
import json
import multiprocessing
import os
import resource
import sys
import time
from pathlib import Path

from toy_engine import say, setting

IMPORTED_AT = time.time()
AT_IMPORT = [
    os.getenv("OMP_NUM_THREADS"),
    "PROMETHEUS_MULTIPROC_DIR" in os.environ,
    multiprocessing.current_process().name,
]
if "--multiprocessing-fork" in sys.orig_argv:
    exec(setting("TOY_IN_IMPORT", ""))
    say("imported")


def inherited():
    status = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(("Sig", "Cpus"))]
    return {
        "variables": {name: value for name, value in os.environ.items() if not name.startswith("WARMSTART_")},
        "at import": AT_IMPORT,
        "status": [line for line in status if not line.startswith("SigQ")],
        "streams": [
            os.readlink(f"/proc/self/fd/{number}") == os.readlink(f"/proc/{os.getppid()}/fd/{number}")
            for number in range(3)
        ],
        "open files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "is its parent's child": multiprocessing.parent_process().pid == os.getppid(),
        "arguments": sys.argv,
        "path": sys.path,
        "folder": os.getcwd(),
    }


def run(connection, processes, spawned_at):
    say("child " + json.dumps({"was early": spawned_at > IMPORTED_AT, **inherited()}))
    if processes > 1 and not setting("TOY_IS_WORKER", ""):
        from vllm.entrypoints.spawning_server import spawn

        return spawn(connection, processes - 1).join()
    exec(setting("TOY_IN_CHILD", ""))
    from vllm.engine import arg_utils, settings
    from vllm.v1.worker.worker_base import start_worker

    worker = start_worker(arg_utils.EngineArgs().create_engine_config())
    say("worker " + json.dumps({"setting": settings.VALUE, "collects after": gc.get_threshold()[0]}))
    connection.send(worker.status())
    while True:
        connection.send(worker.execute_model(*connection.recv()))
