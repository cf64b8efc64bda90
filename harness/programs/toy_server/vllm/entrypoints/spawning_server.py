"""The toy server with its engine in spawned processes, as `vllm serve` has it. Run it with `python -m`.

TOY_PROCESSES  how many processes lie between the server and its worker, the worker included (default 1)
TOY_IMPORT_SECONDS  the least that the imports of the server take
TOY_IS_WORKER  set, the first child is the worker after all
TOY_IN_PARENT  statements to run before a child is spawned
TOY_IN_CHILD   statements to run in the worker, before it imports `vllm.engine.settings`
TOY_IN_IMPORT  statements to run as a child imports `vllm.engine.core`
"""

import asyncio
import importlib.util
import multiprocessing
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

from vllm.engine.arg_utils import EngineArgs
from vllm.entrypoints import api_server


def spawn(connection, processes):
    from vllm.engine import core

    os.environ |= {"OMP_NUM_THREADS": str(processes), "VLLM_TOY_SHM_BUFFER_NAME": f"buffer-{os.getpid()}"}
    exec(os.getenv("TOY_IN_PARENT", ""))
    child = multiprocessing.get_context("spawn").Process(target=core.run, args=(connection, processes, time.time()))
    child.start()
    connection.close()
    return child


def are_asleep(pid):
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return all(Path(f"/proc/{each}/stat").read_text().split()[2] in "SZ" and are_asleep(each) for each in children)
    except OSError:
        return False


def import_at_length():
    """Real imports outlast the plan's download and the spares' imports. These do so however busy the machine is."""
    plan = Path(os.environ["WARMSTART_DIR"], "digests", os.environ["WARMSTART_DIGESTS"], "given-plan")
    end, quiet = time.monotonic() + float(os.getenv("TOY_IMPORT_SECONDS", "0")), 0
    while (quiet < 10 and not os.getenv("WARMSTART_OVERLAP")) or time.monotonic() < end:
        importlib.util.find_spec("absent"), time.sleep(0.03)
        quiet = quiet + 1 if plan.exists() and are_asleep(os.getpid()) else 0


async def serve(child, ours, config, sock):
    def call(*request):
        ours.send(request)
        return ours.recv()

    def stop():
        child.kill()
        os._exit(0)

    serve_forever = asyncio.Server.serve_forever

    async def serve_until_stopped(server):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop)
        await serve_forever(server)

    asyncio.Server.serve_forever = serve_until_stopped
    status = ours.recv()
    await api_server.serve_http(
        api_server.application(config, SimpleNamespace(status=lambda: status, execute_model=call)), sock
    )


if __name__ == "__main__":
    import_at_length()
    arguments = EngineArgs()
    config, sock, (ours, theirs) = (
        arguments.create_engine_config(),
        api_server.setup_server(arguments),
        multiprocessing.Pipe(),
    )
    asyncio.run(serve(spawn(theirs, int(os.getenv("TOY_PROCESSES", "1"))), ours, config, sock))
