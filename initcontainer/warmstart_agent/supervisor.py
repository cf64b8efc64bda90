"""The first process of the agent's container. It keeps the agent running, so that the container never restarts.

A pod is Ready only while its native sidecars run, and LeaderWorkerSet recreates a group when one of them restarts.
"""

import os
import resource
import signal
import sys
import time
from contextlib import suppress

from warmstart_hook import layout

# Left of the container's limit for this process, mapped code and the kernel. An OOM kill can take a whole container.
_SPARE_BYTES = 24 << 20
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
_SIGNALS = {signal.SIGTERM, signal.SIGCHLD}


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    pause = _FIRST_PAUSE_SECONDS
    while True:
        began = time.monotonic()
        with suppress(OSError):  # The pod may be out of processes.
            if _await_exit(_start_agent()):
                return
        pause = _FIRST_PAUSE_SECONDS if time.monotonic() > began + 60 else min(2 * pause, _LONGEST_PAUSE_SECONDS)
        print(f"the agent has ended, and starts again in {pause:g} s", file=sys.stderr, flush=True)
        if _is_stop(signal.sigtimedwait({signal.SIGTERM}, pause)):
            return


def _start_agent() -> int:
    if pid := os.fork():
        return pid
    try:
        if limit := os.environ.get(layout.MEMORY_VARIABLE):
            resource.setrlimit(resource.RLIMIT_DATA, (max(int(limit) - _SPARE_BYTES, 0),) * 2)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        os.execv(sys.executable, [sys.executable, "-m", "warmstart_agent"])
    finally:
        os._exit(1)


def _await_exit(agent: int) -> bool:
    """Passes SIGTERM on, and reaps orphans. Returns whether the container is to stop."""
    is_stopping = False
    while True:
        received = signal.sigwaitinfo(_SIGNALS)
        if received.si_signo == signal.SIGTERM:
            is_stopping = is_stopping or _is_stop(received)
            os.kill(agent, signal.SIGTERM)
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            if pid == agent:
                return is_stopping


def _is_stop(received: signal.struct_siginfo | None) -> bool:
    """Whether the signal is the kubelet's, which has no sender. One from within only restarts the agent."""
    return received is not None and (received.si_pid == 0 or os.getpid() != 1)


if __name__ == "__main__":
    main()
