"""Does for one command what the kubelet and the sidecar do for a container."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from warmstart.model.messages import Report
from warmstart.reasons import Outcome, Reason
from warmstart_agent.agent import Agent
from warmstart_agent.state import Phase
from warmstart_agent.workspace import Workspace
from warmstart_cli.output import note
from warmstart_hook import layout
from warmstart_hook.shared_dir import new_id

_STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (*_STOPPING, signal.SIGUSR1, signal.SIGUSR2)
# How long a start that is nearly judged may delay a SIGTERM, or the end of this process.
_VERDICT_SECONDS = 5
# How long a command may run on after its warm start has failed.
_LINGER_SECONDS = 15
_LAST_PUBLISH_SECONDS = 120
_PR_SET_PDEATHSIG = 1


class Supervisor:
    """Runs the command, passes signals on, and starts it again cold if a warm start fails."""

    def __init__(self, command: Sequence[str], workspace: Workspace, agent: Agent, wait_seconds: float) -> None:
        self._command = command
        self._workspace = workspace
        self._agent = agent
        self._signals: list[int] = []
        self._stopping = False
        search = [str(workspace.path / layout.HOOK), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(search),
            layout.ROOT_VARIABLE: str(workspace.path),
            layout.WAIT_VARIABLE: str(wait_seconds),
        }

    def run(self) -> int:
        """Returns the command's exit code, as a shell would give it."""
        for number in _PASSED_ON:
            signal.signal(number, self._queue_signal)
        try:
            code = self._launch()
            if self._agent.next_start_cold and not self._stopping and not self._signals:
                note("the warm start failed, so the command starts again, cold")
                code = self._launch()
        finally:
            for number in _PASSED_ON:
                signal.signal(number, signal.SIG_DFL)
        self._agent.close(_LAST_PUBLISH_SECONDS)
        return code

    def _queue_signal(self, number: int, _: object) -> None:
        self._signals.append(number)
        self._workspace.wake()

    def _launch(self) -> int:
        agent, before = self._agent, self._agent.start_id
        prctl = ctypes.CDLL(None).prctl
        process = subprocess.Popen(
            self._command,
            env=self._environment,
            start_new_session=True,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        try:
            self._follow(process, before)
        finally:
            with suppress(ProcessLookupError):  # As in a container, nothing outlives the main process.
                os.killpg(process.pid, signal.SIGKILL)
            code = process.wait()
        code = code if code >= 0 else 128 - code
        self._step_while(lambda: agent.start_id != before and agent.phase.awaits_verdict)
        if agent.start_id == before:
            agent.post(self._no_start(code))
        return code

    def _follow(self, process: subprocess.Popen[bytes], before: str | None) -> None:
        agent, failed_at = self._agent, None
        while process.poll() is None:
            agent.step()
            while self._signals:
                self._pass_on(process, self._signals.pop(0))
            if agent.start_id != before and agent.phase is Phase.FAILED_WARM:
                failed_at = failed_at or time.monotonic()
                if time.monotonic() > failed_at + _LINGER_SECONDS:
                    return
            self._workspace.wait(0.05)

    def _pass_on(self, process: subprocess.Popen[bytes], number: int) -> None:
        if number in _STOPPING:
            if number == signal.SIGTERM:
                self._step_while(lambda: self._agent.phase is Phase.PROBING)
            self._stopping = True
            self._agent.expect_stop()
        with suppress(ProcessLookupError):
            # A terminal sends its signals to the whole group, and a service manager to the main process.
            (os.killpg if number in (signal.SIGINT, signal.SIGQUIT) else os.kill)(process.pid, number)

    def _step_while(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _VERDICT_SECONDS
        self._agent.step()
        while condition() and time.monotonic() < deadline:
            self._workspace.wait(0.02)
            self._agent.step()

    def _no_start(self, code: int) -> Report:
        """The report for a command that ended before any worker asked for a cache."""
        if self._stopping:
            return Report(new_id(), Outcome.SKIPPED, Reason.INTERRUPTED)
        detail = f"the command ended with code {code} before any worker began"
        if code and self._workspace.shared.has(layout.USERS):
            return Report(new_id(), Outcome.FAILED, Reason.COLD_FAILURE, detail)
        return Report(new_id(), Outcome.SKIPPED, Reason.HOOK_NEVER_RAN, detail)
