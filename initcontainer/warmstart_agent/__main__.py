"""The agent in a pod, as its supervisor runs it. The webhook sets its environment."""

import logging
import os
import signal
import threading
from pathlib import Path

from warmstart.model.reports import Receipt, Report, Skipped, Unproven
from warmstart.reasons import Reason
from warmstart_agent.agent import Agent
from warmstart_agent.gateway.client import GatewayClient
from warmstart_agent.malloc_trim import Heap
from warmstart_agent.pod.workspace import Workspace
from warmstart_hook import layout
from warmstart_hook.shared_dir import new_id

log = logging.getLogger("warmstart")
_LAST_PUBLISH_SECONDS = 20
# Each thread's whole stack counts towards the supervisor's cap on memory.
_STACK_BYTES = 512 << 10


def log_outcome(report: Report, receipt: Receipt) -> None:
    log.info("%s (%s): %s", report.outcome, report.reason, receipt.message)
    if isinstance(report, Unproven) and report.error:
        log.info("%s", report.error)


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # Its warnings quote presigned URLs.
    threading.stack_size(_STACK_BYTES)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    settings, heap = os.environ, Heap()
    agent = None
    while agent is None:
        try:
            workspace = Workspace(Path(settings[layout.HOME_VARIABLE]))
            client = GatewayClient.from_environment()
            agent = Agent(workspace, client, settings.get(layout.ROLE_VARIABLE, ""), log_outcome)
        except Exception:
            log.exception("could not set up the agent, and will try again; until then the engine starts cold")
            if stop.wait(10):
                return
    if os.statvfs(workspace.path).f_flag & os.ST_NOEXEC:  # The hook sees that too, and leaves the engine alone.
        agent.post(Skipped(new_id(), Reason.NO_EXEC))
    while not stop.is_set():
        agent.step()
        heap.trim()
        workspace.wait(0.25)
    # The kubelet also stops a sidecar because the engine has crashed. The gateway knows whether the pod was deleted.
    agent.step()
    agent.expect_stop()
    agent.close(_LAST_PUBLISH_SECONDS)
    os._exit(0)  # A transfer that hangs must not hold up the pod's end.


if __name__ == "__main__":
    main()
